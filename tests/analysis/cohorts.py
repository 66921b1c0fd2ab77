"""Simulated people, and stores of their values."""

import numpy as np
import pandas as pd

from featurestore import Feature, Writer


def people(count, seed=0, sites=("north", "south", "west")):
    """Simulated participants. `sub-N` are in order."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": random.uniform(20, 85, count),
            "sex": random.choice(["female", "male"], count),
            "site": np.resize(sites, count),
            "tiv": random.normal(1500, 130, count),
            "diagnosis": random.choice(["AD", "CN"], count),
            "simulated": True,
        },
        pd.Index([f"sub-{number:04}" for number in range(count)], name="scan_id"),
    )


def write_store(output, scans, table=None, *, feature=None, values=None, resources=None, version=1):
    """A table's columns that end in _ml are volumes. Or give `feature` and a value for each scan."""
    if table is not None:
        units = ["ml" if name.endswith("_ml") else "mm" for name in table]
        feature, values = Feature.table("regions", list(table), units), table.to_numpy()
    with Writer(output / "store") as writer:
        writer.define(feature, {"engine": "simulated", "version": version})
        for scan_id, row in zip(scans.index, values, strict=True):
            writer.put(feature.name, scan_id, row, input_sha256=scan_id)
        for role, resource in (resources or {}).items():
            writer.attach(feature.name, role, resource)
        writer.set_scans(scans)
    return output
