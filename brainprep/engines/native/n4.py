"""N4 bias field estimation (Tustison et al., 2010), with ITK's default sharpening.

On a regular grid the B-spline fit is separable, so an iteration is a few small matrix products.
"""

import math

import torch
from torch import Tensor

from brainprep.engines.native.filters import along_axes, b_spline
from brainprep.engines.native.volume import Volume

KNOT_SPACINGS_MM = (200.0, 100.0, 50.0)  # finer fields start to flatten the deep grey matter
ITERATIONS = 50
TOLERANCE = 2e-4  # stop a level when the update's standard deviation, in log units, is below this
BINS = 200
BIAS_FWHM = 0.15  # of the blur that the field is taken to put on the log histogram
WIENER_NOISE = 0.01


def log_bias_field(image: Volume, mask: Tensor) -> Volume:
    """The logarithm of the smooth field that multiplies `image`; its mean in the mask is zero."""
    mask = mask & (image.data > 0)
    inside = mask.flatten().nonzero()[:, 0]
    logs = image.data.flatten()[inside].log()
    field = torch.zeros_like(image.data)
    residual = torch.zeros_like(field)
    for knots_mm in KNOT_SPACINGS_MM:
        bases = [_basis(n, mm / knots_mm) for n, mm in zip(mask.shape, image.grid.spacing_mm, strict=True)]
        # Lee, Wolberg and Shin (1997): a control point is the weighted mean of what each voxel asks of it.
        asks = [(basis**3 / (basis**2).sum(1, keepdim=True)).T for basis in bases]
        weight = along_axes(mask.float(), [(basis**2).T for basis in bases]).clamp(min=1e-6)
        for _ in range(ITERATIONS):
            current = logs - field.take(inside)
            residual.put_(inside, current - _sharpened(current))
            update = along_axes(along_axes(residual, asks) / weight, bases)
            field += update
            if update.take(inside).std() < TOLERANCE:
                break
    return image.like(field - field[mask].mean())


def _basis(size: int, spans_per_voxel: float) -> Tensor:
    """Cubic B-spline weights, `(voxels, control points)`, centred on the axis."""
    spans = math.ceil((size - 1) * spans_per_voxel)
    position = (torch.arange(size) - (size - 1) / 2) * spans_per_voxel + spans / 2 + 1
    return b_spline(position[:, None] - torch.arange(spans + 3))


def _sharpened(logs: Tensor) -> Tensor:
    """Each voxel's expected true value, after deconvolving the histogram."""
    low, width = logs.min(), ((logs.max() - logs.min()) / (BINS - 1)).clamp(min=1e-6)
    padded = 512
    offset = (padded - BINS) // 2
    position = (logs - low) / width + offset
    left, share = position.long(), position.frac()
    histogram = torch.bincount(left, 1 - share, padded) + torch.bincount(left, share, padded).roll(1)
    bins = torch.arange(padded, dtype=torch.float64)
    kernel = torch.exp(-4 * math.log(2) * (torch.minimum(bins, padded - bins) * width / BIAS_FWHM) ** 2)
    blur = torch.fft.rfft(kernel / kernel.sum()).real
    sharp = torch.fft.irfft(torch.fft.rfft(histogram.double()) * blur / (blur**2 + WIENER_NOISE)).clamp(min=0)
    moments = torch.stack([sharp, sharp * (low + (bins - offset) * width)])
    mass, moment = torch.fft.irfft(torch.fft.rfft(moments) * blur)
    expected = (moment / mass.clamp(min=1e-9)).float()
    return torch.lerp(expected.index_select(0, left), expected[1:].index_select(0, left), share)
