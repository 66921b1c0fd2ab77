"""The VBM stream: tissues, structures, a diffeomorphic warp, modulated grey matter and regional volumes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from brainprep.engines.native import tissues
from brainprep.engines.native.anatomy import with_anatomy
from brainprep.engines.native.deep.atlas import deep_atlas, rows
from brainprep.engines.native.deep.classes import classify, place_priors
from brainprep.engines.native.deep.horns import with_occipital_horns
from brainprep.engines.native.deep.registration import ELASTIC, FLUID, register_atlas
from brainprep.engines.native.denoise import denoise
from brainprep.engines.native.lesion_mask import blanked, fill_lesion
from brainprep.engines.native.lesions import find_lesions
from brainprep.engines.native.priors import Priors, template_guide, with_solid_nuclei
from brainprep.engines.native.structures import Anatomy, covered_by_lesion, join_structures
from brainprep.engines.native.template import NUCLEI
from brainprep.engines.native.visibility import Visibility, judge_structures
from brainprep.engines.native.volume import (
    Volume,
    bounding_box,
    grid_points,
    relabel_aligned,
    resample,
    resample_aligned,
    resample_mask,
    respace,
    sample,
    transform,
    voxel_points,
)
from brainprep.engines.native.warp import WarpLevel, invert, jacobian, no_warp, register, unfold
from featurestore.errors import ScanError
from featurestore.grids import VBM_GRID

FIRST_WARP = (WarpLevel(6.0, 6.0, 30, 7.0, 3.5), WarpLevel(3.0, 4.5, 15, 5.0, 2.6))  # only places the priors
ELASTIC_WARP, FLUID_WARP = WarpLevel(3.0, 4.0, 12, 3.0, 3.6), WarpLevel(2.0, 4.0, 10, 3.0, 4.0)
KEPT_SPACING_MM = (0.85, 1.15)  # other voxel sizes are resampled to 1 mm
ANTIALIAS_MM = 0.6  # before 1 mm maps are read at 1.5 mm
TEMPLATE_BLUR_MM = 1.2  # a scan that is sharper than the template would be pinched to fit it
MASS_TOLERANCE = 0.01


class Vbm(NamedTuple):
    """The first four lie on the working grid: the scan's axes, cropped, with voxels of about 1 mm."""

    fractions: Volume  # GM, WM, CSF
    scale: Volume  # see `tissues`; lesions are filled with WM
    atlas: Volume  # Neuromorphometrics ids
    labels: Volume  # FreeSurfer's ids of the structures that the image shows
    warp: Volume
    modulated: Volume  # GM on the VBM grid
    regions_ml: np.ndarray  # in the order of the `vbm_roi` feature
    structures_ml: np.ndarray  # in the order of `structures`; here and above, NaN if the image hides it
    visibility: Visibility
    jacobian: Tensor  # of the warp alone, on the VBM grid
    lesion: Volume | None = None  # the share of each voxel of the VBM grid that a drawn lesion fills
    # The anatomy once each voxel of the working grid has grown by its ratio. No volume is missing in it.
    deformed: Callable[[Tensor], Anatomy] | None = None


