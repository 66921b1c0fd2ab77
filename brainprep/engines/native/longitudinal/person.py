"""One person's template, and the deformation that takes it to each visit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from brainprep.engines.native.filters import dilate, gaussian, quantile
from brainprep.engines.native.longitudinal.deformation import coarse_fields, fine_fields
from brainprep.engines.native.longitudinal.intensities import scanner_effects
from brainprep.engines.native.longitudinal.midspace import Visit, find_mid_space
from brainprep.engines.native.volume import (
    Volume,
    bounding_box,
    relabel_aligned,
    resample,
    resample_aligned,
    respace,
    sample,
    sample_cubic,
    transform,
    voxel_points,
)
from brainprep.engines.native.warp import jacobian
from featurestore.errors import ScanError
from featurestore.grids import Grid

WHITE_QUANTILE = 0.8  # of the brain's intensities, which is scaled to 1
BRIGHTEST = 1.3  # anything brighter is blood or fat, which differs from scan to scan
BEYOND_EDGE = 0.6  # of the brightness at a stripped scan's edge: what the next voxel is taken to hold
LEAST_SEEN = 0.99  # the share of a voxel that every visit must show, or stripping would pass for atrophy
COARSE_MM = 2.0
MOST_FOLDED = 0.001  # of the brain


class Deformation(NamedTuple):
    """From the person's template to one visit."""

    field: Volume
    to_scan: np.ndarray  # rigid, after the field

    def carry(self, points: Tensor) -> Tensor:
        """Points of the template in the scan's world coordinates."""
        return transform(self.to_scan, points + sample(self.field, points, extend=True).T)

    def volume_ratios(self, grid: Grid) -> Tensor:
        """The size in the visit of each voxel of a grid with the template's axes."""
        return jacobian(resample_aligned(self.field, grid))


class PersonTemplate(NamedTuple):
    image: Volume  # white matter is near 1
    mask: Volume
    lesion: Volume | None  # wherever any visit has one drawn
    to_template: np.ndarray  # to the standard template
    deformations: list[Deformation]
    scanner_effects: Tensor  # a channel for each visit


def make_template(visits: Sequence[Visit]) -> PersonTemplate:
    """The mean of the visits, each of which is read once, through its rigid transform and coarse field."""
    grid, to_scans, to_template = find_mid_space(visits)
    scans = [_prepared(visit) for visit in visits]
    coarse = respace(grid, COARSE_MM)
    small = torch.stack(
        [resample(scan.shrink(COARSE_MM), coarse, to).data for scan, to in zip(scans, to_scans, strict=True)]
    )
    images, seen, inside, healthy = small.unbind(1)
    trust = (2 * (seen * healthy).amin(0) - 1).clamp(min=0) * dilate(inside.mean(0) > 0.3)
    fields = coarse_fields(Volume(images, coarse.affine), Volume(trust, coarse.affine))

    near = resample_aligned(Volume(dilate(inside.amax(0) > 0.3), coarse.affine), grid).data > 0.3
    images, mask, all_seen, lesion = _read_all(scans, fields, to_scans, Volume(near, grid.affine))
    del scans
    template = Volume(images.mean(0), grid.affine)
    differences = images.sub_(template.data)
    if len(visits) > 1:
        weight = (dilate(mask) & all_seen & ~dilate(lesion | (template.data > BRIGHTEST))).float()
        effects = scanner_effects(template.data, differences, weight)
        fields = fine_fields(template, differences.sub_(effects), weight, fields)
    else:
        effects = torch.zeros_like(differences)
    deformations = [Deformation(*pair) for pair in zip(fields, to_scans, strict=True)]
    for field in fields:
        _require_unfolded(field, template.like(mask))
    drawn = template.like(lesion) if lesion.any() else None
    return PersonTemplate(template, template.like(mask), drawn, to_template, deformations, effects)


def normalised(visit: Visit) -> Volume:
    """The visit's image round its brain, with white matter near 1."""
    box = bounding_box(visit.mask.data, np.ceil(8 / visit.mask.grid.spacing_mm).astype(int))
    image, mask = visit.corrected.crop(box), visit.mask.crop(box).data
    return image.like(image.data / quantile(image.data[mask], WHITE_QUANTILE))


def _prepared(visit: Visit) -> Volume:
    """The image, where the scan shows anything, its mask, and where no lesion is drawn.

    Where stripping has left zeros the image fades out, since each visit's edge lies elsewhere, and a step
    would ring into the cortex under cubic interpolation.
    """
    image = normalised(visit)
    values, mask = image.data, relabel_aligned(visit.mask, image.grid).data
    seen = values > 0
    faded = BEYOND_EDGE * gaussian(values, 0.7) / (gaussian(seen, 0.7) + 1e-3)
    healthy = (
        torch.ones_like(mask) if visit.lesion is None else ~relabel_aligned(visit.lesion, image.grid).data
    )
    return image.like(torch.stack([torch.where(seen, values, faded), seen, mask, healthy]))


def _read_all(
    scans: list[Volume], fields: list[Volume], to_scans: Sequence[np.ndarray], where: Volume
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The visits' images on one grid; and masks of the brain, of what all of them show, and of any lesion."""
    images = torch.zeros(len(scans), *where.grid.shape)
    points, shares = voxel_points(where), []
    for image, scan, field, to_scan in zip(images, scans, fields, to_scans, strict=True):
        shifts = resample_aligned(field, where.grid, cubic=True).data[:, where.data].T
        in_scan = transform(to_scan, points + shifts)
        image.masked_scatter_(where.data, sample_cubic(scan.like(scan.data[0]), in_scan).clamp(min=0))
        shares.append(sample(scan.like(scan.data[1:]), in_scan))
    seen, inside, healthy = torch.stack(shares, 1)
    masks = inside.mean(0) > 0.45, seen.amin(0) > LEAST_SEEN, healthy.amin(0) < 0.5
    brain, all_seen, lesion = (where.data.masked_scatter(where.data, mask) for mask in masks)
    return images, brain, all_seen, lesion


def _require_unfolded(field: Volume, mask: Volume) -> None:
    folded = jacobian(field)[resample_aligned(mask, field.grid).data > 0.5] <= 0
    if folded.float().mean() > MOST_FOLDED:
        raise ScanError(
            "The visits are too unlike for one template: its deformation folds.",
            "Look for surgery, a new lesion or a wrong mask. Draw the lesion, or rate that visit as bad.",
        )
