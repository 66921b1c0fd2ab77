"""OpenBHB's two voxel grids. Both are LAS: the first index runs from right to left."""

from typing import NamedTuple

import numpy as np


class Grid(NamedTuple):
    """A block of voxels and its place in the world: `affine` maps indices to RAS millimetres."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000


def _las(shape: tuple[int, int, int], step_mm: float) -> Grid:
    rows = [[-step_mm, 0, 0, 90], [0, step_mm, 0, -126], [0, 0, step_mm, -72], [0, 0, 0, 1]]
    return Grid(shape, np.array(rows, dtype=float))


QUASIRAW_GRID = _las((182, 218, 182), 1.0)
VBM_GRID = _las((121, 145, 121), 1.5)
