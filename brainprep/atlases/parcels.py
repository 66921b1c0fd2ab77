"""Area, volume and thickness of a scan's cortex in the parcels of an atlas.

The definitions are the surface stream's. Reading and measuring are written for speed, so that an atlas
reaches a thousand scans in about a minute.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from brainprep.atlases.lesions import without_covered
from brainprep.core.gifti import read_arrays
from brainprep.engines.native.surface.compiled import kernel

CELLS = 96  # along each axis of the table that starts the search for a vertex's nearest atlas vertex
NEIGHBOURS = 8
_MAPS = ("thickness", "desikan", "destrieux", "sphere_x", "sphere_y", "sphere_z")


class SphereParcels:
    """One hemisphere of an atlas: points on the unit sphere, and their regions."""

    def __init__(self, points: np.ndarray, regions: np.ndarray) -> None:
        tree = KDTree(points)
        self.points, self.regions = np.ascontiguousarray(points), np.ascontiguousarray(regions)
        self.neighbours = tree.query(points, NEIGHBOURS)[1].astype(np.int32)
        centres = np.moveaxis(np.indices((CELLS,) * 3) + 0.5, 0, -1) * 2 / CELLS - 1
        radii = np.linalg.norm(centres, axis=-1)
        shell = np.abs(radii - 1) < 2 / CELLS
        self.starts = np.zeros(radii.shape, np.int32)
        self.starts[shell] = tree.query(centres[shell] / radii[shell, None])[1]

    def at(self, sphere: np.ndarray) -> np.ndarray:
        """The region of the atlas's nearest vertex, for points on the unit sphere."""
        return self.regions[_nearest(sphere, self.points, self.neighbours, self.starts)]


class Cortex:
    """One hemisphere of a scan: what each vertex adds to its region. The medial wall adds nothing."""

    def __init__(self, white: Path, pial: Path, maps: Path) -> None:
        surface, values = read_arrays(white, ("POINTSET", "TRIANGLE")), read_arrays(maps, _MAPS)
        inner, faces = (surface[name].reshape(-1, 3) for name in ("POINTSET", "TRIANGLE"))
        outer = read_arrays(pial, ("POINTSET",))["POINTSET"].reshape(-1, 3)
        if not faces.max() + 1 == len(inner) == len(outer) == len(values["thickness"]):
            raise ValueError(f"{white.name}, {pial.name} and {maps.name} are not of one mesh")
        self.sphere = np.stack([values[f"sphere_{axis}"] for axis in "xyz"], 1)
        self.is_cortex = (values["desikan"] > 0) | (values["destrieux"] > 0)
        self.area, self.volume = _areas_and_volumes(inner, outer, faces)
        self.thickness = values["thickness"]


def sphere_parcels(resource: np.ndarray) -> list[SphereParcels]:
    """Left and right, from a feature's resource `parcels`."""
    halves = (resource[resource["side"] == side] for side in range(2))
    return [SphereParcels(half["point"], half["region"]) for half in halves]


def region_values(halves: Sequence[Cortex], atlas: Sequence[SphereParcels], regions: int) -> np.ndarray:
    """Area, volume and mean thickness, `(3, regions)`.

    A region is NaN if it has no vertex, or if too much of it lies in a lesion, where thickness is NaN.
    """
    sums, lesion_area = np.zeros((4, regions)), np.zeros(regions)
    for cortex, parcels in zip(halves, atlas, strict=True):
        labels = parcels.at(cortex.sphere) * cortex.is_cortex
        covered = np.isnan(cortex.thickness)
        lesion_area += np.bincount(labels[covered], cortex.area[covered], regions + 1)[1:]
        labels[covered] = 0
        measures = (cortex.area, cortex.volume, cortex.thickness, None)
        sums += [np.bincount(labels, values, regions + 1)[1:] for values in measures]
    area, volume, thickness, count = np.where(sums[3] > 0, sums, np.nan)
    values = np.stack([area, volume, thickness / count])
    return without_covered(values, lesion_area, sums[0] + lesion_area)


@kernel
def _nearest(
    sphere: np.ndarray, points: np.ndarray, neighbours: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Walk from the table's vertex to ever nearer neighbours."""
    nearest, cells = np.empty(len(sphere), np.int32), len(starts)
    for v in range(len(sphere)):
        x, y, z = sphere[v, 0], sphere[v, 1], sphere[v, 2]
        i = max(0, min(int((x + 1) / 2 * cells), cells - 1))
        j = max(0, min(int((y + 1) / 2 * cells), cells - 1))
        k = max(0, min(int((z + 1) / 2 * cells), cells - 1))
        best, at, before = np.inf, starts[i, j, k], -1
        while at != before:
            before = at
            for slot in range(neighbours.shape[1]):
                w = neighbours[before, slot]
                square = (points[w, 0] - x) ** 2 + (points[w, 1] - y) ** 2 + (points[w, 2] - z) ** 2
                if square < best:
                    best, at = square, w
        nearest[v] = at
    return nearest


@kernel
def _areas_and_volumes(
    white: np.ndarray, pial: np.ndarray, faces: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A third of each face's area, and of its prism's three tetrahedra, goes to each corner."""
    areas, volumes = np.zeros(len(white)), np.zeros(len(white))
    for face in range(len(faces)):
        i, j, k = faces[face, 0], faces[face, 1], faces[face, 2]
        a, b, c = _point(white, i), _point(white, j), _point(white, k)
        d, e, f = _point(pial, i), _point(pial, j), _point(pial, k)
        x, y, z = _normal(a, b, c)
        area = np.sqrt(x * x + y * y + z * z) / 2
        volume = _tetrahedron(a, b, c, d) + _tetrahedron(b, c, d, e) + _tetrahedron(c, d, e, f)
        for corner in (i, j, k):
            areas[corner] += area / 3
            volumes[corner] += volume / 3
    return areas, volumes


Point = tuple[float, float, float]


@kernel
def _point(vertices: np.ndarray, v: int) -> Point:
    return vertices[v, 0], vertices[v, 1], vertices[v, 2]


@kernel
def _normal(p: Point, q: Point, r: Point) -> Point:
    ux, uy, uz, vx, vy, vz = q[0] - p[0], q[1] - p[1], q[2] - p[2], r[0] - p[0], r[1] - p[1], r[2] - p[2]
    return uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx


@kernel
def _tetrahedron(p: Point, q: Point, r: Point, s: Point) -> float:
    x, y, z = _normal(p, q, r)
    return float(abs(x * (s[0] - p[0]) + y * (s[1] - p[1]) + z * (s[2] - p[2])) / 6)
