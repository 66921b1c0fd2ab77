"""Participants tables: one tidy row a person or session, and the row that belongs to each scan."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from brainprep.cohort import demographics, names
from brainprep.cohort.companions import read_json
from brainprep.cohort.missing_codes import without_missing_codes
from brainprep.cohort.problems import Problem, Report, warn
from featurestore.errors import UsageError
from featurestore.tabular import ID_COLUMNS, find_column, read_table, with_numbers

SESSION_COLUMNS = ("session_id", "session", "ses", "ses_id", "visit", "visit_id", "timepoint")
KEYS = ["participant_id", "session"]
STANDARD = [*KEYS, "age", "sex", "site"]

_SEX_COLUMNS = ("sex", "biological_sex", "sex_at_birth", "gender", "sexe", "geschlecht")
_SITE_COLUMNS = ("site", "site_id", "site_name", "scan_site", "centre", "center", "institution")
_SESSION_AGE = re.compile(r"age[-_ ]?(?:at[-_ ])?ses(?:sion)?[-_ ]?(?!sion)([^\W_]+)", re.IGNORECASE)


def read_participants(path: Path, report: Report = warn) -> pd.DataFrame:
    """One row a person, or a person and session, with its JSON sidecar applied.

    The columns are participant_id (`sub-01`), session, age (years), sex (`male`, `female`) and site,
    then the table's others, as numbers where they are. What cannot be read is missing, and is reported.
    """
    return tidy(read_table(path), path, report)


def tidy(
    table: pd.DataFrame, source: Path, report: Report = warn, sidecar: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """`read_participants` for a table that `featurestore.tabular.read_table` has read from `source`."""
    sidecar = sidecar or read_json(source.with_suffix(".json"), report)
    table = _with_keys(table, source, report)
    plain = {column: re.sub(r"\s*[(\[].*|[ _]m[/_]f$", "", column, flags=re.I) for column in table.columns}
    ages = [column for column in table.columns if demographics.is_age_column(column)]
    age = find_column(ages, ["age"]) or next(iter(ages), None)
    sex_name = find_column(plain.values(), _SEX_COLUMNS)
    sex = next((column for column in plain if plain[column] == sex_name), None)
    site = find_column(table.columns, _SITE_COLUMNS)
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
    others = with_numbers(table.drop(columns=[*KEYS, *filter(None, (sex, site))]), hints=[age] if age else [])
    others = without_missing_codes(others.drop(columns=age or []), report)
    _report_stray_text(others, report)
    others = others.rename(columns={name: f"{name}_given" for name in (*STANDARD, "scan_id")})
    rows = pd.concat([pd.concat([standard, others], axis=1), *_session_ages(table, sidecar, report)])
    rows = rows.astype({"age": "float64"} | dict.fromkeys([*KEYS, "sex", "site"], "str"))
    return _merge_duplicates(rows.reset_index(drop=True), source, report)


def _with_keys(table: pd.DataFrame, source: Path, report: Report) -> pd.DataFrame:
    person, session = find_column(table.columns, ID_COLUMNS), find_column(table.columns, SESSION_COLUMNS)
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
    if session:
        sessions = table[session].map(names.session_label, na_action="ignore").astype("str").fillna(sessions)
    rest = table.drop(columns=list(filter(None, (person, session))))
    return rest.assign(participant_id=[f"sub-{found['sub']}" for found in entities], session=sessions)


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


def _report_stray_text(columns: pd.DataFrame, report: Report) -> None:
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


def join_rows(scans: pd.DataFrame, rows: pd.DataFrame, report: Report = warn) -> pd.DataFrame:
    """`scans` (by scan id, with participant_id and session) with the other columns of `rows`.

    A scan takes its session's row, then its person's. Scans with no row and rows with no scan are reported.
    """
    people = names.match_labels(scans["participant_id"], rows["participant_id"])
    lines: dict[str, dict[str, int]] = {}
    for line, (person, session) in enumerate(
        zip(rows["participant_id"], rows["session"].fillna(""), strict=True)
    ):
        lines.setdefault(person, {})[session] = line
    visits: dict[str, set[str]] = {}
    keys = list(zip(scans["participant_id"], scans["session"].fillna(""), strict=True))
    for person, session in keys:
        visits.setdefault(person, set()).add(session)
    found = {
        person: _lines_by_session(own, lines.get(people.get(person, ""), {}))
        for person, own in visits.items()
    }
    of_session = [found[person].get(session, -1) for person, session in keys]
    of_person = [found[person].get("", -1) for person, _ in keys]

    for scan_id, *matched in zip(scans.index, of_session, of_person, strict=True):
        if max(matched) < 0:
            report(Problem("warning", scan_id, "It has no row in the participants table.", "Add one."))
    used = {*of_session, *of_person}
    for person, own in lines.items():
        for session, line in own.items():
            if line not in used and (session or used.isdisjoint(own.values())):
                name = f"{person}_ses-{session}" if session else person
                report(
                    Problem(
                        "warning", name, "This row of the participants table has no scan.", "Check its id."
                    )
                )

    values = rows.drop(columns=KEYS).reset_index(drop=True)
    first, second = (values.reindex(chosen).set_axis(scans.index) for chosen in (of_session, of_person))
    return pd.concat([scans[KEYS], first.fillna(second)], axis=1)


def _lines_by_session(sessions: set[str], lines: dict[str, int]) -> dict[str, int]:
    """One person's rows by the sessions of their scans. A scan with no session takes a person's only row."""
    if sessions == {""} and len(lines) == 1:
        return {"": next(iter(lines.values()))}
    return {ours: lines[theirs] for ours, theirs in names.match_labels({*sessions, ""}, lines).items()}
