"""A tensor that knows its place in the world, and how to read it anywhere.

Points are `(..., 3)` tensors in RAS millimetres. Images are `(X, Y, Z)` or `(channels, X, Y, Z)`.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from brainprep.engines.native import interpolate
from brainprep.engines.native.filters import along_axes, b_spline, gaussian, spline_coefficients
from featurestore.grids import Grid

IDENTITY = np.eye(4)
RESAMPLED_PLANES = 8  # at a time: the points of a whole grid take three times the image's memory


class Volume(NamedTuple):
    data: Tensor
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(tuple(self.data.shape[-3:]), self.affine)

    def like(self, data: Tensor) -> "Volume":
        """Other values on the same grid."""
        return Volume(data, self.affine)

    def crop(self, box: tuple[slice, ...]) -> "Volume":
        shift = from_matvec(np.eye(3), [side.start for side in box])
        return Volume(self.data[..., box[0], box[1], box[2]].contiguous(), self.affine @ shift)

    def smooth(self, sigma_mm: float) -> "Volume":
        return self.like(gaussian(self.data, sigma_mm / self.grid.spacing_mm))

    def shrink(self, spacing_mm: float) -> "Volume":
        """A low-passed copy with voxels of `spacing_mm`, for coarse levels of a search."""
        grid = respace(self.grid, np.maximum(spacing_mm, self.grid.spacing_mm))
        steps = grid.spacing_mm / self.grid.spacing_mm
        matrices = []
        for old, new, step in zip(self.grid.shape, grid.shape, steps, strict=True):
            centres = (torch.arange(new) - (new - 1) / 2) * step + (old - 1) / 2
            sigma = 0.5 * max(step**2 - 1, 0.1) ** 0.5
            matrices.append(torch.softmax(-0.5 * ((torch.arange(old) - centres[:, None]) / sigma) ** 2, 1))
        return Volume(along_axes(self.data.float(), matrices), grid.affine)


def respace(grid: Grid, spacing_mm: np.ndarray | float) -> Grid:
    """A grid with the same centre and axes, which covers `grid` with voxels of another size."""
    steps = spacing_mm / grid.spacing_mm
    old = np.array(grid.shape)
    new = np.ceil(old / steps - 1e-3).astype(int)
    return Grid(
        tuple(new.tolist()), grid.affine @ from_matvec(np.diag(steps), (old - 1 - (new - 1) * steps) / 2)
    )


def box_grid(corners_mm: ArrayLike, shape: tuple[int, ...]) -> Grid:
    """An RAS grid whose voxels fill the box between two corners."""
    low_mm, high_mm = np.asarray(corners_mm, float)
    steps = (high_mm - low_mm) / shape
    return Grid(shape, from_matvec(np.diag(steps), low_mm + steps / 2))


def bounding_box(mask: Tensor, margin: np.ndarray | int = 0) -> tuple[slice, ...]:
    """Slices round the true voxels of a mask, with a margin in voxels."""
    mask = mask.bool().view(torch.uint8)  # `amax` of bytes is several times as fast as `any`
    planes = mask.amax(0)
    box = []
    for present, extra in zip(
        (mask.amax((1, 2)), planes.amax(1), planes.amax(0)), np.broadcast_to(margin, 3), strict=True
    ):
        indices = present.nonzero()
        box.append(slice(max(int(indices[0] - extra), 0), min(int(indices[-1] + extra) + 1, len(present))))
    return tuple(box)


def grid_points(grid: Grid, matrix: np.ndarray = IDENTITY, planes: slice = slice(None)) -> Tensor:
    """`matrix` applied to the world position of every voxel, as `(X, Y, Z, 3)`. `planes` are along X."""
    columns = torch.tensor((matrix @ grid.affine)[:3].T, dtype=torch.float32)
    x, y, z = (columns[axis, :, None] * torch.arange(n) for axis, n in enumerate(grid.shape))
    rows = x[:, planes, None] + y[:, None] + columns[3, :, None, None]
    return (rows[..., None] + z[:, None, None]).movedim(0, -1)  # in memory, one coordinate after another


def transform(matrix: np.ndarray, points: Tensor) -> Tensor:
    rows = points.new_tensor(matrix[:3])
    # With the points as columns, the product is three times as fast.
    return torch.addmm(rows[:, 3:], rows[:, :3], points.reshape(-1, 3).T).T.view(points.shape)


def lengths(vectors: Tensor) -> Tensor:
    """Along the last axis. `norm` is many times slower on points that lie in memory as ours do."""
    return vectors.square().sum(-1).sqrt_()


def voxel_points(mask: Volume) -> Tensor:
    """World positions of a mask's true voxels, in the order of `data[mask]`."""
    return transform(mask.affine, mask.data.nonzero().float())


def corners(grid: Grid) -> np.ndarray:
    return apply_affine(grid.affine, list(product(*((-0.5, n - 0.5) for n in grid.shape))))


