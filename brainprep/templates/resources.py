"""The masks, templates and atlases that a store keeps beside each feature, so that a copy of it is
complete.
"""

from typing import Any

import numpy as np
from nibabel.gifti import GiftiDataArray, GiftiImage

from brainprep.templates.cache import template_array
from featurestore.cortex import HEMISPHERES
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
    if feature == "structures":
        return {}
    meshes = {"mesh_left": _mesh("lh", slice(None)), "mesh_right": _mesh("rh", slice(None, None, -1))}
    name = "desikan" if feature == "xhemi" else feature.removesuffix("_roi")
    left, right = (template_array(f"{side}.xhemi_{name}") for side in HEMISPHERES)
    if feature == "xhemi":
        return meshes | {"mask": (left > 0) & (right > 0)}
    return meshes | {"atlas": np.stack([left, np.where(right > 0, right + left.max(), 0)])}


def _mesh(side: str, winding: slice) -> GiftiImage:
    """The inflated cortex in xhemi's vertex order.

    The right one is a mirror image, so its faces turn round.
    """
    points = GiftiDataArray(template_array(f"{side}.xhemi_shape"), "pointset")
    return GiftiImage(darrays=[points, GiftiDataArray(template_array("xhemi_faces")[:, winding], "triangle")])


def _numbered_regions() -> np.ndarray:
    ids = template_array("atlas_vbm")
    left = (VBM_GRID.affine[0, 0] * np.arange(len(ids)) + VBM_GRID.affine[0, 3] < 0)[:, None, None]
    numbers = np.zeros((2, max(int(ids.max()), *(r.atlas_id for r in REGIONS)) + 1), ids.dtype)  # right, left
    for number, region in enumerate(REGIONS, 1):
        numbers[int(region.left) if region.midline else slice(None), region.atlas_id] = number
    return numbers[left.astype(int), ids]
