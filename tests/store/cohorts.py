"""Small simulated stores whose values say which scan they belong to."""

import numpy as np
import pandas as pd

from featurestore import FEATURES, Feature, Writer
from featurestore.grids import Grid
from tests.folders import bytes_in

RECIPE = {"engine": "simulated", "template": "none", "warp": {"steps": 20}}
GRID = Grid((4, 5, 6), np.array([[-2.0, 0, 0, 3], [0, 2, 0, -4], [0, 0, 2, -5], [0, 0, 0, 1]]))
SMALL = Feature.volume("small", GRID, "GM", "ml/ml", stream="vbm")
PAIR = Feature.table("pair", ["volume", "thickness"], ["ml", "mm"])


def name(number):
    return f"sub-{number:02}"


def values_of(feature, number):
    return number + np.linspace(0, 0.5, np.prod(feature.shape), dtype=feature.dtype).reshape(feature.shape)


def scans_of(numbers, **columns):
    rows = [
        {"age": 20.0 + n, "sex": ("female", "male")[n % 2], "site": "ABC"[n % 3], "tiv": 1200.0 + 50 * n}
        for n in numbers
    ]
    return pd.DataFrame(rows, index=pd.Index([name(n) for n in numbers], dtype="str")).assign(**columns)


def put(writer, numbers, features=(SMALL, PAIR), recipe=RECIPE, offset=0):
    for feature in (FEATURES.get(f, f) for f in features):
        writer.define(feature, recipe)
        for n in numbers:
            values = values_of(feature, n + offset)
            writer.put(feature.name, name(n), values, input_sha256=f"{n + offset:064}", provenance={"n": n})


def write(path, numbers, features=(SMALL, PAIR), recipe=RECIPE, offset=0, **columns):
    with Writer(path) as writer:
        put(writer, numbers, features, recipe, offset)
        scans = scans_of(numbers, **columns)
        writer.set_scans(scans, qc=scans[["age"]].rename(columns={"age": "ncr"}) / 10)
    return path


def contents(folder):
    return bytes_in(folder, "[!.]*")
