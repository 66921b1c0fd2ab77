"""A cohort: the scans in INPUT, what the tables say about each, and what is wrong."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from brainprep.cohort.absent_files import require_content
from brainprep.cohort.companions import read_json
from brainprep.cohort.find import TABLE_SUFFIXES, chosen_scans, find_scans, is_table
from brainprep.cohort.key import Key
from brainprep.cohort.labels import Labels
from brainprep.cohort.listing import listed_rows
from brainprep.cohort.options import DEFAULTS, InputOptions
from brainprep.cohort.participants import (
    KEYS,
    SESSION_COLUMNS,
    STANDARD,
    anonymous,
    join_participants,
    read_participants,
    tidy,
)
from brainprep.cohort.problems import Problem, Report, ignore
from brainprep.cohort.roster import Roster
from brainprep.cohort.sites import with_sites
from brainprep.cohort.table_keys import listed_people
from brainprep.core.scan import Scan
from featurestore.errors import ScanError, UsageError
from featurestore.tabular import read_sheet


@dataclass(frozen=True)
class Cohort:
    scans: list[Scan]
    table: pd.DataFrame  # by scan_id: participant_id, session, age, sex, site, then the other columns
    problems: list[Problem]
    known_labels: Labels = field(default_factory=Labels)  # to hand to the next run
    key: Key = field(default_factory=Key)  # likewise

    def chosen(self, labels: Sequence[str]) -> list[Scan]:
        """The scans of these participants, under OUTPUT's ids or the input's. With no label, all."""
        return chosen_scans(self.scans, labels, self.key)


def load_cohort(
    input: Path,
    participants: Path | None = None,
    labels: Sequence[str] = (),
    *,
    options: InputOptions = DEFAULTS,
    output: Path | None = None,
    known_labels: Labels | None = None,
) -> Cohort:
    """Find the scans and give each its row. No image is opened. Unusable input raises UsageError.

    Parameters
    ----------
    input
        BIDS, a folder of images or DICOM files, one image, or a table of paths.
    participants
        A participants table. By default, the one in `input`.
    labels
        Only these participants.
    options
        The layout, and what may identify a person.
    output
        The OUTPUT of earlier runs, whose ids the scans keep. It is only read.
    known_labels
        Those of earlier runs, which the participants table corrects and adds to.

    Examples
    --------
    >>> cohort = load_cohort(Path("INPUT"))
    >>> cohort.table.index.tolist(), cohort.scans[0].path.name
    (['sub-01'], 'sub-01_T1w.nii.gz')
    """
    input = Path(os.path.normpath(input.absolute()))
    problems: list[Problem] = []
    key, path = Key(output), participants or _own_table(input)
    listed = listed_people(path) if path else ()
    scans = find_scans(input, (), problems.append, options=options, key=key, listed=listed)
    for scan in scans:
        try:
            require_content(scan.path)
        except ScanError as error:
            problems.append(Problem("error", scan.scan_id, error.message, error.hint))
    root = input if input.is_dir() else input.parent
    roster, keep = Roster(_keys(scans), key.aliases()), options.keep_columns
    known = known_labels or Labels()
    known = replace(known, values=anonymous(known.values, problems.append, keep))
    if path:
        given = join_participants(roster, path, problems.append, keep)
        known = known.updated(
            given, roster.keys.index, path.absolute(), problems.append, named=participants is not None
        )
    table = _describe(roster, input, known, key, keep, problems.append)
    table = with_sites(table, scans, root, problems.append)
    if labels:
        scans = chosen_scans(scans, labels, key)
        table = table.loc[[scan.scan_id for scan in scans]]
        chosen = {None, *table.index, *table["participant_id"]}
        problems = [problem for problem in problems if problem.scan in chosen]
    return Cohort(scans, table, list(dict.fromkeys(problems)), known, key)


def _own_table(input: Path) -> Path | None:
    names = [f"participants{suffix}" for suffix in TABLE_SUFFIXES]
    found = {path.name.lower(): path for path in input.glob("[Pp]articipants.*")}
    return next((found[name] for name in names if name in found), None)


def _keys(scans: list[Scan]) -> pd.DataFrame:
    return pd.DataFrame(
        [(scan.participant_id, scan.session) for scan in scans],
        index=pd.Index([scan.scan_id for scan in scans], name="scan_id"),
        columns=KEYS,
        dtype="str",
    )


def _describe(
    roster: Roster, input: Path, known: Labels, key: Key, keep: Collection[str], report: Report
) -> pd.DataFrame:
    """One row a scan. Where tables overlap, a session's values win over its person's."""
    table = roster.keys.join(known.values).reindex(columns=list(dict.fromkeys([*STANDARD, *known.values])))
    table = table.astype({"age": "float64", "sex": "str", "site": "str"})
    if is_table(input):
        ids = {identity.origin: scan_id for scan_id, identity in key.identities.items()}
        own_tables = [tidy(listed_rows(input, roster.keys, ids), input, report, keep=keep)]
    else:
        own_tables = list(_session_tables(input, roster.keys, keep, report))
    for rows in own_tables:
        nearer = roster.join(rows, ignore)
        columns = dict.fromkeys([*table.columns, *nearer.columns])
        table = pd.DataFrame({name: _overlay(nearer.get(name), table.get(name)) for name in columns})
    table["site"] = table["site"].fillna(pd.Series(key.sites(), dtype="str"))
    _report_ages(table, report)
    return table


def _overlay(top: pd.Series | None, bottom: pd.Series | None) -> pd.Series:
    if top is None or bottom is None:
        return bottom if top is None else top
    if top.dtype != bottom.dtype:
        top, bottom = top.astype("str"), bottom.astype("str")
    return top.fillna(bottom)


def _session_tables(
    root: Path, keys: pd.DataFrame, keep: Collection[str], report: Report
) -> Iterator[pd.DataFrame]:
    """BIDS's sessions.tsv, then its sub-X/sub-X_sessions.tsv files, of which those alike are read as one."""
    if os.path.lexists(root / "sessions.tsv"):
        yield read_participants(root / "sessions.tsv", report, keep=keep)
    shared = read_json(root / "sessions.json", report)
    alike: dict[tuple[str, ...], tuple[dict[str, Any], list[dict[str, Any]]]] = {}
    for person in keys["participant_id"][keys["session"].notna()].unique():
        path = root / f"{person}/{person}_sessions.tsv"
        if not os.path.lexists(path):
            continue
        try:
            columns, rows = read_sheet(path, SESSION_COLUMNS)
        except UsageError as error:
            report(Problem("warning", person, error.message, error.hint))
            continue
        own = read_json(path.with_suffix(".json"), report)
        _, records = alike.setdefault((repr(own), *columns), (shared | own, []))
        records += [dict(zip(columns, row, strict=True), participant_id=person) for row in rows.values()]
    for sidecar, records in alike.values():
        if records:
            yield tidy(pd.DataFrame(records, dtype="str"), root / "sessions.tsv", report, sidecar, keep=keep)


def _report_ages(table: pd.DataFrame, report: Report) -> None:
    if table["age"].isna().all():
        fix = "To train an age model, give a participants table with columns participant_id and age."
        report(Problem("note", None, "No scan has an age.", fix))
        return
    distinct = table.dropna(subset="age").groupby("participant_id")[["session", "age"]].nunique()
    for person in distinct.index[(distinct["session"] > 1) & (distinct["age"] == 1)]:
        fix = "If they are far apart, give a row for each session."
        report(Problem("note", person, "All of this person's sessions have the same age.", fix))
