"""What the template expects at each place: where to measure pure tissues, and where grey cannot be."""

from typing import NamedTuple

import torch
from torch import Tensor

from brainprep.engines.native.filters import dilate, symmetric
from brainprep.engines.native.template import (
    CEREBELLAR_CORTEX,
    NUCLEI,
    VENTRICLES,
    label_mask,
    template,
    template_cache,
)
from brainprep.engines.native.volume import Volume, bounding_box, grid_points
from featurestore.neuromorphometrics import FIRST_CORTICAL_ID


class Priors(NamedTuple):
    """Maps from 0 to 1 on one grid."""

    gm: Tensor
    wm: Tensor
    nuclei: Tensor  # thalamus and basal ganglia, which are brighter than cortex
    ventricles: Tensor
    no_gm: Tensor  # deep white matter, the brainstem's core and the ventricles' walls
    deep_wm: Tensor  # cerebral white matter, well away from the cortex
    lesion_zone: Tensor  # the cerebrum, but for the fornix and the base, where healthy WM holds grey


class Guide(NamedTuple):
    """What the warp and the segmentation need of the template, cropped round its brain."""

    target: Volume  # GM and WM, where the nuclei are GM throughout
    priors: Volume  # the fields of `Priors` as channels, averaged with their mirror image
    faint: Tensor  # the nuclei that a first guess takes for WM, likewise
    stiffness: Tensor  # of the warp that matches the gyri
    fluid_stiffness: Tensor  # of the one that then follows their size


# Gyri have no sure partners in an average brain, so a weakly regularised warp matches them differently in
# each rescan. Ventricles and nuclei do, and their size varies far more.
DEEP_STIFFNESS = 0.22
# Once they are matched, a stiff warp would only hold each gyrus to the template's size, and so hide atrophy.
# The cerebellum's folia are too fine to match at all.
FLUID_STIFFNESS = 0.25
SULCUS_REACH = 6  # voxels of 1.5 mm by which a person's sulcus may be deeper than the template's


def with_solid_nuclei(fractions: Tensor, nuclei: Tensor) -> Tensor:
    """GM and WM, with at least the nuclei's share of each voxel as GM."""
    return torch.stack([fractions[0].maximum(nuclei), fractions[1].minimum(1 - nuclei)])


@template_cache
def template_guide() -> Guide:
    gm, wm, atlas = template("gm"), template("wm"), template("atlas_vbm").data
    nuclei = gm.like(label_mask(atlas, "ThaPro", "Put", "Cau", "Pal", "Acc")).smooth(1.0).data
    deep = label_mask(atlas, "LatVen", "3thVen", "4thVen", "CbrWM", "CbeWM", "Bst")
    no_gm = gm.like(deep & ~dilate(gm.data > 0.35, 2) & (nuclei < 0.3)).smooth(1.0).data
    cortex = (gm.data > 0.4) & (atlas >= FIRST_CORTICAL_ID)
    beside_ventricles = dilate(label_mask(atlas, "LatVen"), 4) & ~dilate(cortex, 3)
    deep_wm = label_mask(atlas, "CbrWM", "LatVen") & (beside_ventricles | ~dilate(cortex, SULCUS_REACH))
    ventricles = label_mask(atlas, "LatVen")
    x, y, z = grid_points(gm.grid).unbind(-1)
    fornix = (x.abs() < 12) & (y > -42) & (y < 10) & (z < 23)
    base = dilate(label_mask(atlas, "BasCbr+FobBr", "Amy", "VenVen", "Bst", "CbeWM"), 3)
    base |= dilate(label_mask(atlas, "Hip"), 6)  # the tail of the caudate runs here, and the atlas lacks it
    zone = dilate(label_mask(atlas, "CbrWM"), 2) & ~fornix & ~base
    priors = torch.stack(
        Priors(gm.data, wm.data, nuclei, ventricles.float(), no_gm, deep_wm.float(), zone.float())
    )
    faint = dilate(label_mask(atlas, "ThaPro", "Put", "Pal"), 2) & ~dilate(gm.data + wm.data < 0.7)
    box = bounding_box(symmetric(gm.data) > 0.1, 5)
    deep_zone = gm.like(dilate(label_mask(atlas, *NUCLEI, *VENTRICLES), 3)).smooth(3.0).data
    stiffness = 1 - (1 - DEEP_STIFFNESS) * deep_zone
    hindbrain = dilate(label_mask(atlas, *CEREBELLAR_CORTEX, "CbeWM", "Bst"))
    hindbrain &= ~dilate(atlas >= FIRST_CORTICAL_ID)
    fluid_stiffness = (FLUID_STIFFNESS * stiffness).lerp(torch.ones(()), gm.like(hindbrain).smooth(2.0).data)
    solid = gm.like(label_mask(atlas, *NUCLEI)).smooth(1.0).data
    return Guide(
        gm.like(with_solid_nuclei(priors[:2], solid)).crop(box),
        gm.like(symmetric(priors)).crop(box),
        symmetric(faint.float())[box],
        stiffness[box],
        fluid_stiffness[box],
    )
