"""Typed Parquet tables, sorted by `scan_id`, whose columns carry their units."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from featurestore.errors import UsageError
from featurestore.schema import Feature

SCAN_UNITS = {"age": "years", "tiv": "ml", "gmv": "ml", "wmv": "ml", "csfv": "ml", "tiv_long": "ml"}
SCAN_COLUMNS = {
    "participant_id": "string", "session": "string", "age": "float64", "sex": "string", "site": "string",
    "tiv": "float64", "gmv": "float64", "wmv": "float64", "csfv": "float64", "tiv_method": "string",
    "status": "string", "qc_pass": "bool", "reason": "string", "person": "string", "in_input": "bool",
}  # fmt: skip
INDEX_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("scan_id", "input_sha256", "provenance", "file", "sha256")]
)
_BLOCK_VALUES = 2**22  # larger blocks read no faster


def parquet_bytes(table: pa.Table) -> memoryview:
    """Measurements and checksums hardly compress, so they are stored plain, which reads fastest."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.sort_by("scan_id").combine_chunks(),
        sink,
        compression="none",
        use_dictionary=["provenance"],
        write_statistics=False,
        write_page_checksum=True,
    )
    return memoryview(sink.getvalue())


def without(table: pa.Table, scan_ids: Collection[str]) -> pa.Table:
    unwanted = pc.is_in(table["scan_id"], pa.array(list(scan_ids), table["scan_id"].type))
    return table.filter(pc.invert(unwanted))


def values_table(feature: Feature, scan_ids: Sequence[str], values: np.ndarray) -> pa.Table:
    """A table of a feature's columns. NaN becomes null, which SQL and Polars skip as pandas skips NaN."""
    columns = [pa.array(column, from_pandas=True) for column in np.ascontiguousarray(values.T, feature.dtype)]
    table = pa.table([pa.array(scan_ids, pa.string()), *columns], names=["scan_id", *feature.columns])
    return _with_units(table, dict(zip(feature.columns, feature.units, strict=True)))


def aligned_values(
    read: Callable[[list[str]], pa.Table], columns: Sequence[str], scan_ids: pd.Index, dtype: str
) -> np.ndarray:
    """The numbers in `columns`, with one row for each of `scan_ids`; NaN where the table has none.

    Columns are read in blocks, so that the whole table is in memory only once.
    """
    stored = ids_of(read(["scan_id"]))
    rows = stored.get_indexer(scan_ids)
    values = np.empty((len(columns), len(rows)), dtype)
    width = max(1, _BLOCK_VALUES // max(1, len(stored)))

    def fill(start: int) -> None:
        block = read(list(columns[start : start + width]))
        for target, column in zip(values[start:], block.columns, strict=False):
            column.to_numpy().take(rows, out=target, mode="clip")

    with ThreadPoolExecutor(min(pa.cpu_count(), 8)) as pool:
        list(pool.map(fill, range(0, len(columns) if len(stored) else 0, width)))
    values[:, rows < 0] = np.nan
    return values.T


def ids_of(table: pa.Table) -> pd.Index:
    return pd.Index(table["scan_id"].to_pandas(), name="scan_id")


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Flags are plain booleans unless one is missing."""
    frame = table.to_pandas()
    partial = [f.name for f in table.schema if pa.types.is_boolean(f.type) and table[f.name].null_count]
    for name in partial:
        frame[name] = frame[name].astype("boolean")
    return frame


def from_frame(frame: pd.DataFrame, units: Mapping[str, str]) -> pa.Table:
    """The same values give the same types, whichever pandas dtype held them."""
    table = pa.table({str(name): _column(frame[name]) for name in frame})
    return _with_units(table, units)


def _column(values: pd.Series) -> pa.Array:
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # numbers in some rows and words in others
        column = pa.array(values.astype("string"))
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    is_text = pa.types.is_large_string(column.type) or pa.types.is_null(column.type)
    return column.cast(pa.string()) if is_text else column


def _with_units(table: pa.Table, units: Mapping[str, str]) -> pa.Table:
    fields = [f.with_metadata({"unit": units[f.name]}) if units.get(f.name) else f for f in table.schema]
    return pa.table(table.columns, schema=pa.schema(fields))


def with_id_column(frame: pd.DataFrame, what: str, *, unique: bool = True) -> pd.DataFrame:
    """`frame` with `scan_id` as its first column, taken from the index if it is not a column."""
    if "scan_id" not in frame:
        frame = frame.rename_axis("scan_id").reset_index()
    ids = frame["scan_id"]
    if len(ids) and (ids.isna().any() or pd.api.types.infer_dtype(ids.to_numpy()) != "string"):
        raise UsageError(f"Each row of the {what} table needs a text `scan_id`, as a column or as the index.")
    if unique and ids.duplicated().any():
        raise UsageError(f"The {what} table has '{ids[ids.duplicated()].iloc[0]}' more than once.")
    order = ["scan_id", *frame.columns.drop("scan_id")]
    return frame[order].assign(scan_id=ids.astype("string")).reset_index(drop=True)


def typed_scans(frame: pd.DataFrame) -> pd.DataFrame:
    """The scans table with every standard column, in its type, before the user's own."""
    frame = frame.reindex(columns=list(dict.fromkeys(["scan_id", *SCAN_COLUMNS, *frame])))
    flags = {name: "boolean" for name in frame if str(name).startswith("qc_pass") or name == "in_input"}
    present = frame.dtypes.to_dict()
    for name, dtype in (SCAN_COLUMNS | flags).items():
        try:
            if present[name] != pd.api.types.pandas_dtype(dtype):
                frame[name] = frame[name].astype(dtype)
        except (TypeError, ValueError) as error:
            raise UsageError(f"The scans' column '{name}' must be {dtype}: {error}.") from error
    frame["participant_id"] = frame["participant_id"].fillna(frame["scan_id"])
    frame["status"] = frame["status"].fillna("ok")
    defaults = {"person": frame["participant_id"], "qc_pass": frame["status"] == "ok", "in_input": True}
    return frame.fillna(defaults)


def upsert(old: pd.DataFrame, new: pd.DataFrame, replaced: Collection[str]) -> pd.DataFrame:
    """`new`, and the rows of `old` that are not `replaced`. A column that neither fills any more goes."""
    kept = old[~old["scan_id"].isin(replaced)].dropna(axis="columns", how="all")
    return pd.concat([new, kept], ignore_index=True) if len(kept) else new
