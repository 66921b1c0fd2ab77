"""An image's values between its voxels.

Images are `(..., X, Y, Z)`, positions are `(3, ...)` in voxels, and values come channels first. Gathering
each point's neighbours is up to twice as fast as `grid_sample`, which is not vectorised for volumes on a CPU.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from brainprep.engines.native.filters import b_spline, spline_coefficients

CACHED_POINTS = 2**16  # a long chain of operations on so many stays in the processor's cache
_SPLINE_MARGIN = 3  # voxels: a point one voxel outside the image reads two more


def linear(image: Tensor, voxels: Tensor, *, extend: bool = False) -> Tensor:
    """Trilinear values. Outside, the image is zero, or with `extend` as at its edge."""
    return _in_parts(partial(_linear, extend=extend), image, voxels, CACHED_POINTS)


def nearest(image: Tensor, voxels: Tensor, *, extend: bool = False) -> Tensor:
    """The nearest voxel's values, and outside as for `linear`."""
    return _in_parts(partial(_nearest, extend=extend), image, voxels, CACHED_POINTS)


def cubic(image: Tensor, voxels: Tensor) -> Tensor:
    """Cubic B-spline values of one channel. Outside, the image is as at its edge."""
    padded = functional.pad(spline_coefficients(image)[None], (_SPLINE_MARGIN,) * 6, mode="replicate")[0]
    return _in_parts(_cubic, padded, voxels, CACHED_POINTS // 4)


def _in_parts(read: Callable[[Tensor, Tensor], Tensor], image: Tensor, voxels: Tensor, points: int) -> Tensor:
    channels = image.float().contiguous().view(-1, *image.shape[-3:])
    flat = voxels.reshape(3, -1)
    values = channels.new_empty((len(channels), flat.shape[1]))
    for part, found in zip(flat.split(points, 1), values.split(points, 1), strict=True):
        found.copy_(read(channels, part.contiguous()))
    return values.view((*image.shape[:-3], *voxels.shape[1:]))


def _linear(channels: Tensor, voxels: Tensor, *, extend: bool) -> Tensor:
    last = _last_voxel(channels)
    inside = voxels.clamp(min=0).clamp_(max=last)
    first = inside.floor().clamp_(max=(last - 1).clamp(min=0))
    values = _neighbours(channels, first, 2)
    for share in inside - first:
        values = torch.lerp(values[:, 0], values[:, 1], share)
    if not extend:
        for weight in inside.sub_(voxels).abs_().neg_().add_(1).clamp_(min=0):
            values *= weight
    return values


def _nearest(channels: Tensor, voxels: Tensor, *, extend: bool) -> Tensor:
    rounded = voxels.round()
    inside = rounded.clamp(min=0).clamp_(max=_last_voxel(channels))
    values = _neighbours(channels, inside, 1)[:, 0, 0, 0]
    return values if extend else values.masked_fill_(rounded.sub_(inside).abs_().sum(0) > 0, 0)


def _cubic(coefficients: Tensor, voxels: Tensor) -> Tensor:
    inside = (voxels + _SPLINE_MARGIN).clamp_(min=_SPLINE_MARGIN - 1)
    inside.clamp_(max=_last_voxel(coefficients) - _SPLINE_MARGIN + 1)
    second = inside.floor()
    values = _neighbours(coefficients, second - 1, 4)
    for t in inside - second:
        weights = b_spline(t - torch.arange(-1, 3)[:, None])
        neighbours, values = values, values[:, 0] * weights[0]
        for step in (1, 2, 3):
            values.addcmul_(neighbours[:, step], weights[step])
    return values


def _last_voxel(channels: Tensor) -> Tensor:
    return channels.new_tensor(channels.shape[1:])[:, None] - 1


def _neighbours(channels: Tensor, first: Tensor, width: int) -> Tensor:
    """The cube of voxels that starts at each of `first`, as `(channels, width, width, width, points)`."""
    count, *shape = channels.shape
    # Along an axis of one voxel, the neighbour is that voxel.
    steps = [stride * (size > 1) for stride, size in zip(channels.stride()[1:], shape, strict=True)]
    starts = channels[0].numel() - (width - 1) * sum(steps)
    cubes = channels.as_strided((count, width, width, width, starts), (channels.stride(0), *steps, 1))
    x, y, z = first.int()
    start = z.add_(y, alpha=shape[2]).add_(x, alpha=shape[1] * shape[2]).clamp_(0, starts - 1)  # for a NaN
    return cubes.gather(4, start.long().expand(count, width, width, width, -1))
