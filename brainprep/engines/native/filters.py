"""Separable filters on the last three axes. As matrix products they beat convolutions on CPU and GPU."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

NEGLIGIBLE = 1e-7  # smaller weights would make denormal numbers, which CPUs multiply very slowly
BLOCK_ROWS = 16  # of a matrix, multiplied at once


def along_axes(data: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Multiply each of the last three axes by its `(new, old)` matrix."""
    x, y, z = (torch.where(matrix.abs() < NEGLIGIBLE, 0, matrix).to(data) for matrix in matrices)
    if min(data.shape[-3:]) > 4 * BLOCK_ROWS or min(len(x), len(y), len(z)) > 4 * BLOCK_ROWS:
        return _along_axes_in_blocks(data, (x, y, z))
    data = (x @ data.flatten(-2)).unflatten(-1, data.shape[-2:])
    return (y @ data) @ z.T


def _along_axes_in_blocks(data: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Skip the zeros of banded matrices. Each pass filters the last axis, and leaves it first."""
    blocks = [_nonzero_blocks(matrix) for matrix in matrices]
    result = data.new_empty((*data.shape[:-3], *map(len, matrices)))
    channels = data.reshape(-1, *data.shape[-3:])
    for image, filtered in zip(channels, result.view(-1, *result.shape[-3:]), strict=True):
        for axis in (2, 1, 0):
            lines = image.reshape(-1, image.shape[-1]).T
            image = image.new_empty((len(matrices[axis]), *image.shape[:-1])) if axis else filtered
            for rows, columns in blocks[axis]:
                torch.mm(matrices[axis][rows, columns], lines[columns], out=image[rows].flatten(1))
    return result


def _nonzero_blocks(matrix: Tensor) -> list[tuple[slice, slice]]:
    """Runs of rows, each with the columns that hold its weights."""
    used = (matrix != 0).cpu().numpy()
    blocks = []
    for start in range(0, len(used), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        columns = np.nonzero(used[rows])[1]
        blocks.append((rows, slice(int(columns.min()), int(columns.max()) + 1) if len(columns) else slice(0)))
    return blocks


@lru_cache(maxsize=64)
def _gaussian_matrix(size: int, sigma: float) -> Tensor:
    index = torch.arange(size, dtype=torch.float32)
    return torch.softmax(-0.5 * ((index[:, None] - index) / max(sigma, 1e-2)) ** 2, 1)


def gaussian(data: Tensor, sigma_voxels: np.ndarray | float) -> Tensor:
    """Gaussian smoothing, renormalised at the edges so that a constant stays constant."""
    sigmas = np.broadcast_to(sigma_voxels, 3)
    matrices = [_gaussian_matrix(n, float(sigma)) for n, sigma in zip(data.shape[-3:], sigmas, strict=True)]
    return along_axes(data.float(), matrices)


def b_spline(distance: Tensor) -> Tensor:
    """The cubic B-spline, at distances in knots."""
    distance = distance.abs()
    return ((2 - distance).clamp(min=0) ** 3 - 4 * (1 - distance).clamp(min=0) ** 3) / 6


def spline_coefficients(data: Tensor) -> Tensor:
    """Coefficients of the cubic B-spline through the voxels, with the edge coefficients repeated."""
    matrices = []
    for size in data.shape[-3:]:
        kernel = (4 * np.eye(size) + np.eye(size, k=1) + np.eye(size, k=-1)) / 6
        kernel[[0, -1], [0, -1]] += 1 / 6
        matrices.append(torch.tensor(np.linalg.inv(kernel), dtype=torch.float32))
    return along_axes(data, matrices)


def gradient(data: Tensor) -> Tensor:
    """Central differences per voxel step, stacked on a new first axis; zero on the faces."""
    result, halves = data.new_empty((3, *data.shape)), (0.5 * data).contiguous()
    for slopes, dim in zip(result, (-3, -2, -1), strict=True):
        # As one long row, which is faster than many short ones. It wraps round only on the faces.
        row, step = halves.view(-1), halves.stride(dim)
        torch.sub(row[2 * step :], row[: -2 * step], out=slopes.view(-1)[step:-step])
        for face in (0, -1):
            slopes.select(dim, face).zero_()
    return result


def dilate(data: Tensor, steps: int = 1) -> Tensor:
    """The maximum over a near-ball: the 6-neighbourhood and, every third step, the whole 3x3x3 cube."""
    for step in range(steps):
        source, data = data, data.clone()
        for dim in (-3, -2, -1):
            rest = data.shape[dim] - 1
            for to, start in ((0, 1), (1, 0)):
                target = data.narrow(dim, to, rest)
                torch.maximum(target, source.narrow(dim, start, rest), out=target)
            if step % 3 == 1:
                source = data.clone()
    return data


def erode(mask: Tensor, steps: int = 1) -> Tensor:
    return ~dilate(~mask, steps)


def symmetric(data: Tensor) -> Tensor:
    """The mean of an image and its mirror image along the first axis."""
    return (data + data.flip(-3)) / 2


def quantile(values: Tensor, fraction: float) -> float:
    """A quantile, from at most about 200,000 evenly spread values."""
    values = values.flatten()
    return float(np.quantile(values[:: (len(values) // 200_000) | 1].float().cpu().numpy(), fraction))
