"""Write the bias-corrected head without its face and ears, whichever engine made it."""

from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import voxel_sizes
from scipy import ndimage

from featurestore.image_files import save_nifti

# What later streams read beyond the mask: TIV looks for the skull up to 12 mm out, and a cubic spline's
# weights take several voxels to die away.
MARGIN_MM, MARGIN_VOXELS = 15.0, 7
STEP_MM = 2.0  # of the lattice on which distances are measured
_DESCRIPTION = b"Defaced: empty away from the brain"


def save_defaced(head: np.ndarray, mask: np.ndarray, affine: np.ndarray, path: Path) -> None:
    """Write `head` in 16 bits, empty where it is far from `mask`, which lies on the same grid."""
    image = nib.Nifti1Image(head, affine)
    image.set_sform(affine, "scanner")
    image.set_qform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    # Rounded first, so that the values that stay do not depend on what goes.
    _write_defaced(nib.Nifti1Image.from_bytes(image.to_bytes(dtype=np.uint16)), mask, path)


def deface_if_needed(path: Path, mask_path: Path) -> None:
    """Bring a file from before defacing up to date. The voxels that stay keep their values."""
    image = nib.Nifti1Image.from_filename(path, mmap=False)
    if image.header["descrip"] != _DESCRIPTION:
        mask = nib.Nifti1Image.from_filename(mask_path)
        to_mask = (np.linalg.inv(mask.affine) @ image.affine).round()  # engines only reorder and crop
        on_grid = ndimage.affine_transform(np.asarray(mask.dataobj), to_mask, 0, image.shape, order=0)
        _write_defaced(image, on_grid, path)


def _write_defaced(image: nib.Nifti1Image, mask: np.ndarray, path: Path) -> None:
    stored = image.dataobj
    assert isinstance(stored, nib.arrayproxy.ArrayProxy)
    kept = np.asarray(stored.get_unscaled()) * near_brain(mask, voxel_sizes(image.affine))
    defaced = nib.Nifti1Image(kept, None, image.header)
    defaced.header.set_slope_inter(stored.slope, stored.inter)
    defaced.header["descrip"] = _DESCRIPTION
    save_nifti(defaced, path)


def near_brain(mask: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """The voxels that defacing keeps."""
    steps = np.maximum(1, np.round(STEP_MM / spacing_mm)).astype(int)
    margin_voxels = np.maximum(MARGIN_MM / spacing_mm, MARGIN_VOXELS)
    outside = mask[:: steps[0], :: steps[1], :: steps[2]] == 0
    near = ndimage.distance_transform_edt(outside, steps / margin_voxels) <= 1
    for axis in (2, 1, 0):
        near = near.take(np.arange(mask.shape[axis]) // steps[axis], axis)
    return near
