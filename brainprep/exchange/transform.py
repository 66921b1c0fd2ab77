"""The transform between a scan and the template, in both directions. Points are in RAS millimetres."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from nibabel.affines import from_matvec
from torch import Tensor

from brainprep.engines.native.files import c_ordered, load_warp
from brainprep.engines.native.interpolate import CACHED_POINTS
from brainprep.engines.native.volume import Volume, resample_aligned, sample, transform
from brainprep.engines.native.warp import invert
from brainprep.exchange.derivatives import Derivatives
from featurestore.errors import UsageError
from featurestore.grids import Grid

# TemplateFlow's 1 mm grid of MNI152NLin2009cAsym, on which sMRIPrep writes.
TEMPLATE_GRID = Grid((193, 229, 193), from_matvec(np.eye(3), [-96, -132, -78]))
_SLAB = 8  # slices that are inverted at once, which bounds the memory


@dataclass(frozen=True)
class Transform:
    """The template's point x is the scan's point `inverse(affine) @ (x + warp(x))`."""

    affine: np.ndarray
    warp: Volume

    @classmethod
    def of(cls, found: Derivatives) -> Self:
        if cause := found.why_no_warp:
            raise UsageError(f"{found.scan.scan_id} has no transform to the template: {cause}.")
        return cls(np.array(found.records["quasiraw"].result.to_template), load_warp(found.file("warp")))

    @cached_property
    def inverse_warp(self) -> Volume:
        """On a finer grid than the warp's, since the inverse must resolve what the warp compresses."""
        guess = resample_aligned(invert(self.warp), TEMPLATE_GRID)
        for start in range(0, TEMPLATE_GRID.shape[0], _SLAB):
            slab = guess.crop((slice(start, start + _SLAB), slice(0, None), slice(0, None)))
            guess.data[:, start : start + _SLAB] = invert(self.warp, slab).data
        return guess

    def points_to_scan(self, points: Tensor) -> Tensor:
        return transform(np.linalg.inv(self.affine), _displaced(self.warp, points))

    def points_to_template(self, points: Tensor) -> Tensor:
        return _displaced(self.inverse_warp, transform(self.affine, points))


def _displaced(field: Volume, points: Tensor) -> Tensor:
    return _in_parts(lambda part: part + sample(field, part, extend=True).T, points)


def read_at(values: np.ndarray, affine: np.ndarray, points: Tensor, *, nearest: bool = False) -> np.ndarray:
    """A volume's values at points: trilinear and float32, or the nearest in its own type. Outside, zero."""
    volume = Volume(torch.as_tensor(c_ordered(values, np.float32)), affine)
    found = _in_parts(partial(sample, volume, nearest=nearest), points).numpy()
    return found.astype(values.dtype) if nearest else found


def _in_parts(read: Callable[[Tensor], Tensor], points: Tensor) -> Tensor:
    """`read` of so few points at a time that its steps stay in the processor's cache."""
    values = torch.cat([read(part) for part in points.reshape(-1, 3).split(CACHED_POINTS)])
    return values.view(*points.shape[:-1], *values.shape[1:])
