"""Several trained models side by side."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from brainprep.learn.layout import IMPORTANCE, METRICS, read_json
from brainprep.learn.model import read_card
from brainprep.learn.splits import TESTS


def scores(folders: Sequence[Path]) -> pd.DataFrame:
    """One row for each model and test, with the headline figure and its interval."""
    rows = []
    for folder in folders:
        read_card(folder)
        metrics = read_json(folder / METRICS)
        key = "auc" if metrics["classes"] else "mae"
        for test in filter(metrics.__contains__, TESTS):
            low, high = metrics[test]["intervals"][key]
            others = {kind: metrics[kind][test][key] for kind in ("linear", "baseline")}
            about = {"name": metrics["name"], "test": test, "n": metrics[test]["n"], "metric": key}
            rows.append(about | {"model": metrics[test][key], "low": low, "high": high} | others)
    return pd.DataFrame(rows)


def agreement(folders: Sequence[Path]) -> pd.DataFrame:
    """Correlations between the importance maps of the models that have them, over the regions they share."""
    files = [folder / IMPORTANCE for folder in folders if (folder / IMPORTANCE).exists()]
    maps = [
        pd.read_parquet(file)
        .set_index("region")[["gradient", "occlusion"]]
        .add_prefix(f"{file.parent.name} ")
        for file in files
    ]
    return pd.concat(maps, axis=1).corr() if maps else pd.DataFrame()
