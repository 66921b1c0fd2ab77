"""The three files that hold one scan's measures."""

import json
from pathlib import Path
from typing import Any

import numpy as np

PICTURES, VECTORS, MEASURES = FILES = ("pictures.webp", "vectors.npz", "measures.json")


def read_measures(folder: Path) -> dict[str, Any] | None:
    """A scan's `metrics`, the names of its `pictures` and the checksums of its `vectors`, if it has them."""
    path = folder / MEASURES
    return json.loads(path.read_bytes()) if path.exists() else None


def read_vector(folder: Path, name: str) -> np.ndarray:
    with np.load(folder / VECTORS) as vectors:
        return vectors[name]
