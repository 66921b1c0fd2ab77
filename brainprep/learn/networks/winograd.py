"""3x3x3 convolution on the CPU by Winograd's F(4, 3) (Lavin and Gray, 2016), which PyTorch lacks in 3D.

A tile of 4x4x4 outputs takes 216 products for each pair of channels instead of 1,728:
y = A' [(G w) * (B' x)], with each matrix applied along all three axes. Tensors are channels-last float32.
"""

from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

LANES = 16  # channels that are transformed together; a tile of them stays in the first-level cache
_POINTS = 216
_CHUNK_TILES = 100  # transformed tiles stay in the last-level cache between steps
_INPUT, _OUTPUT, _GRADIENT = range(3)  # B', A' and A
_G = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_G3 = torch.kron(torch.kron(_G, _G), _G)
_2, _4, _5, _8 = np.float32(2), np.float32(4), np.float32(5), np.float32(8)
_index = numba.uint64  # avoids numba's test for negative indices, which would stop vectorisation


@numba.njit(inline="always")
def _along(t: np.ndarray, step: int, kind: int) -> None:
    """Transform, in place, every line of six points that lie `step` apart."""
    for line in range(_POINTS * LANES // (6 * step)):
        for offset in range(step):
            at = line * 6 * step + offset
            i, j, k = _index(at), _index(at + step), _index(at + 2 * step)
            m, n, o = _index(at + 3 * step), _index(at + 4 * step), _index(at + 5 * step)
            a, b, c, d, e, f = t[i], t[j], t[k], t[m], t[n], t[o]
            if kind == _INPUT:
                p, q, r, s = e - _4 * c, d - _4 * b, e - c, _2 * (d - b)
                t[i], t[j], t[k] = _4 * a - _5 * c + e, p + q, p - q
                t[m], t[n], t[o] = r + s, r - s, _4 * b - _5 * d + f
            elif kind == _OUTPUT:
                p, q, r, s = b + c, b - c, d + e, d - e
                t[i], t[j], t[k], t[m] = a + p + r, q + _2 * s, p + _4 * r, q + _8 * s + f
            else:
                p, q, r, s = a + c, b + d, a + _4 * c, _2 * b + _8 * d
                t[j], t[k], t[m], t[n], t[o] = p + q, p - q, r + s, r - s, d


@numba.njit(inline="always")
def _transform(tile: np.ndarray, kind: int) -> None:
    _along(tile, 36 * LANES, kind)
    _along(tile, 6 * LANES, kind)
    _along(tile, LANES, kind)


@numba.njit(parallel=True, fastmath=True, cache=True)
def _to_tiles(image: np.ndarray, corners: np.ndarray, padding: int, kind: int, tiles: np.ndarray) -> None:
    """From (scans, x, y, z, channels) to (216, tiles, channels)."""
    _, depth, height, width, channels = image.shape
    source, target, side = image.ravel(), tiles.ravel(), 6 if kind == _INPUT else 4
    for number in numba.prange(len(corners)):
        tile, (scan, x0, y0, z0) = np.empty(_POINTS * LANES, np.float32), corners[number]
        for first in range(0, channels, LANES):
            tile[:] = 0
            for x in range(max(x0 - padding, 0), min(x0 - padding + side, depth)):
                for y in range(max(y0 - padding, 0), min(y0 - padding + side, height)):
                    for z in range(max(z0 - padding, 0), min(z0 - padding + side, width)):
                        point = (x - x0 + padding) * 36 + (y - y0 + padding) * 6 + z - z0 + padding
                        voxel = ((scan * depth + x) * height + y) * width + z
                        _copy(source, voxel * channels + first, tile, point * LANES)
            if kind == _INPUT:
                _transform(tile, _INPUT)
            else:
                _transform(tile, _GRADIENT)
            for point in range(_POINTS):
                _copy(
                    tile, point * LANES, target, (point * len(corners) + np.int64(number)) * channels + first
                )


@numba.njit(parallel=True, fastmath=True, cache=True)
def _from_tiles(tiles: np.ndarray, corners: np.ndarray, image: np.ndarray) -> None:
    _, depth, height, width, channels = image.shape
    source, target = tiles.ravel(), image.ravel()
    for number in numba.prange(len(corners)):
        tile, (scan, x0, y0, z0) = np.empty(_POINTS * LANES, np.float32), corners[number]
        for first in range(0, channels, LANES):
            for point in range(_POINTS):
                _copy(
                    source, (point * len(corners) + np.int64(number)) * channels + first, tile, point * LANES
                )
            _transform(tile, _OUTPUT)
            for x in range(x0, min(x0 + 4, depth)):
                for y in range(y0, min(y0 + 4, height)):
                    for z in range(z0, min(z0 + 4, width)):
                        point = (x - x0) * 36 + (y - y0) * 6 + z - z0
                        voxel = ((scan * depth + x) * height + y) * width + z
                        _copy(tile, point * LANES, target, voxel * channels + first)


@numba.njit(inline="always")
def _copy(source: np.ndarray, start: int, target: np.ndarray, at: int) -> None:
    for lane in range(LANES):
        target[_index(at + lane)] = source[_index(start + lane)]


def _chunks(output: Tensor) -> Iterator[np.ndarray]:
    """The scan and first voxel of each tile of `output`."""
    scans, depth, height, width, _ = output.shape
    corners = np.mgrid[:scans, :depth:4, :height:4, :width:4].reshape(4, -1).T.copy()
    return iter(np.array_split(corners, -(-len(corners) // _CHUNK_TILES)))


def _tiles(image: Tensor, corners: np.ndarray, padding: int, kind: int) -> Tensor:
    tiles = image.new_empty(_POINTS, len(corners), image.shape[-1])
    _to_tiles(image.numpy(), corners, padding, kind, tiles.numpy())
    return tiles


def _filters(weight: Tensor) -> Tensor:
    """From (outputs, inputs, 3, 3, 3) to (216, inputs, outputs)."""
    return (_G3 @ weight.permute(2, 3, 4, 1, 0).reshape(27, -1)).view(_POINTS, weight.shape[1], -1)


def _last(x: Tensor) -> Tensor:
    return x.detach().permute(0, 2, 3, 4, 1).contiguous()


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, padding: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.padding, image, filters = padding, _last(x), _filters(weight)
        shape = (len(x), len(weight), *(length + 2 * padding - 2 for length in x.shape[2:]))
        y = torch.empty(shape, memory_format=torch.channels_last_3d)
        for corners in _chunks(result := _last(y)):
            _from_tiles(_tiles(image, corners, padding, _INPUT).bmm(filters).numpy(), corners, result.numpy())
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None]:
        """The input's gradient is a convolution of `dy`, whose tiles serve the weights' gradient too."""
        x, weight = ctx.saved_tensors
        image, dy, filters = _last(x), _last(dy), _filters(weight.flip(2, 3, 4).transpose(0, 1))
        dx, dfilters = torch.empty_like(image), torch.zeros_like(filters)
        for corners in _chunks(dx):
            tiles = _tiles(dy, corners, 2 - ctx.padding, _INPUT)
            _from_tiles(tiles.bmm(filters).numpy(), corners, dx.numpy())
            dfilters.baddbmm_(tiles.mT, _tiles(image, corners, 0, _GRADIENT))
        dweight = (_G3.T @ dfilters.flatten(1)).flip(0).permute(1, 0).reshape(weight.shape)
        return dx.permute(0, 4, 1, 2, 3), dweight, None


def match_threads() -> None:
    """Give numba as many threads as torch has."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(threads)  # starting numba's pool resets OpenMP's count


def convolve(x: Tensor, weight: Tensor, padding: int) -> Tensor:
    """`conv3d(x, weight, padding=padding)`, for channels that are multiples of `LANES`."""
    match_threads()
    return _Convolution.apply(x, weight, padding)
