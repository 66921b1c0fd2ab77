"""A simulated cohort of any size, with no images behind it, for timing the correlations and the pages."""

from pathlib import Path

import numpy as np
import pandas as pd

from featurestore import FEATURES, Store, Writer
from qc.cohort import assess_cohort


def simulated_store(path: Path, count: int, sites: int, like: pd.Series) -> Store:
    """A store of `count` scans whose metrics scatter around those of the scan `like`."""
    rng = np.random.default_rng(0)
    ids = pd.Index([f"sub-{number:05}" for number in range(count)], name="scan_id")
    site, age = rng.integers(sites, size=count), rng.uniform(6, 88, count)
    scans = pd.DataFrame({"participant_id": ids, "age": age, "site": [f"site{n}" for n in site]}, ids).assign(
        sex=rng.choice(["F", "M"], count),
        diagnosis=rng.choice(["control", "patient"], count),
        tiv=rng.normal(1500, 130, count),
        status_quasiraw="ok",
        status_vbm="ok",
    )
    scans = scans.assign(gmv=scans["tiv"] * (0.52 - age / 700), wmv=scans["tiv"] * 0.34)
    metrics = pd.DataFrame(like.to_numpy() * rng.lognormal(0, 0.04, (count, len(like))), ids, like.index)
    metrics["ncr"] = rng.lognormal(0.6, 0.2, count) + rng.uniform(0, 1.2, sites)[site]
    result = assess_cohort(scans, engine_metrics=metrics)
    regions = FEATURES["vbm_roi"].shape[1]
    effects = np.outer(age / -90, rng.random(regions)) + rng.normal(0, 0.2, (sites, regions))[site]
    volumes = (5 + effects + rng.normal(0, 0.3, effects.shape)) * scans[["tiv"]].to_numpy() / 1500
    with Writer(path) as writer:
        writer.define("vbm_roi", {"engine": "simulated"})
        for scan_id, row in zip(ids, volumes, strict=True):
            writer.put("vbm_roi", scan_id, row, input_sha256="0" * 64)
        writer.set_scans(scans.join(result.scans), qc=result.metrics, decisions=result.decisions)
    return Store(path, include="all")
