"""The VBM stream: tissues, a diffeomorphic warp, modulated grey matter and regional volumes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from brainprep.native import tissues
from brainprep.native.anatomy import with_anatomy
from brainprep.native.denoise import denoise
from brainprep.native.priors import Priors, template_guide
from brainprep.native.regions import atlas_ids_at, regional_sums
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

FIRST_WARP = (Level(6.0, 6.0, 30, 7.0, 3.5), Level(3.0, 4.5, 15, 5.0, 2.6))  # only places the priors
FINAL_WARP = (Level(3.0, 3.0, 25, 3.0, 4.3), Level(1.5, 3.0, 10, 3.0, 4.2))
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
    regions_ml: np.ndarray  # in the order of the `vbm_roi` feature
    jacobian: Tensor  # of the warp alone, on the VBM grid


def run_vbm(corrected: Volume, brain_mask: Volume, to_template: np.ndarray) -> Vbm:
    """Continue from the quasi-raw stream's bias-corrected head, mask and affine."""
    image, mask = _working_image(corrected, brain_mask)
    maps, faint, stiffness = template_guide()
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
    warp = register(aligned(found.fractions), target, warp, FINAL_WARP, stiffness=stiffness)
    warp = unfold(warp, VBM_GRID)

    points = in_template(warp)
    gm, wm = with_anatomy(found.fractions, mask.data, points)
    csf = 1 - gm - wm
    fractions = image.like(_filled(mask.data, torch.stack([gm, wm, csf])))
    ids = atlas_ids_at(points)
    regions_ml = regional_sums(torch.stack([gm, csf]), ids, points) * image.grid.voxel_ml
    modulated, determinant = _modulate(image.like(fractions.data[0]), warp, to_scan)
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
