"""The VBM stream: tissues, a diffeomorphic warp, modulated grey matter and regional volumes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from brainprep.native import tissues
from brainprep.native.denoise import denoise
from brainprep.native.priors import Priors, template_priors
from brainprep.native.template import template
from brainprep.native.volume import (
    Volume,
    bounding_box,
    grid_points,
    resample,
    resample_aligned,
    respace,
    sample,
    transform,
    voxel_points,
)
from brainprep.native.warp import Level, invert, jacobian, no_warp, register, unfold
from featurestore.errors import ScanError
from featurestore.grids import VBM_GRID
from featurestore.neuromorphometrics import REGIONS

FIRST_WARP = (Level(6.0, 6.0, 30, 7.0, 3.5), Level(3.0, 4.5, 15, 5.0, 2.6))  # only places the priors
FINAL_WARP = (Level(3.0, 3.0, 15, 5.0, 2.3), Level(1.5, 3.0, 8, 4.0, 2.1))
KEPT_SPACING_MM = (0.85, 1.15)  # other voxel sizes are resampled to 1 mm
ANTIALIAS_MM = 0.6  # before 1 mm maps are read at 1.5 mm
MASS_TOLERANCE = 0.01


class Vbm(NamedTuple):
    """The first three lie on the working grid: the scan's axes, cropped, with voxels of about 1 mm."""

    fractions: Volume  # GM, WM, CSF
    scale: Volume  # see `tissues`
    atlas: Volume  # Neuromorphometrics ids
    warp: Volume
    modulated: Volume  # GM on the VBM grid
    regions_ml: np.ndarray  # in the order of `VBM_ROI_NAMES`
    jacobian: Tensor  # of the warp alone, on the VBM grid


def run_vbm(corrected: Volume, brain_mask: Volume, to_template: np.ndarray) -> Vbm:
    """Continue from the quasi-raw stream's bias-corrected head, mask and affine."""
    image, mask = _working_image(corrected, brain_mask)
    maps, faint = template_priors()
    target = maps.like(maps.data[:2])
    to_scan = np.linalg.inv(to_template)
    aligned_points = transform(to_template, voxel_points(mask))

    def aligned(fractions: Tensor) -> Volume:
        return resample(image.like(fractions).smooth(ANTIALIAS_MM), target.grid, to_scan)

    def in_template(warp: Volume) -> Tensor:
        return aligned_points + sample(invert(warp), aligned_points, extend=True).T

    levels = tissues.global_levels(image.data[mask.data])
    guess = tissues.fractions(tissues.tissue_scale(image.data, levels)) * mask.data
    # The guess takes bright nuclei for WM. Were they to pull, the warp would shrink their priors away.
    warp = register(aligned(guess), target, no_warp(target.grid), FIRST_WARP, weight=~faint)
    priors = Priors(*_filled(mask.data, sample(maps, in_template(warp))))
    found = tissues.segment(image, mask.data, priors, levels)
    warp = unfold(register(aligned(found.fractions), target, warp, FINAL_WARP), VBM_GRID)

    fractions = image.like(torch.cat([found.fractions, (mask.data * (1 - found.fractions.sum(0)))[None]]))
    points = in_template(warp)
    ids = sample(template("atlas"), points, nearest=True).to(torch.uint8)
    regions_ml = (
        _regional_sums(fractions.data[[0, 2]][:, mask.data], ids, points[:, 0] < 0) * image.grid.voxel_ml
    )
    modulated, determinant = _modulate(image.like(found.fractions[0]), warp, to_scan)
    atlas = image.like(_filled(mask.data, ids))
    return Vbm(fractions, image.like(found.scale), atlas, warp, modulated, regions_ml, determinant)


def _working_image(corrected: Volume, mask: Volume) -> tuple[Volume, Volume]:
    box = bounding_box(mask.data, 3)
    image, mask = corrected.crop(box), mask.crop(box)
    image = image.like(denoise(image.data, mask.data))
    spacing = image.grid.spacing_mm
    kept = (spacing > KEPT_SPACING_MM[0]) & (spacing < KEPT_SPACING_MM[1])
    if kept.all():
        return image, mask
    grid = respace(image.grid, np.where(kept, spacing, 1.0))
    image = image.shrink(1.0) if (spacing <= KEPT_SPACING_MM[0]).all() else image
    image = resample_aligned(image, grid, cubic=True)
    return image, image.like(resample_aligned(mask, grid).data > 0.5)


def _filled(mask: Tensor, values: Tensor) -> Tensor:
    """An image that holds `values` in the mask, and zero elsewhere."""
    image = values.new_zeros((*values.shape[:-1], *mask.shape))
    return image.masked_scatter_(mask, values)


def _regional_sums(fractions: Tensor, ids: Tensor, left: Tensor) -> np.ndarray:
    """For each tissue, its sum in each of OpenBHB's regions. Midline structures are split by `left`."""
    index = ids.long() * 2 + left
    sums = torch.stack([torch.bincount(index, tissue.double(), 512) for tissue in fractions])
    table = sums.view(len(fractions), 256, 2).cpu().numpy()
    columns = [
        table[:, r.atlas_id, int(r.left)] if r.midline else table[:, r.atlas_id].sum(1) for r in REGIONS
    ]
    return np.stack(columns, 1).ravel()


def _modulate(gm: Volume, warp: Volume, to_scan: np.ndarray) -> tuple[Volume, Tensor]:
    """Grey matter in template space, times the volume change of the affine and the warp together."""
    warp = resample_aligned(warp, VBM_GRID)
    determinant = jacobian(warp)
    points = transform(to_scan, grid_points(VBM_GRID) + warp.data.movedim(0, -1))
    modulated = sample(gm.smooth(ANTIALIAS_MM), points) * determinant * float(np.linalg.det(to_scan))
    kept = float(modulated.sum() / gm.data.sum()) * VBM_GRID.voxel_ml / gm.grid.voxel_ml
    if not abs(kept - 1) < MASS_TOLERANCE:
        raise ScanError(
            f"The warp to the template keeps {kept:.1%} of the grey matter.",
            "Look at the scan's mask and registration in its report.",
        )
    return warp.like(modulated), determinant
