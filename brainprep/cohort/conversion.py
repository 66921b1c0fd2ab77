"""Scans that are converted to a temporary NIfTI file to be read: DICOM by dcm2niix, the others by nibabel."""

import gzip
import re
import subprocess
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import dcm2niix
import nibabel as nib
import numpy as np
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from brainprep.cohort import formats
from brainprep.cohort.names import CONVERTED_EXTENSION
from brainprep.cohort.series import attributes, damaged, opened, read_dataset, read_head, series_files
from featurestore.errors import ScanError

_INCOMPLETE = re.compile(r"missing images|interslice distance varies", re.IGNORECASE)
_NOT_MAGNITUDE = re.compile(r"_(ph|phMag|real|imaginary)(_|$)")  # dcm2niix's endings
_ECHO = re.compile(r"scan_e\d+")
_CONVERSION_TIMEOUT_S = 600
_EXPORT_AGAIN = "Export the series again."


def grid(path: Path) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The shape of a scan and its voxel size in mm, with no voxel read."""
    if CONVERTED_EXTENSION.search(path.name):
        return formats.grid(path)
    files, tags = _whole_series(path), attributes(path)
    positions = {head and head.position for head in map(read_head, files)}  # echoes share theirs
    slices = len(files) if None in positions else len(positions)
    if (frames := int(tags.get("NumberOfFrames") or 1)) > 1:
        slices = len(tags["Positions"]) if len(tags["Positions"]) > 1 else frames
    try:
        between_rows, between_columns = tags["PixelSpacing"]
        between_slices = abs(tags.get("SpacingBetweenSlices") or tags["SliceThickness"])
        shape = int(tags["Columns"]), int(tags["Rows"]), slices
        return shape, (float(between_columns), float(between_rows), float(between_slices))
    except (KeyError, TypeError, ValueError):
        raise ScanError("The DICOM series gives no voxel size.", "Export the original series.") from None


@contextmanager
def converted(path: Path, repairs: list[str]) -> Iterator[Path]:
    """The scan as a temporary NIfTI file. Several echoes become their root mean square."""
    with TemporaryDirectory(prefix="brainprep-convert-") as scratch:
        target = Path(scratch, "combined.nii")
        if CONVERTED_EXTENSION.search(path.name):
            echoes = formats.write_nifti(path, Path(scratch))
        else:
            echoes = _convert_series(_whole_series(path), Path(scratch))
        if len(echoes) > 1:
            _root_mean_square(echoes).to_filename(target)
            repairs.append(f"Combined {len(echoes)} echoes by their root mean square.")
        yield target if len(echoes) > 1 else echoes[0]


def _whole_series(path: Path) -> list[Path]:
    if files := series_files(path):
        return files
    raise ScanError("The file is not NIfTI, MGH, MINC, PAR/REC or DICOM.", "Convert it to NIfTI.")


def _convert_series(files: Sequence[Path], scratch: Path) -> list[Path]:
    """The magnitude image of each echo."""
    for number, file in enumerate(files):
        _as_plain_dicom(file, scratch / f"{number}.dcm")
    # "-g i" ignores the user's own defaults file.
    command = [dcm2niix.bin, "-g", "i", "-b", "n", "-z", "n", "-f", "scan", "-o", scratch, scratch]
    try:
        run = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_CONVERSION_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise ScanError(f"dcm2niix did not finish in {_CONVERSION_TIMEOUT_S} s.") from None
    log = run.stdout + run.stderr
    images = sorted(path for path in scratch.glob("*.nii") if not _NOT_MAGNITUDE.search(path.stem))
    if _INCOMPLETE.search(log):
        raise ScanError("Slices are missing from the DICOM series.", _EXPORT_AGAIN)
    if run.returncode or not images:
        errors = " ".join(line for line in log.splitlines() if line.startswith("Error"))
        said = re.sub(r"\S*(/|\d{6})\S*", "...", errors)  # no path, date or UID may reach the store
        raise ScanError(f"dcm2niix made no magnitude image. {said}".strip(), _EXPORT_AGAIN)
    if len(images) > 1 and not all(_ECHO.fullmatch(path.stem) for path in images):
        raise ScanError(
            f"The DICOM series holds {len(images)} images that are not echoes of one scan.",
            "Convert it with dcm2niix and choose one.",
        )
    return images


def _as_plain_dicom(file: Path, target: Path) -> None:
    """dcm2niix does not unpack files, and may misread one with no preamble."""
    try:
        with opened(file) as source:
            if source.read(132)[128:] != b"DICM":
                dataset = read_dataset(file, pixels=True)
                if "TransferSyntaxUID" not in dataset.file_meta:
                    is_implicit = dataset.original_encoding[0]
                    dataset.file_meta.TransferSyntaxUID = (
                        ImplicitVRLittleEndian if is_implicit else ExplicitVRLittleEndian
                    )
                dataset.preamble = bytes(128)
                dataset.save_as(target)
            elif isinstance(source, gzip.GzipFile):
                source.seek(0)
                target.write_bytes(source.read())
            else:
                target.symlink_to(file.absolute())
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError) as error:
        raise damaged(error) from None


def _root_mean_square(echoes: Sequence[Path]) -> nib.Nifti1Image:
    """As for multi-echo MPRAGE (van der Kouwe et al. 2008)."""
    first, *others = images = [nib.Nifti1Image.from_filename(path) for path in echoes]
    if any(i.shape != first.shape or not np.allclose(i.affine, first.affine, atol=0.01) for i in others):
        raise ScanError("The echoes of the series differ in their slices.", _EXPORT_AGAIN)
    squares = sum(np.square(image.get_fdata(caching="unchanged", dtype=np.float32)) for image in images)
    return nib.Nifti1Image(np.sqrt(squares / len(images)), first.affine, first.header, dtype=np.float32)
