"""The files of DICOM series. They may be gzipped, lack the preamble, and lie in several folders."""

import gzip
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import BufferedIOBase
from pathlib import Path
from typing import Any, NamedTuple

import pydicom

from featurestore.errors import ScanError

_GZIP_MAGIC = b"\x1f\x8b"
_HEAD_BYTES = 16_384
# With no preamble, a file starts with one of the first elements of group 0002 or 0008.
_BARE_START = re.compile(rb"[\x02\x08]\x00[\x00-\x20]\x00")
# StudyInstanceUID (0020,000D), SeriesInstanceUID (0020,000E) and the tag after it, little-endian.
# In a reference to another series, no study id or series number follows.
_UIDS = re.compile(
    rb"(?:\x20\x00\x0d\x00....([0-9.]*)\x00?)?\x20\x00\x0e\x00....([0-9.]+)\x00?\x20\x00[\x10\x11]\x00",
    re.DOTALL,
)
_POSITION = re.compile(rb"\x20\x00\x32\x00....([-+0-9.eE\\ ]+?) ?\x20\x00", re.DOTALL)  # (0020,0032)
_LEVELS_SEARCHED = 3  # a series may be split over sibling folders, cousins or second cousins
_GAP_FOLDERS = 3  # the search ends after this many folders that hold no DICOM file


class SeriesHeader(NamedTuple):
    study: str
    series: str
    position: str | None  # of the slice, if the file's start shows it


@contextmanager
def opened(path: Path) -> Iterator[BufferedIOBase]:
    with path.open("rb") as file:
        yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file


def read_dataset(path: Path, *, pixels: bool = False) -> pydicom.Dataset:
    try:
        with opened(path) as file:
            return pydicom.dcmread(file, stop_before_pixels=not pixels, force=True)
    except Exception as error:  # pydicom has no root error, and damage raises a dozen kinds
        raise damaged(error) from None


def damaged(error: Exception) -> ScanError:
    """The error's own text may quote a path or a patient's details, and a reason reaches the store."""
    return ScanError(f"A DICOM file is damaged ({type(error).__name__}).", "Export the series again.")


def attributes(path: Path) -> dict[str, Any]:
    """A file's attributes by keyword. Multi-frame files keep some in nested groups, which come second.

    `Positions` holds the distinct positions of its frames.
    """
    dataset = read_dataset(path)
    try:
        dataset.remove_private_tags()
        elements = list(dataset.iterall())
        positions = {str(element.value) for element in elements if element.keyword == "ImagePositionPatient"}
        return {element.keyword: element.value for element in (*elements, *dataset)} | {
            "Positions": positions
        }
    except Exception as error:  # values are parsed on first use
        raise damaged(error) from None


def read_head(path: Path) -> SeriesHeader | None:
    """None for a file that is not DICOM. For most files, a byte search avoids a full parse."""
    try:
        if not path.is_file() or path.name.upper() == "DICOMDIR":
            return None
        with opened(path) as file:
            start = file.read(_HEAD_BYTES)
        if start[128:132] != b"DICM" and not _BARE_START.match(start):
            return None
        uids, positions = _UIDS.findall(start), _POSITION.findall(start)
        if len(uids) == 1:
            study, series = (uid.decode() for uid in uids[0])
            return SeriesHeader(study, series, positions[0].decode() if len(positions) == 1 else None)
        tags = attributes(path)
    except (OSError, EOFError, zlib.error, ScanError):
        return None
    uid = tags.get("SeriesInstanceUID")
    return SeriesHeader(str(tags.get("StudyInstanceUID") or ""), str(uid), None) if uid else None


def by_series(files: Iterable[Path]) -> dict[str | None, list[Path]]:
    """By SeriesInstanceUID. Files that are not DICOM are under None."""
    series: dict[str | None, list[Path]] = {}
    for path in sorted(files):
        head = read_head(path)
        series.setdefault(head.series if head else None, []).append(path)
    return series


