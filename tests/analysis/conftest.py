import numpy as np
import pandas as pd
import pytest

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


@pytest.fixture
def scans():
    return people(90)


@pytest.fixture
def table(scans):
    """The hippocampus shrinks with age and in AD, and grows with the head. The rest is noise."""
    noise = np.random.default_rng(1).normal(0, 0.2, (len(scans), 3))
    volume = scans["tiv"] / 375 - 0.02 * (scans["age"] - 50) - 0.5 * (scans["diagnosis"] == "AD")
    columns = {
        "hippocampus_ml": volume + noise[:, 0],
        "noise_mm": 2.5 + noise[:, 1],
        "gaps_mm": 2 + noise[:, 2],
    }
    table = pd.DataFrame(columns)
    table.iloc[::4, 2] = np.nan
    return table
