"""Share each voxel among the deep classes: the registered atlas is the prior, the image the evidence.

Each class's intensity is fitted in this hemisphere of this scan. Where two classes differ in intensity the
image draws their border, and where they do not, the atlas does.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from brainprep.engines.native.deep.atlas import CLASSES, GRID, STRUCTURES, deep_atlas, rows
from brainprep.engines.native.filters import gaussian, gradient
from brainprep.engines.native.template import VENTRICLES
from brainprep.engines.native.tissues import BRIGHT_WM
from brainprep.engines.native.volume import (
    IDENTITY,
    Volume,
    bounding_box,
    sample,
    to_voxels,
    transform,
    within,
)
from featurestore.errors import ScanError

# Spreads on the tissue scale, beyond a class's local spread in the template.
SPREAD, FLUID_SPREAD = 0.09, 0.3
SPREADS = {"Hip": 0.05, "Amy": 0.05, "cortex": 0.14, "wm": 0.3}
PATTERN_SHARE = 0.7  # of the template's local departures from a class's mean, that a scan is taken to have
# The protocol gives a structure the voxels of its edge, so its neighbours need better evidence than it does.
NEIGHBOUR_WEIGHT = 0.4
DEGREES_OF_FREEDOM = 6  # of Student's t
FLUID_LEVEL = 1.3  # on the tissue scale; narrow spaces never reach pure CSF's 1
DARKEST_TISSUE = 1.8  # or a cavity would count as the nucleus that it has replaced
SMALLEST_PRIOR = 0.003  # of any structure, for a voxel to be classified


class DeepPriors(NamedTuple):
    """The registered atlas, at the voxels in and round the deep structures."""

    where: Tensor  # a mask on the scan's grid; the other fields follow the order of its voxels
    left: Tensor
    priors: Tensor  # (classes, voxels)
    points: Tensor  # in the atlas


def place_priors(mask: Tensor, aligned_points: Tensor, field: Volume) -> DeepPriors:
    """`aligned_points` are the mask's voxels after the affine, and `field` takes them on to the atlas."""
    atlas = deep_atlas().priors
    in_grid = within(GRID, transform(to_voxels(GRID), aligned_points).T)
    points = aligned_points[in_grid]
    points += sample(field, points, extend=True).T
    near = sample(atlas.like(atlas.data[: len(STRUCTURES)].sum(0)), points) > SMALLEST_PRIOR
    if not near.any():
        raise ScanError("The deep structures are not in the image.", "Is it a scan of a whole brain?")
    points = points[near]
    priors = sample(atlas, points)
    where = mask.masked_scatter(mask, in_grid.masked_scatter(in_grid, near))
    return DeepPriors(where, points[:, 0] < 0, priors / priors.sum(0), points)


def classify(scale: Tensor, deep: DeepPriors, lesion: Tensor | None = None) -> Tensor:
    """Each class's share of each voxel, like `deep.priors`, given the scan on the tissue scale.

    In a `lesion` the atlas alone says what was there, and what it takes for a ventricle is that one's wall.
    """
    profile = _profile(scale, deep.where)
    intensities = sample(deep_atlas().intensities, deep.points)
    shares = deep.priors.clone()
    shares[rows("wm")] += shares[rows(*VENTRICLES)].sum(0)
    shares[rows(*VENTRICLES)] = 0
    healthy = torch.ones_like(deep.left) if lesion is None else ~lesion[deep.where]
    for side in (deep.left & healthy, ~deep.left & healthy):
        shares[:, side] = _shares(deep.priors[:, side], *intensities[..., side], *profile[:, side])
    return shares


def _profile(scale: Tensor, where: Tensor) -> Tensor:
    """Each voxel's value between those one voxel down and one voxel up its steepest slope."""
    box = bounding_box(where, 3)
    image, where = Volume(scale[box].clamp(1, BRIGHT_WM), IDENTITY), where[box]
    slope = gradient(gaussian(image.data, 0.5))[:, where].T
    uphill = slope / (slope.norm(dim=1, keepdim=True) + 1e-6)
    values, voxels = image.data[where], where.nonzero()
    below, above = (sample(image, voxels + step, extend=True) for step in (-uphill, uphill))
    return torch.stack([below.minimum(values), values, above.maximum(values)])


def _shares(
    priors: Tensor, pattern: Tensor, variances: Tensor, dark: Tensor, values: Tensor, bright: Tensor
) -> Tensor:
    """A voxel is a mixture of its dark and bright sides, so an edge of WM and CSF is never taken for grey."""
    pattern, weights = PATTERN_SHARE * pattern, priors.square()
    overall = (weights * (values - pattern)).sum(1) / weights.sum(1).clamp(min=1e-6)
    means = overall.clamp(min=DARKEST_TISSUE)[:, None] + pattern
    spreads = (torch.tensor([SPREADS.get(name, SPREAD) for name in CLASSES])[:, None] ** 2 + variances).sqrt()
    fluid = rows(*VENTRICLES, "csf")
    means[fluid], spreads[fluid] = FLUID_LEVEL, FLUID_SPREAD
    heights = priors / spreads
    heights[rows("wm", "cortex", "VenVen")] *= NEIGHBOUR_WEIGHT

    def posterior(intensities: Tensor) -> Tensor:
        distance = ((intensities - means) / spreads).square_()
        joint = heights * (1 + distance / DEGREES_OF_FREEDOM) ** (-(DEGREES_OF_FREEDOM + 1) / 2)
        return joint / joint.sum(0)

    return posterior(dark).lerp_(posterior(bright), (values - dark + 1e-3) / (bright - dark + 2e-3))
