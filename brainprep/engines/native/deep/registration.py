"""Fine registration of the deep atlas to a scan, by Gauss-Newton on the local correlation.

The result is a `Volume` of displacements in millimetres: the affinely aligned scan's point `x` matches the
atlas's `x + field(x)`. Each step is solved by conjugate gradients in the cosine basis, in which the penalty
on roughness is diagonal (Ashburner, 2007).
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from brainprep.engines.native.filters import along_axes, gaussian, gradient
from brainprep.engines.native.tissues import BRIGHT_WM
from brainprep.engines.native.volume import Volume, resample, resample_aligned, respace
from brainprep.engines.native.warp import Pullback
from featurestore.grids import Grid


class DeepLevel(NamedTuple):
    image_mm: float  # voxel size at which the images are compared
    field_mm: float  # spacing of the displacements
    iterations: int
    elastic: bool  # the penalty is on the whole field; otherwise on each step alone


# An elastic warp finds the structures, but holds them to the template's size. The fluid one lets go.
ELASTIC, FLUID = DeepLevel(2.0, 4.0, 6, elastic=True), DeepLevel(1.5, 3.0, 10, elastic=False)
MEMBRANE, BENDING, DAMPING = 0.2, 10.0, 0.002  # weights of a field's slopes, curvatures and size
WINDOW_MM = 3.0  # sigma of the neighbourhood in which the two images' intensities are related
NOISE_VARIANCE = 0.01  # on the tissue scale: weaker patterns hardly pull
OUTLIER_VARIANCE = 4.0  # a residual of two local standard deviations has half the weight
SOLVER_ITERATIONS = 8
PAIRS = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
_SYMMETRIC_MATRIX = ((0, 3, 4), (3, 1, 5), (4, 5, 2))  # positions in `PAIRS`


def register_atlas(
    atlas: Volume, scale: Volume, mask: Tensor, to_scan: np.ndarray, field: Volume, level: DeepLevel
) -> Volume:
    """Improve `field`. Both images are on the tissue scale, and the scan counts only within its mask."""
    both = scale.like(torch.stack([scale.data.clamp(1, BRIGHT_WM), mask.float()]))
    both = resample(both, atlas.grid, to_scan).shrink(level.image_mm)
    field = resample_aligned(field, respace(atlas.grid, level.field_mm))
    return _run_level(both.like(both.data[0]), both.data[1], atlas.shrink(level.image_mm), field, level)


def _run_level(fixed: Volume, seen: Tensor, moving: Volume, start: Volume, level: DeepLevel) -> Volume:
    pullback, solver = Pullback(fixed.grid, start.grid), Solver(start.grid)
    fixed_slope, field = gradient(fixed.data), start.data

    def local_sums(*images: Tensor) -> Tensor:
        return gaussian(along_axes(torch.stack(images), pullback.down), WINDOW_MM / level.field_mm)

    count, *sums = local_sums(seen, seen * fixed.data, seen * fixed.data**2)
    count = count + 1e-3
    fixed_mean, fixed_square = (total / count for total in sums)
    fixed_variance = fixed_square - fixed_mean**2
    for _ in range(level.iterations):
        warped = pullback.warped(moving.data, field)
        masked = seen * warped
        mean, square, product = local_sums(masked, masked * warped, masked * fixed.data) / count
        variance, covariance = square - mean**2, product - mean * fixed_mean
        gain = ((fixed_variance + NOISE_VARIANCE) / (variance + NOISE_VARIANCE)).sqrt()
        unexplained = (fixed_variance - 2 * gain * covariance + gain**2 * variance).clamp(min=0)
        offset, gain, spread = along_axes(
            torch.stack([fixed_mean - gain * mean, gain, unexplained + NOISE_VARIANCE]), pullback.up
        )
        residual = fixed.data - offset - gain * warped
        slope = gradient(warped).mul_(gain).add_(fixed_slope).div_(2 * level.image_mm)
        weighted = slope * (seen / (spread + residual**2 / OUTLIER_VARIANCE))
        force = along_axes(weighted * residual, pullback.down)
        curvature = torch.stack([along_axes(weighted[i] * slope[j], pullback.down) for i, j in PAIRS])
        step = solver.step(curvature, force, field if level.elastic else torch.zeros_like(field))
        step /= (step.square().sum(0) / level.image_mm**2).clamp(min=1).sqrt()
        field = pullback.composed(field, step)
    return start.like(field)


class Solver:
    """Gauss-Newton steps of a field on `grid`. The curvature of the images' cost has a channel for each of
    `PAIRS`, and the weights are those of the field's slopes, curvatures and size.
    """

    def __init__(
        self, grid: Grid, membrane: float = MEMBRANE, bending: float = BENDING, damping: float = DAMPING
    ) -> None:
        self.damping = damping
        self.to_cosines, eigenvalues = [], []
        for size, spacing_mm in zip(grid.shape, grid.spacing_mm, strict=True):
            frequencies = torch.pi * torch.arange(size) / size
            basis = torch.cos(frequencies[:, None] * (torch.arange(size) + 0.5))
            self.to_cosines.append(basis / basis.norm(dim=1, keepdim=True))
            eigenvalues.append((2 - 2 * frequencies.cos()) / spacing_mm**2)
        self.from_cosines = [basis.T for basis in self.to_cosines]
        x, y, z = eigenvalues
        laplacian = x[:, None, None] + y[:, None] + z
        self.penalty = membrane * laplacian + bending * laplacian**2

    def step(self, curvature: Tensor, force: Tensor, penalised: Tensor) -> Tensor:
        """Solve `(curvature + penalty + damping) step = force - penalty penalised`."""
        hessian, diagonal = curvature[torch.tensor(_SYMMETRIC_MATRIX)], self.penalty + self.damping
        preconditioner = 1 / (diagonal + curvature[:3].mean())
        residual = along_axes(force, self.to_cosines) - self.penalty * along_axes(penalised, self.to_cosines)
        solution, direction = torch.zeros_like(residual), preconditioner * residual
        size = (residual * direction).sum()
        for _ in range(SOLVER_ITERATIONS):
            in_space = along_axes(direction, self.from_cosines)
            applied = along_axes((hessian * in_space).sum(1), self.to_cosines) + diagonal * direction
            length = size / (direction * applied).sum().clamp(min=1e-20)
            solution += length * direction
            residual -= length * applied
            previous, size = size, (preconditioner * residual**2).sum()
            direction = preconditioner * residual + size / previous.clamp(min=1e-20) * direction
        return along_axes(solution, self.from_cosines)
