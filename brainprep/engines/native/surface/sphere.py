"""Map a hemisphere onto the unit sphere, one to one."""

import numpy as np
from scipy.spatial import KDTree

from brainprep.engines.native.surface.coarsening import CoarseMesh
from brainprep.engines.native.surface.compiled import kernel
from brainprep.engines.native.surface.mesh import Mesh, cross, dot, unit
from featurestore.errors import ScanError

FOLD_PULL = 4.0
LONGEST_STEP = 1 / 3  # of an edge: with longer ones, momentum throws up folds
BLUR_PASSES = 55
COARSE_SPREAD, FINE_SPREAD = (35, 0.85), (20, 0.6)  # passes and momentum
# Each round corrects a share of the error in area. Parcels fit worse on a sphere that is spread less, and
# also on one whose areas are exact, which shears them.
ROUNDS, AREA_GAIN = 5, 0.4


def to_sphere(
    coarse: CoarseMesh, white: np.ndarray, guide: np.ndarray, guide_sphere: np.ndarray
) -> np.ndarray:
    """`guide` is the template's cortex, carried into the scan by the volume warp.

    Each patch borrows the sphere position of the nearest guide point. That map is torn wherever the folds
    differ, so it is blurred until only its broad layout is left, and then spread out to even areas.
    """
    mesh, areas = coarse.fine, coarse.fine.face_areas(white)
    nearest = KDTree(guide, balanced_tree=False).query(coarse.means(white), eps=2)[1]
    sphere = unit(coarse.smooth(guide_sphere[nearest], BLUR_PASSES, 0.95))
    wanted = np.bincount(coarse.patches, mesh.to_vertices(areas))
    even, pull = np.bincount(coarse.faces.ravel()) / wanted, np.ones(coarse.size)
    for _ in range(ROUNDS):
        ease = (pull * even)[coarse.faces].sum(1)
        sphere = _relax(coarse, sphere, ease, np.ones(coarse.size, bool), *COARSE_SPREAD)
        found = coarse.to_vertices(coarse.face_areas(sphere))
        excess = coarse.smooth(found / found.sum(), 2, 0.8) / coarse.smooth(wanted / wanted.sum(), 2, 0.8)
        pull *= excess.clip(0.3, 3) ** AREA_GAIN
    ease = coarse.interpolate(pull).take(mesh.faces[:, 0]) / (areas + 0.3 * areas.mean())
    return _relax(mesh, unit(coarse.interpolate(sphere)), ease, np.ones(mesh.size, bool), *FINE_SPREAD)


def flipped_faces(mesh: Mesh, sphere: np.ndarray) -> np.ndarray:
    return dot(mesh.face_normals(sphere), sphere.take(mesh.faces[:, 0], axis=0)) <= 0


def unflip(mesh: Mesh, sphere: np.ndarray) -> np.ndarray:
    """Relax an ever wider patch round each flipped face until none is left."""
    sphere, even = sphere.astype(np.float32), np.ones(len(mesh.faces), np.float32)
    for attempt in range(30):
        flipped = flipped_faces(mesh, sphere)
        if not flipped.any():
            return sphere
        loose = mesh.grow(mesh.corners_of(flipped), 2 + attempt)
        sphere = _relax(mesh, sphere, even, loose, 30 + 20 * attempt, 0.7)
    raise ScanError("The cortex could not be mapped to a sphere without folds.")


def _relax(
    mesh: Mesh, sphere: np.ndarray, ease: np.ndarray, loose: np.ndarray, passes: int, momentum: float
) -> np.ndarray:
    patch = np.flatnonzero(mesh.faces_at(loose))
    faces, moving = mesh.faces.take(patch, axis=0).view(np.uint32), np.flatnonzero(loose).astype(np.uint32)
    ease = ease[patch].astype(float)
    longest = LONGEST_STEP * np.sqrt(4 * np.pi / mesh.size)
    sphere = sphere.astype(float)
    sums, before = np.zeros_like(sphere), sphere.copy()
    for done in range(passes):
        _add_pulls(sphere, faces, ease, sums)
        carry = momentum * min(1.0, 4 * (1 - done / passes))  # fades, so that the mesh ends at rest
        _follow_pulls(sphere, before, sums, moving, carry, longest)
    return sphere.astype(np.float32)


@kernel
def _add_pulls(sphere: np.ndarray, faces: np.ndarray, ease: np.ndarray, sums: np.ndarray) -> None:
    """A face pulls its corners to its centre, by its area times its `ease`."""
    for f in range(len(faces)):
        a, b, c = faces[f, 0], faces[f, 1], faces[f, 2]
        x, y, z = cross(sphere, a, b, c)
        area = x * sphere[a, 0] + y * sphere[a, 1] + z * sphere[a, 2]
        # A flipped face pulls hard, so that a fold closes instead of spreading.
        weight = ((area if area > 0 else -FOLD_PULL * area) + 1e-14) * ease[f]
        for axis in range(3):
            pull = weight * (sphere[a, axis] + sphere[b, axis] + sphere[c, axis])
            sums[a, axis] += pull
            sums[b, axis] += pull
            sums[c, axis] += pull


@kernel
def _follow_pulls(
    sphere: np.ndarray, before: np.ndarray, sums: np.ndarray, moving: np.ndarray, carry: float, longest: float
) -> None:
    """Step to where the `sums` point, plus the share `carry` of the last step. The sums are cleared."""
    for v in moving:
        px, py, pz = sphere[v, 0], sphere[v, 1], sphere[v, 2]
        x, y, z = sums[v, 0], sums[v, 1], sums[v, 2]
        scale = 1 / np.sqrt(x * x + y * y + z * z)
        x = x * scale - px + carry * (px - before[v, 0])
        y = y * scale - py + carry * (py - before[v, 1])
        z = z * scale - pz + carry * (pz - before[v, 2])
        square = x * x + y * y + z * z
        scale = longest / np.sqrt(square) if square > longest * longest else 1.0
        x, y, z = px + x * scale, py + y * scale, pz + z * scale
        scale = 1.5 - (x * x + y * y + z * z) / 2  # 1 / length, for a length so near to 1
        before[v, 0], before[v, 1], before[v, 2] = px, py, pz
        sphere[v, 0], sphere[v, 1], sphere[v, 2] = x * scale, y * scale, z * scale
        sums[v, 0] = sums[v, 1] = sums[v, 2] = 0
