"""A simulated T1-weighted head with known tissues and nuclei: a reshaped brain in skull and scalp.

The brain is not the template's; see `consensus`.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from brainprep.engines.native import files
from brainprep.engines.native.filters import gaussian
from brainprep.engines.native.volume import (
    Volume,
    box_grid,
    grid_points,
    lengths,
    resample,
    resample_aligned,
    respace,
    sample,
)
from featurestore.structures import STRUCTURES

FIELD_OF_VIEW_MM = np.array([[-96.0, -130.0, -104.0], [96.0, 102.0, 104.0]])
GRID = box_grid(FIELD_OF_VIEW_MM, (192, 232, 208))
ANATOMY = Path(__file__).with_name("anatomy.nii.gz")
WM, CORTEX, CSF = 2, 3, 24  # its ids, beside FreeSurfer's for the nuclei
SIGNAL = {"csf": 0.25, "gm": 0.62, "wm": 1.0}
NUCLEUS_SIGNAL = {
    "hippocampus": 0.64, "amygdala": 0.63, "thalamus": 0.82, "putamen": 0.78, "caudate": 0.69,
    "pallidum": 0.91, "accumbens": 0.67,
}  # fmt: skip
NUCLEI = {structure.label: structure for structure in STRUCTURES if structure.kind in NUCLEUS_SIGNAL}
# Outward from the cavity: how far each layer reaches, in mm, and its signal low on the head and on the vault.
# Low down the bone is one thin plate under muscle; on the vault it is two plates round marrow. Then fat,
# and skin.
LAYERS = ((2.0, 0.04, 0.04), (4.6, 0.55, 0.6), (6.4, 0.55, 0.04), (10.0, 1.3, 1.3), (12.0, 0.6, 0.6))
YOUNG_AGE = 20.0
THINNING_MM_A_YEAR = 0.01
SHRINKAGE_A_YEAR = 0.0003  # of the brain's width; the skull does not follow


@dataclass(frozen=True, kw_only=True)
class Person:
    age: float = 30.0
    size: float = 0.92  # of the template's width; a typical adult
    seed: int = 0  # of the shape
    reshaping_mm: float = 0.0  # spread of a further warp of whole gyri and nuclei
    lesion_mm: tuple[float, float, float] | None = None  # a ball of CSF, 14 mm in radius, centred here


@dataclass(frozen=True, kw_only=True)
class Scanner:
    voxel_mm: float = 2.0
    bias: float = 0.15  # the field's largest departure from 1
    noise: float = 0.02  # of white matter's signal; Rician
    seed: int = 0


class Head(NamedTuple):
    image: nib.Nifti1Image
    tissues: Volume  # the true GM, WM and CSF fractions, at 1 mm
    nuclei_ml: dict[str, float]  # by the names of the feature `structures`

    @property
    def volumes_ml(self) -> dict[str, float]:
        gmv, wmv, csfv = (self.tissues.data.sum((1, 2, 3)) * self.tissues.grid.voxel_ml).tolist()
        return {"tiv": gmv + wmv + csfv, "gmv": gmv, "wmv": wmv}


def simulate_head(person: Person, scanner: Scanner) -> Head:
    years = person.age - YOUNG_AGE
    world = grid_points(GRID)
    shape = torch.Generator().manual_seed(person.seed)
    head = world / person.size + _random_field(shape, 3, 30.0).movedim(0, -1) * 1.5
    to_cavity, to_neck = sample(_distances()[0], head, extend=True) * person.size
    fine = 1.3 * _random_field(shape, 3, 7.0) * (-to_cavity / 6).clamp(0.3, 1)
    coarse = person.reshaping_mm * _random_field(shape, 3, 15.0) * (-to_cavity / 10).clamp(0.15, 1)
    folds = (fine + coarse).movedim(0, -1)
    in_anatomy = (head + folds) / (1 - SHRINKAGE_A_YEAR * years)
    to_brain, to_wm = sample(_distances()[1], in_anatomy, extend=True)

    cavity = _within(to_cavity)
    brain = _within(to_brain + THINNING_MM_A_YEAR * years) * cavity
    if person.lesion_mm:
        brain *= 1 - _within(lengths(world - torch.tensor(person.lesion_mm)) - 14)
    wm = torch.minimum(_within(to_wm), brain)
    tissues = torch.stack([brain - wm, wm, cavity - brain])
    grey = tissues[0] > 0
    labels, gm = sample(_anatomy(), in_anatomy[grey], nearest=True).long(), tissues[0][grey]
    sums, brighter = torch.bincount(labels, gm, 256) * GRID.voxel_ml, torch.zeros(256)
    for label, nucleus in NUCLEI.items():
        brighter[label] = NUCLEUS_SIGNAL[nucleus.kind] - SIGNAL["gm"]

    signal = 0.5 * _within(to_neck)
    vault = (head[..., 2] / 20 - 1).clamp(0, 1)
    for reach_mm, below, above in reversed(LAYERS):
        signal = signal.lerp(below + (above - below) * vault, _within(to_cavity - reach_mm))
    signal = signal * (1 - cavity) + torch.tensordot(
        torch.tensor([SIGNAL[k] for k in ("gm", "wm", "csf")]), tissues, 1
    )
    signal[grey] += gm * brighter[labels]
    nuclei_ml = {nucleus.name: float(sums[label]) for label, nucleus in NUCLEI.items()}
    return Head(_scan(Volume(signal, GRID.affine), scanner), Volume(tissues, GRID.affine), nuclei_ml)


def _scan(signal: Volume, scanner: Scanner) -> nib.Nifti1Image:
    chance = torch.Generator().manual_seed(scanner.seed)
    field = _random_field(chance, 1, 70.0)[0]
    field -= field.mean()
    biased = signal.like(signal.data * (1 + scanner.bias * field / field.abs().max()))
    image = resample_aligned(biased.smooth(0.3 * scanner.voxel_mm), respace(GRID, scanner.voxel_mm))
    real, imaginary = scanner.noise * torch.randn(2, *image.data.shape, generator=chance)
    result = nib.Nifti1Image(
        (1000 * torch.hypot(image.data + real, imaginary)).short().cpu().numpy(), image.affine
    )
    result.header["descrip"] = "simulated by brainprep"
    result.header.set_xyzt_units("mm")
    return result


def _within(distance_mm: Tensor) -> Tensor:
    """The share of a 1 mm voxel that lies on the negative side of a signed distance."""
    return (0.5 - distance_mm).clamp(0, 1)


def _random_field(chance: torch.Generator, channels: int, sigma_mm: float) -> Tensor:
    """Smooth noise with a spread of one."""
    coarse = respace(GRID, sigma_mm / 2)
    noise = gaussian(torch.randn(channels, *(n + 8 for n in coarse.shape), generator=chance), 2.0)[
        :, 4:-4, 4:-4, 4:-4
    ]
    return resample_aligned(Volume(noise / noise.square().mean().sqrt(), coarse.affine), GRID).data


def fractions_of(labels: Volume) -> Tensor:
    """GM and WM of an image with the ids of `ANATOMY`."""
    wm = labels.data == WM
    return torch.stack([(labels.data > 0) & (labels.data != CSF) & ~wm, wm]).float()


@cache
def _anatomy() -> Volume:
    return files.load(ANATOMY)


@cache
def _distances() -> tuple[Volume, Volume]:
    """Signed distances in template space, negative inside: to the cavity and the neck; to the brain and
    its WM.
    """
    coarse = box_grid(FIELD_OF_VIEW_MM * 1.2, (115, 139, 125))
    anatomy = _anatomy()
    cavity = (resample(anatomy.like(anatomy.data > 0).smooth(2.0), coarse).data > 0.5).cpu().numpy()
    outside, inside = (ndimage.distance_transform_edt(part, coarse.spacing_mm) for part in (~cavity, cavity))
    to_cavity = gaussian(torch.as_tensor(np.where(cavity, 1 - inside, outside - 1)), 1.0)
    to_neck = (
        lengths((grid_points(coarse) - torch.tensor([0, -5, -70])) / torch.tensor([62, 85, 70])) * 60 - 60
    )
    gm, wm = fractions_of(anatomy)
    fractions = anatomy.like(torch.stack([gm + wm, wm])).smooth(1.0)
    # Near an edge, the log-odds of a blurred map are about proportional to the distance from it. Half a
    # millimetre off the brain reopens the sulci that the blur has closed.
    edges = fractions.like(torch.tensor([0.5, 0.0]).view(2, 1, 1, 1) - 0.6 * fractions.data.logit(1e-3))
    return Volume(torch.stack([to_cavity, to_neck]), coarse.affine), edges
