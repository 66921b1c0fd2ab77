"""Accuracy and calibration, with intervals from resampling people.

An interval scores a thousand resamples, and scikit-learn's metrics take over ten times as long for each
(`benchmarks.learn_speed scores`). The tests check these against it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import erf
from scipy.stats import rankdata

from brainprep.learn.inputs.target import Target

RESAMPLES = 1000
CALIBRATION_BINS = 10
CONFIDENCE_LEVELS = (np.arange(100) + 0.5) / 100
LOWER_IS_BETTER = {"mae", "rmse", "ece"}
MetricValues = dict[str, float]


def auc(y: np.ndarray, probabilities: np.ndarray) -> float:
    """The area under the ROC curve; for many classes, the mean of each against the rest."""
    labels = [1] if probabilities.shape[1] == 2 else np.unique(y).astype(int).tolist()
    members = y[:, None] == labels
    inside = members.sum(0)
    pairs = inside * (len(y) - inside)
    if not pairs.all():
        return np.nan
    ranks = (rankdata(probabilities[:, labels], axis=0) * members).sum(0)
    return float(((ranks - inside * (inside + 1) / 2) / pairs).mean())


def balanced_accuracy(y: np.ndarray, probabilities: np.ndarray) -> float:
    """The mean recall of the classes that `y` has."""
    counts = np.bincount(y.astype(int))
    hits = np.bincount(y.astype(int), probabilities.argmax(1) == y)
    return float((hits[counts > 0] / counts[counts > 0]).mean())


def reliability(y: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mean confidence, accuracy and share of scans, in each bin of confidence that has any."""
    confidence = probabilities.max(1)
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    counts = np.bincount(bins)
    used = counts > 0
    stated, right = (
        np.bincount(bins, v)[used] / counts[used] for v in (confidence, probabilities.argmax(1) == y)
    )
    return stated, right, counts[used] / len(y)


def ece(y: np.ndarray, probabilities: np.ndarray) -> float:
    """Expected calibration error (Guo et al., 2017): the mean of |confidence - accuracy|."""
    stated, right, share = reliability(y, probabilities)
    return float(share @ np.abs(right - stated))


def coverage(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """The share of targets inside the Gaussian interval of each of `CONFIDENCE_LEVELS`."""
    needed = np.sort(erf(np.abs(y - prediction[:, 0]) / np.sqrt(2 * prediction[:, 1])))
    return np.asarray(np.searchsorted(needed, CONFIDENCE_LEVELS, side="right") / len(y))


def auce(y: np.ndarray, prediction: np.ndarray) -> float:
    """Area under the calibration error (Gustafsson et al., 2020): 0 is perfect, 0.5 the worst."""
    return float(np.abs(coverage(y, prediction) - CONFIDENCE_LEVELS).mean())


def regression_scores(y: np.ndarray, prediction: np.ndarray, _: np.ndarray) -> MetricValues:
    """`bias_slope` is that of the error against the target: for age, the age bias of the brain-age gap."""
    error, centred = prediction[:, 0] - y, y - y.mean()
    variance = np.mean(centred**2) if np.ptp(y) else np.nan
    scores = {
        "mae": np.abs(error).mean(),
        "rmse": np.sqrt(np.mean(error**2)),
        "r2": 1 - np.mean(error**2) / variance,
        "mean_error": error.mean(),
        "bias_slope": np.mean(error * centred) / variance,
    }
    return scores | ({"auce": auce(y, prediction)} if prediction[:, 1].all() else {})


def classification_scores(y: np.ndarray, probabilities: np.ndarray, models: np.ndarray) -> MetricValues:
    """AUC ranks scans only within one fitted model, as scores of different models do not compare.

    Of one class alone, a balanced accuracy would only be its sensitivity.
    """
    names, sizes = np.unique(models, return_counts=True)
    areas = np.array([auc(y[models == name], probabilities[models == name]) for name in names])
    known = np.isfinite(areas)
    return {
        "auc": float(np.average(areas[known], weights=sizes[known])) if known.any() else np.nan,
        "balanced_accuracy": balanced_accuracy(y, probabilities) if np.ptp(y) else np.nan,
        "ece": ece(y, probabilities),
    }


def headline(target: Target) -> str:
    return "auc" if target.classes else "mae"


def prediction_scores(target: Target, y: np.ndarray, prediction: np.ndarray) -> MetricValues:
    """Of one fitted model's predictions."""
    scores = classification_scores if target.classes else regression_scores
    return scores(y, prediction, np.zeros(len(y)))


def main_scores(target: Target, y: np.ndarray, prediction: np.ndarray) -> MetricValues:
    """MAE, or AUC and balanced accuracy."""
    scores = prediction_scores(target, y, prediction)
    return {name: scores[name] for name in ("mae", "auc", "balanced_accuracy") if name in scores}


def scorer(target: Target, frame: pd.DataFrame, prefix: str = "") -> Callable[[Any], MetricValues]:
    """A function from positions in a table of predictions to their scores."""
    y, prediction = target.encode(frame["true"]), target.from_columns(frame, prefix)
    models = frame.groupby(["fold", "seed"]).ngroup().to_numpy()
    scores = classification_scores if target.classes else regression_scores
    return lambda rows: scores(y[rows], prediction[rows], models[rows])


def groups_of(frame: pd.DataFrame) -> pd.Series:
    """What counts as one observation in a table of predictions: a family, or else a person."""
    return frame["group" if "group" in frame else "person"]


def bootstrap(score: Callable[[np.ndarray], MetricValues], people: np.ndarray) -> pd.DataFrame:
    """Scores of resamples of people, each with all their rows. The same people give the same resamples."""
    rng = np.random.default_rng(0)
    names, person = np.unique(people, return_inverse=True)
    draws = (
        np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names)) for _ in range(RESAMPLES)
    )
    return pd.DataFrame(score(np.repeat(np.arange(len(people)), times[person])) for times in draws)


def interval(samples: pd.Series) -> list[float]:
    """The central 95 %."""
    return [float(value) for value in samples.quantile([0.025, 0.975])]


def paired_test(differences: pd.Series) -> tuple[float, float, float]:
    """From a difference in each resample: its 95 % interval, and the two-sided p-value that it is 0.

    Both count the resamples on either side, so p is under 0.05 exactly when the interval excludes 0.
    """
    ordered = np.sort(differences.dropna().to_numpy())
    count = len(ordered)
    outside = count // 40 - 1  # the most resamples beyond 0 that leave p under 0.05
    if outside < 0:
        return np.nan, np.nan, np.nan
    beyond = min((ordered <= 0).sum(), (ordered >= 0).sum())
    return (
        float(ordered[outside]),
        float(ordered[-1 - outside]),
        min(1.0, 2 * (int(beyond) + 1) / (count + 1)),
    )
