"""The quasi-raw stream: brain mask, N4, a 9-dof affine, and one interpolation onto OpenBHB's grid."""

from typing import NamedTuple

import numpy as np
import torch

from brainprep.engines.native.affine import refine_pose
from brainprep.engines.native.extraction import extract_brain
from brainprep.engines.native.lesion_mask import blanked, require_in_brain
from brainprep.engines.native.n4 import log_bias_field
from brainprep.engines.native.template import template
from brainprep.engines.native.volume import (
    Volume,
    bounding_box,
    resample_above,
    resample_aligned,
    sample_cubic,
    transform,
    voxel_points,
)
from featurestore.grids import QUASIRAW_GRID

N4_SPACING_MM = 3.0
MARGIN_MM = 20.0  # round the brain: holds the skull and scalp, which TIV needs


class Quasiraw(NamedTuple):
    image: Volume  # on the quasi-raw grid
    corrected: Volume  # the bias-corrected head, cropped round the brain, in the scan's voxels
    mask: Volume  # on the grid of `corrected`
    to_template: np.ndarray  # from the scan's world coordinates
    stripped: bool


def run_quasiraw(head: Volume, *, brain_mask: Volume | None = None, lesion: Volume | None = None) -> Quasiraw:
    """`brain_mask` and `lesion` are the user's, on the head's grid.

    The lesion stays in the images, and is left out of the fits of the bias and the affine.
    """
    head = head.like(head.data.clamp(min=0))
    target = template("t1").shrink(2.0)
    mask, pose, stripped = extract_brain(head, target, brain_mask)
    if lesion is not None:
        require_in_brain(lesion, np.linalg.inv(pose.to_scan))
    whole = mask if lesion is None else mask.like(mask.data | lesion.data)
    if brain_mask is None:
        mask = whole  # the networks can take a cavity for the brain's outside
    box = bounding_box(whole.data, np.ceil(MARGIN_MM / head.grid.spacing_mm).astype(int))
    head, mask = head.crop(box), mask.crop(box)
    fitted, healthy = head, mask.data
    if lesion is not None:
        lesion = lesion.crop(box)
        fitted, healthy = blanked(head, mask.data, lesion.data), mask.data & ~lesion.data

    small = head.like(torch.stack([fitted.data, healthy.float()])).shrink(N4_SPACING_MM)
    field = log_bias_field(small.like(small.data[0]), small.data[1] > 0.9)
    bias = resample_aligned(field, head.grid).data.exp()
    corrected = head.like(head.data / bias)

    pose = refine_pose(head.like(fitted.data / bias * mask.data), target, pose, (4.0, 2.0), lesion)
    inside = resample_above(mask, 0.5, QUASIRAW_GRID, pose.to_scan).data
    image = Volume(torch.zeros(QUASIRAW_GRID.shape), QUASIRAW_GRID.affine)
    points = transform(pose.to_scan, voxel_points(image.like(inside)))
    image.data[inside] = sample_cubic(corrected, points).clamp(min=0)
    return Quasiraw(image, corrected, mask, np.linalg.inv(pose.to_scan), stripped)
