"""Diffeomorphic registration of tissue maps to the template, by composing small smooth steps.

This is the compositive demons scheme (Vercauteren et al., 2009) with a locally pooled Gauss-Newton step.
A warp is a `Volume` of displacements in millimetres, `(3, X, Y, Z)`, on a grid in template space: the
template's point `x` matches `x + warp(x)` of the affinely aligned scan.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from brainprep.engines.native import interpolate
from brainprep.engines.native.filters import along_axes, dilate, gaussian, gradient
from brainprep.engines.native.volume import (
    Volume,
    grid_points,
    interpolation,
    lengths,
    resample_aligned,
    respace,
    sample,
    to_voxels,
)
from featurestore.errors import ScanError
from featurestore.grids import Grid

SMALLEST_JACOBIAN = 0.03  # the warp is relaxed wherever it squeezes more than this
GAIN = 2.0  # pooling shortens a step
MOMENTUM = 0.5
DAMPING = 0.01  # in (tissue fraction per mm) squared: flat areas do not move


class WarpLevel(NamedTuple):
    image_mm: float  # voxel size at which the images are compared
    field_mm: float  # spacing of the displacements
    iterations: int
    step_sigma_mm: float  # smoothing of each step (fluid)
    field_sigma_mm: float  # smoothing of the whole field after each step (elastic)


class Pullback:
    """Reads images through a field of displacements that lies on a coarser grid with the same axes."""

    def __init__(self, image: Grid, field: Grid) -> None:
        self.up = interpolation(field, image)  # for `along_axes`, as is `down`
        self.down = [matrix.T / matrix.sum(0)[:, None].clamp(min=1e-6) for matrix in self.up]
        self._to_image, self._to_field = to_voxels(image), to_voxels(field)
        self._image_voxels = grid_points(image, self._to_image).movedim(-1, 0)
        self._field_voxels = grid_points(field, self._to_field).movedim(-1, 0)

    def warped(self, image: Tensor, field: Tensor) -> Tensor:
        shift = along_axes(_times(self._to_image, field), self.up)
        return interpolate.linear(image, shift.add_(self._image_voxels), extend=True)

    def composed(self, field: Tensor, step: Tensor) -> Tensor:
        """The displacements of `step` followed by `field`."""
        voxels = self._field_voxels + _times(self._to_field, step)
        return step + interpolate.linear(field, voxels, extend=True)


def no_warp(grid: Grid) -> Volume:
    coarse = respace(grid, 12.0)
    return Volume(torch.zeros(3, *coarse.shape), coarse.affine)


def register(
    aligned: Volume,
    target: Volume,
    warp: Volume,
    levels: tuple[WarpLevel, ...],
    *,
    weight: Tensor | None = None,
    stiffness: Tensor | None = None,
    lesion: Volume | None = None,
) -> Volume:
    """Improve `warp` so that `aligned` matches `target`. Both hold the same channels on one grid.

    Where `weight` is zero the images do not pull, and the warp follows its surroundings. Where `stiffness`
    is under one, only that share of the elastic smoothing is applied. A `lesion` is like a weight of zero
    that belongs to `aligned`, and moves with it.
    """
    for level in levels:
        fixed, moving = _at_level(target, level), _at_level(aligned, level)
        ignored = None if lesion is None else _at_level(lesion, level).data
        trust = 1.0 if weight is None else resample_aligned(target.like(weight), fixed.grid).data
        warp = resample_aligned(warp, respace(fixed.grid, level.field_mm))
        elastic = 1.0 if stiffness is None else resample_aligned(target.like(stiffness), warp.grid).data
        warp = _run_level(moving, fixed, warp, level, trust, elastic, ignored)
    return warp


def _at_level(image: Volume, level: WarpLevel) -> Volume:
    return image if level.image_mm <= image.grid.spacing_mm.max() else image.shrink(level.image_mm)


def _run_level(
    moving: Volume,
    fixed: Volume,
    warp: Volume,
    level: WarpLevel,
    trust: Tensor | float,
    elastic: Tensor | float,
    ignored: Tensor | None,
) -> Volume:
    pullback = Pullback(fixed.grid, warp.grid)
    to_world = np.linalg.inv(fixed.affine)[:3, :3].T
    fixed_slope = gradient(fixed.data)
    field, previous = warp.data, torch.zeros_like(warp.data)
    for _ in range(level.iterations):
        warped = pullback.warped(moving.data, field)
        slope = gradient(warped).add_(fixed_slope)  # twice the mean of the two images' slopes
        error = (fixed.data - warped) * trust
        if ignored is not None:
            healthy = 1 - pullback.warped(ignored, field)
            slope, error = slope * healthy, error * healthy
        force = along_axes((slope * error).sum(1), pullback.down)
        contrast = along_axes(slope.square_().sum((0, 1)), pullback.down)
        pooled = gaussian(torch.cat([force, contrast[None]]), level.step_sigma_mm / level.field_mm)
        step = _times(to_world, pooled[:3]) / (pooled[3] / (2 * level.image_mm**2) + DAMPING)
        step = GAIN * step + MOMENTUM * previous
        previous = step = step / (step.square().sum(0) / (0.5 * level.field_mm) ** 2).clamp(min=1).sqrt()
        field = pullback.composed(field, step)
        field = torch.lerp(field, gaussian(field, level.field_sigma_mm / level.field_mm), elastic)
    return warp.like(field)


def _times(matrix: np.ndarray, vectors: Tensor) -> Tensor:
    """The linear part of `matrix`, applied to vectors that lie along the first axis."""
    return torch.tensordot(vectors.new_tensor(matrix[:3, :3]), vectors, 1)


def _slopes(warp: Volume) -> Tensor:
    """`[i, j]` is the change of displacement `j` along world axis `i`."""
    return _times(np.linalg.inv(warp.affine).T, gradient(warp.data))


def jacobian(warp: Volume) -> Tensor:
    """The local change of volume, `det(I + d warp / dx)`. It is positive where the warp does not fold."""
    axes = warp.data.new_tensor(warp.affine[:3, :3].T)[..., None, None, None]
    (a, b, c), (d, e, f), (g, h, i) = gradient(warp.data).add_(axes)  # of x + warp, per voxel step
    return (a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)) / float(
        np.linalg.det(warp.affine)
    )


def unfold(warp: Volume, fine: Grid) -> Volume:
    """Relax the warp where it nearly folds, as judged on the finer grid on which it will be used."""
    gather = [matrix.T for matrix in interpolation(warp.grid, fine)]
    for attempt in range(40):
        squeezed = jacobian(resample_aligned(warp, fine)) < SMALLEST_JACOBIAN
        if not squeezed.any():
            return warp
        near = gaussian(dilate(along_axes(squeezed.float(), gather) > 0, 1 + attempt // 3), 0.7)
        warp = warp.like(torch.lerp(warp.data, gaussian(warp.data, 1.0), near))
    raise ScanError("The warp to the template folds, and could not be relaxed.")


def invert(warp: Volume, guess: Volume | None = None) -> Volume:
    """The displacements that undo `warp`, by Newton's method: on its own grid, or on that of `guess`."""
    guess = guess or warp.like(-0.5 * warp.data)
    points = grid_points(guess.grid).view(-1, 3)
    slopes = warp.like(_slopes(warp).flatten(0, 1))
    found = points + guess.data.flatten(1).T
    unsolved = torch.arange(len(points))
    for attempt in range(30):
        reached = found[unsolved]
        error = points[unsolved] - reached - sample(warp, reached, extend=True).T
        distance = lengths(error)[:, None]
        far = distance[:, 0] > 0.02
        unsolved, error, distance = unsolved[far], error[far], distance[far]
        if not len(unsolved):
            break
        local = sample(slopes, reached[far], extend=True).view(3, 3, -1).permute(2, 1, 0) + torch.eye(3)
        step = torch.linalg.solve_ex(local, error).result.nan_to_num(0, 0, 0)
        reach = torch.minimum(4 * distance, distance.new_tensor(2.0))
        found[unsolved] += step * (reach / lengths(step)[:, None]).clamp(max=1) * (1 if attempt < 6 else 0.5)
    return guess.like((found - points).T.reshape(guess.data.shape))
