"""Tables as people save them: any separator, Excel, a title above the header, decimal commas.

`read_table` gives text, so that ids keep their leading zeros; `with_numbers` then types the columns.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence, Set
from functools import lru_cache
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, CalamineWorkbook

from featurestore.errors import UsageError

ID_COLUMNS = (
    *("participant_id", "participant", "subject_id", "subject", "sub_id", "subj_id", "subj", "sub"),
    *("subject_code", "subject_number", "participant_number", "patient_id", "patient", "ptid", "eid", "id"),
)
MAX_BYTES = 1_000_000_000

_WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods"}
_SEPARATORS = "\t;,| "  # Rarest in ordinary text first: the earlier one wins a tie.
_HEADER_WITHIN_ROWS = 50
MISSING = {"", "n/a", "na", "n.a.", "nan", "null", "#n/a", "<na>", "-", "--", "\N{EM DASH}", ".", "?"}
MISSING |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
_SUMMARY_ROWS = {"total", "totals", "sum", "mean", "average", "median", "sd", "std"}

_GROUPS = r"[1-9]\d{0,2}(?:[%s' " "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}" r"]\d{3})+"
_WITH_POINT = rf"[+-]?(?:(?:\d+|{_GROUPS % ','})(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_WITH_COMMA = rf"[+-]?(?:\d+|{_GROUPS % '.'})(?:,\d+)?(?:[eE][+-]?\d+)?"
_CODE = r"0\d+|\d{16,}"  # As a number it would lose its zeros or its last digits.

Row = tuple[int, list[str]]


class Sheet(NamedTuple):
    columns: list[str]
    rows: dict[int, list[str | None]]  # by line number


@lru_cache(maxsize=4096)
def bare(name: str) -> str:
    """The name's letters, in lower case, and digits."""
    return re.sub(r"[\W_]", "", name.casefold())


def find_column(columns: Iterable[str], names: Sequence[str]) -> str | None:
    """The column called by the earliest of `names`, whatever its letter case, spaces and punctuation."""
    known = {bare(column): column for column in reversed(list(columns))}
    return next((known[name] for name in map(bare, names) if name in known), None)


def read_table(path: Path, key: Sequence[str] = ID_COLUMNS, missing: Set[str] = MISSING) -> pd.DataFrame:
    """A TSV, CSV or Excel table as text, indexed by line number. Empty and `n/a` cells are missing.

    The header is the first row that holds one of the names in `key`, or else the first full row.
    A second column called `x` becomes `x.2`, and closing rows such as `Total` are dropped.
    `missing` has the words, in lower case, that stand for no value.
    """
    columns, rows = read_sheet(path, key, missing)
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=columns, dtype="str")


