"""The masks, templates and atlases that a store keeps beside each feature, so that a copy of it is complete."""

from typing import Any

import numpy as np

from brainprep.templates.cache import template_array
from featurestore.grids import QUASIRAW_GRID, VBM_GRID
from featurestore.neuromorphometrics import REGIONS
from featurestore.resources import nifti

GM_MASK_THRESHOLD = 0.05  # as OpenBHB's


def resources_of(feature: str) -> dict[str, Any]:
    if feature == "quasiraw":
        return {"mask": template_array("mask"), "template": nifti(template_array("t1"), QUASIRAW_GRID)}
    if feature == "vbm":
        gm = template_array("gm")
        return {"mask": gm > GM_MASK_THRESHOLD, "template": nifti(gm, VBM_GRID)}
    if feature == "vbm_roi":
        return {"atlas": nifti(_numbered_regions(), VBM_GRID)}
    return {}


def _numbered_regions() -> np.ndarray:
    ids = template_array("atlas_vbm")
    left = (VBM_GRID.affine[0, 0] * np.arange(len(ids)) + VBM_GRID.affine[0, 3] < 0)[:, None, None]
    numbers = np.zeros_like(ids)
    for number, region in enumerate(REGIONS, 1):
        numbers[(ids == region.atlas_id) & ((left == region.left) | (not region.midline))] = number
    return numbers
