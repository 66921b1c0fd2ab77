"""The occipital horns. Their length varies so much that an average brain has none."""

import torch
from torch import Tensor

from brainprep.engines.native.deep.atlas import rows
from brainprep.engines.native.deep.classes import DeepPriors
from brainprep.engines.native.filters import dilate
from brainprep.engines.native.masks import parts_touching
from brainprep.engines.native.volume import bounding_box

# In the template, a horn runs from the atrium towards the pole, this near the line between them.
ATRIUM_MM, POLE_MM, REACH_MM = (29.0, -58.0, 3.0), (20.0, -88.0, 0.0), 12.0
FLUID = 1.5  # on the tissue scale. The wall towards the calcarine sulcus is brighter.


def with_occipital_horns(deep: DeepPriors, scale: Tensor, mask: Tensor, aligned_points: Tensor) -> DeepPriors:
    """Fluid that continues a lateral ventricle backward is ventricle. The image draws its edge."""
    corridor = mask.masked_scatter(mask, _in_corridor(aligned_points))
    if not corridor.any():
        return deep
    box, horns = bounding_box(corridor, 1), torch.zeros_like(mask)
    ventricle = deep.where.masked_scatter(deep.where, deep.priors[rows("LatVen")[0]] > 0.5)[box]
    fluid = parts_touching(corridor[box] & (scale[box] < FLUID), ventricle)
    horns[box] = dilate(fluid & ~ventricle) & mask[box]

    where = deep.where | horns
    known, in_horn = deep.where[where], horns[where]
    points = aligned_points[where[mask]]
    points[known] = deep.points
    priors = deep.priors.new_zeros(len(deep.priors), len(points))
    priors[:, known] = deep.priors
    priors[:, in_horn] = priors.new_zeros(len(priors), 1).index_fill(
        0, torch.tensor(rows("LatVen", "wm")), 0.5
    )
    return DeepPriors(where, points[:, 0] < 0, priors, points)


def _in_corridor(points: Tensor) -> Tensor:
    behind = points[:, 1] < ATRIUM_MM[1]
    start, end = points.new_tensor([ATRIUM_MM, POLE_MM])
    offsets = points[behind]
    offsets[:, 0].abs_()
    offsets, axis = offsets - start, end - start
    along = (offsets @ axis / axis.square().sum()).clamp(0, 1)
    return behind.masked_scatter(behind, (offsets - along[:, None] * axis).norm(dim=1) < REACH_MM)
