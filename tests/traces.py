"""Searching all that an OUTPUT holds."""

import numpy as np
import pandas as pd


def mentions(output, *words):
    """The files whose name or content has one of the words. Compressed tables and arrays are unpacked."""
    found = []
    for path in output.rglob("*"):
        text = str(path.relative_to(output))
        if path.suffix == ".parquet":
            table = pd.read_parquet(path)
            text += table.to_csv() + str(table.attrs)
        elif path.suffix == ".npz":
            text += str([array.tolist() for array in np.load(path).values() if array.dtype.kind == "U"])
        elif path.is_file():
            text += path.read_bytes().decode("latin-1")
        if any(word in text for word in words):
            found.append(str(path.relative_to(output)))
    return found
