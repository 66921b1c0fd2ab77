"""Smoothing and resampling of volumes, as one small matrix for each axis."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from featurestore.grids import Grid

FWHM_PER_SIGMA = float(np.sqrt(8 * np.log(2)))


class Resampler:
    """Gaussian smoothing, then linear interpolation whose kernel widens with the voxel, against aliasing.

    The first voxel keeps its place, so quasi-raw at 1.5 mm lands on the VBM grid.
    """

    def __init__(self, grid: Grid, voxel_mm: float | None, smooth_mm: float) -> None:
        steps = np.ones(3) if voxel_mm is None else voxel_mm / grid.spacing_mm
        sigmas = smooth_mm / FWHM_PER_SIGMA / grid.spacing_mm
        self._matrices = [_axis_matrix(*axis) for axis in zip(grid.shape, steps, sigmas, strict=True)]
        self._changes = bool(smooth_mm) or not np.allclose(steps, 1)
        self.grid = Grid(tuple(map(len, self._matrices)), grid.affine @ np.diag([*steps, 1]))

    def __call__(self, volume: np.ndarray) -> np.ndarray:
        if not self._changes:
            return volume
        first, second, third = self._matrices
        return np.asarray(second @ np.tensordot(first, volume, 1) @ third.T)


def _axis_matrix(length: int, step: float, sigma: float) -> np.ndarray:
    centres = np.arange(int((length - 1) / step + 1e-6) + 1) * step
    weights = np.maximum(0, 1 - np.abs(np.arange(length) - centres[:, None]) / max(step, 1))
    weights /= weights.sum(1, keepdims=True)
    if sigma:
        weights = gaussian_filter1d(weights, sigma, axis=1, mode="constant")
    return np.asarray(weights, np.float32)
