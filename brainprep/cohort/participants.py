"""Participants tables: one tidy row a person or session, with no column that identifies them."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from brainprep.cohort import demographics, names
from brainprep.cohort.birth_dates import (
    birth_and_scan_days,
    days_from_first_scan,
    session_days,
    years_between,
)
from brainprep.cohort.companions import read_json
from brainprep.cohort.missing_codes import without_missing_codes
from brainprep.cohort.problems import Problem, Report, ignore, warn
from brainprep.cohort.roster import KEYS, Roster
from brainprep.cohort.table_keys import (
    SESSION_COLUMNS,
    SITE_COLUMNS,
    participant_ids,
    session_column,
    with_matching_ids,
)
from featurestore.change import DAYS
from featurestore.errors import UsageError
from featurestore.identifiers import left_out_message, without_identifiers
from featurestore.tabular import ID_COLUMNS, find_column, read_table, with_numbers

__all__ = [
    "KEYS",
    "SESSION_COLUMNS",
    "STANDARD",
    "anonymous",
    "join_participants",
    "read_participants",
    "tidy",
]

STANDARD = [*KEYS, "age", "sex", "site"]

_SEX_COLUMNS = ("sex", "biological_sex", "sex_at_birth", "gender", "sexe", "geschlecht")
_BIRTH_DAY, _LISTED = "__day__", "__listed__"  # columns that last only until a table is joined
_SESSION_AGE = re.compile(r"age[-_ ]?(?:at[-_ ])?ses(?:sion)?[-_ ]?(?!sion)([^\W_]+)", re.IGNORECASE)


def read_participants(path: Path, report: Report = warn, *, keep: Collection[str] = ()) -> pd.DataFrame:
    """One row a person, or a person and session, with its JSON sidecar applied.

    The columns are participant_id (`sub-01`), session, age (years), sex (`male`, `female`) and site,
    then the table's others, as numbers where they are. What cannot be read is missing, and is reported.
    Columns that can identify a person are left out, unless they are in `keep`.
    """
    return tidy(read_table(path), path, report, keep=keep)


def join_participants(roster: Roster, path: Path, report: Report, keep: Collection[str] = ()) -> pd.DataFrame:
    """What a participants table says of each scan that it lists, by scan id."""
    table = with_matching_ids(read_table(path), roster)
    births = (
        birth_and_scan_days(table, ignore)["birth"].map("{:.0f}".format, na_action="ignore").astype("str")
    )
    rows = tidy(table.assign(**{_BIRTH_DAY: births}), path, report, roster=roster, keep=keep)
    given = roster.join(rows.assign(**{_LISTED: 1.0}), report).dropna(subset=_LISTED)
    source = roster.source().loc[given.index]
    births = given.pop(_BIRTH_DAY).astype("float64").where(given["age"].isna())
    given["age"] = given["age"].fillna(years_between(births, session_days(source["session"]), report))
    hidden_ids = source["participant_id"].where(source["participant_id"] != given["participant_id"])
    given = given.drop(columns=[*KEYS, _LISTED])
    repeating = [
        name
        for name in given
        if not find_column([name], [*STANDARD, *keep]) and _repeats(given[name], hidden_ids)
    ]
    _report_left_out(repeating, report)
    return given.drop(columns=repeating)


def _repeats(cells: pd.Series, ids: pd.Series) -> bool:
    """Whether a column holds the ids that pseudonyms stand for. Small numbers could do so by chance."""
    known = cells.notna() & (ids.str.len() > len("sub-00"))
    return bool(known.any() and (participant_ids(cells[known].astype("str")) == ids[known]).mean() > 0.5)


def anonymous(table: pd.DataFrame, report: Report, keep: Collection[str] = ()) -> pd.DataFrame:
    """The table less the columns that can identify a person, which are reported."""
    table, left_out = without_identifiers(table, keep)
    _report_left_out(left_out, report)
    return table


def _report_left_out(columns: list[str], report: Report) -> None:
    if columns:
        report(
            Problem(
                "warning",
                None,
                left_out_message(columns),
                "--keep-columns NAME keeps one, in all that you share.",
            )
        )


def tidy(
    table: pd.DataFrame,
    source: Path,
    report: Report = warn,
    sidecar: Mapping[str, Any] | None = None,
    *,
    roster: Roster | None = None,
    keep: Collection[str] = (),
) -> pd.DataFrame:
    """`read_participants` for a table that `featurestore.tabular.read_table` has read from `source`.

    The scans in `roster` show which column holds the sessions.
    """
    sidecar = sidecar or read_json(source.with_suffix(".json"), report)
    table = _with_keys(table, source, report, roster)
    plain = {column: re.sub(r"\s*[(\[].*|[ _]m[/_]f$", "", column, flags=re.I) for column in table.columns}
    ages = [column for column in table.columns if demographics.is_age_column(column)]
    age = find_column(ages, ["age"]) or next(iter(ages), None)
    sex_name = find_column(plain.values(), _SEX_COLUMNS)
    sex = next((column for column in plain if plain[column] == sex_name), None)
    site = find_column(table.columns, SITE_COLUMNS)
    for column in filter(None, (age, sex, site)):
        if not table[column].equals(table.get(f"{column}.2", table[column])):
            raise UsageError(f"{source} has two columns called '{column}'.", "Rename or remove one.")
    if ages[1:]:
        message = f"{source.name} has several age columns ({', '.join(ages)}); '{age}' is used."
        report(Problem("warning", None, message, "Call the right one 'age'."))
    standard = table[KEYS].assign(
        age=_ages(table, age, sidecar, report) if age else float("nan"),
        sex=_sexes(table, sex, sidecar, source, report) if sex else None,
        site=_one_spelling(table[site]) if site else None,
    )
    if standard["age"].isna().any():
        days = birth_and_scan_days(table[standard["age"].isna()], report)
        standard["age"] = standard["age"].fillna(years_between(days["birth"], days["scan"], report))
    others = anonymous(table.drop(columns=[*KEYS, *filter(None, (age, sex, site))]), report, keep)
    ages = [age] if age else []
    others = without_missing_codes(
        with_numbers(others.join(table[ages]), hints=ages).drop(columns=ages), report
    )
    _report_text_among_numbers(others, report)
    others = others.rename(columns={name: f"{name}_given" for name in (*STANDARD, "scan_id")})
    if (intervals := days_from_first_scan(table, table["participant_id"], report)).notna().any():
        others[DAYS] = intervals
    rows = pd.concat([pd.concat([standard, others], axis=1), *_session_ages(table, sidecar, report)])
    rows = rows.astype({"age": "float64"} | dict.fromkeys([*KEYS, "sex", "site"], "str"))
    return _merge_duplicates(rows.reset_index(drop=True), source, report)


def _with_keys(table: pd.DataFrame, source: Path, report: Report, roster: Roster | None) -> pd.DataFrame:
    person = find_column(table.columns, ID_COLUMNS)
    if person is None:
        raise UsageError(
            f"{source} has no column of participants; its first are {', '.join(table.columns[:6])}.",
            "Call that column 'participant_id'.",
        )
    for line in table.index[table[person].isna()]:
        report(
            Problem("warning", f"{source.name}, line {line}", "This row has no participant.", "Fill it in.")
        )
    table = table[table[person].notna()]
    entities = [names.typed_entities(text) for text in table[person]]
    sessions = pd.Series([found.get("ses") for found in entities], index=table.index, dtype="str")
    people = pd.Series([f"sub-{found['sub']}" for found in entities], index=table.index, dtype="str")
    rest = table.drop(columns=person)
    if column := session_column(rest, people, roster):
        sessions = column.labels.fillna(sessions)
        if find_column([column.name], SESSION_COLUMNS):
            rest = rest.drop(columns=column.name)
    return rest.rename(columns={"session": "session_given"}).assign(participant_id=people, session=sessions)


def _described(sidecar: Mapping[str, Any], column: str) -> dict[str, Any]:
    entry = sidecar.get(find_column(sidecar, [column]) or "")
    return entry if isinstance(entry, dict) else {}


def _meanings(cells: pd.Series, description: Mapping[str, Any]) -> dict[str, str]:
    """Each distinct cell, with what the sidecar's Levels say that it stands for, or else itself."""
    levels = description.get("Levels")
    known = {
        code.casefold(): str(level.get("Description", "") if isinstance(level, dict) else level)
        for code, level in (levels.items() if isinstance(levels, dict) else ())
    }
    return {cell: known.get(re.sub(r"[.,]0$", "", cell).casefold(), cell) for cell in cells.dropna().unique()}


