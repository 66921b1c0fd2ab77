"""Numbers as a page shows them."""

import numpy as np
import pandas as pd

_ROUNDING_ERROR = 1e-12


def number(value: float | None) -> str:
    """Three significant digits, and never an exponent."""
    if value is None or not np.isfinite(value):
        return "n/a"
    if abs(value) < _ROUNDING_ERROR:
        return "0"
    decimals = 2 - int(np.floor(np.log10(abs(float(f"{value:.3g}")))))
    return f"{value:.{max(decimals, 0)}f}"


def span(low: float | None, high: float | None) -> str:
    return "" if pd.isna(low) else f"{number(low)} to {number(high)}"
