"""Reading, checking and repairing a scan's voxels. Every scan is read here."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from brainprep.cohort import intensities, overflow
from brainprep.cohort.companions import second_inversion
from brainprep.cohort.geometry import Affine
from brainprep.cohort.header import FileHeader, ScanHeader, open_image, parse_header, read_header, truncated
from brainprep.cohort.intensities import Voxels
from brainprep.cohort.names import IMAGE_EXTENSION
from featurestore.errors import ScanError

__all__ = ["NEEDS_INV2", "ScanHeader", "ScanImage", "read_header", "read_scan", "read_voxels"]

NEEDS_INV2 = "Put its second inversion beside it as *_inv-2_MP2RAGE.nii.gz, or give the denoised UNI image."


@dataclass(frozen=True)
class ScanImage:
    data: Voxels  # 3D, finite and not negative, in the file's own axis order
    affine: Affine  # voxel indices to RAS mm
    repairs: list[str]


def read_scan(path: Path) -> ScanImage:
    """An image file, or the DICOM series that a file belongs to. Raises ScanError with the cause.

    Parameters
    ----------
    path
        A NIfTI, MGH, MINC or PAR/REC image, or one DICOM file.

    Returns
    -------
    image : ScanImage
        Its `data` in the file's axis order, its `affine` to RAS mm, and the `repairs` that were made.

    Examples
    --------
    >>> image = read_scan(Path("INPUT/sub-01_T1w.nii.gz"))
    >>> image.data.ndim, image.repairs
    (3, [])
    """
    image = _read_image(path) if IMAGE_EXTENSION.search(path.name) else _read_converted(path)
    if intensities.has_mp2rage_background(image.data):
        image = _clean_mp2rage(image, second_inversion(path))
    intensities.remove_negatives(image.data, image.repairs)
    intensities.require_contrast(image.data)
    return image


def read_voxels(path: Path, *, whole_head: bool = True) -> tuple[Voxels, FileHeader]:
    """The values that a NIfTI or MGH file stores, before the header's slope and intercept."""
    with open_image(path, whole=True) as file:
        header = parse_header(file, whole_head=whole_head)
        file.seek(header.offset)
        voxels = file.read(header.end - header.offset)
        if len(voxels) < header.end - header.offset:
            raise truncated()
        while file.read(1 << 20):  # gzip verifies its checksum only at the end of the file
            pass
    with np.errstate(over="ignore", invalid="ignore"):
        return np.frombuffer(voxels, header.dtype).reshape(header.shape, order="F").astype(np.float32), header


def _read_image(path: Path) -> ScanImage:
    data, header = read_voxels(path)
    with np.errstate(over="ignore", invalid="ignore"):
        if not header.intercept:  # With one, negative numbers are how the file stores dark voxels.
            overflow.unwrap(data, header.repairs)
        if (header.slope, header.intercept) != (1, 0):
            data *= header.slope
            data += header.intercept
    intensities.zero_non_finite(data, header.repairs)
    return ScanImage(data, header.affine, header.repairs)


def _read_converted(path: Path) -> ScanImage:
    from brainprep.cohort.conversion import converted

    read_header(path)  # refuses an oversized scan before it is loaded
    repairs: list[str] = []
    with converted(path, repairs) as nifti:
        image = _read_image(nifti)
    image.repairs.extend(repairs)
    return image


def _clean_mp2rage(uniform: ScanImage, inv2_path: Path | None) -> ScanImage:
    cause = "The background is bright noise, as in an MP2RAGE UNI image"
    if inv2_path is None:
        raise ScanError(f"{cause}.", NEEDS_INV2)
    try:
        inv2 = _read_image(inv2_path)
        intensities.require_contrast(inv2.data)
    except ScanError as error:
        raise ScanError(f"{cause}, and its INV2 image is unusable. {error.message}", error.hint) from None
    if inv2.data.shape != uniform.data.shape or not np.allclose(inv2.affine, uniform.affine, atol=0.01):
        raise ScanError(f"{cause}, and its INV2 image lies on another grid.", NEEDS_INV2)
    data = intensities.suppress_mp2rage_background(uniform.data, inv2.data)
    return ScanImage(
        data, uniform.affine, [*uniform.repairs, "Suppressed MP2RAGE background noise with INV2."]
    )
