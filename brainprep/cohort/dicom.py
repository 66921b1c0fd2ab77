"""DICOM: pydicom finds the T1-weighted series, and dcm2niix converts one when its job runs."""

import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dcm2niix
import pydicom

from brainprep.cohort import names
from brainprep.cohort.names import Scan
from brainprep.cohort.problems import Problem, Report
from featurestore.errors import ScanError, UsageError

_T1 = re.compile(r"(?<![a-z])t1(?!\d)|3dt1|mp.?2?rage|spgr|bravo|tfe|tfl3d", re.IGNORECASE)
_NOT_T1 = re.compile(r"scout|locali[sz]er|survey|inv[12]|t1.?map|t1.images|t2|setter", re.IGNORECASE)
_ANONYMOUS = re.compile(r"anon[a-z]*|unknown|none|0*|x+", re.IGNORECASE)
_INCOMPLETE = re.compile(r"missing images|interslice distance varies", re.IGNORECASE)
# SeriesInstanceUID (0020,000E) and the tag after it, little-endian. In a reference to another
# series, no study id or series number follows.
_SERIES_UID = re.compile(rb"\x20\x00\x0e\x00....([0-9.]+)\x00?\x20\x00[\x10\x11]\x00", re.DOTALL)
_HEAD_BYTES = 16_384
_CONVERSION_TIMEOUT_S = 600


def _attributes(path: Path) -> dict[str, Any]:
    """A file's attributes by keyword. Multi-frame files keep some in nested groups, which come second."""
    try:
        dataset = pydicom.dcmread(path, stop_before_pixels=True)
        dataset.remove_private_tags()
        nested = {element.keyword: element.value for element in dataset.iterall()}
        return nested | {element.keyword: element.value for element in dataset}
    except Exception as error:  # pydicom has no root error, and damage raises a dozen kinds
        raise ScanError(f"The DICOM file is damaged: {error}.", "Export the series again.") from None


