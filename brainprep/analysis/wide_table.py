"""`brainprep table`: one wide file of participants' columns, QC and features, with a data dictionary."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import xlsxwriter

from brainprep.analysis.folders import dictionary_of
from brainprep.analysis.selection import matching
from brainprep.analysis.settings import Table
from brainprep.settings import checked
from featurestore import Store
from featurestore.errors import UsageError
from featurestore.files import atomic, write_text
from featurestore.identifiers import without_identifiers
from featurestore.manifest import Location, canonical
from featurestore.openbhb.sheets import guard
from featurestore.schema import LONG
from featurestore.tables import SCAN_UNITS
from featurestore.tiv import REFERENCE_TIV_ML
from qc.pages import as_csv
from qc.rules import METRICS

FORMATS = (".csv", ".tsv", ".xlsx", ".parquet")
_LONGEST_NAME = 64  # SPSS's limit
_EXCEL_COLUMNS = 16_384
_RESERVED = {
    *("all", "and", "by", "eq", "ge", "gt", "le", "lt", "ne", "not", "or", "to", "with"),  # SPSS
    *("if", "else", "repeat", "while", "function", "for", "in", "next", "break"),  # R
    *("true", "false", "null", "inf", "nan", "na"),
}
_KEYS = ("scan_id", "participant_id", "session")


def write_table(output: Location, file: Location, **settings: Any) -> pd.DataFrame:
    """Write a row for each scan that passed QC, and `FILE.dictionary.csv` beside it. Returns the rows.

    Parameters
    ----------
    output
        An OUTPUT folder or a store.
    file
        It ends in .csv, .tsv, .xlsx or .parquet. Only a table that this call wrote earlier is replaced.
    **settings
        `features` (every table by default), `columns`, `query`, `tiv`, `include` and `keep_columns`.

    Examples
    --------
    >>> rows = write_table("OUTPUT", "volumes.csv", features="structures", columns="age, *hippocampus")
    >>> rows.columns[-3:].tolist()
    ['age', 'left_hippocampus', 'right_hippocampus']
    """
    chosen = checked(Table, settings | {"file": Path(file).expanduser()})
    path, suffix = chosen.file, chosen.file.suffix.lower()
    if suffix not in FORMATS:
        raise UsageError(f"{path.name} has no format that can be written.", f"Use {', '.join(FORMATS)}.")
    if path.exists() and not dictionary_of(path).exists():
        raise UsageError(f"{path} exists, and is not a table that brainprep wrote.", "Choose another name.")
    store = Store(output, include=chosen.include, features=chosen.features).select(chosen.query)
    table, dictionary = _gathered(store, chosen)
    if suffix == ".xlsx" and len(dictionary) > _EXCEL_COLUMNS:
        raise UsageError(f"Excel holds {_EXCEL_COLUMNS:,} columns.", "Choose fewer, or another format.")
    with atomic(path) as partial:
        if suffix == ".parquet":
            table.to_parquet(partial, index=False)
        elif suffix == ".xlsx":
            _write_workbook(partial, {"data": table, "dictionary": dictionary})
        else:
            _write_text_table(table, partial)
        write_text(dictionary_of(path), as_csv(dictionary))
    return table


def _gathered(store: Store, chosen: Table) -> tuple[pd.DataFrame, pd.DataFrame]:
    scans, _ = without_identifiers(store.scans, keep=[*chosen.keep_columns, "reason"])
    parts = [
        scans.rename_axis(None).assign(scan_id=scans.index)[["scan_id", *scans]],
        store.qc.add_prefix("qc_"),
    ]
    entries = [{"name": name, "source": "scans", "unit": SCAN_UNITS.get(name)} for name in parts[0]]
    entries += [
        {
            "name": f"qc_{name}",
            "source": "qc",
            "description": METRICS[name].meaning if name in METRICS else None,
        }
        for name in store.qc
    ]
    for name in chosen.features or [name for name, f in store.features.items() if f.kind == "table"]:
        parts.append(store.table(name, tiv=chosen.tiv))
        entries += _feature_entries(store, name, chosen.tiv)
    table, dictionary = pd.concat(parts, axis="columns"), pd.DataFrame(entries)
    dictionary.insert(0, "column", safe_names(dictionary["name"]))
    if chosen.columns:
        wanted = [*_KEYS, *matching([*dictionary["name"], *dictionary["column"]], chosen.columns)]
        dictionary = dictionary[dictionary["name"].isin(wanted) | dictionary["column"].isin(wanted)]
    table = table.iloc[:, dictionary.index].set_axis(dictionary["column"].tolist(), axis="columns")
    fields = ["column", "name", "source", "unit", "scaling", "description", "recipe"]
    return table.reset_index(drop=True), dictionary.reindex(columns=fields).astype("str")


def _feature_entries(store: Store, name: str, tiv: str) -> Iterator[dict[str, Any]]:
    feature, recipe = store.feature(name), canonical(store.recipe(name))
    scaled = set(feature.volume_columns if tiv == "proportion" else ())
    for column, unit in zip(feature.columns, feature.units, strict=True):
        scaling = f"x {REFERENCE_TIV_ML:g} ml / {feature.tiv_column}" if column in scaled else "none"
        own = column + LONG if name.endswith(LONG) else column
        yield {"name": own, "source": name, "unit": unit or None, "scaling": scaling, "recipe": recipe}


def safe_names(names: Iterable[str]) -> list[str]:
    """Names that R and SPSS take as they are, and that differ in more than letter case."""
    taken: dict[str, str] = {}
    for name in names:
        letters = (
            unicodedata.normalize("NFKD", name.replace("^-", "_minus")).encode("ascii", "ignore").decode()
        )
        stem = "_".join(re.findall("[A-Za-z0-9]+", letters.replace("^", "")))
        if not stem[:1].isalpha() or stem.lower() in _RESERVED:
            stem = f"x_{stem}"
        safe, number = stem[:_LONGEST_NAME].rstrip("_"), 1
        while safe.lower() in taken:
            number += 1
            safe = f"{stem[: _LONGEST_NAME - 6].rstrip('_')}_{number}"
        taken[safe.lower()] = safe
    return list(taken.values())


def _write_text_table(table: pd.DataFrame, path: Path) -> None:
    """Text is quoted, and gets an apostrophe if a spreadsheet would run it. A missing value is empty."""
    guarded = table.assign(**{name: guard(table[name]) for name in table.select_dtypes("string")})
    options = pyarrow.csv.WriteOptions(delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
    pyarrow.csv.write_csv(pa.Table.from_pandas(guarded, preserve_index=False), path, options)


def _write_workbook(path: Path, tables: dict[str, pd.DataFrame]) -> None:
    """Row by row, so that memory stays flat. Text is written as text, whatever it looks like."""
    with xlsxwriter.Workbook(path, {"constant_memory": True, "nan_inf_to_errors": True}) as workbook:
        for title, table in tables.items():
            sheet = workbook.add_worksheet(title)
            sheet.add_write_handler(str, lambda page, *cell: page.write_string(*cell))
            sheet.write_row(0, 0, table.columns.tolist())
            sheet.freeze_panes(1, 1)
            for number, row in enumerate(table.astype(object).where(table.notna(), None).to_numpy(), 1):
                sheet.write_row(number, 0, row.tolist())
