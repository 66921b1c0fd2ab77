"""What either tool made of one scan."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from featurestore.errors import ScanError


class InvalidRunError(ScanError):
    """The run's files are complete, and say that its values are wrong, so stored ones are too."""


@dataclass
class ToolRun:
    """A run that succeeded. What it did not give has no key, or is NaN within a table."""

    recipe: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, np.ndarray] = field(default_factory=dict)  # by feature, flat, in its columns' order
    columns: dict[str, float | str] = field(default_factory=dict)  # for the scans table; volumes are in ml
    metrics: dict[str, float] = field(default_factory=dict)  # for QC
    notes: list[str] = field(default_factory=list)  # what is absent, as sentences

    @property
    def version(self) -> str:
        return str(self.recipe["version"])


def first_present(folder: Path, names: Iterable[str]) -> Path | None:
    """An import asks this dozens of times for each run, and a `Path` for each name would double its time."""
    return next((folder / name for name in names if os.path.exists(f"{folder}/{name}")), None)  # noqa: PTH110
