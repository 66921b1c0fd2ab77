"""Register a sphere to fsaverage by its folds: sulcal depth and the medial wall, then curvature too.

Fields on the sphere are held on a voxel grid round it, so that the volume filters serve here as well.
"""

from typing import NamedTuple

import numpy as np
import torch
from nibabel.affines import apply_affine
from scipy import sparse

from brainprep.engines.native.filters import gradient
from brainprep.engines.native.surface.mesh import lengths, scaled, unit
from brainprep.engines.native.volume import Volume, box_grid, sample

RADIUS_MM = 100.0  # of FreeSurfer's sphere, on which all lengths here are measured
DAMPING = 0.003  # in (standard deviations per mm) squared: featureless patches do not move
WALL_WEIGHT = 0.6  # beside that of sulcal depth
FINEST_MM = 2.3  # of a grid


class FoldingLevel(NamedTuple):
    blur_mm: float
    curvature_weight: float
    step_sigma_mm: float
    field_sigma_mm: float
    iterations: int


LEVELS = (FoldingLevel(8, 0, 40, 14, 15), FoldingLevel(4, 0.4, 20, 10, 12), FoldingLevel(2.3, 0.6, 12, 8, 10))


class _Pooling:
    """Gaussian-weighted means of `(n, channels)` values at fixed points, on a coarse grid."""

    def __init__(self, points: np.ndarray, sigma_mm: float) -> None:
        spacing = max(0.8 * sigma_mm, FINEST_MM)
        size = int(2 * RADIUS_MM / spacing) + 7
        self.grid = box_grid(np.outer([-1, 1], [size * spacing / 2] * 3), (size,) * 3)
        # Trilinear weights, on the way in and on the way out, add to the blur.
        self.sigma_mm = np.sqrt(sigma_mm**2 - (spacing**2 - FINEST_MM**2) / 3)
        self.weights = self._weights_at(points)
        self.density = self._blurred(np.ones((len(points), 1), np.float32)) + 1e-6

    def _weights_at(self, points: np.ndarray) -> sparse.csr_array:
        low, share = np.divmod(apply_affine(np.linalg.inv(self.grid.affine), points).astype(np.float32), 1)
        x, y, z = np.stack([1 - share.T, share.T], -1)
        weights = x[:, :, None, None] * y[:, None, :, None] * z[:, None, None]
        strides = self.grid.shape[0] ** np.array([2, 1, 0])
        voxels = (low.astype(int) @ strides)[:, None] + list(np.ndindex(2, 2, 2)) @ strides
        rows = (weights.ravel(), voxels.ravel(), np.arange(0, weights.size + 1, 8))
        return sparse.csr_array(rows, (len(points), np.prod(self.grid.shape)))

    def _blurred(self, values: np.ndarray) -> torch.Tensor:
        sums = torch.as_tensor((self.weights.T @ values).T.copy()).view(-1, *self.grid.shape)
        return Volume(sums, self.grid.affine).smooth(self.sigma_mm).data

    def field(self, values: np.ndarray) -> Volume:
        return Volume(self._blurred(values) / self.density, self.grid.affine)

    def read(self, field: Volume) -> np.ndarray:
        return np.stack([self.weights @ channel for channel in field.data.flatten(1).cpu().numpy()], 1)

    def standardised(self, values: np.ndarray) -> Volume:
        """Blurred maps with a mean of zero and a spread of one."""
        field = self.field(values)
        read = self.read(field)
        mean, spread = (torch.as_tensor(value).view(-1, 1, 1, 1) for value in (read.mean(0), read.std(0)))
        return field.like((field.data - mean) / (spread + 1e-6))


def register_folds(
    sphere: np.ndarray,
    folds: np.ndarray,
    target_sphere: np.ndarray,
    target_folds: np.ndarray,
    ignored: np.ndarray | None = None,
) -> Volume:
    """The shifts that take points of a unit sphere to the target's, for `registered`.

    Folds are `(n, 3)`: sulcal depth, curvature and medial wall. Points that are `ignored` do not pull.
    """
    start, target = (RADIUS_MM * points.astype(np.float32) for points in (sphere, target_sphere))
    trust = np.ones((len(start), 1), bool) if ignored is None else ~ignored[:, None]
    shift = np.zeros_like(start)
    for level in LEVELS:
        weights = np.array([1, level.curvature_weight, WALL_WEIGHT], np.float32)
        own = _Pooling(start, level.blur_mm)
        moving = own.read(own.standardised(folds)).T * weights[:, None]
        fixed = _Pooling(target, level.blur_mm).standardised(target_folds)
        slopes = gradient(fixed.data) / fixed.grid.spacing_mm[0]
        table = fixed.like(torch.cat([fixed.data[None], slopes]).flatten(0, 1))
        steps, fields = _Pooling(start, level.step_sigma_mm), _Pooling(start, level.field_sigma_mm)
        for _ in range(level.iterations):
            outward = unit(start + shift)
            read = _read(table, outward).reshape(4, len(weights), -1) * weights[:, None]
            slope = read[1:] - outward.T[:, None] * (read[1:] * outward.T[:, None]).sum(0)
            terms = np.vstack([(slope * (moving - read[0])).sum(1), np.square(slope).sum((0, 1))])
            pooled = steps.read(steps.field(terms.T * trust))
            step = pooled[:, :3] / (pooled[:, 3:] + DAMPING)
            field = fields.field(shift + scaled(step, 1 / np.maximum(lengths(step) / 2, 1)))
            shift = fields.read(field)
    return field


def registered(sphere: np.ndarray, shifts: Volume) -> np.ndarray:
    """Where points of the unit sphere lie on the target's."""
    return unit(RADIUS_MM * sphere + _read(shifts, sphere).T)


def _read(field: Volume, sphere: np.ndarray) -> np.ndarray:
    return sample(field, torch.as_tensor(RADIUS_MM * sphere, dtype=torch.float32)).cpu().numpy()
