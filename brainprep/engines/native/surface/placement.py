"""Place the white and pial surfaces on the image, finer than a voxel.

Each surface seeks the intensity halfway between the tissues on its two sides, as measured beside each
vertex. That is where a blurred edge is steepest, whatever the local contrast.
"""

import numpy as np

from brainprep.engines.native.filters import gaussian
from brainprep.engines.native.surface.clearance import clearance
from brainprep.engines.native.surface.collisions import untangle
from brainprep.engines.native.surface.mesh import Mesh, dot, lengths, scaled, unit
from brainprep.engines.native.surface.profiles import Profiles
from brainprep.engines.native.volume import Volume

WHITE_RANGE_MM = (-1.2, 0.8)  # from the solid's surface, which errs on the large side
THINNEST_BLADE_MM = 0.5  # of white matter
THINNEST_MM, THICKEST_MM = 0.5, 5.0  # of cortex; the upper limit is FreeSurfer's
SULCAL_GAP_MM = 0.15  # that opposite banks leave between them
LEAST_DROP = 0.17  # on the tissue scale: a smaller fall in brightness is still cortex
# WM's intensity beside a vertex counts by half, and this usual one by half: a level that follows the local
# one fully also follows a change in the shape of a gyrus, and so hides it.
USUAL_WM = 2.8
# Trilinear reading blurs, and most where thin cortex bends the profile most. This much sharpening undoes it.
SHARPENING, SHARPENING_VOXELS = 0.78, 0.5


def _image(scale: Volume) -> Profiles:
    values = scale.data.clamp(min=1)
    return Profiles(scale.like(values + SHARPENING * (values - gaussian(values, SHARPENING_VOXELS))))


def _moved(
    mesh: Mesh, vertices: np.ndarray, normals: np.ndarray, step: np.ndarray, along: float, across: float
) -> np.ndarray:
    """The `step` outward, and a move that evens out the vertices `along` the surface and the bumps `across`
    it, without shrinking it.
    """
    pull = mesh.smooth(vertices) - vertices
    height = dot(pull, normals)
    bump = height - mesh.smooth(height, 2)
    return along * pull + scaled(normals, step + across * bump - along * height)


def place_white(mesh: Mesh, vertices: np.ndarray, scale: Volume, margin: Volume) -> np.ndarray:
    """`margin` is above zero in the solid that `vertices` enclose, so it keeps repairs as they were made."""
    image, solid = _image(scale), Profiles(margin)
    vertices = mesh.smooth(vertices, 2, 0.5)
    for _ in range(8):
        normals = mesh.normals(vertices)
        step = np.clip(0.8 * solid.read(vertices, normals, 0)[0], -0.2, 0.2)
        vertices = vertices + _moved(mesh, vertices, normals, step, 0.5, 0.7)
    start = vertices
    for iteration in range(20):
        normals = mesh.normals(vertices)
        if iteration % 4 == 0:
            inner = image.read(vertices, normals, -0.5, -1.0, -2.0).max(0)
            outer = image.read(vertices, normals, 1.0)[0].clip(min=2)
            level = mesh.smooth(((inner + USUAL_WM) / 2 + outer) / 2, 6, 0.8)
            contrast = np.clip((inner - outer) / 0.3, 0, 1)  # with no edge, as on the medial wall, stay put
            retreat = np.maximum(clearance(vertices, -normals) - THINNEST_BLADE_MM, 0) / 8
        step = np.clip(1.2 * (image.read(vertices, normals, 0)[0] - level), -0.2, 0.2) * contrast
        moved = dot(vertices - start, normals)
        step = np.clip(np.maximum(step, -retreat), WHITE_RANGE_MM[0] - moved, WHITE_RANGE_MM[1] - moved)
        vertices = vertices + _moved(mesh, vertices, normals, mesh.smooth(step, 1, 0.5), 0.4, 0.8)
    return untangle(mesh, vertices, start)


def place_pial(mesh: Mesh, white: np.ndarray, scale: Volume, cortex: np.ndarray) -> np.ndarray:
    """Grow outward from the white surface until CSF or the opposite bank. The medial wall does not move."""
    image = _image(scale)
    cortex = mesh.grow(cortex, 2)  # so that the wall does not hold back its rim
    vertices, thickest = white, THICKEST_MM * mesh.smooth(cortex, 1, 0.8)
    for iteration in range(30):
        normals = unit(mesh.smooth(mesh.normals(vertices), 2, 0.7))
        if iteration % 2 == 0:
            room = (clearance(vertices, normals) - SULCAL_GAP_MM) / 5  # both banks take two steps on it
            outer = image.read(vertices, normals, 0.6, 1.2).min(0).clip(1, 2)
            inner = image.read(vertices, normals, -1.0)[0].clip(1.6, 2)
            level = mesh.smooth(np.minimum((inner + outer) / 2, inner - LEAST_DROP), 2, 0.7)
        depth = lengths(vertices - white)
        step = np.clip(2 * (image.read(vertices, normals, 0)[0] - level), -0.15, 0.25)
        step = np.clip(step, (THINNEST_MM - depth).clip(max=0.1), thickest - depth)
        step = np.minimum(mesh.smooth(step, 1, 0.5), room)
        vertices = vertices + scaled(_moved(mesh, vertices, normals, step, 0.55, 0.85), cortex)
    return untangle(mesh, vertices, white)
