"""What an engine hands to QC, and how QC reads an image at world coordinates."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
from nibabel.spatialimages import SpatialImage
from scipy import ndimage

from featurestore.grids import Grid

MAD_TO_SD = 1.4826  # For a normal distribution.
_CACHED_POINTS = 2**14  # Several passes over so many stay in the processor's cache.


class CorticalMesh(NamedTuple):
    """One cortical mesh. Vertices are (n, 3) in scanner mm, and `thickness` is (n,) in mm."""

    white: np.ndarray
    pial: np.ndarray
    faces: np.ndarray
    inflated: np.ndarray
    thickness: np.ndarray


@dataclass(frozen=True, kw_only=True)
class ScanImages:
    """One scan's results. Each is absent if its stream failed or did not run.

    Parameters
    ----------
    raw
        The scan. It, the next two and the labels lie in its world coordinates, each on any grid.
    corrected
        The scan corrected for bias, but not denoised.
    mask
        Its brain mask.
    tissues
        1 GM, 2 WM and 3 CSF.
    atlas
        The atlas's labels.
    structures
        Labels with FreeSurfer's ids.
    lesion
        A lesion mask.
    to_template
        The affine from the scan's world coordinates to the template's.
    quasiraw, vbm
        The feature of that name.
    quasiraw_template, vbm_template
        That feature's template.
    warped
        The T1 image after the non-linear registration. It is only drawn.
    surfaces
        With the keys "L" and "R".
    xhemi
        OpenBHB's eight channels.
    flags
        What is known of the scan from outside its images, by the names of `qc.rules.METRICS`.

    Examples
    --------
    >>> images = ScanImages(raw=nib.load("INPUT/sub-01_T1w.nii.gz"), flags={"contrast_agent": True})
    """

    raw: SpatialImage | None = None
    mask: SpatialImage | None = None
    corrected: SpatialImage | None = None
    tissues: SpatialImage | None = None
    atlas: SpatialImage | None = None
    structures: SpatialImage | None = None
    lesion: SpatialImage | None = None
    to_template: np.ndarray | None = None
    quasiraw: SpatialImage | None = None
    warped: SpatialImage | None = None
    vbm: SpatialImage | None = None
    quasiraw_template: SpatialImage | None = None
    vbm_template: SpatialImage | None = None
    surfaces: Mapping[str, CorticalMesh] | None = None
    xhemi: np.ndarray | None = None
    flags: Mapping[str, bool] = field(default_factory=dict)


class ArrayImage(NamedTuple):
    """Voxels in memory, and the map from their indices to world millimetres."""

    data: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(self.data.shape, self.affine)

    def at(self, points: np.ndarray, *, order: int = 0, outside: float = 0) -> np.ndarray:
        """Values at world `points` of shape (..., 3): the nearest voxel's, or with `order=1` trilinear."""
        parts = np.array_split(points.reshape(-1, 3), points.size // (3 * _CACHED_POINTS) + 1)
        to_voxels = np.linalg.inv(self.affine)
        values = [
            self._read(to_voxels[:3, :3] @ part.T + to_voxels[:3, 3:], order, outside) for part in parts
        ]
        return np.concatenate(values).reshape(points.shape[:-1])

    def _read(self, indices: np.ndarray, order: int, outside: float) -> np.ndarray:
        sizes, values = np.array(self.data.shape)[:, None], np.full(indices.shape[1], outside, np.float32)
        inside = ((indices >= -0.5) & (indices <= sizes - 0.5)).all(axis=0)
        indices = indices.compress(inside, axis=1)
        if order:
            values[inside] = ndimage.map_coordinates(self.data, indices, np.float32, order=1, mode="nearest")
        else:
            values[inside] = self.data[tuple(np.minimum((indices + 0.5).astype(int), sizes - 1))]
        return values

    def lattice(self, step_mm: float) -> "ArrayImage":
        """A view of every n-th voxel, about `step_mm` apart."""
        steps = np.maximum(1, np.round(step_mm / self.grid.spacing_mm)).astype(int)
        return ArrayImage(
            self.data[:: steps[0], :: steps[1], :: steps[2]], self.affine @ np.diag([*steps, 1])
        )

    def points(self, where: np.ndarray) -> np.ndarray:
        """World coordinates, (n, 3), of the voxels at which `where` is true."""
        return transform(self.affine, np.argwhere(where))

    def cropped_to(self, points: np.ndarray, margin_mm: float) -> "ArrayImage":
        """A view of the box that holds the world `points`."""
        indices = transform(np.linalg.inv(self.affine), points)
        margin = margin_mm / self.grid.spacing_mm
        low = np.maximum(np.floor(indices.min(axis=0) - margin), 0).astype(int)
        high = np.maximum(np.ceil(indices.max(axis=0) + margin), 0).astype(int) + 1
        affine = self.affine.copy()
        affine[:3, 3] = transform(self.affine, low)
        return ArrayImage(self.data[low[0] : high[0], low[1] : high[1], low[2] : high[2]], affine)

    def averaged(self, block_mm: float) -> "ArrayImage":
        """Means over whole blocks of voxels, about `block_mm` wide."""
        factors = np.maximum(1, np.round(block_mm / self.grid.spacing_mm - 1e-3)).astype(int)
        data = self.data.astype(np.float32, copy=False)
        for axis in np.argsort(data.strides)[::-1]:  # The slowest axis first: its slices are contiguous.
            lined_up, factor = np.moveaxis(data, axis, 0), int(factors[axis])
            end = len(lined_up) // factor * factor
            data = np.moveaxis(reduce(np.add, (lined_up[i:end:factor] for i in range(factor))), 0, axis)
        blocks = np.diag([*factors, 1.0])
        blocks[:3, 3] = (factors - 1) / 2
        return ArrayImage(data / np.float32(factors.prod()), self.affine @ blocks)


def load(image: SpatialImage | None) -> ArrayImage | None:
    """Read an image's voxels once. Values that are not finite become zero."""
    if image is None:
        return None
    data = np.asarray(image.dataobj).reshape(image.shape[:3])
    if data.dtype.kind == "f":
        data = data.astype(np.float32, copy=False)
        data = data if np.isfinite(data).all() else np.nan_to_num(data, posinf=0, neginf=0)
    return ArrayImage(data, np.asarray(image.affine, dtype=float))


class ScanVolumes:
    """The images of a scan, read once."""

    def __init__(self, images: ScanImages) -> None:
        self.raw, self.mask, self.corrected = load(images.raw), load(images.mask), load(images.corrected)
        self.tissues, self.atlas = load(images.tissues), load(images.atlas)
        self.quasiraw, self.quasiraw_template = load(images.quasiraw), load(images.quasiraw_template)
        self.vbm, self.vbm_template = load(images.vbm), load(images.vbm_template)
        self.warped, self.structures = load(images.warped), load(images.structures)
        self.lesion = load(images.lesion)


def transform(affine: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a 4x4 matrix to points of shape (..., 3)."""
    return points @ affine[:3, :3].T + affine[:3, 3]


def pearson(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation of two vectors, or 0 if one is constant."""
    first, second = first - first.mean(dtype=float), second - second.mean(dtype=float)
    scale = np.sqrt((first @ first) * (second @ second))
    return float(first @ second / scale) if scale else 0.0
