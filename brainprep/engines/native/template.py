"""The cached template, as volumes."""

from collections.abc import Callable
from functools import cache
from typing import ParamSpec, TypeVar, cast

import torch

from brainprep.engines.native.volume import Volume
from brainprep.templates.cache import template_array
from featurestore.grids import QUASIRAW_GRID, VBM_GRID
from featurestore.neuromorphometrics import atlas_ids

# Groups of regions, under their Neuromorphometrics names.
NUCLEI = ("Hip", "Amy", "ThaPro", "Put", "Cau", "Pal", "Acc")
VENTRICLES = ("LatVen", "InfLatVen", "3thVen")
CEREBELLAR_CORTEX = ("ExtCbe", "CbeLoCbe1-5", "CbeLoCbe6-7", "CbeLoCbe8-10")

_GRIDS = {grid.shape: grid for grid in (QUASIRAW_GRID, VBM_GRID)}
_CLEARERS: list[Callable[[], None]] = []
Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def template_cache(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Keep what is made from the template alone, until `forget_templates`. Callers must not change it."""
    cached = cache(function)
    _CLEARERS.append(cached.cache_clear)
    return cast(Callable[Arguments, Value], cached)


def forget_templates() -> None:
    """For a change of device."""
    for clear in _CLEARERS:
        clear()


@template_cache
def template(name: str) -> Volume:
    """`t1`, `mask` or `atlas` at 1 mm; `gm`, `wm` or `atlas_vbm` at 1.5 mm."""
    array = template_array(name)
    return Volume(torch.as_tensor(array), _GRIDS[array.shape].affine)


def label_mask(atlas: torch.Tensor, *names: str) -> torch.Tensor:
    """The voxels of an atlas image that belong to the named Neuromorphometrics structures."""
    wanted = torch.zeros(256, dtype=torch.bool)
    wanted[atlas_ids(*names)] = True
    return wanted.index_select(0, atlas.flatten().int()).view(atlas.shape)
