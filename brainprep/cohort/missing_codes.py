"""Numbers such as -9999 and 999, which many studies write where a value is missing."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from brainprep.cohort.problems import Problem, Report

_LONG_CODES = [
    *(int(digit * length) for digit in "6789" for length in range(3, 10)),
    *(int("9" * length + last) for last in "5678" for length in range(2, 9)),
    *(999.9, 999.99, 9999.9, 9999.99),
]
_SHORT_CODES = [99, 99.9, 99.99]
_RARE_CODES = [77, 88, 97, 98]  # One such value may well be an outlier, so these count only if repeated.
_CODES = [-1, -9, *(sign * code for code in _LONG_CODES + _SHORT_CODES + _RARE_CODES for sign in (1, -1))]
_CODE_AMONG_WORDS = r"-9{3,}(?:[.,]0+)?"

# How many times the largest other value a code must be. A few values say little about their range,
# and a column with negative values, such as Euler numbers, may have a long tail below them.
_FEW_VALUES = 5
_FACTOR, _FACTOR_IF_SIGNED, _FACTOR_IF_FEW = 2.5, 5, 10
_SD_BELOW_RANGE = 3
_LOWEST_BESIDE_MINUS_ONE = 10  # Nearer to zero, -1 is a change, an index or a group's code.


def without_missing_codes(
    table: pd.DataFrame, report: Report, never_negative: Collection[str] = ()
) -> pd.DataFrame:
    """The typed table with its missing-value codes as NaN, and a note that counts them.

    In the columns that are `never_negative`, such as thicknesses, a negative code needs no distance.
    """
    found = {name: _codes_in(table[name], name in never_negative) for name in table}
    found = {name: is_code for name, is_code in found.items() if is_code.any()}
    if not found:
        return table
    counts = [
        f"{name} ({count} of {code if isinstance(code, str) else format(code, '.10g')})"
        for name, is_code in found.items()
        for code, count in table[name][is_code].value_counts().items()
    ]
    total = sum(is_code.sum() for is_code in found.values())
    listing = ", ".join(counts[:8]) + (", ..." if len(counts) > 8 else "")
    message = f"{total} value(s) are missing-value codes, so they are missing: {listing}."
    report(Problem("note", None, message))
    return table.mask(pd.DataFrame(found, table.index).reindex(columns=table.columns, fill_value=False))


def _codes_in(column: pd.Series, never_negative: bool) -> np.ndarray:
    if pd.api.types.is_string_dtype(column):
        return np.asarray(column.str.fullmatch(_CODE_AMONG_WORDS, na=False), bool)
    if not pd.api.types.is_float_dtype(column):
        return np.zeros(len(column), bool)
    values = column.to_numpy()
    suspect = np.isin(values, _CODES)
    others = values[~suspect & np.isfinite(values)]
    codes, counts = np.unique(values[suspect], return_counts=True)
    missing = [
        code
        for code, count in zip(codes, counts, strict=True)
        if (count > 1 or abs(code) not in _RARE_CODES) and _is_far_outside(code, others, never_negative)
    ]
    return np.isin(values, missing)


def _is_far_outside(code: float, others: np.ndarray, never_negative: bool) -> bool:
    signed = (others < 0).any()
    if code < 0 and not signed and (never_negative or -code in _LONG_CODES):
        return True
    if not len(others):
        return False
    if code == -1:
        return others.min() >= _LOWEST_BESIDE_MINUS_ONE and _is_far_below(code, others)
    if code < 0 and not signed:
        return _is_far_below(code, others)
    factor = _FACTOR_IF_FEW if len(others) < _FEW_VALUES else _FACTOR_IF_SIGNED if signed else _FACTOR
    return bool(abs(code) >= factor * np.abs(others).max())


def _is_far_below(code: float, others: np.ndarray) -> bool:
    if len(others) < _FEW_VALUES and code > -99:
        return False
    return bool(others.min() - code > _SD_BELOW_RANGE * others.std())