def to_voxels(grid: Grid) -> np.ndarray:
    return np.linalg.inv(grid.affine)


def within(grid: Grid, voxels: Tensor) -> Tensor:
    """Which of the `(3, points)` positions, in voxels, lie in the grid's field of view."""
    size = voxels.new_tensor(grid.shape)[:, None]
    return ((voxels > -0.5) & (voxels < size - 0.5)).all(0)


def sample(volume: Volume, points: Tensor, *, nearest: bool = False, extend: bool = False) -> Tensor:
    """Trilinear values at world points, channels first. Outside it is zero, or with `extend` the edge."""
    read = interpolate.nearest if nearest else interpolate.linear
    return read(volume.data, transform(to_voxels(volume.grid), points).movedim(-1, 0), extend=extend)


def sample_cubic(volume: Volume, points: Tensor) -> Tensor:
    """Cubic B-spline values at world points."""
    return interpolate.cubic(volume.data, transform(to_voxels(volume.grid), points).movedim(-1, 0))


def resample(volume: Volume, grid: Grid, matrix: np.ndarray = IDENTITY, *, nearest: bool = False) -> Volume:
    """`volume` on `grid`, where `matrix` takes the grid's world to the volume's."""
    read = interpolate.nearest if nearest else interpolate.linear
    data, to_source = volume.data.float().contiguous(), to_voxels(volume.grid) @ matrix
    result = data.new_empty((*data.shape[:-3], *grid.shape))
    for start in range(0, grid.shape[0], RESAMPLED_PLANES):
        planes = slice(start, start + RESAMPLED_PLANES)
        result[..., planes, :, :] = read(data, grid_points(grid, to_source, planes).movedim(-1, 0))
    return Volume(result, grid.affine)


def resample_above(volume: Volume, threshold: float, grid: Grid, matrix: np.ndarray = IDENTITY) -> Volume:
    """Where `resample` would exceed a positive `threshold`. Only the box that can is read."""
    mask = Volume(torch.zeros(grid.shape, dtype=torch.bool), grid.affine)
    above = volume.data > threshold
    if not above.any():
        return mask
    extent = apply_affine(
        np.linalg.inv(matrix @ grid.affine), corners(volume.crop(bounding_box(above, 1)).grid)
    )
    low, high = (np.clip(np.ceil(end), 0, grid.shape).astype(int) for end in (extent.min(0), extent.max(0)))
    box = tuple(map(slice, low.tolist(), high.tolist()))
    if (high > low).all():
        mask.data[box] = resample(volume, mask.crop(box).grid, matrix).data > threshold
    return mask


def interpolation(source: Grid, target: Grid) -> list[Tensor]:
    """Linear interpolation between grids with the same axes, as one matrix an axis. Edges are extended."""
    index = np.linalg.inv(source.affine) @ target.affine
    matrices = []
    for axis, (old, new) in enumerate(zip(source.shape, target.shape, strict=True)):
        position = (torch.arange(new) * index[axis, axis] + index[axis, 3]).clamp(0, old - 1)
        matrices.append((1 - (position[:, None] - torch.arange(old)).abs()).clamp(min=0))
    return matrices


def resample_aligned(volume: Volume, grid: Grid, *, cubic: bool = False) -> Volume:
    """`volume` on a grid with the same axes, ten times faster than `resample`."""
    matrices = interpolation(volume.grid, grid)
    if not cubic:
        return Volume(along_axes(volume.data.float(), matrices), grid.affine)
    splines = []
    for matrix in matrices:
        knots = torch.arange(-1.0, matrix.shape[1] + 1)
        weights = b_spline((matrix @ knots[1:-1])[:, None] - knots)
        weights[:, [1, -2]] += weights[:, [0, -1]]
        splines.append(weights[:, 1:-1])
    return Volume(along_axes(spline_coefficients(volume.data), splines), grid.affine)


def resample_mask(mask: Volume, grid: Grid) -> Volume:
    """A mask on a grid with the same axes, with a smoother outline than `relabel_aligned` gives."""
    return Volume(resample_aligned(mask, grid).data > 0.5, grid.affine)


def relabel_aligned(labels: Volume, grid: Grid) -> Volume:
    """The nearest labels on a grid with the same axes; zero outside."""
    index = np.linalg.inv(labels.affine) @ grid.affine
    data = functional.pad(labels.data, (1, 1) * 3)
    # The last axis is the slowest to gather along, so it goes when the image is smallest.
    grows = grid.shape[2] > labels.grid.shape[2]
    for axis in (2, 1, 0) if grows else (0, 1, 2):
        position = torch.arange(grid.shape[axis]) * index[axis, axis] + index[axis, 3]
        nearest = (position + 1.501).long().clamp(0, data.shape[axis] - 1)
        if axis == 2:
            data = data.gather(2, nearest.expand(*data.shape[:2], -1))  # `index_select` is slower along it
        else:
            data = data.index_select(axis, nearest)
    return Volume(data, grid.affine)
