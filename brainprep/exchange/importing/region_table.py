"""Reading a table with a row for each scan and a column for each region."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from brainprep.cohort.missing_codes import without_missing_codes
from brainprep.cohort.participants import KEYS, STANDARD, tidy
from brainprep.cohort.problems import Problem, Report, ignore
from brainprep.cohort.roster import Roster
from brainprep.engines.imported.request import ImportOptions, unreserved
from brainprep.exchange.importing import columns, formats
from brainprep.exchange.importing.formats import Format
from brainprep.exchange.importing.table_ids import identify_rows
from featurestore.errors import UsageError
from featurestore.tabular import ID_COLUMNS, bare, find_column, read_table, with_numbers

_NUMBER_LIKE = "[-+\N{MINUS SIGN}]?[0-9.,][0-9.,' ]*([eE][-+]?[0-9]+)?"
_FULL_NAME = r"[^\W\d_]+,?( [^\W\d_]+)+"
_WHICH_REGIONS = (
    "Name the regions with --regions PATTERN, such as --regions '^(left|right)_'. "
    "A score among them would leak into every model."
)


@dataclass(frozen=True)
class RegionTable:
    """The table's columns by kind. Each frame is by scan id, and its missing values are NaN."""

    format: Format
    people: pd.DataFrame  # participant_id, session, and the facts about them
    regions: pd.DataFrame
    head_sizes: pd.DataFrame  # the columns that may be TIV
    qc: pd.DataFrame


def read_region_table(request: ImportOptions) -> RegionTable:
    """Read `request.source`."""
    source, report = request.source, request.report
    table = _read(source)
    table_format = Format.of(table.columns, source)
    table = _with_id_column(table, source)
    scans, keys = identify_rows(table, request)
    rest = [name for name in table if name not in keys]
    qc = [name for name in rest if columns.is_quality(name)]
    heads = [name for name in rest if find_column([name], columns.TIV_COLUMNS)]
    regions = _region_columns(table.drop(columns=[*qc, *heads]), keys, table_format, request)
    if not regions:
        raise UsageError(f"{source} has no numbers for regions.", "Name their columns with --regions.")
    measured = [*regions, *heads, *qc]
    # Only the other columns go through `tidy`, so that no region is taken for an age or a site.
    facts = table[[name for name in rest if name not in measured]]
    ids = {key: scans[key].to_numpy() for key in KEYS}
    rows = tidy(facts.assign(**ids), source, report, keep=request.options.keep_columns)
    people = Roster(scans).join(unreserved(rows), ignore)
    values = _numbers(table, measured, source).set_axis(scans.index)
    sizes = [*heads, *(name for name, unit in table_format.units(values[regions]).items() if unit != "1")]
    values = without_missing_codes(values, report, never_negative=sizes)
    found = _without_zeros(values[regions], table_format, report).add_suffix(table_format.suffix)
    return RegionTable(table_format, people, found, values[heads], values[qc])


def _read(source: Path) -> pd.DataFrame:
    table = read_table(source)
    if twice := [name for name in table if f"{name}.2" in table and f"{name}.1" not in table]:
        if differing := [name for name in twice if not table[name].equals(table[f"{name}.2"])]:
            raise UsageError(f"{source} has two columns called '{differing[0]}'.", "Rename or remove one.")
        table = table.drop(columns=[f"{name}.2" for name in twice])
    if table.empty:
        raise UsageError(f"{source} has a header but no rows.")
    if find_column(table.columns, ["general white matter"]):
        raise UsageError(f"{source} holds SynthSeg's QC scores.", "Import the table that its --vol writes.")
    first = table.columns[0]
    if (
        first in formats.stats2table_ids(table.columns)
        and table[first].fillna("").map(columns.is_region).mean() > 0.5
    ):
        return table.set_index(first).T.rename_axis(index=first, columns=None).reset_index()  # --transpose
    return table