def _series_uid(path: Path) -> str | None:
    """None for a file that is not DICOM. A byte search spares most files a full parse."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if head[128:132] != b"DICM" or path.name.upper() == "DICOMDIR":
            return None
        found = _SERIES_UID.findall(head)
        return found[0].decode() if len(found) == 1 else _attributes(path).get("SeriesInstanceUID")
    except (OSError, ScanError):
        return None


def _series(files: Iterable[Path]) -> dict[str | None, list[Path]]:
    series: dict[str | None, list[Path]] = {}
    for path in sorted(files):
        series.setdefault(_series_uid(path), []).append(path)
    return series


def _series_in(folder: Path) -> list[list[Path]]:
    return [files for uid, files in _series(folder.glob("[!.]*")).items() if uid]


def series_files(path: Path) -> list[Path]:
    """The files in the folder of `path` that belong to its series; none if it is not DICOM."""
    return next((files for files in _series_in(path.parent) if path in files), [])


def only_series(folder: Path) -> Path:
    """The first file of the one series, or else the one T1-weighted series, in a folder."""
    firsts = [files[0] for files in _series_in(folder)]
    chosen = firsts if len(firsts) == 1 else [path for path in firsts if _is_t1(_attributes(path))]
    if len(chosen) != 1:
        raise UsageError(
            f"{folder} holds {len(chosen)} T1-weighted DICOM series.", "List one file of the series you want."
        )
    return chosen[0]


def _description(tags: dict[str, Any]) -> str:
    return str(tags.get("SeriesDescription") or tags.get("ProtocolName") or tags.get("SequenceName") or "")


def _is_t1(tags: dict[str, Any]) -> bool:
    kinds, description = set(tags.get("ImageType") or ()), _description(tags)
    return (
        tags.get("Modality") == "MR"
        and ("UNI" in kinds or kinds.isdisjoint({"LOCALIZER", "MPR", "P", "PHASE", "PROJECTION IMAGE"}))
        and bool(_T1.search(description))
        and not _NOT_T1.search(description)
    )


def dicom_scans(folders: Iterable[tuple[Sequence[str], list[Path]]], report: Report) -> Iterator[Scan]:
    """The T1-weighted series among the files of each folder, given with its path from INPUT."""
    patients: dict[str, tuple[tuple[str, ...], Path]] = {}
    for parts, files in folders:
        for tags, first in _t1_series(parts, files, report):
            scan = Scan.of(_entities(parts, tags), first)
            patient = tuple(str(tags.get(f"Patient{key}", "")).lower() for key in ("BirthDate", "Sex"))
            known, other = patients.setdefault(scan.participant_id, (patient, first))
            if any(a and b and a != b for a, b in zip(known, patient, strict=True)):
                raise UsageError(
                    f"{other} and {first} are both {scan.participant_id} but differ in birth date or sex.",
                    "Put each person's files under a folder called sub-LABEL.",
                )
            yield scan


def _t1_series(
    parts: Sequence[str], files: list[Path], report: Report
) -> Iterator[tuple[dict[str, Any], Path]]:
    folder, series = "/".join(parts) or ".", _series(files)
    if unread := [path for path in series.pop(None, []) if path.suffix.lower() in (".dcm", ".ima")]:
        message = f"Left out: {len(unread)} DICOM files that cannot be read, such as {unread[0].name}."
        report(Problem("warning", folder, message, "Fetch or export them again."))
    for first, *_ in series.values():
        try:
            tags = _attributes(first)
        except ScanError as error:
            report(Problem("warning", str(first), error.message, error.hint))
            continue
        if _is_t1(tags):
            yield tags, first
        else:
            message = f"Left out: the DICOM series '{_description(tags)}' is not described as T1-weighted."
            report(Problem("note", folder, message, "If it is, list one of its files in a table of paths."))


def _entities(parts: Sequence[str], tags: dict[str, Any]) -> dict[str, str]:
    patient = str(tags.get("PatientID") or "")
    if _ANONYMOUS.fullmatch(patient):
        patient = parts[0] if parts else "unknown"
    found = {"ses": tags.get("StudyDate"), "run": tags.get("SeriesNumber")}
    entities = {key: names.label(str(value)) for key, value in found.items() if value}
    return entities | names.typed_entities(patient) | names.folder_entities(parts)


def sidecar_fields(path: Path) -> dict[str, Any]:
    """The scanner and sequence of a series, under the names and in the units of a BIDS sidecar."""
    tags = _attributes(path)
    same = ("InstitutionName", "Manufacturer", "DeviceSerialNumber", "MagneticFieldStrength", "FlipAngle")
    times_ms = ("RepetitionTime", "EchoTime", "InversionTime")
    return (
        {key: tags.get(key) for key in same}
        | {key: tags[key] / 1000 for key in times_ms if isinstance(tags.get(key), float)}
        | {"ManufacturersModelName": tags.get("ManufacturerModelName")}
    )


def _whole_series(path: Path) -> list[Path]:
    if files := series_files(path):
        return files
    raise ScanError("The file is not .nii, .nii.gz, .mgz or DICOM.", "Convert it to NIfTI.")


def series_grid(path: Path) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The shape of a series and its voxel size in mm, from its first file and its number of files."""
    count, tags = len(_whole_series(path)), _attributes(path)
    try:
        between_rows, between_columns = tags["PixelSpacing"]
        between_slices = abs(tags.get("SpacingBetweenSlices") or tags["SliceThickness"])
        shape = int(tags["Columns"]), int(tags["Rows"]), count * int(tags.get("NumberOfFrames") or 1)
        return shape, (float(between_columns), float(between_rows), float(between_slices))
    except (KeyError, TypeError, ValueError):
        raise ScanError("The DICOM series gives no voxel size.", "Export the original series.") from None


@contextmanager
def converted(path: Path) -> Iterator[Path]:
    """The series of `path` as a temporary NIfTI file."""
    with TemporaryDirectory(prefix="brainprep-dicom-") as scratch:
        for number, file in enumerate(_whole_series(path)):
            Path(scratch, f"{number}.dcm").symlink_to(file.absolute())
        # "-g i" ignores the user's own defaults file.
        command = [dcm2niix.bin, "-g", "i", "-b", "n", "-z", "n", "-f", "scan", "-o", scratch, scratch]
        try:
            run = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=_CONVERSION_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise ScanError(f"dcm2niix did not finish in {_CONVERSION_TIMEOUT_S} s.") from None
        log, images = run.stdout + run.stderr, list(Path(scratch).glob("*.nii"))
        if _INCOMPLETE.search(log):
            raise ScanError("Slices are missing from the DICOM series.", "Export the series again.")
        if run.returncode or not images:
            said = " ".join(line for line in log.splitlines() if "Error" in line) or log.strip()[-200:]
            raise ScanError(f"dcm2niix failed: {said.replace(scratch, '.')}", "Export the series again.")
        if len(images) > 1:
            raise ScanError(
                f"The DICOM series holds {len(images)} images, such as several echoes.",
                "Convert it with dcm2niix and choose one.",
            )
        yield images[0]
