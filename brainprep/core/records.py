"""Status records: what became of one scan in one stream. A result counts only once its record exists."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from featurestore.files import sha256, write_text

FileStats = list[tuple[int, int, int]]


class InputChecksum(BaseModel):
    """The input's checksum, and the file sizes and times that avoid computing it again."""

    sha256: str | None = None  # None if it could not be read
    stats: FileStats = []
    signature: str | None = None  # of an imported run: it changes with any file that is read of it

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(sorted(size for size, _, _ in self.stats))

    @classmethod
    def of(cls, files: Sequence[Path], known: "InputChecksum | None" = None) -> Self:
        stats = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files)]
        if known and known.stats == stats:
            return cls(sha256=known.sha256, stats=stats)
        sums = sorted(map(sha256, files))
        return cls(
            sha256=sums[0] if len(sums) == 1 else hashlib.sha256("".join(sums).encode()).hexdigest(),
            stats=stats,
        )


class Result(BaseModel):
    """What an engine hands over for one stream, beside the stream's files."""

    tables: dict[str, list[float | None]] = {}  # features that are too small to need a file
    columns: dict[str, float | str | bool] = {}  # for the scans table: tiv, gmv, ...
    metrics: dict[str, float] = {}  # for QC
    to_template: list[list[float]] | None = None  # from the scan's world coordinates
    notes: list[str] = []
    # Only for values that another tool made: its recipe, and each feature's provenance, which holds a recipe.
    recipe: dict[str, Any] = {}
    origins: dict[str, dict[str, Any]] = {}

    @property
    def has_arrays(self) -> bool:
        """Whether `origins` names a feature that is in a file."""
        return self.origins.keys() > self.tables.keys()


class Record(BaseModel):
    status: Literal["ok", "failed", "skipped"]
    reason: str | None = None
    transient: bool = False  # the machine failed, not the scan: the next run tries again
    setup_fault: bool = False  # it is transient, and would fail every scan: a licence, a refused grid
    engine: str = "native"
    recipe: dict[str, Any]
    source: InputChecksum
    inputs: dict[str, str] = {}  # by role, the checksums of the further inputs
    software: dict[str, str] = {}
    result: Result = Result()
    result_sha256: str | None = None  # of `result` and the stream's files
    outdated: bool = False  # the stream waits to be redone, and this record does not count meanwhile
    kept: "Record | None" = None  # of a failure: the earlier success, whose files are still there

    @property
    def last_success(self) -> "Record | None":
        """The record of the stream's files, if there are any."""
        return self if self.status == "ok" else self.kept

    def provenance(self, feature: str) -> dict[str, Any]:
        """What the store keeps with each value. It differs whenever a redone scan's values do."""
        if feature in self.result.origins:
            return self.result.origins[feature]
        inputs = {f"{role}_sha256": checksum for role, checksum in self.inputs.items()}
        return {**self.software, **inputs, "result_sha256": self.result_sha256}

    def write(self, path: Path, *, durable: bool = True) -> None:
        write_text(path, self.model_dump_json(indent=1) + "\n", durable=durable)
