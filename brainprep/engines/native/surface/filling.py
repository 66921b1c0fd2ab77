"""One hemisphere's white matter as a solid: ventricles and nuclei filled, the rest of the brain cut away."""

from typing import NamedTuple

import numpy as np
import torch

from brainprep.core.edits import ADD, REMOVE
from brainprep.engines.native.filters import dilate, erode
from brainprep.engines.native.masks import largest_part, parts_touching
from brainprep.engines.native.template import label_mask
from brainprep.engines.native.volume import Volume, bounding_box
from featurestore.errors import ScanError
from featurestore.neuromorphometrics import REGIONS

WHITE_LEVEL = 2.46  # on the tissue scale, as are the margins
SHARPENING = 2.0  # restores thin blades of white matter, which partial volumes dim
BLUR_MM = 0.5
BRIGHTER_THAN_WM = 3.6
SURE_MARGIN = 0.25
SMALLEST_ML = 40.0
FLOOR_SHIFT_VOXELS = (6, 3)  # lateral and down: leaves out the medial edge, where the cortex joins
_HINDBRAIN = ("Bst", "ExtCbe", "CbeWM", "4thVen", "CbeLoCbe1-5", "CbeLoCbe6-7", "CbeLoCbe8-10", "OC")
_FILLED = ("LatVen", "ThaPro", "Cau", "Put", "Pal", "Acc", "VenVen")


class Filled(NamedTuple):
    """On a grid cropped round the hemisphere."""

    scale: Volume  # the tissue scale, with the filling as white matter and all that was cut away as CSF
    margin: np.ndarray  # above 0 in the solid; its size says how sure that is


def fill_hemisphere(scale: Volume, atlas: Volume, *, left: bool, correction: Volume | None = None) -> Filled:
    """The user's `correction` lies on the same grid, and overrules the image and the atlas."""
    sides = torch.zeros(256, dtype=torch.int8)
    for region in REGIONS:
        sides[region.atlas_id] = 0 if region.midline else 1 if region.left == left else -1
    side = sides[atlas.data.int()]
    drawn = torch.zeros_like(side) if correction is None else correction.data
    added = (drawn == ADD) & ((side > 0) | (atlas.data == 0))
    if added.any():  # where the atlas names nothing, a drawing belongs to the side that it comes from
        added = parts_touching(added, side > 0)
    own = (side > 0) & ~label_mask(atlas.data, *_HINDBRAIN) | added
    if not own.any():
        raise ScanError(f"The {'left' if left else 'right'} hemisphere is not in the image.")
    box = bounding_box(own, 4)
    scale, ids, own, side = scale.crop(box), atlas.data[box], own[box], side[box]
    added, erased = added[box], drawn[box] == REMOVE
    foreign = (side < 0) | label_mask(ids, *_HINDBRAIN, "3thVen") & ~added
    # A ventricle may be larger than the atlas made it, and deep white matter may hold lesions.
    filling = label_mask(ids, *_FILLED) & own
    white = label_mask(ids, "CbrWM") & own
    filling |= dilate(filling, 2) & white & ~dilate(own & (ids >= 100), 1)
    filling |= erode(white | filling, 3)
    bright = dilate(scale.data > BRIGHTER_THAN_WM) & ~white  # fat and arteries
    values = torch.where(
        filling, 3.0, torch.where(bright, scale.data.clamp(max=2), scale.data.clamp(max=3.2))
    )
    limbic = label_mask(ids, "Hip", "Amy")
    values = torch.where(limbic, values.clamp(max=2.2), values)
    values = torch.where(erased, values.clamp(max=2), values.masked_fill(added, 3))
    allowed = dilate(own, 2) & ~foreign & ~erased
    floor = _floor_of_hippocampus(label_mask(ids, "Hip", "InfLatVen") & own, left) & allowed & ~limbic
    return solid(scale.like(values), allowed, erode(foreign), added | floor)


def _floor_of_hippocampus(hippocampus: torch.Tensor, left: bool) -> torch.Tensor:
    """The white matter below and beside it, which is often thinner than a voxel.

    With a hole in it, the whole parahippocampal gyrus is a handle, and a repair may cut that off.
    """
    lateral, down = FLOOR_SHIFT_VOXELS
    return (
        dilate(hippocampus) & ~hippocampus & hippocampus.roll((-lateral if left else lateral, -down), (0, 2))
    )


def solid(
    scale: Volume, allowed: torch.Tensor, removed: torch.Tensor, added: torch.Tensor | None = None
) -> Filled:
    """White matter may lie where it is `allowed`, and cortex anywhere that is not `removed`.

    What was `added` is surely white matter, however thin.
    """
    brain = scale.like(scale.data.clamp(min=2))
    sharp = brain.data + SHARPENING * (brain.data - brain.smooth(1.2).data)
    sharp = scale.like(sharp).smooth(BLUR_MM).data
    margin = torch.where(allowed, torch.where(scale.data < 2, scale.data, sharp) - WHITE_LEVEL, -1)
    margin = margin if added is None else margin.masked_fill(added, 1)
    # Bright tissue that hangs on by a faint thread is not white matter.
    margin = torch.where(dilate(largest_part(margin > SURE_MARGIN), 4), margin, margin.clamp(max=-0.1))
    margin = torch.nn.functional.pad(margin, (4, 4) * 3, value=-1)
    if (margin > 0).sum() * scale.grid.voxel_ml < SMALLEST_ML:
        raise ScanError("Too little white matter was found for a surface.", "Is it a T1-weighted scan?")
    values = torch.nn.functional.pad(torch.where(removed, 1, scale.data), (4, 4) * 3)
    affine = scale.affine.copy()
    affine[:3, 3] -= 4 * affine[:3, :3].sum(1)
    return Filled(Volume(values, affine), (2 * margin).clamp(-1, 1).cpu().numpy())
