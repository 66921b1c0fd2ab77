"""Importing a table with a row for each scan and a column for each region."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from brainprep.cohort import names
from brainprep.cohort.participants import KEYS, SESSION_COLUMNS, join_rows, tidy
from brainprep.cohort.problems import Problem, Report, ignore
from brainprep.importing import columns
from brainprep.importing.request import MAX_BRAIN_TO_TIV, Request, unreserved, with_participants
from featurestore import Feature, Writer, files
from featurestore.errors import UsageError
from featurestore.tabular import ID_COLUMNS, find_column, read_table, with_numbers

NAME = "table"
FEATURE = "regions"
RECIPE = {"engine": "imported table"}
_STATS2TABLE_ID = re.compile(r"[lr]h\.aparc.*|measure:.*", re.IGNORECASE)  # FreeSurfer's first header
_NUMBER_LIKE = "[-+\N{MINUS SIGN}]?[0-9.,][0-9.,' ]*([eE][-+]?[0-9]+)?"
_POSSIBLE_TIV_ML = (300, 4000)


def load(request: Request, writer: Writer) -> None:
    table = _read(request.source)
    scans = _identify(table, request.source)
    measured = _measured_columns(table, request)
    # Only the other columns go through `tidy`, so that no region is taken for an age or a site.
    own = tidy(table.drop(columns=measured), request.source, request.report)
    scans = with_participants(join_rows(scans, unreserved(own), ignore), request)
    values = _numbers(table, measured, request.source).set_axis(scans.index)
    qc = values[[name for name in measured if columns.is_quality(name)]]
    heads = [name for name in measured if find_column([name], columns.TIV_COLUMNS)]
    regions = values.drop(columns=[*qc, *heads])
    if regions.empty:
        raise UsageError(
            f"{request.source} has no numbers for regions.", "Name their columns with --regions."
        )
    scans = _with_tiv(scans, pd.concat([scans, values[heads]], axis="columns"), request.report)
    feature = _feature(regions, scans["tiv"].notna().any(), request.report)
    _check_tiv(regions, scans["tiv"], request.report)
    empty = regions.isna().all(axis="columns")
    for scan_id in regions.index[empty]:
        request.report(Problem("warning", scan_id, "Its row has no values, so it counts as failed."))
    writer.define(feature, RECIPE, replace=request.replace)
    origin = {"source": request.source.name}
    sha256 = files.sha256(request.source)
    for scan_id, row in zip(regions.index, regions.to_numpy(), strict=True):
        writer.put(FEATURE, scan_id, row, input_sha256=sha256, provenance=origin)
    outcome = {"status": np.where(empty, "failed", "ok"), "reason": empty.map({True: "Its row is empty."})}
    writer.set_scans(scans.assign(**outcome, imported_from=NAME), qc=qc)


def _read(source: Path) -> pd.DataFrame:
    table = read_table(source)
    if find_column(table.columns, ID_COLUMNS) is None and _STATS2TABLE_ID.fullmatch(table.columns[0]):
        table = table.rename(columns={table.columns[0]: "participant_id"})
    if twice := [name for name in table if f"{name}.2" in table and f"{name}.1" not in table]:
        if differing := [name for name in twice if not table[name].equals(table[f"{name}.2"])]:
            raise UsageError(f"{source} has two columns called '{differing[0]}'.", "Rename or remove one.")
        table = table.drop(columns=[f"{name}.2" for name in twice])
    if table.empty:
        raise UsageError(f"{source} has a header but no rows.")
    return table


def _identify(table: pd.DataFrame, source: Path) -> pd.DataFrame:
    person, session = find_column(table.columns, ID_COLUMNS), find_column(table.columns, SESSION_COLUMNS)
    if person is None:
        raise UsageError(
            f"{source} has no column of ids; its first columns are {', '.join(table.columns[:4])}.",
            "Call that column 'participant_id'.",
        )
    lines: dict[str, int] = {}
    found = []
    for line, text, visit in zip(table.index, table[person], table[session or person], strict=True):
        if pd.isna(text):
            raise UsageError(f"Line {line} of {source} has no participant.", "Fill it in, or delete the row.")
        entities = names.typed_entities(text)
        if session and pd.notna(visit):
            entities["ses"] = names.session_label(visit)
        scan = names.Scan.of(entities, source)
        if (first := lines.setdefault(scan.scan_id, line)) != line:
            raise UsageError(
                f"Lines {first} and {line} of {source} are both {scan.scan_id}.",
                "Keep one, or tell them apart in a 'session' column.",
            )
        found.append((scan.participant_id, scan.session))
    return pd.DataFrame(found, list(lines), KEYS, dtype="str")


def _measured_columns(table: pd.DataFrame, request: Request) -> list[str]:
    """Regions, TIV and quality metrics. A score or a diagnosis among them would leak into every model."""
    keys = [find_column(table.columns, ID_COLUMNS), find_column(table.columns, SESSION_COLUMNS)]
    rest = [name for name in table if name not in keys]
    extras = [name for name in rest if columns.is_quality(name) or find_column([name], columns.TIV_COLUMNS)]
    if request.regions is not None:
        try:
            return [name for name in rest if name in extras or re.search(request.regions, name)]
        except re.error as error:
            raise UsageError(f"--regions is not a regular expression: {error}.") from None
    named = [name for name in rest if name not in extras and columns.unit_of(name)]
    others = tidy(table.drop(columns=[*named, *extras]), request.source, ignore).columns
    described = [] if request.participants is None else read_table(request.participants).columns
    unknown = [
        name
        for name in rest
        if name in others.drop([*KEYS, "age", "sex", "site"])
        and not (columns.is_about_the_person(name) or find_column(described, [name]))
        and table[name].dropna().str.fullmatch(_NUMBER_LIKE).mean() > 0.5
    ]
    are_regions = len(unknown) > len(named)
    if unknown:
        message = (
            f"{_some(unknown)}: taken as {'regions' if are_regions else 'facts about people, not regions'}."
        )
        request.report(Problem("note", None, message, "If that is wrong, name the regions with --regions."))
    chosen = {*named, *extras, *(unknown if are_regions else ())}
    return [name for name in rest if name in chosen]


def _numbers(table: pd.DataFrame, measured: list[str], source: Path) -> pd.DataFrame:
    values = with_numbers(table)[measured]
    for name in values.select_dtypes(exclude="number"):
        cells = table[name].dropna()
        words = cells[pd.to_numeric(cells.str.replace(",", "."), errors="coerce").isna()]
        line, cell = next(iter((words if len(words) else cells).items()))
        raise UsageError(
            f"'{cell}' (column '{name}', line {line} of {source}) is not a plain number.",
            "Write n/a for a missing value.",
        )
    return values


def _with_tiv(scans: pd.DataFrame, candidates: pd.DataFrame, report: Report) -> pd.DataFrame:
    """TIV in ml. Litres, ml and mm^3 lie a thousand times apart, so the median tells which it is."""
    candidates = candidates.loc[:, ~candidates.columns.duplicated()].select_dtypes("number")
    name = find_column(candidates.dropna(axis="columns", how="all").columns, columns.TIV_COLUMNS)
    if name is None:
        return scans.assign(tiv=np.nan)
    given = candidates[name]
    tiv = given / min((0.001, 1, 1000), key=lambda per_ml: abs(given.median() / per_ml - 1500))
    possible = tiv.between(*_POSSIBLE_TIV_ML)
    for scan_id in tiv.index[tiv.notna() & ~possible]:
        report(
            Problem("warning", scan_id, "Its TIV cannot be a head's, so it is missing.", f"Check '{name}'.")
        )
    return scans.assign(tiv=tiv.where(possible), tiv_method=f"imported: {name}")


def _feature(regions: pd.DataFrame, has_tiv: bool, report: Report) -> Feature:
    units = [columns.unit_of(name) for name in regions]
    feature = Feature.table(FEATURE, list(regions), units)
    if unknown := [name for name, unit in zip(regions, units, strict=True) if not unit]:
        message = (
            f"{_some(unknown)}: the name gives no unit, so TIV adjustment leaves the values as they are."
        )
        report(Problem("note", None, message, "End a volume's name in _ml or _mm3."))
    if feature.volume_columns and not has_tiv:
        report(
            Problem("warning", None, "There is no TIV, so volumes are never adjusted.", "Add a 'tiv' column.")
        )
        units = [
            "" if name in feature.volume_columns else unit for name, unit in zip(regions, units, strict=True)
        ]
        return Feature.table(FEATURE, list(regions), units)
    return feature


def _check_tiv(regions: pd.DataFrame, tiv_ml: pd.Series, report: Report) -> None:
    if brain := find_column(regions.columns, ["BrainSegVol", "BrainSegVolNotVent"]):
        message = f"Its brain fills {MAX_BRAIN_TO_TIV:.0%} or more of its TIV, which is probably too small."
        for scan_id in tiv_ml.index[regions[brain] / 1000 >= MAX_BRAIN_TO_TIV * tiv_ml]:
            report(Problem("warning", scan_id, message, "Check its fit to the atlas, or leave it out."))


def _some(found: list[str]) -> str:
    return f"{len(found)} column(s) ({', '.join(found[:6])}{', ...' if found[6:] else ''})"
