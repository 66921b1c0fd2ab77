"""A table of paths: one row a scan, with any columns of a participants table beside the path."""

import os
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from brainprep.cohort import names
from brainprep.cohort.identity import Found, Identity
from brainprep.cohort.problems import Problem, Report, ignore
from brainprep.cohort.table_keys import session_column
from brainprep.cohort.tree import Hints, read_tree
from featurestore.errors import UsageError
from featurestore.tabular import ID_COLUMNS, find_column, read_table

PATH_COLUMNS = (
    "path",
    "file_path",
    "file",
    "filename",
    "t1w",
    "t1",
    "t1_path",
    "image_path",
    "image",
    "scan",
)
_ENTITY_COLUMNS = {"sub": ID_COLUMNS, "acq": ("acq", "acquisition"), "run": ("run", "run_id")}


def listed_identities(path: Path, hints: Hints, report: Report) -> list[Identity]:
    """The scans that a table lists. Relative paths start from the table's folder."""
    _, identities = _read(path, report)
    unnamed = [Found(i.path, tuple(i.origin.split("/")), i.own) for i in identities if not i.reading]
    inferred = read_tree(list({item.parts: item for item in unnamed}.values()), hints, report)
    return [*{(i.origin, i.path): i for i in identities if i.reading}.values(), *inferred]


def listed_rows(path: Path, keys: pd.DataFrame, scan_ids: Mapping[str, str]) -> pd.DataFrame:
    """The table's other columns as text, under the `keys` of each row's scan. `scan_ids` is by origin."""
    table, identities = _read(path, ignore)
    own = keys.reindex([scan_ids.get(identity.origin) for identity in identities]).set_axis(table.index)
    return table.assign(**own).dropna(subset="participant_id")


def _read(path: Path, report: Report) -> tuple[pd.DataFrame, list[Identity]]:
    """Its other columns, and each row's scan. One that the row does not name has no `reading` yet."""
    table = read_table(path, PATH_COLUMNS)
    files = find_column(table.columns, PATH_COLUMNS)
    if files is None:
        raise UsageError(
            f"{path} has no column called 'path'.",
            "A table of paths needs one. A participants table goes after --participants.",
        )
    for line in table.index[table[files].isna()]:
        report(Problem("warning", f"{path.name}, line {line}", "This row has no path.", "Fill it in."))
    table = table[table[files].notna()]
    given = {
        key: column for key, known in _ENTITY_COLUMNS.items() if (column := find_column(table.columns, known))
    }
    others, cells = (
        table.drop(columns=[files, *given.values()]),
        table[list(given.values())].set_axis(list(given), axis=1),
    )
    if session := session_column(others, table[given.get("sub", files)].fillna(table[files])):
        others, cells = others.drop(columns=session.name), cells.assign(ses=session.labels)
    identities = []
    for text, *row in cells.set_axis(table[files]).itertuples():
        file = path.parent / os.path.expanduser(text)  # noqa: PTH111 - Path's raises on "~x.nii"
        filled = {key: cell for key, cell in zip(cells, row, strict=True) if isinstance(cell, str)}
        entities = _entities(file, filled)
        origin = names.scan_id(entities) if filled else names.stem(text).strip("/")
        identity = Identity(
            _first_file(file), origin, entities, entities, "the table's columns" if filled else ""
        )
        identity.private_session = bool(session and session.is_date and "ses" in filled)
        identities.append(identity)
    return others, identities


def _entities(file: Path, cells: dict[str, str]) -> dict[str, str]:
    """What the row says, and for the rest what the file's name says."""
    entities = names.path_entities(file.parent.parts[-3:], file.name)
    if "sub" in cells:
        entities = names.name_entities(file.name) | names.typed_entities(cells["sub"])
    labels = {key: names.session_label(cells[key].removeprefix(f"{key}-")) for key in cells if key != "sub"}
    return entities | {key: value for key, value in labels.items() if value}


def _first_file(path: Path) -> Path:
    if names.SCAN_EXTENSION.search(path.name):
        return path
    from brainprep.cohort.dicom import only_series, series_files

    return only_series(path) if path.is_dir() else next(iter(series_files(path)), path)