def read_sheet(path: Path, key: Sequence[str] = ID_COLUMNS, missing: Set[str] = MISSING) -> Sheet:
    """`read_table` as plain lists, for when there are thousands of small tables."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over {MAX_BYTES / 1e9:g} GB.", "Is it the right file?")
        rows = _workbook_rows(path, key) if path.suffix.lower() in _WORKBOOKS else _text_rows(path, key)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text.", "Save it as 'CSV UTF-8' or as .xlsx.") from None
    except OSError as error:
        raise UsageError(f"Cannot read the table {path}: {error.strerror or error}.") from None
    except CalamineError as error:
        raise UsageError(f"Cannot read the workbook {path}: {error}.", "Save it again as .xlsx.") from None
    if not rows:
        raise UsageError(f"The table {path} is empty.")
    start = _named_header(rows, key)
    return _sheet(path, rows[_first_full_row(rows) if start is None else start :], missing)


def _filled(rows: Iterable[tuple[int, Iterable[str]]]) -> Iterable[Row]:
    stripped = ((line, [cell.strip() for cell in cells]) for line, cells in rows)
    return (row for row in stripped if any(row[1]))


def _workbook_rows(path: Path, key: Sequence[str]) -> list[Row]:
    """The first sheet that names a key column, or else the first that is not empty."""
    first: list[Row] = []
    with CalamineWorkbook.from_path(path) as workbook:
        for name in workbook.sheet_names:
            cells = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            rows = list(_filled(enumerate((map(_cell_text, row) for row in cells), 1)))
            if _named_header(rows, key) is not None:
                return rows
            first = first or rows
    return first


def _cell_text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _text_rows(path: Path, key: Sequence[str]) -> list[Row]:
    text = path.read_text(encoding="utf-8-sig")
    top = list(islice(filter(str.strip, io.StringIO(text)), _HEADER_WITHIN_ROWS))
    present = [mark for mark in _SEPARATORS if mark == "\t" or any(mark in line for line in top)]
    reader = csv.reader(())
    try:
        separator = max(present, key=lambda mark: _fit(top, mark, key)) if present[1:] else present[0]
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        return list(_filled((reader.line_num, cells) for cells in reader))
    except csv.Error as error:
        raise UsageError(
            f"Cannot read {path} at line {reader.line_num}: {error}.",
            "Look for an unmatched quote on or above that line.",
        ) from None


def _fit(lines: list[str], separator: str, key: Sequence[str]) -> tuple[bool, int]:
    """How well a separator explains a table: it sets a key column apart, and gives rows of one width."""
    rows = list(_filled(enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True))))
    start = _named_header(rows, key)
    widths = Counter(len(cells) for _, cells in rows[start:] if len(cells) > 1)
    if start is not None and len(rows[start][1]) == 1:
        return True, 0
    if separator == " ":  # Titles and names hold spaces too, so these must explain every row.
        return start is not None and len(widths) == 1 and widths.total() == len(rows) - start, len(widths)
    return start is not None, max(widths.values(), default=0)


def _named_header(rows: list[Row], key: Sequence[str]) -> int | None:
    """The fullest of the top rows that name a key column. A title may name one too, and so may a value."""
    names = set(map(bare, key))
    best, best_filled, fullest = None, 0, 0
    for i, (_, cells) in enumerate(rows[:_HEADER_WITHIN_ROWS]):
        filled = sum(map(bool, cells))
        is_data = 2 * fullest > filled and any(re.fullmatch(_WITH_POINT, cell) for cell in cells)
        if filled > best_filled and not is_data and any(c[:1].isalpha() and bare(c) in names for c in cells):
            best, best_filled = i, filled
        fullest = max(fullest, filled)
    return best


def _first_full_row(rows: list[Row]) -> int:
    counts = [1 + sum(map(bool, cells[1:])) for _, cells in rows[:_HEADER_WITHIN_ROWS]]
    usual = Counter(reversed(counts)).most_common(1)[0][0]
    return next(i for i, filled in enumerate(counts) if filled >= usual)


def _sheet(path: Path, rows: list[Row], missing: Set[str]) -> Sheet:
    (_, header), *body = rows
    while body and (bare(body[-1][1][0]) in _SUMMARY_ROWS or not bare("".join(body[-1][1]))):
        body.pop()
    width = len(header)
    body = [(line, cells + [""] * (width - len(cells))) for line, cells in body if cells != header]
    for line, cells in body:
        if any(cells[width:]):
            raise UsageError(
                f"Line {line} of {path} has {len(cells)} cells, but the header has {width}.",
                "Put quotes around values that hold the separator, such as a decimal comma.",
            )
    used = [i for i, name in enumerate(header) if name or any(cells[i] for _, cells in body)]
    columns = _distinct(" ".join(header[i].split()) or f"column_{i + 1}" for i in used)
    values = {line: [None if cells[i].lower() in missing else cells[i] for i in used] for line, cells in body}
    return Sheet(columns, values)


def _distinct(names: Iterable[str]) -> list[str]:
    columns: dict[str, None] = {}
    for name in names:
        numbered = chain([name], (f"{name}.{n}" for n in count(2)))
        columns[next(option for option in numbered if option not in columns)] = None
    return list(columns)


def with_numbers(
    table: pd.DataFrame, keep: Collection[str] = (), hints: Collection[str] = ()
) -> pd.DataFrame:
    """The table with each column that holds only numbers as float64, other than those in `keep`.

    `1,234` and `1.234` are read by the decimal mark that the rest of the column, or else of the table,
    shows. If nothing shows it, a point is a decimal mark and a comma is an error. The columns in `hints`
    help to show it, and stay text.
    """
    names = [name for name in table.columns if name not in keep]
    columns = [pa.array(table[name], pa.large_string(), from_pandas=True) for name in names]
    cells = pc.replace_substring(pa.chunked_array(columns, pa.large_string()), "\N{MINUS SIGN}", "-")

    def by_column(values: pa.ChunkedArray) -> np.ndarray:
        return np.asarray(values.to_numpy()).reshape(len(names), len(table))

    point, comma = by_column(_reading(cells, _WITH_POINT, ".")), by_column(_reading(cells, _WITH_COMMA, ","))
    no_point, no_comma = np.isnan(point), np.isnan(comma)
    words = (by_column(cells.is_valid()) & no_point & no_comma) | by_column(_matches(cells, _CODE))
    numeric = ~words.any(axis=1)
    # For each column, whether it proves a decimal point, and a decimal comma.
    marks = np.column_stack([(no_comma & ~no_point).any(axis=1), (no_point & ~no_comma).any(axis=1)])
    marks[~marks.any(axis=1)] = marks[numeric].any(axis=0)
    numeric &= ~np.isin(names, list(hints))
    points, commas = marks.T[:, :, None]
    ambiguous = numeric[:, None] & ~no_point & ~no_comma & (point != comma)
    undecided = ambiguous & (points == commas) & (points | by_column(_matches(cells, ".*,.*")))
    for column, row in np.argwhere(undecided)[:1]:
        name, line = names[column], table.index[row]
        raise UsageError(
            f"'{table[name].iloc[row]}' (column '{name}', line {line}) may have a decimal mark or a "
            "thousands separator.",
            "Save the numbers with decimal points and no thousands separators.",
        )
    values = np.where(no_point | (ambiguous & commas), comma, point)
    typed = {name: values[i] for i, name in enumerate(names) if numeric[i]}
    return pd.DataFrame({name: typed.get(name, table[name]) for name in table.columns}, index=table.index)


def _matches(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(False)


def _reading(cells: pa.ChunkedArray, pattern: str, mark: str) -> pa.ChunkedArray:
    """The cells as numbers with this decimal mark; null where they cannot be."""
    fitting = pc.if_else(_matches(cells, pattern), cells, None)
    digits = pc.replace_substring_regex(fitting, rf"^\+|[^\deE+\-{mark}]", "")
    return pc.replace_substring(digits, ",", ".").cast(pa.float64())
