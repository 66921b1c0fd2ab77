"""The TSV and CSV files of an export. Text that a spreadsheet would run as a formula gets an apostrophe."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from featurestore.errors import UsageError

_MISSING = "n/a"
_NEEDS_GUARD = rf"[=+\-@\t\r']|{_MISSING}$"


def write(frame: pd.DataFrame, path: Path) -> None:
    guarded = frame.assign(**{name: guard(frame[name]) for name in frame.select_dtypes("string")})
    path.parent.mkdir(parents=True, exist_ok=True)
    header = guard(frame.columns.to_series()).tolist()
    guarded.to_csv(
        path, sep=_separator(path), index=False, header=header, na_rep=_MISSING, lineterminator="\n"
    )


def write_numbers(frame: pd.DataFrame, path: Path) -> None:
    """A CSV without text, many times faster than `write`. A missing value is an empty cell."""
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    pyarrow.csv.write_csv(table.rename_columns(guard(frame.columns.to_series()).tolist()), path)


def read(path: Path) -> pd.DataFrame:
    """The cells as text."""
    try:
        frame = pd.read_csv(
            path, sep=_separator(path), dtype="str", keep_default_na=False, na_values=["", _MISSING]
        )
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {error}.") from None
    if "participant_id" not in frame:
        raise UsageError(f"{path} has no column 'participant_id'.", "Use the file as it was downloaded.")
    frame.columns = frame.columns.str.removeprefix("'")
    return frame.apply(lambda column: column.str.removeprefix("'"))


def guard(text: pd.Series) -> pd.Series:
    return text.mask(text.str.match(_NEEDS_GUARD, na=False), "'" + text)


def _separator(path: Path) -> str:
    return "\t" if path.suffix == ".tsv" else ","
