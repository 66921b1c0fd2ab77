"""Simulated stores for the tests and benchmarks of learning."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from featurestore import Feature, Writer
from featurestore.grids import VBM_GRID, Grid

PLANTED = "left-front-top"


def _field(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    field = gaussian_filter(rng.standard_normal(shape), np.array(shape) / 12, mode="wrap")
    return np.asarray(field / field.std())


def planted_store(
    output: Path, scans: int, shape: tuple[int, ...], feature: str = "vbm", *, variation: float = 0
) -> Path:
    """A textured ball with noise, one eighth of which thins with age. `atlas.nii.gz` names the eighths.

    With `variation`, each person and each site also scales the ball by a smooth field of that SD.
    """
    rng = np.random.default_rng(0)
    grid = Grid(shape, VBM_GRID.affine @ np.diag([*[VBM_GRID.shape[0] / shape[0]] * 3, 1]))
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in shape), indexing="ij")
    ball = x**2 + y**2 + z**2 < 0.88
    eighths = ball * (1 + 4 * (x > 0) + 2 * (y > 0) + (z > 0))  # the grid is LAS: x grows to the left
    names = [f"{a}-{b}-{c}" for a in ("right", "left") for b in ("back", "front") for c in ("low", "top")]
    anatomy = ball * (0.6 + 0.2 * np.sin(9 * x) * np.cos(7 * y + 5 * z))
    table = pd.DataFrame(
        {
            "age": rng.uniform(20, 80, scans),
            "sex": rng.choice(["F", "M"], scans),
            "tiv": rng.normal(1500, 100, scans),
        },
        pd.Index([f"sub-{i:04d}" for i in range(scans)], name="scan_id"),
    )
    table = table.assign(
        participant_id=table.index, site=np.resize([*"ABC"], scans), status="ok", simulated=True
    )
    of_site = {site: _field(rng, shape) for site in "ABC"} if variation else {}
    with Writer(output / "store") as writer:
        writer.define(Feature.volume(feature, grid, "GM"), {"engine": "simulated"})
        for scan_id, age, tiv, site in table[["age", "tiv", "site"]].itertuples():
            thinning = 1 - (eighths == names.index(PLANTED) + 1) * (age - 20) / 120
            if variation:
                thinning = thinning * (1 + variation * (_field(rng, shape) + of_site[site]))
            volume = anatomy * thinning + 0.05 * ball * rng.standard_normal(shape, np.float32)
            writer.put(feature, scan_id, (volume * tiv / 1500).astype(np.float32), input_sha256="")
        writer.set_scans(table)
    nib.save(nib.Nifti1Image(eighths.astype(np.uint8), grid.affine), output / "atlas.nii.gz")
    pd.DataFrame({"index": range(1, 9), "name": names}).to_csv(output / "atlas.tsv", sep="\t", index=False)
    return output
