"""Corrections that intensity alone cannot make, once the final warp has placed the template."""

import torch
from torch import Tensor

from brainprep.engines.native.filters import dilate, gaussian
from brainprep.engines.native.template import CEREBELLAR_CORTEX, label_mask, template, template_cache
from brainprep.engines.native.volume import Volume, sample

SHARPENING = 0.6  # of the brain's edge, which reopens sulci that are narrower than a voxel
# Grey that lies farther from WM than cortex is thick stays only where the template expects GM, as in the
# cerebellum and amygdala. The bar that the template's GM must pass rises with the distance, up to a limit.
THICK_CORTEX_VOXELS, BAR_PER_VOXEL, HIGHEST_BAR = 3.0, 0.3, 0.6
RIM_BAR = 0.5  # the same bar for grey that touches both WM and CSF
RIM_WM_SHARE = 0.55  # of a mixture of WM and CSF that is as bright as GM
# Folia and the fissures between them are finer than a voxel, so the cerebellum's edge is darker on the scale.
FOLIA_RAMP, FOLIA_BAR = (1.3, 1.8), 0.5


def with_anatomy(fractions: Tensor, scale: Tensor, mask: Tensor, points: Tensor) -> Tensor:
    """GM and WM of the mask's voxels, whose places in the template are `points`.

    The falx, tentorium and sinuses become CSF, and rims between WM and CSF are shared between those two.
    The cerebellum's folia are GM throughout: their blades of WM are thinner than a voxel, so the share
    that they would get depends on the scan's contrast and bias.
    """
    white, brain = fractions[1], fractions.sum(0)
    brain = (brain + SHARPENING * (brain - gaussian(brain, 1.0))).clamp_(0, 1)
    wm = white[mask]
    gm = (brain[mask] - wm).clamp_(min=0)
    expected = sample(template("gm"), points)

    bar = ((_distance_from(white)[mask] - THICK_CORTEX_VOXELS) * BAR_PER_VOXEL).clamp_(max=HIGHEST_BAR)
    gm *= _step(expected - bar)
    rim = gm * (dilate(white) * dilate(1 - brain))[mask] * _step(RIM_BAR - expected)
    gm, wm = gm - rim, wm + RIM_WM_SHARE * rim
    low, high = FOLIA_RAMP
    solid = ((scale[mask] - low) / (high - low)).clamp_(0, 1)
    folia, inside = sample(_folia(), points)
    return torch.stack([gm.lerp(solid * _step(inside - FOLIA_BAR), folia), wm * (1 - folia)])


@template_cache
def _folia() -> Volume:
    """The cerebellar cortex, fading out towards the trunk of white matter, whose edge the image draws.

    The second channel is the template's brain, which tells the cerebellum from the tentorium and sinuses.
    """
    atlas = template("atlas_vbm")
    trunk = atlas.like(label_mask(atlas.data, "CbeWM", "Bst")).smooth(1.5).data
    folia = label_mask(atlas.data, *CEREBELLAR_CORTEX) * (1 - 2.5 * trunk).clamp(min=0)
    return atlas.like(torch.stack([folia, template("gm").data + template("wm").data]))


def _step(excess: Tensor) -> Tensor:
    """From 0 to 1 as `excess` goes from -0.1 to 0.1, so that a small change of a scan flips no voxel."""
    return (5 * excess + 0.5).clamp_(0, 1)


def _distance_from(wm: Tensor) -> Tensor:
    """In voxels, up to 6. Voxels that are partly WM count in part."""
    reached, distance = (2 * wm).clamp_(max=1), torch.zeros_like(wm)
    for _ in range(6):
        distance += 1 - reached
        reached = dilate(reached)
    return distance