def _with_id_column(table: pd.DataFrame, source: Path) -> pd.DataFrame:
    """The table with one column of ids, under one of the usual headers."""
    person = find_column(table.columns, ID_COLUMNS)
    own = formats.own_id_column(table.columns)
    if not person and (not own or table[own].str.fullmatch(_FULL_NAME).mean() > 0.5):
        raise UsageError(
            f"{source} has no column of ids; its first columns are {', '.join(table.columns[:4])}.",
            "Call that column 'participant_id'.",
        )
    pasted = formats.stats2table_ids(table.columns)
    if out_of_step := [name for name in pasted[1:] if not table[name].equals(table[pasted[0]])]:
        raise UsageError(
            f"'{pasted[0]}' and '{out_of_step[0]}' of {source} do not list the people in the same order.",
            "Import the tables one after the other, which joins them by id.",
        )
    if not person:
        table = table.rename(columns={own: "participant_id"})
    return table.drop(columns=pasted, errors="ignore")


def _region_columns(
    table: pd.DataFrame, keys: list[str], table_format: Format, request: ImportOptions
) -> list[str]:
    """Those that are known to be regions. A score or a diagnosis among them would leak into every model."""
    rest = [name for name in table if name not in keys]
    if request.regions is not None:
        try:
            return [name for name in rest if re.search(request.regions, name)]
        except re.error as error:
            raise UsageError(f"--regions is not a regular expression: {error}.") from None
    possible = [name for name in rest if not columns.is_about_the_person(name)]
    known = [name for name in possible if table_format.is_region(name)]
    others = _other_numbers(table.drop(columns=known), request)
    unknown = [name for name in others if name in possible]
    # `a_ml` and `b_ml` are regions in a table of their own. Beside known ones, `intake_ml` may be anything.
    known += [
        name for name in unknown if columns.states_a_size(name) and (not known or columns.has_a_side(name))
    ]
    regions = [name for name in rest if name in known]
    if unclear := _unclear([name for name in unknown if name not in regions], regions, table.columns):
        raise UsageError(
            f"It is unclear whether {some(unclear)} of {request.source} are regions.", _WHICH_REGIONS
        )
    if facts := [name for name in others if name not in regions]:
        message = f"{some(facts)}: taken as participant columns, not regions."
        request.report(Problem("note", None, message, "If that is wrong, name the regions with --regions."))
    return regions


def _other_numbers(table: pd.DataFrame, request: ImportOptions) -> list[str]:
    """The columns of numbers that are not an id, age, sex or site, and not in the participants table."""
    described = set(map(bare, [] if request.participants is None else read_table(request.participants)))
    others = tidy(table, request.source, ignore).columns.drop(STANDARD)
    return [
        name
        for name in table
        if name in others
        and bare(name) not in described
        and table[name].dropna().str.fullmatch(_NUMBER_LIKE).mean() > 0.5
    ]


def _unclear(unknown: list[str], regions: list[str], header: pd.Index) -> list[str]:
    """The unknown columns if they are the most, or else those that look like regions or lie among them."""
    if len(unknown) > len(regions) or not regions:
        return unknown
    among = header[header.get_loc(regions[0]) : header.get_loc(regions[-1])]
    return [
        name for name in unknown if name in among or columns.states_a_size(name) or columns.has_a_side(name)
    ]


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


def _without_zeros(regions: pd.DataFrame, table_format: Format, report: Report) -> pd.DataFrame:
    """In a column with negative values, such as residuals, 0 is a value like any other."""
    units = table_format.units(regions)
    strict = pd.Series([table_format.cannot_be_zero(*column) for column in units.items()], regions.columns)
    absent = regions.eq(0) & (strict & ~regions.lt(0).any())
    if count := int(absent.sum().sum()):
        where = some(list(regions.columns[absent.any()]))
        report(
            Problem("note", None, f"{count} value(s) of 0 in {where} were not measured, so they are missing.")
        )
    return regions.mask(absent)


def some(found: list[str]) -> str:
    return f"{len(found)} column(s) ({', '.join(found[:6])}{', ...' if len(found) > 6 else ''})"
