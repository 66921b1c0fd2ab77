"""Brain extraction with deepbet's two networks (Fisch et al., 2024).

The first finds the brain in the whole field of view. The second draws its edge, and we show it the head
upright and at the template's size, so that the mask does not depend on how the head lay.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from brainprep.engines.native.affine import Pose, find_pose, refine_pose
from brainprep.engines.native.filters import dilate, quantile
from brainprep.engines.native.linknet import LinkNet
from brainprep.engines.native.masks import fill_holes, largest_part
from brainprep.engines.native.template import template_cache
from brainprep.engines.native.volume import Volume, bounding_box, box_grid, corners, resample, resample_above
from brainprep.templates.cache import template_path
from featurestore.errors import ScanError

COARSE_SHAPE = (128, 128, 128)
FINE_SHAPE = (192, 192, 192)
FINE_BOX_MM = np.array([[-87.0, -125.0, -87.0], [87.0, 91.0, 98.0]])  # the template's brain plus 10 % a side
SMALLEST_BRAIN_ML = 150.0  # half a newborn's
STRIPPED_SHARE = 0.05  # of the signal lies away from the brain at most; in a head it is a quarter or more


class Extraction(NamedTuple):
    mask: Volume  # on the scan's grid
    pose: Pose
    stripped: bool


def extract_brain(head: Volume, template: Volume, drawn: Volume | None = None) -> Extraction:
    """The brain's mask and rough pose. A scan that is already stripped keeps all that it has.

    A mask that was `drawn`, on the head's grid, is kept as it is, and no network runs.
    """
    foreground = head.data > 0.1 * quantile(head.data, 0.999)
    if not foreground.any():
        raise ScanError("No brain was found: the image is almost empty.")
    extent = corners(head.crop(bounding_box(foreground)).grid)
    small = resample(head, box_grid([extent.min(0) - 8, extent.max(0) + 8], COARSE_SHAPE))
    if drawn is None:
        found = largest_part(_network("coarse", small.data) > 0.5)
    else:
        found = resample(drawn, small.grid).data > 0.5
    if found.sum() * small.grid.voxel_ml < SMALLEST_BRAIN_ML:
        raise ScanError("No brain was found in the image.", "Is it a T1-weighted scan of a whole head?")
    stripped = bool(small.data[~dilate(found, 3)].sum() < STRIPPED_SHARE * small.data.sum())
    brain = small if stripped and drawn is None else small.like(small.data * found)
    pose = refine_pose(brain, template, find_pose(brain, template), (4.0,))
    if drawn is not None:
        return Extraction(drawn, pose, stripped)
    if stripped:
        inside = head.data > 0
    else:
        upright = resample(head, box_grid(FINE_BOX_MM, FINE_SHAPE), pose.to_scan)
        probability = Volume(_network("fine", upright.data), pose.to_scan @ upright.affine)
        inside = resample_above(probability, 0.5, head.grid).data
    if not inside.any():
        raise ScanError("No brain was found in the image.", "Is it a T1-weighted scan of a whole head?")
    box = bounding_box(inside)
    inside[box] = fill_holes(largest_part(inside[box]))
    return Extraction(head.like(inside), pose, stripped)


def _network(name: str, image: Tensor) -> Tensor:
    """The probability of brain. The networks expect RAS order, and a mean of 0.449 with a spread of 0.226."""
    image = image.clamp(quantile(image, 0.005), quantile(image, 0.995))
    image = (image - image.mean()) * (0.226 / image.std().clamp(min=1e-12)) + 0.449
    return _loaded(name, image.device).brain_probability(image)


@template_cache
def _loaded(name: str, device: torch.device) -> LinkNet:
    return LinkNet(template_path(f"deepbet-{name}.pt"), device)
