"""The template's deep structures as probabilities, averaged with their mirror image.

A symmetric atlas cannot lend its own asymmetry to a scan.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from brainprep.engines.native import tissues
from brainprep.engines.native.deep.registration import ELASTIC, register_atlas
from brainprep.engines.native.filters import dilate, symmetric
from brainprep.engines.native.template import NUCLEI, VENTRICLES, label_mask, template, template_cache
from brainprep.engines.native.volume import (
    IDENTITY,
    Volume,
    bounding_box,
    box_grid,
    grid_points,
    relabel_aligned,
    resample_aligned,
    sample,
)
from brainprep.engines.native.warp import no_warp
from featurestore.neuromorphometrics import FIRST_CORTICAL_ID

# Symmetric about x = 0, with the atlas's voxel centres. It holds the ventricles of an atrophic brain.
GRID = box_grid([[-50.5, -79.5, -39.5], [50.5, 40.5, 40.5]], (101, 120, 80))

# The classes: structures under their Neuromorphometrics names, then the tissues round them.
STRUCTURES = (*NUCLEI, *VENTRICLES, "VenVen")
CLASSES = (*STRUCTURES, "wm", "cortex", "csf")

TEMPLATE_LEVELS = (0.3, 0.73, 0.96)  # of CSF, GM and WM in the template's T1
PRIOR_SIGMA_MM = 0.7  # how far the image may move a border after registration
INTENSITY_SIGMA_MM = 2.0  # over which a class's intensity in the template is averaged
# The young template's temporal horns are closed, so the atlas hardly has them. Where one may open, fluid has
# this prior. Behind `HORN_END_MM` the protocol calls it lateral ventricle.
HORN_PRIOR, HORN_END_MM = 0.3, -36.0
SULCUS_PRIOR = 0.01  # of fluid anywhere outside the structures


class DeepAtlas(NamedTuple):
    scale: Volume  # the template on the tissue scale
    priors: Volume  # a channel for each of `CLASSES`
    # For each class, near each place in the template: its intensity less its mean, and then its variance.
    intensities: Volume


def rows(*names: str) -> list[int]:
    """The positions of the named classes."""
    return [CLASSES.index(name) for name in names]


@template_cache
def deep_atlas() -> DeepAtlas:
    ids = relabel_aligned(template("atlas"), GRID).data
    scale = _scale_under_labels()
    structures = torch.stack([label_mask(ids, name) for name in STRUCTURES]).float()
    outside = 1 - structures.sum(0)
    wm = label_mask(ids, "CbrWM", "Bst", "CbeWM", "OC").float()
    csf = (outside - wm) * torch.where(
        (ids == 0) | label_mask(ids, "CSF"), 1, ((1.75 - scale) * 2).clamp(0, 1)
    )
    priors = torch.cat([structures, torch.stack([wm, outside - wm - csf, csf])])

    horn, in_front = _room_for_horn(ids, scale), grid_points(GRID)[..., 1] > HORN_END_MM
    priors[rows("InfLatVen", "LatVen")] += HORN_PRIOR * torch.stack([horn & in_front, horn & ~in_front])
    priors[rows("csf")] += SULCUS_PRIOR * outside * ~dilate(horn | label_mask(ids, *VENTRICLES), 2)
    smooth = Volume(symmetric(priors), GRID.affine).smooth(PRIOR_SIGMA_MM)
    return DeepAtlas(smooth.like(scale), smooth, _local_intensities(smooth, scale))


def _scale_under_labels() -> Tensor:
    """The template's T1, registered to the tissue maps in whose space the atlas was drawn.

    As they come, the two differ by about a millimetre at the hippocampus, amygdala and putamen.
    """
    levels = tissues.Levels(*torch.tensor(TEMPLATE_LEVELS))
    scale = tissues.tissue_scale(relabel_aligned(template("t1"), GRID).data, levels)
    t1 = Volume(symmetric(scale.clamp(max=tissues.BRIGHT_WM)), GRID.affine)
    maps = template("gm").like(symmetric(1 + template("gm").data + 2 * template("wm").data))
    field = register_atlas(t1, maps, torch.ones_like(maps.data), IDENTITY, no_warp(GRID), ELASTIC)
    points = grid_points(GRID) + resample_aligned(field, GRID).data.movedim(0, -1)
    return symmetric(sample(t1, points, extend=True))


def _local_intensities(priors: Volume, scale: Tensor) -> Volume:
    """The thalamus brightens towards its side, and the hippocampus holds the white fimbria."""
    sparse = Volume(priors.data[:, ::2, ::2, ::2].square(), priors.affine @ np.diag([2, 2, 2, 1]))
    sums = torch.stack([sparse.data * scale[::2, ::2, ::2] ** power for power in range(3)])
    overall = sums.sum((2, 3, 4), keepdim=True)
    overall = overall / overall[0]
    total, first, second = sparse.like(sums).smooth(INTENSITY_SIGMA_MM).data + 1e-3 * overall
    mean = first / total
    return sparse.like(torch.stack([mean - overall[1], (second / total - mean**2).clamp(min=0)]))


def _room_for_horn(ids: Tensor, scale: Tensor) -> Tensor:
    """The hippocampus's faces towards white matter and the amygdala, away from cisterns and cortex."""
    cisterns = ((ids == 0) & (scale < 1.6)) | label_mask(ids, "VenVen", "ThaPro")
    faces = dilate(label_mask(ids, "Hip"), 2) & dilate(label_mask(ids, "CbrWM", "Amy", "InfLatVen"), 2)
    return faces & ~dilate(cisterns, 3) & ~dilate(ids >= FIRST_CORTICAL_ID, 2)


@template_cache
def surrounding_atlas() -> Volume:
    """The whole atlas, with each voxel of the nuclei and ventricles given to the nearest other region."""
    atlas = template("atlas")
    deep = label_mask(atlas.data, *NUCLEI, *VENTRICLES)
    box = bounding_box(deep, 2)
    nearest = ndimage.distance_transform_edt(
        deep[box].cpu().numpy(), return_distances=False, return_indices=True
    )
    ids = atlas.data.clone()
    ids[box] = atlas.data[box][tuple(torch.as_tensor(nearest))]
    return atlas.like(ids.float())  # as `sample` needs it