def run_vbm(
    corrected: Volume, brain_mask: Volume, to_template: np.ndarray, *, lesion: Volume | None = None
) -> Vbm:
    """Continue from the quasi-raw stream's bias-corrected head, mask and affine.

    A drawn `lesion`, on a grid with the head's axes, pulls no warp and counts as no tissue.
    """
    image, mask, drawn = _working_image(corrected, brain_mask, lesion)
    healthy = mask.data if drawn is None else mask.data & ~drawn
    counted = healthy[mask.data]
    guide, deep_t1 = template_guide(), deep_atlas().scale
    to_scan = np.linalg.inv(to_template)
    aligned_points = transform(to_template, voxel_points(mask))

    def aligned(fractions: Tensor, sigma_mm: float = ANTIALIAS_MM) -> Volume:
        return resample(image.like(fractions).smooth(sigma_mm), guide.target.grid, to_scan)

    def in_template(inverse: Volume) -> Tensor:
        return aligned_points + sample(inverse, aligned_points, extend=True).T

    symmetric_target = guide.priors.like(guide.priors.data[:2])
    levels = tissues.global_levels(
        image.data[healthy][::7], sample(symmetric_target, aligned_points[counted][::7])
    )
    first_scale = tissues.tissue_scale(image.data, levels) * mask.data
    guess = tissues.fractions(first_scale)
    ignored = None if drawn is None else aligned(drawn)
    # The guess takes bright nuclei for WM. Were they to pull, the warp would shrink their priors away.
    warp = register(
        aligned(guess),
        symmetric_target,
        no_warp(guide.target.grid),
        FIRST_WARP,
        weight=1 - guide.faint,
        lesion=ignored,
    )
    inverse = invert(warp)
    priors = Priors(*_filled(mask.data, sample(guide.priors, in_template(inverse))))
    filling = None if drawn is None else fill_lesion(drawn, first_scale, priors)
    found = tissues.segment(image, mask.data, priors, levels, filling)

    # Lesions are filled before the fluid warp, which would stretch the caudate or a ventricle over them.
    field = register_atlas(
        deep_atlas().scale, image.like(found.plain_scale), healthy, to_scan, inverse, ELASTIC
    )
    deep = place_priors(mask.data, aligned_points, field)
    lesions = healthy & find_lesions(found.plain_scale, priors, deep, filling.in_white if filling else None)
    found = found.with_wm_in(lesions)
    field = register_atlas(deep_t1, image.like(found.plain_scale), healthy, to_scan, field, FLUID)
    deep = place_priors(mask.data, aligned_points, field)
    deep = with_occipital_horns(deep, found.plain_scale, mask.data, aligned_points)
    shares = classify(found.plain_scale, deep, drawn)

    # With solid nuclei on both sides, the warp takes each onto its label in the atlas.
    nuclei = _filled(deep.where, shares[rows(*NUCLEI)].sum(0))
    moving = aligned(with_solid_nuclei(found.fractions, nuclei), TEMPLATE_BLUR_MM)
    for level, stiffness in ((ELASTIC_WARP, guide.stiffness), (FLUID_WARP, guide.fluid_stiffness)):
        warp = register(moving, guide.target, warp, (level,), stiffness=stiffness, lesion=ignored)
    warp = unfold(warp, VBM_GRID)

    points = in_template(invert(warp))
    gm, wm = with_anatomy(found.fractions, found.scale, mask.data, points)
    shared_out, in_deep = torch.stack([gm, wm, 1 - gm - wm]), deep.where[mask.data]
    join = partial(join_structures, shared_out, points, deep, shares, in_deep, lesions[mask.data])
    anatomy = join(counted)
    visibility = judge_structures(found.plain_scale[mask.data], anatomy.labels)
    if drawn is not None:
        covered_regions, covered_structures = covered_by_lesion(anatomy, filled=join())
        anatomy = anatomy._replace(regions=np.where(covered_regions, np.nan, anatomy.regions))
        visibility.hidden.update(covered_structures)
    anatomy = anatomy.without(visibility.hidden)
    fractions = image.like(_filled(mask.data, anatomy.fractions))
    modulated, determinant = modulate(image.like(fractions.data[0]), warp, to_scan)
    return Vbm(
        fractions=fractions,
        scale=image.like(found.scale),
        atlas=image.like(_filled(mask.data, anatomy.atlas_ids)),
        labels=image.like(_filled(mask.data, anatomy.labels)),
        warp=warp,
        modulated=modulated,
        regions_ml=anatomy.regions * image.grid.voxel_ml,
        structures_ml=anatomy.structures * image.grid.voxel_ml,
        visibility=visibility,
        jacobian=determinant,
        lesion=None if drawn is None else _in_template(image.like(drawn), warp, to_scan),
        deformed=partial(_deformed, partial(join, counted), mask.data),
    )


def _deformed(join: Callable[[Tensor], Anatomy], mask: Tensor, volume_ratios: Tensor) -> Anatomy:
    anatomy = join(volume_ratios[mask])
    return anatomy._replace(fractions=_filled(mask, anatomy.fractions))


def _working_image(
    corrected: Volume, mask: Volume, lesion: Volume | None
) -> tuple[Volume, Volume, Tensor | None]:
    if lesion is not None:  # a gap in the mask would pull the warps, as the lesion itself would
        mask = mask.like(mask.data | relabel_aligned(lesion, mask.grid).data)
    box = bounding_box(mask.data, 3)
    image, mask = corrected.crop(box), mask.crop(box)
    drawn = None if lesion is None else relabel_aligned(lesion, image.grid).data
    image = image if drawn is None else blanked(image, mask.data, drawn)
    image = image.like(denoise(image.data, mask.data if drawn is None else mask.data & ~drawn))
    spacing = image.grid.spacing_mm
    kept = (spacing > KEPT_SPACING_MM[0]) & (spacing < KEPT_SPACING_MM[1])
    if kept.all():
        return image, mask, drawn
    grid = respace(image.grid, np.where(kept, spacing, 1.0))
    image = image.shrink(1.0) if (spacing <= KEPT_SPACING_MM[0]).all() else image
    image = resample_aligned(image, grid, cubic=True)
    drawn = None if drawn is None else resample_mask(mask.like(drawn), grid).data
    return image, resample_mask(mask, grid), drawn


def _filled(mask: Tensor, values: Tensor) -> Tensor:
    """An image that holds `values` in the mask, and zero elsewhere."""
    image = values.new_zeros((*values.shape[:-1], *mask.shape))
    for channel, row in zip(image.view(-1, *mask.shape), values.reshape(-1, values.shape[-1]), strict=True):
        channel.masked_scatter_(mask, row)
    return image


def _in_template(image: Volume, warp: Volume, to_scan: np.ndarray) -> Volume:
    """On the VBM grid."""
    shifts = resample_aligned(warp, VBM_GRID).data.movedim(0, -1)
    points = transform(to_scan, grid_points(VBM_GRID) + shifts)
    return Volume(sample(image.smooth(ANTIALIAS_MM), points), VBM_GRID.affine)


def modulate(gm: Volume, warp: Volume, to_scan: np.ndarray) -> tuple[Volume, Tensor]:
    """Grey matter in template space, times the volume change of the affine and the warp together."""
    determinant = jacobian(resample_aligned(warp, VBM_GRID))
    modulated = _in_template(gm, warp, to_scan).data * determinant * float(np.linalg.det(to_scan))
    kept = float(modulated.sum() / gm.data.sum()) * VBM_GRID.voxel_ml / gm.grid.voxel_ml
    if not abs(kept - 1) < MASS_TOLERANCE:
        raise ScanError(
            f"The warp to the template keeps {kept:.1%} of the grey matter.",
            "Look at the scan's mask and registration in its report.",
        )
    return Volume(modulated, VBM_GRID.affine), determinant
