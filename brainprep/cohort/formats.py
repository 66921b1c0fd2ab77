"""Philips PAR/REC, MINC and two-file NIfTI, through nibabel. Analyze is refused."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel import parrec
from nibabel.openers import ImageOpener

from brainprep.cohort import geometry
from brainprep.cohort.companions import VOXEL_FILES, kind_of, voxel_file
from featurestore.errors import ScanError

_MAGNITUDE = 0  # PAR's image_type_mr


def grid(path: Path) -> tuple[tuple[int, ...], tuple[float, ...]]:
    with _reading(path):
        image = _load(path)
        shape = image.shape
        if isinstance(image, parrec.PARRECImage):
            _echo_volumes(image)
            shape = shape[:3]
        elif isinstance(image, nib.Minc1Image):
            shape = (*shape[-3:], *shape[:-3])  # MINC puts time first
        else:
            geometry.nifti_affine(image.header, shape[:3], [])  # refuses one with no orientation
        return shape, tuple(map(float, nib.affines.voxel_sizes(image.affine)))


def write_nifti(path: Path, folder: Path) -> list[Path]:
    """Write each echo's magnitude image into `folder`."""
    with _reading(path):
        image = _load(path)
        data = image.get_fdata(dtype=np.float32)
        if isinstance(image, parrec.PARRECImage):
            volumes = [data.reshape(*data.shape[:3], -1)[..., index] for index in _echo_volumes(image)]
        else:
            volumes = [data.reshape(data.shape[-3:]) if isinstance(image, nib.Minc1Image) else data]
    paths = [folder / f"echo{number}.nii" for number in range(len(volumes))]
    for volume, target in zip(volumes, paths, strict=True):
        if isinstance(image, nib.Nifti1Pair):  # its own transforms are judged as those of any NIfTI file
            nifti = nib.Nifti1Image(volume, None, image.header, dtype=np.float32)
        else:
            nifti = nib.Nifti1Image(volume, image.affine)
            nifti.set_sform(image.affine, "scanner")
        nifti.to_filename(target)
    return paths


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """nibabel's errors are of many kinds and quote the path, which must not reach the store."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (ScanError, MemoryError):
        raise
    except Exception as error:
        message = f"The {kind_of(path)} file is damaged or incomplete ({type(error).__name__})."
        raise ScanError(message, "Copy it again, or convert it to NIfTI.") from None


def _load(path: Path) -> Any:
    kind, voxels = kind_of(path), voxel_file(path)
    if kind == ".mnc":
        return nib.load(path)
    if kind == ".hdr":
        with ImageOpener(str(path)) as file:
            block = file.read(nib.Nifti1Header.sizeof_hdr)
        if len(block) == nib.Nifti1Header.sizeof_hdr and block[344:347] not in (b"ni1", b"n+1"):
            raise ScanError(
                "It is an Analyze image, and that format cannot say which side is left.",
                "Convert the scanner's own files to NIfTI, or set the orientation if you know it.",
            )
    if voxels is None:
        raise ScanError(
            f"The {VOXEL_FILES[kind][0]} file that holds its voxels is missing.", "Put it beside the header."
        )
    files = {"header": nib.FileHolder(str(path)), "image": nib.FileHolder(str(voxels))}
    if kind == ".hdr":
        return nib.Nifti1Pair.from_file_map(files)
    return parrec.PARRECImage.from_file_map(files, scaling="dv", strict_sort=True)


def _echo_volumes(image: parrec.PARRECImage) -> list[int]:
    """The volumes that are magnitude images. They must differ in their echo alone."""
    labels = image.header.get_volume_labels()
    count = int(np.prod(image.shape[3:]))
    kinds = labels.pop("image_type_mr", [image.header.image_defs["image_type_mr"][0]] * count)
    volumes = [index for index in range(count) if kinds[index] == _MAGNITUDE]
    echoes = labels.get("echo number", [1] * count)
    if not volumes:
        raise ScanError("The PAR/REC file holds no magnitude image.", "Export the magnitude image.")
    if len({echoes[index] for index in volumes}) < len(volumes):
        raise ScanError(
            f"The PAR/REC file holds {len(volumes)} volumes that are not echoes of one scan.",
            "Give one 3D scan.",
        )
    return volumes
