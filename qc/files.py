"""The two files that hold one scan's measures. The pictures lie among the vectors, to save on file quotas."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

VERSION = 5  # Raise it when a metric, a vector or a picture changes: scans are then measured again.
VECTORS, MEASURES = FILES = ("vectors.npz", "measures.json")
SHEET, OUTLINES = "sheet", "outlines"


def read_measures(folder: Path) -> dict[str, Any] | None:
    """A scan's `metrics`, the names of its `pictures` and the checksums of its `vectors`, if it has them."""
    try:
        with open(f"{folder}/{MEASURES}", "rb") as file:  # noqa: PTH123 - a Path is slow on large cohorts
            return dict(json.load(file))
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_current(measures: Mapping[str, Any], *, show_faces: bool) -> bool:
    return (measures.get("version"), measures.get("faces")) == (VERSION, show_faces)


def pictures_to_show(measures: dict[str, Any], *, show_faces: bool) -> list[str]:
    """The names of the pictures, if they may enter a report. Those from before faces were hidden may not."""
    faces = measures.get("faces")
    return measures["pictures"] if faces is False or (faces and show_faces) else []


def sheet_rows(measures: dict[str, Any]) -> list[str]:
    """The names of the sheet's rows. Up to version 4, each picture was a row with its outlines drawn in."""
    return list(measures.get("rows", measures["pictures"]))


def read_outlines(folder: Path) -> dict[str, str]:
    """By picture, the SVG elements that lie over it. Only measures that list `outlines` have them."""
    return dict(json.loads(zlib.decompress(read_vector(folder, OUTLINES).tobytes())))


def read_sheet(folder: Path) -> bytes:
    """A scan's rows of slices, as one WebP file."""
    return read_vector(folder, SHEET).tobytes()


def read_vector(folder: Path, name: str) -> np.ndarray:
    with np.load(folder / VECTORS) as vectors:
        return vectors[name]
