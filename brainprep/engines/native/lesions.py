"""White-matter hypointensities: dark tissue that belongs to neither cortex, nuclei nor ventricles."""

import torch
from torch import Tensor

from brainprep.engines.native.deep.atlas import rows
from brainprep.engines.native.deep.classes import DeepPriors
from brainprep.engines.native.filters import dilate
from brainprep.engines.native.masks import parts_touching
from brainprep.engines.native.priors import Priors
from brainprep.engines.native.template import NUCLEI, VENTRICLES
from brainprep.engines.native.volume import bounding_box

# On the tissue scale:
FLUID = 1.35  # darker is CSF, if it is joined to a ventricle or a sulcus
CORTEX = 2.3  # the cortex is one connected sheet of darker voxels
CORE = 2.45  # a lesion has voxels as dark as this
EDGE = 2.75  # and ends here
GROWTH_STEPS = 4


def find_lesions(scale: Tensor, priors: Priors, deep: DeepPriors, drawn: Tensor | None = None) -> Tensor:
    """Dark voxels that lie deeper than any sulcus reaches, or that white matter parts from the cortex.

    So is the dim rim of a white-matter lesion that was `drawn`, and that `scale` has filled.
    """
    lesions = torch.zeros_like(deep.where)
    box = bounding_box(priors.wm > 0.5)
    nuclei, ventricles = (
        lesions.masked_scatter(deep.where, deep.priors[rows(*names)].sum(0) > least)[box]
        for names, least in (((*NUCLEI, "VenVen"), 0.15), (VENTRICLES, 0.5))
    )
    scale, priors = scale[box], Priors(*(prior[box] for prior in priors))
    deep_wm = priors.deep_wm > 0.5
    fluid = parts_touching(scale < FLUID, ventricles | (priors.gm + priors.wm < 0.5))
    cortex = parts_touching((scale < CORTEX) & ~(deep_wm | nuclei | ventricles), priors.gm > 0.6)
    # Beside fluid, healthy white matter is darkened by partial volumes.
    possible = (priors.lesion_zone > 0.5) & ~(dilate(fluid) | nuclei | ventricles)

    dark = possible & (scale < CORE) & ~cortex
    found = (
        dark & ~dilate(fluid | ventricles | nuclei, 2) & (deep_wm | (priors.wm > 0.5) & ~dilate(cortex, 3))
    )
    for _ in range(GROWTH_STEPS):
        found |= dilate(found) & dark
    near = dilate(found, 2) if drawn is None else dilate(found, 2) | dilate(drawn[box])
    lesions[box] = found | near & possible & (scale < EDGE) & ~dilate(cortex)
    return lesions
