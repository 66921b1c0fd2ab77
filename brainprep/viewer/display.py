"""The grid on which the browser shows a scan, and images and meshes transformed to it.

It is the scan's own voxel grid, with its axes ordered and flipped to run right, forward and up. Its affine
has no rotation, so that a slice is a plane of voxels, and a drawn voxel is exactly one of the scan's.
"""

import struct

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from brainprep.core.deface import MARGIN_MM
from featurestore.grids import Grid
from qc.images import ArrayImage

BRIGHTEST = 1.6  # times the brain's 99th percentile: the highest of an image's 256 levels
WHITE = 0.7  # of that highest level is white at first
_MZ3_MAGIC, _MZ3_FACES_AND_VERTICES = 23117, 3


class Display:
    """With a `brain`, the grid ends as far from it as a defaced image does."""

    def __init__(self, image: ArrayImage, brain: ArrayImage | None, *, crop: bool) -> None:
        image, inside = _upright(image), None
        if brain and (coarse := brain.lattice(3)).data.any():
            inside = coarse.points(coarse.data > 0)
            image = image.cropped_to(inside, MARGIN_MM) if crop else image
        self.grid = image.grid
        spacing = self.grid.spacing_mm
        self.affine = from_matvec(np.diag(spacing), -spacing * (np.array(self.grid.shape) - 1) / 2)
        self.to_world = self.grid.affine @ np.linalg.inv(self.affine)
        self.centre = np.zeros(3) if inside is None else self.from_world(inside.mean(axis=0))
        values = image.lattice(3).data if inside is None else image.at(inside)
        bright = float(np.quantile(values[values > 0], 0.99)) if (values > 0).any() else 1.0
        self.brightest = BRIGHTEST * bright
        self._levels = np.clip(image.data * np.float32(255 / self.brightest) + 0.5, 0, 255).astype(np.uint8)

    def from_world(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(apply_affine(np.linalg.inv(self.to_world), points))

    def image_file(self) -> bytes:
        image = nib.Nifti1Image(self._levels, self.affine)
        image.header.set_slope_inter(self.brightest / 255, 0)
        image.header["cal_max"] = self.brightest  # NiiVue then keeps every level
        return bytes(image.to_bytes())

    def labels_file(self, labels: ArrayImage) -> bytes:
        """A byte for each voxel, with the first axis running fastest."""
        return on_grid(labels, self.grid).tobytes(order="F")

    def mesh_file(self, vertices: np.ndarray, faces: np.ndarray) -> bytes:
        """In NiiVue's own format, MZ3."""
        header = struct.pack("<HHIII", _MZ3_MAGIC, _MZ3_FACES_AND_VERTICES, len(faces), len(vertices), 0)
        return header + faces.astype("<i4").tobytes() + self.from_world(vertices).astype("<f4").tobytes()


def on_grid(labels: ArrayImage, grid: Grid, outside: int = 0) -> np.ndarray:
    """Labels of up to 255, by nearest neighbour."""
    labels = _upright(labels)
    data = (
        labels.data
        if labels.data.dtype == np.uint8
        else np.where(labels.data < 256, labels.data, 0).astype("u1")
    )
    to_labels = (np.linalg.inv(labels.affine) @ grid.affine).round(3)
    start = to_labels[:3, 3].round().astype(int)
    if np.array_equal(to_labels, from_matvec(np.eye(3), start)) and (start >= 0).all():
        part = data[tuple(slice(first, first + size) for first, size in zip(start, grid.shape, strict=True))]
        if part.shape == tuple(grid.shape):
            return np.asarray(part)  # The usual case, and ten times as fast.
    exact = np.linalg.inv(labels.affine) @ grid.affine
    return np.asarray(
        ndimage.affine_transform(
            data, exact, output_shape=grid.shape, order=0, mode="grid-constant", cval=outside
        )
    )


def _upright(image: ArrayImage) -> ArrayImage:
    orientation = nib.io_orientation(image.affine)
    affine = image.affine @ nib.orientations.inv_ornt_aff(orientation, image.data.shape)
    return ArrayImage(nib.apply_orientation(image.data, orientation), affine)
