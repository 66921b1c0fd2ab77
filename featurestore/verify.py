"""Checking every byte of a store against its checksums, and every table and array against its schema."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from featurestore import files, tables
from featurestore.manifest import MANIFEST, DamagedStoreError, Location, locate, with_digest
from featurestore.progress import Progress, each
from featurestore.schema import COHORT_TABLES, Feature
from featurestore.snapshot import Lease, Snapshot, index_file, scaled_file, table_file


@dataclass
class Verdict:
    """`unhashed` counts linked arrays that were imported without a checksum: only their shape is known."""

    problems: list[str] = field(default_factory=list)
    checked: int = 0
    linked: int = 0
    unhashed: int = 0


def verify(path: Location, progress: Progress = iter) -> Verdict:
    """Every problem of the store at `path`. It can run while a writer does."""
    try:
        root = locate(path)
        _lease = Lease(root)
        snapshot = Snapshot(root)
    except DamagedStoreError as error:
        return Verdict([error.message])
    verdict = Verdict(checked=1 + len(snapshot.manifest.files))
    if with_digest(json.loads(snapshot.text)).encode() != snapshot.text:
        verdict.problems.append(f"{root / MANIFEST} has changed since it was written.")
    intact = set()
    for name in snapshot.manifest.files:
        try:
            snapshot.content(name)
            intact.add(name)
        except DamagedStoreError as error:
            verdict.problems.append(error.message)
    if not verdict.problems:
        verdict.problems += _schema_problems(snapshot)
    arrays = [
        (feature, entry)
        for name, feature in snapshot.manifest.features.items()
        if feature.kind != "table" and index_file(name) in intact
        for entry in snapshot.table(index_file(name), ["file", "sha256"]).to_pylist()
    ]
    verdict.problems += filter(None, each(lambda array: _array_problem(root, *array), arrays, progress))
    verdict.checked += len(arrays)
    verdict.linked = sum((root / entry["file"]).is_symlink() for _, entry in arrays)
    verdict.unhashed = sum(entry["sha256"] is None for _, entry in arrays)
    return verdict


def require_intact(root: Path, feature: Feature, entry: Mapping[str, Any]) -> None:
    """Check an array before it is copied, so that damage does not get a fresh checksum."""
    if feature.kind != "table" and (problem := _array_problem(root, feature, entry)):
        raise DamagedStoreError(problem)


def _array_problem(root: Path, feature: Feature, entry: Mapping[str, Any]) -> str | None:
    path = root / entry["file"]
    if not path.exists():
        return f"{path} is missing." + (f" It links to {path.readlink()}." if path.is_symlink() else "")
    try:
        if entry["sha256"] and files.sha256(path) != entry["sha256"]:
            return f"{path} has changed since it was written."
        values = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        return f"{path} cannot be read ({error})."
    return (
        None if feature.fits(values.shape) else f"{path} has the shape {values.shape}, not {feature.shape}."
    )


def _schema_problems(snapshot: Snapshot) -> Iterator[str]:
    expected = {table_file(name): ["scan_id"] for name in COHORT_TABLES}
    expected[table_file("scans")] += tables.SCAN_COLUMNS
    indexes = {}
    for name, feature in snapshot.manifest.features.items():
        expected[index_file(name)] = tables.INDEX_SCHEMA.names
        for file, columns in (
            (table_file(name), feature.columns),
            (scaled_file(name), feature.volume_columns),
        ):
            if columns:
                expected[file], indexes[file] = ["scan_id", *feature.columns], index_file(name)
    ids: dict[str, pa.ChunkedArray] = {}
    for file, first in expected.items():
        if file not in snapshot.manifest.files:
            yield f"The manifest does not list {file}."
        elif (table := snapshot.table(file)).column_names[: len(first)] != first:
            yield f"{file} does not have the columns that the format gives it."
        else:
            ids[file] = table["scan_id"].combine_chunks()
    known = set(ids[table_file("scans")].to_pylist()) if table_file("scans") in ids else set()
    for file, column in ids.items():
        if file != table_file("decisions") and len(column.unique()) < len(column):
            yield f"{file} lists a scan twice."
        if not known.issuperset(column.to_pylist()):
            yield f"{file} lists a scan that the scans table does not."
        if file in indexes and column != ids.get(indexes[file]):
            yield f"{file} and {indexes[file]} list different scans."
