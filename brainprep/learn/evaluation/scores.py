"""The scores of `metrics.json`, from a model's table of predictions."""

from typing import Any

import pandas as pd

from brainprep.learn.evaluation import metrics
from brainprep.learn.evaluation.sites import site_scores
from brainprep.learn.inputs.splits import TESTS
from brainprep.learn.inputs.target import Target

SITE_BASELINE = "site_baseline"
COMPARATORS = ("random", "linear", SITE_BASELINE, "baseline")


def prefixes_of(frame: pd.DataFrame) -> dict[str, str]:
    """The prefix of each model's columns. Ridge and logistic regression are their own linear companion."""
    present = {kind: f"{kind}_" for kind in COMPARATORS if f"{kind}_predicted" in frame}
    return {"model": "", "linear": ""} | present


def scores(target: Target, predictions: pd.DataFrame) -> dict[str, Any]:
    """Each test's scores, and under the name of each comparator the same of that."""
    key, prefixes = metrics.headline(target), prefixes_of(predictions)
    found: dict[str, dict[str, Any]] = {kind: {} for kind in prefixes}
    for test in TESTS:
        if (frame := predictions[predictions["split"] == test]).empty:
            continue
        scorers = {prefix: metrics.scorer(target, frame, prefix) for prefix in prefixes.values()}
        groups = metrics.groups_of(frame).to_numpy()
        samples = {prefix: metrics.bootstrap(score, groups) for prefix, score in scorers.items()}
        sizes = {"n": frame["scan_id"].nunique(), "people": frame["person"].nunique()}
        for kind, prefix in prefixes.items():
            intervals = {name: metrics.interval(column) for name, column in samples[prefix].items()}
            found[kind][test] = scorers[prefix](slice(None)) | sizes | {"intervals": intervals}
            if prefix:
                low, high, _ = metrics.paired_test(samples[""][key] - samples[prefix][key])
                found[kind][test]["model_minus_this"] = {key: [low, high]}
        own = found["model"][test]
        own["by_site"] = {str(site): site_scores(target, rows) for site, rows in frame.groupby("site")}
        own["by_seed"] = {
            str(seed): {key: scorers[""](rows)[key], "n": frame["scan_id"].iloc[rows].nunique()}
            for seed, rows in frame.groupby("seed").indices.items()
        }
        if target.classes and frame["true"].nunique() == 1:
            recognised = float((frame["predicted"] == frame["true"]).mean())
            own["only_class"] = {"name": frame["true"].iloc[0], "sensitivity": recognised}
    return found.pop("model") | found
