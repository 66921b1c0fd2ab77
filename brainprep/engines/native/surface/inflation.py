"""Inflate the white surface, and measure how deep each point lay."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from brainprep.engines.native.surface.coarsening import CoarseMesh
from brainprep.engines.native.surface.mesh import Mesh, dot

PASSES = 750  # of smoothing, counted on the fine mesh
FINE_STEPS = (1, 2, 4, 6, 8)  # the passes in each; what folds are left then fit on the coarse mesh


class Inflation(NamedTuple):
    vertices: np.ndarray
    sulc: np.ndarray  # mm; positive in sulci, with a mean of zero


def inflate(coarse: CoarseMesh, white: np.ndarray) -> Inflation:
    """Smooth, and restore the area.

    Sulcal depth is the sum of the moves along the normal (Fischl et al., 1999).
    """
    mesh = coarse.fine
    area, centre = mesh.face_areas(white).sum(), white.mean(0)
    vertices, sulc = _smoothed(mesh, white - centre, FINE_STEPS)
    passes = round((PASSES - sum(FINE_STEPS)) * coarse.size / mesh.size)
    vertices, rest = _smoothed(coarse, coarse.means(vertices), [1] * passes)
    vertices, sulc = coarse.interpolate(vertices), sulc + coarse.interpolate(rest)
    return Inflation(vertices * np.sqrt(area / mesh.face_areas(vertices).sum()) + centre, sulc - sulc.mean())


def _smoothed(mesh: Mesh, vertices: np.ndarray, steps: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The vertices, and how far each has moved outward."""
    moved = np.zeros(mesh.size, np.float32)
    for passes in steps:
        smoother = mesh.smooth(vertices, passes, 0.9)
        moved += dot(smoother - vertices, mesh.normals(vertices + smoother))
        vertices = smoother
    return vertices, moved
