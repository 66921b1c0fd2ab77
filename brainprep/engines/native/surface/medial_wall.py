"""The part of a white surface that has no cortex on it, as the scan's own labels show it."""

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components

from brainprep.engines.native.surface.mesh import Mesh
from brainprep.engines.native.volume import Volume, sample
from featurestore.neuromorphometrics import REGIONS, atlas_ids

DEPTH_MM = 1.2  # at which the labels on either side are read
_BELOW = ("ThaPro", "VenVen")
_ABOVE = (*_BELOW, "Hip", "Amy", "InfLatVen", "LatVen", "3thVen", "Bst")


def medial_wall(mesh: Mesh, white: np.ndarray, atlas: Volume, *, left: bool) -> np.ndarray:
    """The vertices on the cut through the corpus callosum, on the diencephalon, and round the hippocampus."""
    step = DEPTH_MM * mesh.normals(white)
    points = torch.as_tensor(np.stack([white - step, white + step]))
    below, above = sample(atlas, points, nearest=True).cpu().numpy().astype(int)
    across = [region.atlas_id for region in REGIONS if region.name[1:] == "CbrWM" and region.left != left]
    wall = np.isin(below, atlas_ids(*_BELOW)) | np.isin(above, atlas_ids(*_ABOVE) + across)
    joined = _largest_patch(mesh, mesh.grow(wall, 2))
    return ~mesh.grow(~joined, 2)


def _largest_patch(mesh: Mesh, chosen: np.ndarray) -> np.ndarray:
    vertices, patch = np.flatnonzero(chosen), np.zeros_like(chosen)
    parts = connected_components(mesh.links[vertices][:, vertices], directed=False)[1]
    patch[vertices[parts == np.bincount(parts, minlength=1).argmax()]] = True
    return patch
