"""Cut threads, such as vessels, off the white matter, and fill its pinholes.

No map to a sphere can hold them open. Smoothing a mesh finds them: a
tube collapses to a line within a few passes, while a blade of white matter only flattens.
"""

from itertools import product

import numpy as np

from brainprep.engines.native.surface import topology
from brainprep.engines.native.surface.mesh import Mesh, dot
from featurestore.errors import ScanError

MOST_VERTICES = 400_000  # twice the largest real hemisphere: more is noise, and would take long
PASSES = 20
COLLAPSED = 0.01  # of a vertex's area
HARMLESS = 20  # collapsed vertices: the tips of gyri give a few
ROUNDS = 3


def without_threads(margin: np.ndarray) -> tuple[np.ndarray, np.ndarray, Mesh]:
    """The solid as a ball, and its boundary's vertices (in voxel indices) and mesh."""
    for _ in range(ROUNDS):
        ball = topology.as_ball(margin)
        corners, faces = topology.boundary(ball)
        if len(corners) > MOST_VERTICES:
            raise ScanError("The white matter is too ragged for a surface.", "Is the scan very noisy?")
        mesh = Mesh(faces)
        smooth = mesh.smooth(corners, PASSES, 0.9)
        threads = mesh.to_vertices(mesh.face_areas(smooth)) < COLLAPSED
        if threads.sum() < HARMLESS:
            break
        hollow = mesh.smooth(dot(smooth - corners, mesh.normals(corners)), 3) > 0
        margin = np.where(ball, margin.clip(min=0.05), margin.clip(max=-0.05))
        for offset in product((-0.5, 0.5), repeat=3):
            margin[tuple((corners[threads] + offset).astype(int).T)] = np.where(hollow[threads], 0.5, -1)
    return ball, corners, mesh
