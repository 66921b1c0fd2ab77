"""The two files that hold one scan's measures. The pictures lie among the vectors, to spare file quotas."""

import json
from pathlib import Path
from typing import Any

import numpy as np

VECTORS, MEASURES = FILES = ("vectors.npz", "measures.json")
SHEET = "sheet"


def read_measures(folder: Path) -> dict[str, Any] | None:
    """A scan's `metrics`, the names of its `pictures` and the checksums of its `vectors`, if it has them."""
    path = folder / MEASURES
    return json.loads(path.read_bytes()) if path.exists() else None


def pictures_to_show(measures: dict[str, Any], *, show_faces: bool) -> list[str]:
    """The names of the pictures, if they may enter a report. Those from before faces were hidden may not."""
    faces = measures.get("faces")
    return measures["pictures"] if faces is False or (faces and show_faces) else []


def read_sheet(folder: Path) -> bytes:
    """A scan's pictures, as one WebP file."""
    return read_vector(folder, SHEET).tobytes()


def read_vector(folder: Path, name: str) -> np.ndarray:
    with np.load(folder / VECTORS) as vectors:
        return vectors[name]