def _ages(table: pd.DataFrame, column: str, sidecar: Mapping[str, Any], report: Report) -> pd.Series:
    cells, description = table[column], _described(sidecar, column)
    unit = demographics.years_per_unit(f"{description.get('Units', '')} {column}")
    parsed = {
        cell: demographics.parse_age(text, unit) for cell, text in _meanings(cells, description).items()
    }
    years = cells.map({cell: age.years for cell, age in parsed.items() if age}).astype("float64")
    unread = cells.notna() & years.isna()
    for person, cell in zip(table["participant_id"][unread], cells[unread], strict=True):
        fix = f"Give years, from 0 to {demographics.MAX_AGE_YEARS:g}, or n/a."
        report(Problem("warning", person, f"The age '{cell}' cannot be read, so it is missing.", fix))
    if rough := [cell for cell, age in parsed.items() if age and not age.exact]:
        message = (
            f"{cells.isin(rough).sum()} ages in '{column}' are ranges or bounds. The middle of a range and "
            f"the bound itself are used: '{rough[0]}' is {years[cells == rough[0]].iloc[0]:g}."
        )
        report(Problem("note", None, message, "Give exact ages if you have them."))
    as_typed = pd.to_numeric(cells[years.notna()], errors="coerce").astype("float64").dropna().to_frame()
    is_code = without_missing_codes(as_typed, report)[column].isna()  # 999 months would be an age
    return years.mask(is_code.reindex(years.index, fill_value=False))


