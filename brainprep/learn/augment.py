"""The ten augmentations of Dufumier (2022), table 2.5, on whole batches and on their device.

Each takes volumes of shape (scans, 1, x, y, z) and their voxel size, and draws anew for each scan. The
table's sizes are in voxels of 1.5 mm; here they are in millimetres.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, fft
from torch.nn import functional

from brainprep.learn.resample import FWHM_PER_SIGMA

AXES = (2, 3, 4)
BLUR_FWHM_MM = (0.35, 3.5)
NOISE_SD = (0.1, 1.0)  # in standard deviations of the scan, as for the z-scored scans of the table
CROP_SHARE = 0.7
SHIFT_MM = 15.0
AFFINE_DEGREES = 5.0
MOTION_DEGREES = 40.0
MOVEMENTS = 3
MOST_GHOSTS = 10
SPIKES = 10
BIAS_COEFFICIENT = 0.7
BIAS_ORDER = 3
SWAPS = 20
SWAP_MM = 22.5
CUTOUT_SHARE = 0.25
PAD_MM = 6.0  # the brain stays whole on the VBM grid


def _uniform(x: Tensor, low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(len(x), *shape, device=x.device).uniform_(low, high)


def _each(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1, 1)


def _along(values: Tensor, axis: int) -> Tensor:
    return values.view(len(values), 1, *(-1 if other == axis else 1 for other in AXES))


def flip(x: Tensor, _: float) -> Tensor:
    for axis in AXES:
        x = torch.where(_each(_uniform(x, 0, 1) < 0.5), x.flip(axis), x)
    return x


def blur(x: Tensor, voxel_mm: float) -> Tensor:
    sigma = _uniform(x, *BLUR_FWHM_MM, 1, 1) / FWHM_PER_SIGMA / voxel_mm
    for _ in AXES:
        index = torch.arange(x.shape[2], device=x.device)
        weights = torch.softmax(-(((index - index[:, None]) / sigma) ** 2) / 2, dim=2)
        x = torch.einsum("bcijk,bni->bcjkn", x, weights)
    return x


def noise(x: Tensor, _: float) -> Tensor:
    sd = _uniform(x, *NOISE_SD) * x.flatten(1).std(1)
    return x + torch.randn_like(x) * sd.view(-1, *[1] * (x.ndim - 1))


def _resampled(x: Tensor, matrix: Tensor, shift: Tensor) -> Tensor:
    """`grid_sample` works in coordinates from -1 to 1, with the last axis first."""
    grid = functional.affine_grid(torch.cat([matrix, shift[..., None]], 2), list(x.shape), align_corners=True)
    return functional.grid_sample(x, grid, padding_mode="border", align_corners=True)


def crop(x: Tensor, _: float) -> Tensor:
    matrix = CROP_SHARE * torch.eye(3, device=x.device).expand(len(x), 3, 3)
    return _resampled(x, matrix, _uniform(x, CROP_SHARE - 1, 1 - CROP_SHARE, 3))


def affine(x: Tensor, voxel_mm: float, degrees: float = AFFINE_DEGREES) -> Tensor:
    half_mm = (torch.tensor(x.shape[:1:-1], device=x.device) - 1) * voxel_mm / 2
    turn = (
        functional.normalize(torch.randn(len(x), 3, device=x.device)) * _uniform(x, 0, degrees, 1).deg2rad()
    )
    rotation = torch.linalg.matrix_exp(torch.linalg.cross(turn[:, None], torch.eye(3, device=x.device)[None]))
    return _resampled(x, rotation * half_mm / half_mm[:, None], _uniform(x, -SHIFT_MM, SHIFT_MM, 3) / half_mm)


def _phase_axes(x: Tensor) -> list[tuple[int, Tensor]]:
    """Each axis, with the scans for which it is the phase-encoding direction."""
    drawn = torch.randint(2, 5, (len(x),), device=x.device)
    return [(axis, drawn == axis) for axis in AXES if (drawn == axis).any()]


def ghosting(x: Tensor, _: float) -> Tensor:
    """Weaken every nth plane of k-space but the central one, which gives n faint copies."""
    ghosted = torch.empty_like(x)
    for axis, chosen in _phase_axes(x):
        spectrum = fft.rfft(part := x[chosen], dim=axis)
        plane = torch.arange(spectrum.shape[axis], device=x.device)
        hit = (plane % _uniform(part, 2, MOST_GHOSTS + 1, 1).long() == 0) & (plane > 0)
        gain = 1 - hit * _uniform(part, 0.5, 1, 1)
        ghosted[chosen] = fft.irfft(spectrum * _along(gain, axis), x.shape[axis], dim=axis)
    return ghosted


def motion(x: Tensor, voxel_mm: float) -> Tensor:
    """Fill the outer bands of k-space from moved copies of the head; the centre keeps its position."""
    moved = torch.empty_like(x)
    for axis, chosen in _phase_axes(x):
        spectrum = fft.rfft(part := x[chosen], dim=axis)
        frequency = torch.linspace(0, 1, spectrum.shape[axis], device=x.device)
        for start in _uniform(part, 0.1, 1, MOVEMENTS).sort().values.T:
            later = fft.rfft(affine(part, voxel_mm, MOTION_DEGREES), dim=axis)
            spectrum = torch.where(_along(frequency >= start[:, None], axis), later, spectrum)
        moved[chosen] = fft.irfft(spectrum, x.shape[axis], dim=axis)
    return moved


def spike(x: Tensor, _: float) -> Tensor:
    """Each bad point of k-space adds stripes, of up to a fifth of the scan's standard deviation."""
    spectrum = fft.rfftn(x, dim=AXES, norm="forward").flatten(1)
    height = _uniform(x, 0, 0.1, SPIKES) * x.flatten(1).std(1, keepdim=True)
    where = torch.randint(1, spectrum.shape[1], height.shape, device=x.device)
    spectrum = spectrum.scatter(
        1, where, spectrum.gather(1, where) + torch.polar(height, _uniform(x, 0, 6.283, SPIKES))
    )
    return fft.irfftn(spectrum.view(*x.shape[:4], -1), x.shape[2:], dim=AXES, norm="forward")


