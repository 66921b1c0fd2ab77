"""Faster layers for 3D networks, with the same results."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd

_WINOGRAD_LANES = 16
_WINOGRAD_LEAST_TILES = 16
_CACHED_VALUES = 2**18


class _Float32OnThinGrids(_ConvNd):
    """In bfloat16, oneDNN (torch 2.13) gives wrong gradients, or crashes, on a grid as thin as the kernel."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        is_thin = min(input.shape[2:]) < self.kernel_size[0] + self.stride[0]
        if not (is_thin and torch.is_autocast_enabled("cpu")):
            return super()._conv_forward(input, weight, bias)
        with torch.autocast("cpu", enabled=False):
            return super()._conv_forward(input.float(), weight, bias).bfloat16()


class PlainConv2d(_Float32OnThinGrids, nn.Conv2d):
    pass


class PlainConv3d(_Float32OnThinGrids, nn.Conv3d):
    pass


class Conv3d(PlainConv3d):
    """A cubic convolution without bias. It keeps channels last, and picks the quickest exact method."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding, bias=False)
        self.weight.data = self.weight.data.to(memory_format=torch.channels_last_3d)

    def forward(self, x: Tensor) -> Tensor:
        positions = len(x) * math.prod(x.shape[2:]) / self.stride[0] ** 3
        if self.kernel_size[0] == 1 or (x.device.type == "cpu" and positions <= self.in_channels):
            return self._as_matrix_product(x)
        if not self._suits_winograd(x):
            return super().forward(x)
        from brainprep.learn.networks.winograd import convolve  # numba takes a second to import

        return convolve(x, self.weight, int(self.padding[0]))

    def _as_matrix_product(self, x: Tensor) -> Tensor:
        """Quicker where patches are single voxels, or fewer than the weights that oneDNN would reorder."""
        patches = x.movedim(1, -1)
        if padding := int(self.padding[0]):
            patches = nn.functional.pad(patches, [0, 0, *[padding] * 6])
        if (self.kernel_size[0], self.stride[0]) != (1, 1):
            for axis in (1, 2, 3):
                patches = patches.unfold(axis, self.kernel_size[0], self.stride[0])
            patches = patches.movedim(4, -1).flatten(4)
        return nn.functional.linear(patches, self.weight.movedim(1, -1).flatten(1)).movedim(-1, 1)

    def _suits_winograd(self, x: Tensor) -> bool:
        """Transforming the filters pays only if there are many tiles for each channel."""
        tiles = len(x) * math.prod(x.shape[2:]) / 4**3
        return (
            x.device.type == "cpu"
            and x.dtype == torch.float32
            and not torch.is_autocast_enabled("cpu")
            and (self.kernel_size[0], self.stride[0]) == (3, 1)
            and math.gcd(self.in_channels, self.out_channels) % _WINOGRAD_LANES == 0
            and tiles >= max(_WINOGRAD_LEAST_TILES, min(self.in_channels, self.out_channels) / 16)
        )


class Norm(_BatchNorm):
    """Batch normalisation of vectors or volumes. With `total`, its batch is that of all processes.

    `total` sums a tensor over the processes. torch's own SyncBatchNorm does not run on a CPU.
    """

    total: Callable[[Tensor], Tensor] | None = None

    def _check_input_dim(self, input: Tensor) -> None:
        """Any number of spatial axes will do."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.total):
            return super().forward(x)
        rows = x.movedim(1, -1).to(self.weight.dtype)
        axes = tuple(range(x.ndim - 1))
        count = self.total(rows.new_tensor(x.numel() // self.num_features))
        mean = self.total(rows.sum(axes)) / count
        centred = rows - mean
        variance = self.total(centred.square().sum(axes)) / count
        self._track(mean, variance, count)
        gain = self.weight * torch.rsqrt(variance + self.eps)
        return torch.addcmul(self.bias, centred, gain).movedim(-1, 1).to(x.dtype)

    def _track(self, mean: Tensor, variance: Tensor, count: Tensor | int) -> None:
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(variance.detach() * count / (count - 1), self.momentum)


class NormPool(Norm):
    """Batch normalisation, then max pooling, of a convolution's output that nothing else reads.

    Normalising keeps or reverses the order within a channel, so training can pool first. The gradient
    then takes the input's place in memory, and the largest tensor of the network exists once, not 3 times.
    """

    def __init__(self, channels: int, kernel: int, stride: int, padding: int = 0) -> None:
        super().__init__(channels)
        self.pool = nn.MaxPool3d(kernel, stride, padding)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.total or x.dtype != torch.float32:
            return self.pool(super().forward(x))
        sign = torch.where(self.weight < 0, -1.0, 1.0)
        pooled, mean, variance = _PoolAndMoments.apply(x, sign, self.pool)
        self._track(mean, variance, x.numel() // self.num_features)
        gain = self.weight * torch.rsqrt(variance + self.eps)
        return torch.addcmul((self.bias - mean * gain).view(-1, 1, 1, 1), pooled, gain.view(-1, 1, 1, 1))


class _PoolAndMoments(torch.autograd.Function):
    """Each window's maximum, or minimum where `sign` is -1, and each channel's moments."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, sign: Tensor, pool: nn.MaxPool3d) -> tuple[Tensor, Tensor, Tensor]:
        voxels = x.detach().movedim(1, -1).contiguous()
        rows = voxels.view(-1, len(sign))
        parts = rows.split(_CACHED_VALUES // len(sign) if x.device.type == "cpu" else len(rows))
        sums = torch.stack([torch.stack([part.sum(0), part.square().sum(0)]) for part in parts])
        mean, square = sums.double().sum(0) / len(rows)
        if (sign < 0).any():
            voxels *= sign
        pooled, where = nn.functional.max_pool3d(
            voxels.movedim(-1, 1), pool.kernel_size, pool.stride, pool.padding, return_indices=True
        )
        ctx.save_for_backward(voxels, where.movedim(1, -1).flatten(1, 3), mean.float(), sign)
        return pooled.mul_(sign.view(-1, 1, 1, 1)), mean.float(), (square - mean**2).clamp(min=0).float()

    @staticmethod
    def backward(ctx: Any, dpooled: Tensor, dmean: Tensor, dvariance: Tensor) -> tuple[Tensor, None, None]:
        voxels, where, mean, sign = ctx.saved_tensors
        count = voxels.numel() // len(sign)
        torch.addcmul(
            (dmean - 2 * dvariance * mean) / count, voxels, 2 * dvariance * sign / count, out=voxels
        )
        voxels.flatten(1, 3).scatter_add_(1, where, dpooled.movedim(1, -1).flatten(1, 3))
        return voxels.movedim(-1, 1), None, None
