"""The cached template, as volumes."""

from functools import cache

import torch

from brainprep.native.volume import Volume
from brainprep.templates.cache import template_array
from featurestore.grids import QUASIRAW_GRID, VBM_GRID
from featurestore.neuromorphometrics import atlas_ids

_GRIDS = {grid.shape: grid for grid in (QUASIRAW_GRID, VBM_GRID)}


@cache
def template(name: str) -> Volume:
    """`t1`, `mask` or `atlas` at 1 mm; `gm`, `wm` or `atlas_vbm` at 1.5 mm."""
    array = template_array(name)
    return Volume(torch.as_tensor(array), _GRIDS[array.shape].affine)


def among(atlas: torch.Tensor, *names: str) -> torch.Tensor:
    """The voxels of an atlas image that belong to the named Neuromorphometrics structures."""
    wanted = torch.zeros(256, dtype=torch.bool)
    wanted[atlas_ids(*names)] = True
    return wanted[atlas.int()]