def bias_field(x: Tensor, _: float) -> Tensor:
    """Multiply by the exponential of a random polynomial."""
    power = torch.arange(BIAS_ORDER + 1, device=x.device)
    terms = _uniform(x, -BIAS_COEFFICIENT, BIAS_COEFFICIENT, *[BIAS_ORDER + 1] * 3)
    field = terms * (power + power[:, None] + power[:, None, None] <= BIAS_ORDER)
    for length in x.shape[2:]:
        field = torch.einsum(
            "bijk,ni->bjkn", field, torch.linspace(-1, 1, length, device=x.device)[:, None] ** power
        )
    return x * field.exp()[:, None]


def swap(x: Tensor, voxel_mm: float) -> Tensor:
    """Exchange pairs of cubes. A pair that overlaps is left as it is."""
    side = max(1, min(round(SWAP_MM / voxel_mm), min(x.shape[2:]) // 2))
    sizes = torch.tensor(x.shape[2:], device=x.device)
    strides = torch.stack([sizes[1] * sizes[2], sizes[2], torch.ones_like(sizes[0])])
    cube = (torch.cartesian_prod(*[torch.arange(side, device=x.device)] * 3) * strides).sum(1)
    flat = x.flatten(1).clone()
    for _ in range(SWAPS):
        first, second = (_uniform(x, 0, 1, 2, 3) * (sizes - side + 1)).long().unbind(1)
        second = torch.where(((first - second).abs() < side).all(1, keepdim=True), first, second)
        here, there = ((corner * strides).sum(1, keepdim=True) + cube for corner in (first, second))
        flat.scatter_(1, torch.cat([here, there], 1), flat.gather(1, torch.cat([there, here], 1)))
    return flat.view(x.shape)


def random_box(shape: Sequence[int], share: float) -> tuple[slice, ...]:
    """A box at a random place inside `shape`, whose sides are `share` of its sides."""
    sides = [math.ceil(length * share) for length in shape]
    starts = [int(torch.randint(length - side + 1, ())) for length, side in zip(shape, sides, strict=True)]
    return tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))


def cutout(x: Tensor, _: float, share: float = CUTOUT_SHARE) -> Tensor:
    """Set a box to 0, with `share` of each side. Of a table or a mesh, that share of the values anywhere."""
    if x.ndim < 5:
        return x * (torch.rand_like(x) >= share)
    x = x.clone()
    for scan in x:
        scan[0][random_box(x.shape[2:], share)] = 0
    return x


def shift(x: Tensor, voxel_mm: float) -> Tensor:
    """Pad with zeros and crop at random, which moves the volume by whole voxels."""
    margin = max(1, round(PAD_MM / voxel_mm))
    padded, moved = functional.pad(x, [margin] * 6), []
    for scan, starts in zip(padded, torch.randint(2 * margin + 1, (len(x), 3)).tolist(), strict=True):
        box = (slice(start, start + length) for start, length in zip(starts, x.shape[2:], strict=True))
        moved.append(scan[:, *box])
    return torch.stack(moved)


_FUNCTIONS = (flip, blur, noise, crop, affine, ghosting, motion, spike, bias_field, swap, cutout, shift)
AUGMENTATIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    function.__name__.replace("_", "-"): function for function in _FUNCTIONS
}


@torch.no_grad()
def augment(
    x: Tensor, names: Sequence[str], voxel_mm: float, probability: float, cutout_share: float = CUTOUT_SHARE
) -> Tensor:
    """Apply each named augmentation, in order, to each scan with `probability`."""
    functions = AUGMENTATIONS | {"cutout": partial(cutout, share=cutout_share)}
    with torch.autocast(x.device.type, enabled=False):
        for name in names:
            chosen = _uniform(x, 0, 1) < probability
            if chosen.all():
                x = functions[name](x, voxel_mm)
            elif chosen.any():
                x = x.index_put((chosen,), functions[name](x[chosen], voxel_mm))
    return x
