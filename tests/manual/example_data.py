"""The small simulated OUTPUT and INPUT on which the docstrings' examples run."""

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.affines import from_matvec

from featurestore import FEATURES, Feature, Writer
from featurestore.grids import Grid
from featurestore.resources import nifti
from featurestore.schema import longitudinal
from qc.cohort import assess_cohort

GRID = Grid((8, 10, 8), from_matvec(np.diag([-18.0, 18, 18]), [63, -99, -54]))
RESCANS = {"sub-56": "sub-55", "sub-58": "sub-57"}


def write(folder):
    """Sixty scans, of which the last is too noisy. The hippocampi shrink with age, and are tiny in sub-30."""
    random = np.random.default_rng(0)
    ids = pd.Index([f"sub-{number:02}" for number in range(1, 61)], name="scan_id")
    scans = pd.DataFrame(
        {"participant_id": ids.to_series().replace(RESCANS), "status_vbm": "ok"}, ids
    ).assign(
        age=np.arange(20.0, 80),
        sex=np.resize(["female", "male"], 60),
        site="north",
        tiv=random.normal(1500, 100, 60),
        split=np.resize(["train", "train", "test"], 60),
        simulated=True,
    )
    quality = assess_cohort(scans, engine_metrics=pd.DataFrame({"ncr": [*np.linspace(2, 3, 59), 5]}, ids))
    features = [*map(FEATURES.get, ("structures", "vbm_roi", "desikan_roi"))]
    features.append(Feature.volume("vbm", GRID, "GM", "ml/ml", stream="vbm"))
    with Writer(folder / "OUTPUT/store") as writer:
        writer.set_scans(quality.scans.combine_first(scans), qc=quality.metrics, decisions=quality.decisions)
        for feature in features:
            writer.define(feature, {"engine": "simulated"})
            for scan in scans.itertuples():
                values = random.normal(4, 0.05, feature.shape) * scan.tiv / 1500
                if feature.name == "structures":
                    values[0, :2] -= scan.age / 100 + 0.6 * (scan.Index == "sub-30")
                writer.put(feature.name, scan.Index, values, input_sha256=scan.Index)
        writer.define(longitudinal(FEATURES["structures"]), {"engine": "simulated"})
        for later, first in RESCANS.items():
            writer.put("structures_long", first, np.full(28, 4.04), input_sha256=first)
            writer.put("structures_long", later, np.full(28, 3.96), input_sha256=later)
        _attach_resources(writer, random)
    _write_scan(folder / "INPUT/sub-01_T1w.nii.gz", random)
    return folder


def _attach_resources(writer, random):
    labels = np.resize(np.arange(143, dtype=np.uint8), GRID.shape)
    writer.attach("vbm", "mask", labels > 0)
    writer.attach("vbm_roi", "atlas", nifti(labels, GRID))
    writer.attach("desikan_roi", "atlas", np.arange(1, 69).reshape(2, 34))
    mesh = {"pointset": random.random((34, 3), np.float32), "triangle": np.int32([[0, 1, 2]])}
    arrays = [nib.gifti.GiftiDataArray(values, intent) for intent, values in mesh.items()]
    writer.attach("desikan_roi", "mesh_left", nib.GiftiImage(darrays=arrays))


def _write_scan(path, random):
    ball = np.linalg.norm(np.indices((48, 48, 48)) - 24, axis=0) < 18
    path.parent.mkdir()
    values = np.float32(100 * ball + random.rayleigh(2, ball.shape))
    nib.Nifti1Image(values, from_matvec(4 * np.eye(3), [-96, -96, -96])).to_filename(path)
