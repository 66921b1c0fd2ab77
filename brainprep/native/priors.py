"""What the template expects at each place: where to measure pure tissues, and where grey cannot be."""

from typing import NamedTuple

import torch
from torch import Tensor

from brainprep.native.filters import dilate
from brainprep.native.template import among, template
from brainprep.native.volume import Volume, bounding_box


class Priors(NamedTuple):
    """Maps from 0 to 1 on one grid."""

    gm: Tensor
    wm: Tensor
    nuclei: Tensor  # thalamus and basal ganglia, which are brighter than cortex
    ventricles: Tensor
    no_gm: Tensor  # deep white matter, the brainstem's core and the ventricles' walls


class Guide(NamedTuple):
    """What the warp and the segmentation need of the template, cropped round its brain."""

    priors: Volume  # the fields of `Priors` as channels
    faint: Tensor  # the nuclei that a first guess takes for WM
    stiffness: Tensor  # of the final warp


# Gyri have no sure partners in an average brain, so a supple warp matches them differently in each rescan.
# Ventricles and nuclei do, and their size varies far more.
DEEP_STIFFNESS = 0.22
_DEEP = ("LatVen", "InfLatVen", "3thVen", "Cau", "Put", "Pal", "ThaPro", "Hip", "Amy")


def template_guide() -> Guide:
    gm, wm, atlas = template("gm"), template("wm"), template("atlas_vbm").data
    nuclei = gm.like(among(atlas, "ThaPro", "Put", "Cau", "Pal", "Acc")).smooth(1.0).data
    deep = among(atlas, "LatVen", "3thVen", "4thVen", "CbrWM", "CbeWM", "Bst")
    no_gm = gm.like(deep & ~dilate(gm.data > 0.35, 2) & (nuclei < 0.3)).smooth(1.0).data
    priors = Priors(gm.data, wm.data, nuclei, among(atlas, "LatVen").float(), no_gm)
    faint = dilate(among(atlas, "ThaPro", "Put", "Pal"), 2) & ~dilate(gm.data + wm.data < 0.7)
    box = bounding_box(gm.data > 0.1, 5)
    supple = gm.like(dilate(among(atlas, *_DEEP), 3)).smooth(3.0).data
    return Guide(gm.like(torch.stack(priors)).crop(box), faint[box], 1 - (1 - DEEP_STIFFNESS) * supple[box])
