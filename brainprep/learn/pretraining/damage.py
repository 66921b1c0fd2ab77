"""The four corruptions that Models Genesis (Zhou et al., 2021) learns to undo."""

import torch
from torch import Tensor

from brainprep.learn.networks.augment import random_box

SHUFFLE_CHANCE, CURVE_CHANCE, PAINT_CHANCE, INPAINT_SHARE = 0.5, 0.9, 0.9, 0.2
WINDOW_SHARE = 0.1  # the longest side of a shuffled window, as a share of the volume's
BOXES = 5
INPAINT_SIDES, OUTPAINT_SIDES = (1 / 6, 1 / 3), (3 / 7, 4 / 7)
_CURVE_POINTS = 256


@torch.no_grad()
def damaged(volumes: Tensor) -> Tensor:
    """Of (scans, 1, x, y, z). Each scan is corrupted on a scale of 0 to 1, and returned in its own range."""
    results = []
    for volume in volumes[:, 0]:
        low, high = volume.aminmax()
        x = (volume - low) / (high - low).clamp(min=1e-12)
        shuffles, bends, paints, inside = torch.rand(4).tolist()
        x = shuffled_locally(x) if shuffles < SHUFFLE_CHANCE else x
        x = bent(x) if bends < CURVE_CHANCE else x
        x = painted(x, inside=inside < INPAINT_SHARE) if paints < PAINT_CHANCE else x
        results.append(low + x * (high - low))
    return torch.stack(results)[:, None]


def shuffled_locally(x: Tensor) -> Tensor:
    """Tile the volume with windows of one random size, and shuffle the voxels within each."""
    sides = [int(torch.randint(2, max(2, int(length * WINDOW_SHARE)) + 1, ())) for length in x.shape]
    tiles = [length // side for length, side in zip(x.shape, sides, strict=True)]
    tiled = tuple(slice(count * side) for count, side in zip(tiles, sides, strict=True))
    x = x.clone()
    split = [size for pair in zip(tiles, sides, strict=True) for size in pair]
    windows = x[tiled].view(split).permute(0, 2, 4, 1, 3, 5)
    voxels = windows.flatten(3)
    windows.copy_(voxels.gather(3, torch.rand_like(voxels).argsort(3)).view(windows.shape))
    return x


def bent(x: Tensor) -> Tensor:
    """Map intensities through a random cubic Bezier curve, which rises or falls throughout."""
    t = torch.linspace(0, 1, _CURVE_POINTS, device=x.device)[:, None]
    first, second = torch.rand(2, 2, device=x.device)
    given, mapped = (3 * (1 - t) ** 2 * t * first + 3 * (1 - t) * t**2 * second + t**3).T.contiguous()
    mapped = 1 - mapped if torch.rand(()) < 0.5 else mapped
    return mapped[torch.bucketize(x.contiguous(), given).clamp(max=_CURVE_POINTS - 1)]


def painted(x: Tensor, *, inside: bool) -> Tensor:
    """Put noise `inside` a few small boxes, or else outside a few large ones."""
    boxes = torch.zeros_like(x, dtype=torch.bool)
    for share in torch.empty(BOXES).uniform_(*(INPAINT_SIDES if inside else OUTPAINT_SIDES)).tolist():
        boxes[random_box(x.shape, share)] = True
    return torch.where(boxes == inside, torch.rand_like(x), x)
