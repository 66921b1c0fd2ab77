"""An image's values along a surface's normals."""

import numpy as np

from brainprep.engines.native.surface.compiled import kernel
from brainprep.engines.native.volume import Volume


class Profiles:
    """Reads as `volume.sample(..., extend=True)` does, where the mesh is kept and three times as fast."""

    def __init__(self, volume: Volume) -> None:
        self.data = np.ascontiguousarray(volume.data.cpu().numpy(), np.float32)
        self.to_voxels = np.linalg.inv(volume.affine).astype(np.float32)

    def read(self, vertices: np.ndarray, normals: np.ndarray, *heights_mm: float) -> np.ndarray:
        """`(heights, vertices)`. A positive height lies outside."""
        values = np.empty((len(heights_mm), len(vertices)), np.float32)
        vertices, normals = (np.ascontiguousarray(array, np.float32) for array in (vertices, normals))
        last = np.array(self.data.shape, np.float32) - 1.001
        for height, row in zip(heights_mm, values, strict=True):
            _trilinear(self.data, self.to_voxels, last, vertices, normals, np.float32(height), row)
        return values


@kernel
def _index(
    to_voxels: np.ndarray, axis: int, last: float, x: float, y: float, z: float
) -> tuple[np.uint32, float]:
    """The voxel before a point along one axis, and the share of the way to the next."""
    index = to_voxels[axis, 0] * x + to_voxels[axis, 1] * y + to_voxels[axis, 2] * z + to_voxels[axis, 3]
    index = (index if index < last else last) if index > 0 else np.float32(0)
    return np.uint32(index), index - np.floor(index)


@kernel
def _trilinear(
    data: np.ndarray,
    to_voxels: np.ndarray,
    last: np.ndarray,
    vertices: np.ndarray,
    normals: np.ndarray,
    height: float,
    values: np.ndarray,
) -> None:
    one = np.uint32(1)
    for v in range(len(values)):
        px = vertices[v, 0] + height * normals[v, 0]
        py = vertices[v, 1] + height * normals[v, 1]
        pz = vertices[v, 2] + height * normals[v, 2]
        i, x = _index(to_voxels, np.intp(0), last[0], px, py, pz)
        j, y = _index(to_voxels, np.intp(1), last[1], px, py, pz)
        k, z = _index(to_voxels, np.intp(2), last[2], px, py, pz)
        a = data[i, j, k] + z * (data[i, j, k + one] - data[i, j, k])
        b = data[i, j + one, k] + z * (data[i, j + one, k + one] - data[i, j + one, k])
        c = data[i + one, j, k] + z * (data[i + one, j, k + one] - data[i + one, j, k])
        d = data[i + one, j + one, k] + z * (data[i + one, j + one, k + one] - data[i + one, j + one, k])
        a, c = a + y * (b - a), c + y * (d - c)
        values[v] = a + x * (c - a)