def _session_ages(table: pd.DataFrame, sidecar: Mapping[str, Any], report: Report) -> list[pd.DataFrame]:
    """Columns such as `age_ses-2`, as rows of their own."""
    return [
        table[KEYS]
        .assign(session=names.label(found[1]), age=_ages(table, column, sidecar, report))
        .dropna(subset="age")
        for column in table.columns
        if (found := _SESSION_AGE.fullmatch(column))
    ]


def _sexes(
    table: pd.DataFrame, column: str, sidecar: Mapping[str, Any], source: Path, report: Report
) -> pd.Series:
    meanings = _meanings(table[column], _described(sidecar, column))
    if {text.lower() for text in meanings.values()} == {"h", "m"}:  # Spanish, where M is a woman
        sexes: dict[str, str | None] = dict.fromkeys(meanings)
    else:
        sexes = {
            cell: demographics.parse_sex(text) or (demographics.parse_sex(cell) if text != cell else None)
            for cell, text in meanings.items()
        }
    if unread := sorted(cell for cell, sex in sexes.items() if sex is None):
        message = (
            f"Sex is missing in {table[column].isin(unread).sum()} rows of {source.name}: "
            f"'{column}' holds {', '.join(unread[:5])}, whose meaning is not guessed."
        )
        levels = f'{{"{column}": {{"Levels": {{"CODE": "female", ...}}}}}}'
        report(
            Problem("warning", None, message, f"Write male or female, or put {levels} in {source.stem}.json.")
        )
    return table[column].map(sexes)


def _report_text_among_numbers(columns: pd.DataFrame, report: Report) -> None:
    """One word among numbers makes the column text, and a model would take its values for classes."""
    for name in columns.select_dtypes("str"):
        cells = columns[name].dropna()
        words = cells[~cells.str.fullmatch(r"[+-]?\d+([.,]\d+)?")]
        if 0 < len(words) <= len(cells) / 4:
            message = (
                f"The column '{name}' is read as text, because of '{words.iloc[0]}' on line {words.index[0]}."
            )
            report(Problem("note", None, message, "If it is meant as numbers, write n/a there."))


def _one_spelling(sites: pd.Series) -> pd.Series:
    """`Guys` and `GUYS` are one site, as are `3` and `3.0`."""
    sites = sites.str.replace(r"^(\d+)[.,]0$", r"\1", regex=True).str.normalize("NFC")
    return sites.groupby(sites.str.casefold()).transform("first") if sites.notna().any() else sites


def _merge_duplicates(rows: pd.DataFrame, source: Path, report: Report) -> pd.DataFrame:
    """Rows of one person and session become one. A value on which they conflict is missing."""
    if not rows.duplicated(KEYS).any():
        return rows
    groups = rows.groupby(KEYS, dropna=False, sort=False)
    conflicts = groups.nunique() > 1
    for (person, _), row in conflicts[conflicts.any(axis=1)].iterrows():
        message = (
            f"Its rows in {source.name} conflict on {', '.join(row.index[row][:6])}, which is left missing."
        )
        report(Problem("warning", person, message, "Keep one row, or add a session column."))
    return groups.first().mask(conflicts.to_numpy()).reset_index()
