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


def template_priors() -> tuple[Volume, Tensor]:
    """The fields of `Priors` as channels, cropped round the brain; and the nuclei that a first guess
    misses.
    """
    gm, wm, atlas = template("gm"), template("wm"), template("atlas_vbm").data
    nuclei = gm.like(among(atlas, "ThaPro", "Put", "Cau", "Pal", "Acc")).smooth(1.0).data
    deep = among(atlas, "LatVen", "3thVen", "4thVen", "CbrWM", "CbeWM", "Bst")
    no_gm = gm.like(deep & ~dilate(gm.data > 0.35, 2) & (nuclei < 0.3)).smooth(1.0).data
    priors = Priors(gm.data, wm.data, nuclei, among(atlas, "LatVen").float(), no_gm)
    faint = dilate(among(atlas, "ThaPro", "Put", "Pal"), 2) & ~dilate(gm.data + wm.data < 0.7)
    box = bounding_box(gm.data > 0.1, 5)
    return gm.like(torch.stack(priors)).crop(box), faint[box]
