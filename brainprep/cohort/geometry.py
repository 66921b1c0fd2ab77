"""Where a scan lies in the world: one affine from what its header says, within stated limits."""

import math

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.spatialimages import HeaderDataError
from numpy.typing import NDArray

from featurestore.errors import ScanError

Affine = NDArray[np.float64]

MAX_VOXELS = 200_000_000  # 0.8 GB as float32; a head at 0.4 mm has fewer
MAX_VOXEL_MM = 10.0
FIELD_OF_VIEW_MM = (40.0, 1000.0)  # along each axis

CONVERT_AGAIN = "Convert it again from the DICOM files with dcm2niix."
_UNITS = {1: ("metres", 1000.0), 3: ("micrometres", 0.001)}  # by the NIfTI code, with their size in mm
_SAME_PLACE_MM = 0.1  # Rounding a quaternion to float32 can move a far corner by hundredths of a mm.
_DEFAULT_AXES = ((1, 1, 1), (-1, -1, 1))  # the identity, as nibabel and as ITK write it


class NoGeometryError(ScanError):
    """The header holds a program's default in place of the scan's voxel size and orientation."""


def no_orientation() -> ScanError:
    return ScanError("The header gives no orientation, so left cannot be told from right.", CONVERT_AGAIN)


def voxel_size(affine: Affine) -> tuple[float, ...]:
    return tuple(np.sqrt(np.square(affine[:3, :3]).sum(axis=0)).tolist())


def is_usable(affine: Affine) -> bool:
    """Whether it is finite, with three axes that are far from lying in one plane."""
    if not np.isfinite(affine).all():
        return False
    return bool(abs(np.linalg.det(affine[:3, :3])) > 0.5 * math.prod(voxel_size(affine)))


def is_default(affine: Affine) -> bool:
    """Whether it is what a program writes when it saves bare voxels. No scanner gives it."""
    return any(np.allclose(affine, np.diag([*axes, 1]), atol=1e-6) for axes in _DEFAULT_AXES)


def no_geometry() -> NoGeometryError:
    return NoGeometryError(
        "The header has no real geometry: its affine is the identity, so the voxel size is unknown and left "
        "cannot be told from right.",
        f"{CONVERT_AGAIN} Or save it with the affine of the original scan.",
    )


def volume_shape(shape: tuple[int, ...], repairs: list[str]) -> tuple[int, ...]:
    """The three axes of a single volume within the size limit."""
    described = " x ".join(map(str, shape))
    if min(shape, default=0) < 1:
        raise ScanError(f"The header is damaged: it gives the shape {described}.", CONVERT_AGAIN)
    if len(shape) < 3 or min(shape[:3]) == 1:
        raise ScanError(f"The image is 2D ({described}).", "Give the whole 3D scan.")
    if (volumes := math.prod(shape[3:])) > 1:
        raise ScanError(f"The image is 4D, with {volumes} volumes.", "Give one T1-weighted volume a file.")
    if math.prod(shape) > MAX_VOXELS:
        raise ScanError(
            f"The header claims {described} voxels, over the limit of {MAX_VOXELS:,}.",
            "If that is true, crop the scan or resample it to 0.5 mm or more.",
        )
    if shape[3:]:
        repairs.append("Dropped a fourth axis of length 1.")
    return shape[:3]


def _fits_a_head(shape: tuple[int, ...], sizes: tuple[float, ...]) -> bool:
    least, most = FIELD_OF_VIEW_MM
    return all(
        least <= n * size <= most and size <= MAX_VOXEL_MM for n, size in zip(shape, sizes, strict=True)
    )


def require_head_size(shape: tuple[int, ...], sizes_mm: tuple[float, ...]) -> None:
    if not _fits_a_head(shape, sizes_mm):
        extent = " x ".join(f"{n * size:.4g}" for n, size in zip(shape, sizes_mm, strict=True))
        raise ScanError(
            f"The field of view is {extent} mm, with voxels of up to {max(sizes_mm):.3g} mm. A head scan has "
            f"{FIELD_OF_VIEW_MM[0]:g} to {FIELD_OF_VIEW_MM[1]:g} mm a side and voxels of {MAX_VOXEL_MM:g} mm "
            "at most.",
            "Check the header's voxel size and units, and that the scan covers the brain.",
        )


def nifti_affine(header: Nifti1Header, shape: tuple[int, ...], repairs: list[str]) -> Affine:
    """Voxel indices to RAS mm."""
    affine = _choose_form(header, shape, repairs)
    if unit := _UNITS.get(int(header["xyzt_units"]) & 0x07):
        name, mm = unit
        if _fits_a_head(shape, voxel_size(affine)):
            repairs.append(f"Read the voxel size as mm: in {name}, as the header has it, this is no head.")
        else:
            affine[:3] *= mm
            repairs.append(f"Converted the coordinates from {name} to mm.")
    return affine


def _qform(header: Nifti1Header) -> Affine:
    # The NIfTI standard reads any qfac that is not negative as 1; nibabel insists on 1 or -1.
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    try:
        return np.asarray(header.get_qform())
    except (HeaderDataError, ValueError):
        return np.full((4, 4), np.nan)


def _choose_form(header: Nifti1Header, shape: tuple[int, ...], repairs: list[str]) -> Affine:
    forms = {"sform": header.get_sform()} if header["sform_code"] > 0 else {}
    if header["qform_code"] > 0:
        forms["qform"] = _qform(header)
    usable = {name: affine for name, affine in forms.items() if is_usable(affine)}
    if not usable:
        raise no_orientation()
    usable = {name: affine for name, affine in usable.items() if not _is_program_default(affine, header)}
    if not usable:
        raise no_geometry()
    if len(usable) == 2:
        return _reconcile(usable["sform"], usable["qform"], shape, repairs)
    name, affine = usable.popitem()
    if len(forms) == 2:
        repairs.append(f"Used the {name}, as the other transform in the header is damaged or a default.")
    elif not np.allclose(voxel_size(affine), np.abs(header["pixdim"][1:4]), rtol=0.01):
        repairs.append("Took the voxel size from the sform; pixdim gives another.")
    return affine


def _is_program_default(affine: Affine, header: Nifti1Header) -> bool:
    """A default; or a default's axes with any origin, where pixdim has kept another voxel size."""
    axes_only = np.diag(np.diag(affine)) if np.count_nonzero(affine[:3, :3]) == 3 else affine
    contradicted = not np.allclose(np.abs(header["pixdim"][1:4]), 1, rtol=0.01)
    return is_default(affine) or (contradicted and is_default(axes_only))


def _reconcile(sform: Affine, qform: Affine, shape: tuple[int, ...], repairs: list[str]) -> Affine:
    if (np.abs(sform - qform) @ (*shape, 1)).max() < _SAME_PLACE_MM:
        return sform
    volume_ratio = np.linalg.det(sform) / np.linalg.det(qform)
    if volume_ratio < 0:
        raise ScanError(
            "The qform and the sform are mirror images, so left cannot be told from right.",
            f"{CONVERT_AGAIN} Or, if you know which is right, set the code of the other to 0.",
        )
    if not np.allclose(voxel_size(sform), voxel_size(qform), rtol=0.005) and abs(volume_ratio - 1) > 0.001:
        repairs.append("The qform and the sform disagree. Used the qform, as the sform rescales the head.")
        return qform
    repairs.append("The qform and the sform disagree. Used the sform.")
    return sform
