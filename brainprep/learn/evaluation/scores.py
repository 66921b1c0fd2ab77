"""The scores of `metrics.json`, from a model's table of predictions."""

from typing import Any

import pandas as pd

from brainprep.learn.evaluation import metrics
from brainprep.learn.inputs.splits import TESTS
from brainprep.learn.inputs.target import Target

SITE_BASELINE = "site_baseline"
COMPARATORS = ("random", "linear", SITE_BASELINE, "baseline")


def prefixes_of(frame: pd.DataFrame) -> dict[str, str]:
    """The prefix of each model's columns. Ridge and logistic regression are their own linear companion."""
    present = {kind: f"{kind}_" for kind in COMPARATORS if f"{kind}_predicted" in frame}
    return {"model": "", "linear": ""} | present


def groups_of(frame: pd.DataFrame) -> pd.Series:
    """What counts as one observation: a family where there are any, or else a person."""
    return frame["group" if "group" in frame else "person"]


def scores(target: Target, predictions: pd.DataFrame) -> dict[str, Any]:
    """Each test's scores, and under the name of each comparator the same of that."""
    key, prefixes = metrics.headline(target), prefixes_of(predictions)
    found: dict[str, dict[str, Any]] = {kind: {} for kind in prefixes}
    for test in TESTS:
        if (frame := predictions[predictions["split"] == test]).empty:
            continue
        scorers = {prefix: metrics.scorer(target, frame, prefix) for prefix in prefixes.values()}
        groups = groups_of(frame).to_numpy()
        samples = {prefix: metrics.bootstrap(score, groups) for prefix, score in scorers.items()}
        sizes = {"n": frame["scan_id"].nunique(), "people": frame["person"].nunique()}
        for kind, prefix in prefixes.items():
            intervals = {name: metrics.interval(column) for name, column in samples[prefix].items()}
            found[kind][test] = scorers[prefix](slice(None)) | sizes | {"intervals": intervals}
            if prefix:
                difference = metrics.interval(samples[""][key] - samples[prefix][key])
                found[kind][test]["model_minus_this"] = {key: difference}
        for column in ("site", "seed"):
            found["model"][test][f"by_{column}"] = {
                str(name): {key: scorers[""](rows)[key], "n": frame["scan_id"].iloc[rows].nunique()}
                for name, rows in frame.groupby(column).indices.items()
            }
    return found.pop("model") | found
