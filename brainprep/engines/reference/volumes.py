"""Scans on their way to the tools, and the tools' images on their way back."""

from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from brainprep.cohort.images import ScanImage
from featurestore.errors import ScanError
from featurestore.files import atomic
from featurestore.grids import Grid

LARGEST_BRAIN_ML = 2300.0  # a head whose background is zero still fills 3,000 ml
LEAST_EMPTY_SHARE = 0.3  # of the tightest box round a brain, about half is empty


def save(data: np.ndarray, affine: np.ndarray, path: Path, *, dtype: type | None = None) -> None:
    """Write an image in scanner coordinates, with both transforms set. An integer `dtype` scales values."""
    image = nib.Nifti1Image(data, affine)
    image.set_sform(affine, "scanner")
    image.set_qform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    with atomic(path) as partial:
        image.to_filename(partial, dtype=dtype)


def load(path: Path) -> tuple[np.ndarray, np.ndarray]:
    image = nib.Nifti1Image.from_filename(path, mmap=False)
    return image.get_fdata(dtype=np.float32).reshape(image.shape[:3]), image.affine


def is_stripped(scan: ScanImage) -> bool:
    """Whether the scan holds a brain and nothing else, which a second skull strip would erode."""
    filled = np.count_nonzero(scan.data)
    filled_ml = filled * Grid(scan.data.shape, scan.affine).voxel_ml
    return bool(filled_ml < LARGEST_BRAIN_ML and filled < (1 - LEAST_EMPTY_SHARE) * scan.data.size)


def on_scan_grid(labels: np.ndarray, affine: np.ndarray, scan: ScanImage) -> np.ndarray:
    """Labels voxel for voxel like the input file, from a tool that only reordered or cropped its voxels."""
    to_labels = np.linalg.inv(affine) @ scan.affine
    steps = to_labels.round()
    if np.abs(to_labels - steps).max() > 0.05 or abs(np.linalg.det(steps)).round() != 1:
        raise ScanError("A tool moved or resampled the scan, so its labels cannot be laid on the input.")
    return ndimage.affine_transform(labels.astype(np.uint8), steps, output_shape=scan.data.shape, order=0)
