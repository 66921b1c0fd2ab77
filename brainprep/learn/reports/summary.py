"""What the command line says of a finished model."""

from pathlib import Path
from typing import Any

import pandas as pd

from brainprep.learn.evaluation.scores import COMPARATORS
from brainprep.learn.inputs.splits import TESTS
from brainprep.learn.layout import REPORT


def as_text(table: pd.DataFrame) -> str:
    return table.to_string(index=False, float_format="{:.3g}".format, na_rep="")


def scores(metrics: dict[str, Any]) -> pd.DataFrame:
    """One row for each test, with the headline figure, its interval, and those of the simpler models."""
    key, rows = "auc" if metrics["classes"] else "mae", []
    for test in filter(metrics.__contains__, TESTS):
        low, high = metrics[test]["intervals"][key]
        about = {"name": metrics["name"], "test": test, "n": metrics[test]["n"], "metric": key}
        others = {kind: metrics[kind][test][key] for kind in COMPARATORS if kind in metrics}
        rows.append(about | {"model": metrics[test][key], "low": low, "high": high} | others)
    return pd.DataFrame(rows)


def summary(metrics: dict[str, Any], folder: Path) -> str:
    table = scores(metrics)
    lines = [as_text(table)] if len(table) else []
    lines += [f"{name}: {value:.3g}" for name, value in metrics.get("probes", {}).items()]
    if own := metrics.get("representation"):
        lines.append(f"effective_rank: {own['effective_rank']:.3g} of {own['features']:.0f} features")
    lines += ["These scans are simulated."] * metrics["simulated"] + metrics["notes"]
    return "\n".join([*lines, f"Report: {folder / REPORT}"])
