"""A table of paths: one row a scan, with any columns of a participants table beside the path."""

import os
from pathlib import Path

import pandas as pd

from brainprep.cohort import names
from brainprep.cohort.names import Scan
from brainprep.cohort.participants import SESSION_COLUMNS
from brainprep.cohort.problems import Problem, Report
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
_ENTITY_COLUMNS = {"ses": SESSION_COLUMNS, "acq": ("acq", "acquisition"), "run": ("run", "run_id")}


def listed_scans(path: Path, report: Report) -> list[Scan]:
    """The scans that a table lists. Relative paths start from the table's folder."""
    return list(dict.fromkeys(_read(path, report)[0]))


def listed_rows(path: Path, report: Report) -> pd.DataFrame:
    """The table's other columns as text, under the participant and session of each row's scan."""
    scans, rows = _read(path, report)
    return rows.assign(participant_id=[s.participant_id for s in scans], session=[s.session for s in scans])


def _read(path: Path, report: Report) -> tuple[list[Scan], pd.DataFrame]:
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
    aliases = {"sub": ID_COLUMNS, **_ENTITY_COLUMNS}
    given = {key: column for key in aliases if (column := find_column(table.columns, aliases[key]))}
    scans = []
    for row in table[[files, *given.values()]].to_dict("records"):
        file = path.parent / os.path.expanduser(row[files])  # noqa: PTH111 - Path's raises on "~x.nii"
        cells = {key: row[column] for key, column in given.items() if isinstance(row[column], str)}
        scans.append(Scan.of(_entities(file, cells), _first_file(file)))
    return scans, table.drop(columns=[files, *given.values()])


def _entities(file: Path, cells: dict[str, str]) -> dict[str, str]:
    """What the row says, and for the rest what the file's name says."""
    entities = names.path_entities(file.parent.parts[-3:], file.name)
    if "sub" in cells:
        entities = names.name_entities(file.name) | names.typed_entities(cells["sub"])
    labels = {key: names.session_label(cells[key].removeprefix(f"{key}-")) for key in cells if key != "sub"}
    return entities | {key: value for key, value in labels.items() if value}


def _first_file(path: Path) -> Path:
    if names.IMAGE_EXTENSION.search(path.name) or not path.is_dir():
        return path
    from brainprep.cohort.dicom import only_series

    return only_series(path)
