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
        for height, row in zip(heights_mm, values, strict=True):
            points = self.to_voxels[:3, :3] @ (vertices + height * normals if height else vertices).T
            points += self.to_voxels[:3, 3:]
            for axis, size in zip(points, self.data.shape, strict=True):
                axis.clip(0, size - 1.001, out=axis)
            _trilinear(self.data, points, row)
        return values


@kernel
def _trilinear(data: np.ndarray, points: np.ndarray, values: np.ndarray) -> None:
    one = np.uint32(1)
    for v in range(len(values)):
        i, j, k = np.uint32(points[0, v]), np.uint32(points[1, v]), np.uint32(points[2, v])
        x, y, z = points[0, v] - np.float32(i), points[1, v] - np.float32(j), points[2, v] - np.float32(k)
        a = data[i, j, k] + z * (data[i, j, k + one] - data[i, j, k])
        b = data[i, j + one, k] + z * (data[i, j + one, k + one] - data[i, j + one, k])
        c = data[i + one, j, k] + z * (data[i + one, j, k + one] - data[i + one, j, k])
        d = data[i + one, j + one, k] + z * (data[i + one, j + one, k + one] - data[i + one, j + one, k])
        a, c = a + y * (b - a), c + y * (d - c)
        values[v] = a + x * (c - a)
