"""Steps of augmentation, compiled for large volumes on a CPU, where torch takes several times as long."""

import numba
import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from brainprep.learn.networks.winograd import match_threads

_NORMAL_QUANTILES = ndtri((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)


def add_noise(x: Tensor, sd: Tensor) -> Tensor:
    """Independent normal noise for each scan, in place. Each 16 random bits pick one of as many quantiles."""
    bits = np.random.SFC64(int(torch.randint(2**62, ())))
    for scan, own in zip(x.view(len(x), -1).numpy(), sd.numpy(), strict=True):
        _add_looked_up(scan, own, bits.random_raw(len(scan) // 4 + 1).view(np.uint16), _NORMAL_QUANTILES)
    return x


@numba.njit(cache=True)
def _add_looked_up(values: np.ndarray, gain: np.float32, places: np.ndarray, table: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] += gain * table[places[i]]


def flip(x: Tensor, axes: Tensor) -> Tensor:
    """Reverse the axes that `axes` (scans, 3) marks."""
    result = torch.empty_like(x)
    for source, target, marked in zip(x[:, 0].numpy(), result[:, 0].numpy(), axes.tolist(), strict=True):
        _flip(source, target, *marked)
    return result


@numba.njit(cache=True)
def _flip(source: np.ndarray, target: np.ndarray, in_x: bool, in_y: bool, in_z: bool) -> None:
    slices, height, width = source.shape
    for x in range(slices):
        for y in range(height):
            row, result = source[slices - 1 - x if in_x else x, height - 1 - y if in_y else y], target[x, y]
            for z in range(width):
                result[z] = row[numba.uint64(width - 1 - z)] if in_z else row[z]


def separably(x: Tensor, matrices: list[Tensor]) -> Tensor:
    """Multiply each axis by its matrices (scans, length, length), of which only a band is not 0."""
    match_threads()
    result = torch.empty_like(x)
    for scan, (source, target) in enumerate(zip(x[:, 0].numpy(), result[:, 0].numpy(), strict=True)):
        _along_each_axis(source, target, *(_banded(matrix[scan].numpy()) for matrix in matrices))
    return result


Band = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A matrix, and where the weights of each row start and stop."""


def _banded(matrix: np.ndarray) -> Band:
    used = matrix != 0
    return matrix, used.argmax(1), len(used) - used[:, ::-1].argmax(1)


@numba.njit(fastmath=True, inline="always")
def _mix(rows: np.ndarray, band: Band, place: int, result: np.ndarray) -> None:
    matrix, starts, stops = band
    weight, row = matrix[place, starts[place]], rows[starts[place]]
    for i in range(len(result)):
        result[i] = weight * row[i]
    for other in range(starts[place] + 1, stops[place]):
        weight, row = matrix[place, other], rows[other]
        for i in range(len(result)):
            result[i] += weight * row[i]


@numba.njit(fastmath=True, inline="always")
def _transpose(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] = source[j, i]


@numba.njit(fastmath=True)
def _slice(source: np.ndarray, x: int, target: np.ndarray, first: Band, second: Band, third: Band) -> None:
    """One slice of the result, which stays in the cache. Every step mixes whole rows, so it is vectorised."""
    height, width = target.shape
    rows, turned = np.empty((height, width), np.float32), np.empty((width, height), np.float32)
    _mix(source.reshape(len(source), -1), first, x, rows.reshape(-1))
    for y in range(height):
        _mix(rows, second, y, target[y])
    _transpose(target, turned)
    mixed = rows.reshape(width, height)
    for z in range(width):
        _mix(turned, third, z, mixed[z])
    _transpose(mixed, target)


@numba.njit(cache=True, fastmath=True, parallel=True)
def _along_each_axis(source: np.ndarray, target: np.ndarray, first: Band, second: Band, third: Band) -> None:
    for x in numba.prange(len(source)):
        _slice(source, x, target[x], first, second, third)
