"""Total intracranial volume: the inside of the skull.

A brain mask shrinks with the brain, so it cannot serve. Nor can the skull's inner face be seen in a T1,
where bone and CSF are both dark. What can be seen is where signal returns beyond the dark bone, in marrow
or muscle. Rays from the centre find that edge, and the cavity ends one plate of bone short of it.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from brainprep.native.filters import quantile
from brainprep.native.volume import Volume, sample, transform

RAYS = 3000
CENTRE_MM = (0.0, -20.0, 8.0)  # of the template's brain, from which all of the vault is in sight
STEP_MM = 0.25
WINDOW_MM = (-4.0, 18.0)  # along a ray, from the mask's edge
PLATE_MM = 2.0  # dura and the inner table, or the whole bone where it is thin
CLEAR_RISE, FAINT_RISE = 0.3, 0.12  # above the darkest point so far, as a share of white matter's signal
THIN_BONE_WEIGHT = 0.85
FEWEST_EDGES = 0.4  # of the rays through the vault; with fewer, the skull is not in the image
TEMPLATE_TIV_ML = 1905.0  # what the skull method gives, on average, for a brain of the template's size


class Tiv(NamedTuple):
    ml: float
    method: Literal["skull", "brain-scale"]


def estimate_tiv(head: Volume, mask: Volume, to_template: np.ndarray, *, stripped: bool) -> Tiv:
    """From the skull or, where there is none, from the affine's scale, which does shrink with atrophy."""
    ml = None if stripped else _inside_skull(head, mask, np.linalg.inv(to_template))
    if ml is None:
        return Tiv(TEMPLATE_TIV_ML / float(np.linalg.det(to_template)), "brain-scale")
    return Tiv(ml, "skull")


def _inside_skull(head: Volume, mask: Volume, to_scan: np.ndarray) -> float | None:
    upright = _directions()
    rays = upright @ upright.new_tensor(to_scan[:3, :3] / np.linalg.norm(to_scan[:3, :3], axis=0)).T
    centre = transform(to_scan, torch.tensor(CENTRE_MM))
    along = torch.arange(0, 140, STEP_MM)
    radius = sample(mask.smooth(1.5), centre + rays[:, None] * along[:, None]).sum(1) * STEP_MM
    offsets = torch.arange(*WINDOW_MM, STEP_MM)
    points = centre + rays[:, None] * (radius[:, None] + offsets)[..., None]
    profiles = sample(head.smooth(0.5), points) / quantile(head.data[mask.data], 0.8)
    vault, thin = _sites(upright)
    neighbours = (upright @ upright.T).topk(120).indices

    def around(values: Tensor, count: int, fraction: float) -> Tensor:
        local = values[neighbours[:, :count]].nanquantile(fraction, 1)
        return torch.where(local.isnan(), local.nanmedian(), local)

    # A clear rise places the bone roughly. The faint one is then sought only from there, past the dura.
    rough = torch.where(
        vault, _first_rise(profiles, offsets, torch.full((RAYS,), -1.0), CLEAR_RISE), torch.nan
    )
    start = (around(rough, 30, 0.5) - 4).clamp(min=-2)
    edge = _on_rising_flank(profiles, offsets, _first_rise(profiles, offsets, start, FAINT_RISE))
    edge = torch.where(vault, edge, torch.nan)
    if min(rough[vault].isfinite().float().mean(), edge[thin].isfinite().float().mean()) < FEWEST_EDGES:
        return None
    # Thin bone tells the gap without the skull's thickness; the whole vault tells where the gap is uneven.
    thinnest = edge[thin & (edge <= edge[thin].nanquantile(0.25))].mean()
    gap = torch.lerp(around(edge, 120, 0.3), thinnest, THIN_BONE_WEIGHT) - PLATE_MM
    return float(((radius + gap) ** 3).mean()) * 4 / 3 * math.pi / 1000


def _directions() -> Tensor:
    """Unit vectors spread evenly by the golden angle."""
    index = torch.arange(RAYS) + 0.5
    z, angle = 1 - 2 * index / RAYS, index * math.pi * (3 - 5**0.5)
    return torch.stack([(1 - z**2).sqrt() * angle.cos(), (1 - z**2).sqrt() * angle.sin(), z], 1)


def _sites(upright: Tensor) -> tuple[Tensor, Tensor]:
    """Rays that miss the air spaces of the skull's base; and those through its thinnest bone."""
    side, front, up = upright[:, 0].abs(), upright[:, 1], upright[:, 2]
    temple = (side > 0.75) & (front > -0.2) & (up > -0.4) & (up < 0.3)
    posterior_fossa = (front < -0.35) & (up > -0.85) & (up < -0.6)
    base = (up < -0.6) | ((up < -0.15) & (front > 0.3 * side) & (side < 0.6))
    return ~base | posterior_fossa, temple | posterior_fossa


def _first_rise(profiles: Tensor, offsets: Tensor, start: Tensor, rise: float) -> Tensor:
    """Where each profile first climbs by `rise`, beyond `start`; NaN where it never does."""
    values = torch.where(offsets > start[:, None], profiles, 0.7).clamp(max=0.7)
    risen = values - values.cummin(1).values > rise
    return torch.where(risen.any(1), offsets[risen.byte().argmax(1)], torch.nan)


def _on_rising_flank(profiles: Tensor, offsets: Tensor, rise: Tensor) -> Tensor:
    """Move each rise to 85 % of the peak beyond it, a level that no tissue inside the skull affects."""
    before, span = 6, torch.arange(17)
    first = ((rise.nan_to_num(0) - offsets[0]) / STEP_MM).long() - before
    window = profiles.gather(1, (first[:, None] + span).clamp(0, len(offsets) - 1)).clamp(max=0.8)
    peak, place = window[:, before:].max(1, keepdim=True)
    below = (window < 0.85 * peak) & (span < place + before)
    last = (below * span).amax(1, keepdim=True)
    low, high = window.gather(1, last), window.gather(1, last + 1)
    steps = (last - before + ((0.85 * peak - low) / (high - low)).clamp(0, 1))[:, 0]
    return torch.where(below.any(1), rise + steps * STEP_MM, torch.nan)
