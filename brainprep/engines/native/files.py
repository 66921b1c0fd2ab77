"""Volumes to and from NIfTI files."""

from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from nibabel import orientations

from brainprep.engines.native.volume import Volume, relabel_aligned
from featurestore.grids import Grid
from featurestore.image_files import load_nifti, save_nifti

_RAS = orientations.axcodes2ornt("RAS")


def to_ras(data: np.ndarray, affine: np.ndarray) -> Volume:
    """The same voxels with their axes nearest to RAS, so that no result depends on the order in the file."""
    turn = orientations.io_orientation(affine)
    turned = c_ordered(orientations.apply_orientation(data, turn))
    return Volume(torch.as_tensor(turned), affine @ orientations.inv_ornt_aff(turn, data.shape))


def c_ordered(data: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """A copy, made plane by plane: transposing 256 cubed in one piece takes four times as long."""
    copy, axis = np.empty(data.shape, dtype or data.dtype), int(np.argmax(np.abs(data.strides[:2])))
    for source, target in zip(np.moveaxis(data, axis, 0), np.moveaxis(copy, axis, 0), strict=True):
        target[:] = source.copy("K")
    return copy


def load(path: Path) -> Volume:
    image = load_nifti(path)
    labels = image.get_data_dtype() == np.uint8 and image.dataobj.slope == 1  # type: ignore[attr-defined]
    return to_ras(np.asarray(image.dataobj, np.uint8 if labels else np.float32), image.affine)


def load_warp(path: Path) -> Volume:
    image = load_nifti(path)
    return Volume(
        torch.as_tensor(image.get_fdata(dtype=np.float32))[:, :, :, 0].movedim(-1, 0).contiguous(),
        image.affine,
    )


def save(volume: Volume, path: Path, *, template_space: bool = False, dtype: type | None = None) -> None:
    """Write a volume; an integer `dtype` scales the values to fit it. Channels become a vector image."""
    data = volume.data.cpu().numpy()
    data = data.astype(np.uint8) if data.dtype == bool else data
    image = nib.Nifti1Image(
        data if data.ndim == 3 else np.moveaxis(data, 0, -1)[:, :, :, None], volume.affine
    )
    image.set_sform(volume.affine, "mni" if template_space else "scanner")
    image.set_qform(volume.affine, "mni" if template_space else "scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_intent("none" if data.ndim == 3 else "displacement vector")
    save_nifti(image, path, dtype)


def save_on_scan_grid(labels: Volume, scan: Grid, path: Path) -> None:
    """Write labels voxel for voxel like the input file, so that any tool can overlay the two.

    `labels` has the scan's axes in RAS order, and any extent and voxel size.
    """
    turn = orientations.io_orientation(scan.affine)
    shape = tuple(np.array(scan.shape)[turn[:, 0].argsort()].tolist())
    ras = relabel_aligned(labels, Grid(shape, scan.affine @ orientations.inv_ornt_aff(turn, scan.shape)))
    data = orientations.apply_orientation(ras.data.cpu().numpy(), orientations.ornt_transform(_RAS, turn))
    save(Volume(torch.as_tensor(c_ordered(data.T).T), scan.affine), path)