def series_files(path: Path) -> list[Path]:
    """All files of the series of `path`, in its folder and those around it; none if not DICOM."""
    head = read_head(path)
    if head is None:
        return []
    pieces = [by_series(_listing(path.parent)[0]).get(head.series, [path])]
    for step in (-1, 1):
        pieces += _pieces_among(_neighbours(path.parent, step), head)
    # The nearest come first, since a copy of the series may lie further off.
    return joined(sorted(pieces, key=lambda piece: -len(set(piece[0].parents) & set(path.parents))))


def joined(pieces: list[list[Path]]) -> list[Path]:
    """The first piece of a series with those that continue it. One that repeats a slice is a copy."""
    files = list(pieces[0])
    if len(pieces) > 1:
        patient, seen = _patient(files[0]), set(map(_slice, files))
        for piece in pieces[1:]:
            if _patient(piece[0]) == patient and seen.isdisjoint(map(_slice, piece)):
                files += piece
                seen.update(map(_slice, piece))
    return sorted(files)


def _patient(path: Path) -> tuple[str, ...]:
    dataset = read_dataset(path)
    return tuple(str(dataset.get(key)) for key in ("PatientID", "StudyDate", "SeriesNumber"))


def _slice(path: Path) -> tuple[str, ...]:
    dataset = read_dataset(path)
    return tuple(str(dataset.get(key)) for key in ("InstanceNumber", "ImagePositionPatient", "EchoTime"))


def _pieces_among(folders: Iterable[Path], head: SeriesHeader) -> Iterator[list[Path]]:
    """The series' files in each folder, as far as the folders hold the same study."""
    gap = 0
    for folder in folders:
        files = _listing(folder)[0]
        probes = [files[i] for i in {0, len(files) // 2, len(files) - 1}] if files else []
        heads = set(filter(None, map(read_head, probes)))
        series = {found.series for found in heads}
        gap = 0 if heads else gap + 1
        if gap > _GAP_FOLDERS or (heads and all(found.study != head.study for found in heads)):
            return
        if (head.series in series or len(series) > 1) and (piece := by_series(files).get(head.series)):
            yield piece


def _neighbours(folder: Path, step: int) -> Iterator[Path]:
    """The folders that follow this one in a sorted listing of the tree, or with `step` -1 precede it."""
    if step > 0:
        for child in _listing(folder)[1]:
            yield from _subtree(child, step, _LEVELS_SEARCHED)
    for level in range(_LEVELS_SEARCHED):
        siblings, positions = _siblings(folder.parent, folder.parent.stat().st_mtime_ns)
        if folder not in positions:
            return
        for position in range(positions[folder] + step, len(siblings) if step > 0 else -1, step):
            yield from _subtree(siblings[position], step, level)
        folder = folder.parent
        if step < 0 and level == 0 and len(siblings) <= _GAP_FOLDERS:
            yield folder  # its own files may be the series' first


def _subtree(folder: Path, step: int, depth: int) -> Iterator[Path]:
    files, children = _listing(folder)
    if files or not children or not depth:
        yield folder
    for child in children[::step] if depth else ():
        yield from _subtree(child, step, depth - 1)


def _listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's files and its folders, in the order of the numbers in their names."""
    try:
        with os.scandir(folder) as listing:
            entries = [(entry.name, entry.is_dir()) for entry in listing if not entry.name.startswith(".")]
    except OSError:
        return [], []
    entries.sort(key=lambda entry: re.sub(r"\d+", lambda number: number[0].zfill(20), entry[0]))
    files = [folder / name for name, is_folder in entries if not is_folder]
    return files, [folder / name for name, is_folder in entries if is_folder]


@lru_cache(maxsize=8)
def _siblings(parent: Path, _changed_ns: int) -> tuple[list[Path], dict[Path, int]]:
    """A folder of 10,000 people is listed once, not once for each of them."""
    folders = _listing(parent)[1]
    return folders, {folder: position for position, folder in enumerate(folders)}
