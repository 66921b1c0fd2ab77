"""Columns of the participants table as text."""

import numpy as np
import pandas as pd


def as_labels(column: pd.Series) -> np.ndarray:
    """A column as text, in which 1, 1.0 and "1" are one label and a missing value is ""."""
    return np.asarray(column.convert_dtypes().astype("string").str.strip().fillna(""), str)
