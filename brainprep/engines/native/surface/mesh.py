"""A closed triangle mesh: who neighbours whom, normals, areas and smoothing.

Vertices are `(n, 3)` float32 arrays kept apart from the mesh, since white, pial and sphere share one.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from brainprep.engines.native.surface.compiled import kernel


class Mesh:
    """Faces wind anticlockwise seen from outside."""

    def __init__(self, faces: np.ndarray) -> None:
        self.faces = np.ascontiguousarray(faces, np.int32)
        self.size = int(faces.max()) + 1
        edges = (self.faces.ravel(), self.faces[:, [1, 2, 0]].ravel())
        self.links = sparse.csr_array((np.ones(faces.size, bool), edges), (self.size, self.size))

    @property
    def euler(self) -> int:
        return self.size - self.links.nnz // 2 + len(self.faces)

    @cached_property
    def two_rings(self) -> sparse.csr_array:
        """Each vertex, its neighbours, and theirs."""
        return self.links @ self.links

    def smooth(self, values: np.ndarray, passes: int = 1, rate: float = 1.0) -> np.ndarray:
        """Move each value toward its neighbours' mean. Values are `(n,)` or `(n, 3)`."""
        values = np.ascontiguousarray(values, np.float32)
        run = _smooth_scalars if values.ndim == 1 else _smooth_vectors
        for _ in range(passes):
            old, values = values, np.empty_like(values)
            run(old, *rows_of(self.links), np.float32(rate), values)
        return values

    def normals(self, vertices: np.ndarray) -> np.ndarray:
        """Outward unit normals, from faces weighted by area."""
        sums = np.zeros((self.size, 3), np.float32)
        _add_normals(np.ascontiguousarray(vertices, np.float32), self.faces.view(np.uint32), sums)
        return unit(sums)

    def face_normals(self, vertices: np.ndarray) -> np.ndarray:
        """Each is twice as long as its face's area."""
        normals = np.empty(self.faces.shape, np.float32)
        _face_normals(np.ascontiguousarray(vertices, np.float32), self.faces.view(np.uint32), normals)
        return normals

    def face_areas(self, vertices: np.ndarray) -> np.ndarray:
        return lengths(self.face_normals(vertices)) / 2

    def to_vertices(self, per_face: np.ndarray) -> np.ndarray:
        """Each face's value, shared equally among its corners."""
        return np.bincount(self.faces.ravel(), np.repeat(per_face / 3, 3), self.size)

    def corners_of(self, chosen_faces: np.ndarray) -> np.ndarray:
        """Whether each vertex belongs to one of the chosen faces."""
        chosen = np.zeros(self.size, bool)
        chosen[self.faces[np.flatnonzero(chosen_faces)]] = True
        return chosen

    def faces_at(self, chosen: np.ndarray) -> np.ndarray:
        """Whether each face has one of the chosen vertices."""
        corners = chosen.take(self.faces)
        return corners[:, 0] | corners[:, 1] | corners[:, 2]

    def grow(self, chosen: np.ndarray, rings: int = 1) -> np.ndarray:
        chosen, front = chosen.copy(), np.flatnonzero(chosen)
        for _ in range(rings):
            before = chosen.copy()
            chosen[self.links[front].indices] = True
            front = np.flatnonzero(chosen & ~before)
        return chosen


def rows_of(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """For a kernel: where each row starts, and the columns of all rows."""
    starts, columns = (array.astype(np.int32, copy=False) for array in (matrix.indptr, matrix.indices))
    return starts.view(np.uint32), columns.view(np.uint32)


def dot(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    products = np.empty(len(one), np.float32)
    _dot(np.ascontiguousarray(one, np.float32), np.ascontiguousarray(other, np.float32), products)
    return products


def lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dot(vectors, vectors))


def scaled(vectors: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """`vectors * factors[:, None]`, for which NumPy takes three times as long."""
    result = np.empty(vectors.shape, np.float32)
    _scale(np.ascontiguousarray(vectors, np.float32), np.ascontiguousarray(factors, np.float32), result)
    return result


def unit(vectors: np.ndarray) -> np.ndarray:
    return scaled(vectors, 1 / (lengths(vectors) + 1e-20))


@kernel
def _dot(one: np.ndarray, other: np.ndarray, products: np.ndarray) -> None:
    for v in range(len(one)):
        products[v] = one[v, 0] * other[v, 0] + one[v, 1] * other[v, 1] + one[v, 2] * other[v, 2]


@kernel
def _scale(vectors: np.ndarray, factors: np.ndarray, result: np.ndarray) -> None:
    for v in range(len(vectors)):
        for axis in range(3):
            result[v, axis] = vectors[v, axis] * factors[v]


@kernel
def cross(vertices: np.ndarray, a: int, b: int, c: int) -> tuple[float, float, float]:
    """A triangle's normal, twice as long as its area."""
    ux, uy, uz = (
        vertices[b, 0] - vertices[a, 0],
        vertices[b, 1] - vertices[a, 1],
        vertices[b, 2] - vertices[a, 2],
    )
    vx, vy, vz = (
        vertices[c, 0] - vertices[a, 0],
        vertices[c, 1] - vertices[a, 1],
        vertices[c, 2] - vertices[a, 2],
    )
    return uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx


@kernel
def _face_normals(vertices: np.ndarray, faces: np.ndarray, normals: np.ndarray) -> None:
    for f in range(len(faces)):
        normals[f, 0], normals[f, 1], normals[f, 2] = cross(vertices, faces[f, 0], faces[f, 1], faces[f, 2])


@kernel
def _add_normals(vertices: np.ndarray, faces: np.ndarray, sums: np.ndarray) -> None:
    for f in range(len(faces)):
        x, y, z = cross(vertices, faces[f, 0], faces[f, 1], faces[f, 2])
        for corner in range(3):
            v = faces[f, corner]
            sums[v, 0] += x
            sums[v, 1] += y
            sums[v, 2] += z


@kernel
def _smooth_scalars(
    old: np.ndarray, starts: np.ndarray, links: np.ndarray, rate: float, new: np.ndarray
) -> None:
    for v in range(len(old)):
        total, share = np.float32(0), rate / np.float32(starts[v + 1] - starts[v])
        for link in range(starts[v], starts[v + 1]):
            total += old[links[link]]
        new[v] = (np.float32(1) - rate) * old[v] + share * total


@kernel
def _smooth_vectors(
    old: np.ndarray, starts: np.ndarray, links: np.ndarray, rate: float, new: np.ndarray
) -> None:
    for v in range(len(old)):
        x = y = z = np.float32(0)
        for link in range(starts[v], starts[v + 1]):
            other = links[link]
            x, y, z = x + old[other, 0], y + old[other, 1], z + old[other, 2]
        share, kept = rate / np.float32(starts[v + 1] - starts[v]), np.float32(1) - rate
        new[v, 0] = kept * old[v, 0] + share * x
        new[v, 1] = kept * old[v, 1] + share * y
        new[v, 2] = kept * old[v, 2] + share * z
