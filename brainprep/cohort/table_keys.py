"""Which columns of a table hold the participant and the session: by their names, and by their values."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from brainprep.cohort import names
from brainprep.cohort.dates import compact, date_labels, date_readings
from brainprep.cohort.roster import NO_ROW, Roster
from featurestore.tabular import ID_COLUMNS, find_column, read_table

SESSION_COLUMNS = ("session_id", "session", "ses_id", "visit", "visit_id", "timepoint", "ses")
SITE_COLUMNS = ("site", "site_id", "site_name", "scan_site", "centre", "center", "institution")

# `SES` is more often socio-economic status than a session, so it must show by its values which it is.
_PLAIN_SESSION_COLUMNS = SESSION_COLUMNS[:-1]
_VISIT_LIKE = re.compile(
    r"ses$|.*(?i:session|visit|viscode|wave|event|instance|time.?point|follow.?up)|(?i:tp|time)$"
)
_ID_LIKE = re.compile(
    r".*(id|mrn|no|nr|number|code|subject|patient|participant|name|folder)\W*", re.IGNORECASE
)


class SessionColumn(NamedTuple):
    name: str
    labels: pd.Series
    is_date: bool = False


def participant_ids(cells: pd.Series) -> pd.Series:
    known = {text: f"sub-{names.typed_entities(text)['sub']}" for text in cells.dropna().unique()}
    return cells.map(known).astype("str")


def listed_people(path: Path) -> set[str]:
    """The labels in a participants table's column of ids."""
    table = read_table(path)
    column = find_column(table.columns, ID_COLUMNS)
    return {names.typed_entities(text)["sub"] for text in table[column].dropna()} if column else set()


def with_matching_ids(table: pd.DataFrame, roster: Roster) -> pd.DataFrame:
    """The table, with `participant_id` set to the ids that the scans have if its usual column lacks them.

    They may stand in a second column, such as `PatientID` or `MRN`, or need the site before them.
    """
    usual, site = find_column(table.columns, ID_COLUMNS), find_column(table.columns, SITE_COLUMNS)
    if usual and roster.count_listed(participant_ids(table[usual]).dropna()):
        return table
    options = {name: table[name] for name in table if name != usual and _ID_LIKE.fullmatch(name)}
    if usual and site:
        options[usual] = table[site] + " " + participant_ids(table[usual]).str.removeprefix("sub-")
    counts = {name: roster.count_listed(participant_ids(cells).dropna()) for name, cells in options.items()}
    best = max(counts, key=counts.__getitem__, default=None)
    if best is None or 2 * counts[best] <= min(len(roster.keys), len(table)):
        return table
    others = table.drop(columns=best).rename(columns=lambda name: f"{name}_given" if name == usual else name)
    return others.assign(participant_id=options[best])


def session_column(
    table: pd.DataFrame, people: pd.Series, roster: Roster | None = None
) -> SessionColumn | None:
    """The column whose values match most of the scans' sessions, or else the one that is named for them.

    `people` are the rows' participants. A column that is not plainly named must tell a person's rows apart.
    """
    named = [found for name in _PLAIN_SESSION_COLUMNS if (found := find_column(table.columns, [name]))]
    if (short := find_column(table.columns, ["ses"])) and table[short].str.match("(?i)ses-").any():
        named.append(short)
    others = sorted(
        (name for name in table if name not in named), key=lambda name: not _VISIT_LIKE.match(name)
    )
    if named:
        others = [name for name in others if name != "SES"]
    if people.duplicated().any():
        others = [name for name in others if _tells_apart(table[name], people)]
    else:
        others = [name for name in others if name == "ses"]
    by_name = [*named, *(name for name in others if _VISIT_LIKE.match(name) and people.duplicated().any())]
    if (
        roster
        and (sessions := roster.sessions)
        and (best := _best_match(table, people, named, others, roster, sessions))
    ):
        return best
    if not by_name:
        return None
    cells = table[by_name[0]]
    dates = date_labels(cells.dropna())
    is_date = len(dates) == cells.nunique() > 0
    return SessionColumn(by_name[0], cells.map(dates).astype("str") if is_date else _labels(cells), is_date)


def _tells_apart(cells: pd.Series, people: pd.Series) -> bool:
    """Some person has two values in it. Two scans of one visit may share theirs."""
    repeated = people.duplicated(keep=False)
    pairs = set(zip(people[repeated], cells[repeated].fillna(""), strict=True))
    return len(pairs) > people[repeated].nunique() and bool(cells[repeated].notna().mean() > 0.5)


def _best_match(
    table: pd.DataFrame,
    people: pd.Series,
    named: list[str],
    others: list[str],
    roster: Roster,
    sessions: set[str],
) -> SessionColumn | None:
    best, most, listed = None, 0, roster.count_listed(people)
    for name in (*named, *others):
        for column in _readings(name, table[name]):
            if not names.match_labels(sessions, column.labels.dropna(), names.SESSION_PREFIX):
                continue
            labels = column.labels.fillna("").tolist()
            found = sum(
                line != NO_ROW and bool(labels[line]) for line in roster.lines(people, labels).of_session
            )
            # Any column of small numbers matches some sessions by chance.
            needed = (
                1
                if name in named
                else listed // 2 + 1
                if column.is_date or _VISIT_LIKE.match(name)
                else listed
            )
            if found > most and found >= needed:
                best, most = column, found
        if most == listed:
            break
    return best


def _readings(name: str, cells: pd.Series) -> Iterator[SessionColumn]:
    yield SessionColumn(name, _labels(cells))
    for dates in date_readings(cells.dropna()):
        if dates:
            labels = {text: compact(day) for text, day in dates.items()}
            yield SessionColumn(name, cells.map(labels).astype("str"), is_date=True)


def _labels(cells: pd.Series) -> pd.Series:
    return cells.map({text: names.session_label(text) for text in cells.dropna().unique()}).astype("str")
