"""A test's headline score at each site."""

from typing import Any

import numpy as np
import pandas as pd

from brainprep.learn.evaluation import metrics
from brainprep.learn.inputs.target import Target

FEWEST_FOR_INTERVAL = 5  # people or families, of each class where there are classes
_RESAMPLES_AT_ONCE = 100


def site_scores(target: Target, frame: pd.DataFrame) -> dict[str, Any]:
    """Of one site's predictions. They are pooled over folds, as a fold has too few of them to rank."""
    key, groups = metrics.headline(target), metrics.groups_of(frame)
    found: dict[str, Any] = {"n": frame["scan_id"].nunique(), "people": frame["person"].nunique()}
    fewest = groups.nunique()
    if target.classes:
        counts = frame.groupby("true")["person"].nunique()
        found["classes"] = {label: int(counts.get(label, 0)) for label in target.classes}
        if len(counts) < 2:
            return found | {key: np.nan, "reason": f"one class only ({counts.index[0]})"}
        fewest = groups.groupby(frame["true"]).nunique().min()
    found[key] = float(_weighted_score(target, frame, np.ones((1, len(frame))))[0])
    if fewest < FEWEST_FOR_INTERVAL:
        whom = "people in a class" if target.classes else "people"
        return found | {"reason": f"no interval: under {FEWEST_FOR_INTERVAL} {whom}"}
    names, group = np.unique(groups, return_inverse=True)
    draws = np.random.default_rng(0).multinomial(len(names), [1 / len(names)] * len(names), metrics.RESAMPLES)
    parts = np.array_split(draws, metrics.RESAMPLES // _RESAMPLES_AT_ONCE if len(frame) > 1000 else 1)
    samples = np.concatenate([_weighted_score(target, frame, part[:, group]) for part in parts])
    return found | {"interval": metrics.interval(pd.Series(samples))}


def _weighted_score(target: Target, frame: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
    """MAE, or AUC averaged over seeds and classes, for each row of `weights`."""
    y, prediction = target.encode(frame["true"]), target.from_columns(frame)
    if not target.classes:
        return np.asarray(weights @ np.abs(prediction[:, 0] - y) / weights.sum(1))
    labels = [1] if len(target.classes) == 2 else np.unique(y).astype(int).tolist()
    areas = [
        _weighted_auc(y[rows] == label, prediction[rows, label], weights[:, rows])
        for rows in frame.groupby("seed").indices.values()
        for label in labels
    ]
    return np.asarray(np.mean(areas, axis=0))


def _weighted_auc(is_member: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(scores)
    starts = np.unique(scores[order], return_index=True)[1]
    members, others = (
        np.add.reduceat(weights[:, order] * side[order], starts, axis=1) for side in (is_member, ~is_member)
    )
    pairs = members.sum(1) * others.sum(1)
    ranked_right = (members * (others.cumsum(1) - others / 2)).sum(1)
    return np.asarray(ranked_right / np.where(pairs > 0, pairs, np.nan))
