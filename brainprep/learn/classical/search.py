"""Nested searches for the classical models, on matrices that are at most scans by scans.

A `Solution` gives one score a scan for regression, and the logit of each class for classification.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.svm import SVC, SVR

Setting = dict[str, float]
Loss = Callable[[np.ndarray, np.ndarray], float]
IMPOSSIBLE = -30.0  # the logit of a class that training did not have


class Solution(NamedTuple):
    weights: np.ndarray
    intercept: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(values @ self.weights + self.intercept)


class Searched(NamedTuple):
    """The best setting's solution on all rows, and each row's first score from the fold that left it out."""

    solution: Solution
    setting: Setting
    held_out: np.ndarray


Path = Callable[[np.ndarray, np.ndarray, int, list[Setting]], Iterator[Solution]]
"""From features, targets, the number of classes (0 for regression) and settings, to a solution for each."""


def absolute_error(y: np.ndarray, scores: np.ndarray) -> float:
    return float(np.abs(y - scores[:, 0]).mean())


def log_loss(y: np.ndarray, scores: np.ndarray) -> float:
    return -float(log_softmax(scores, axis=1)[np.arange(len(y)), y.astype(int)].mean())


def ridge_path(x: np.ndarray, y: np.ndarray, _: int, settings: list[Setting]) -> Iterator[Solution]:
    """Every penalty from one eigendecomposition, on the shorter side of `x`."""
    centre = x.mean(0)
    x, tall = x - centre, len(x) > x.shape[1]
    values, vectors = np.linalg.eigh(x.T @ x if tall else x @ x.T)
    projected = vectors.T @ (x.T @ (y - y.mean()) if tall else y - y.mean())
    for setting in settings:
        solved = vectors @ (projected / (np.maximum(values, 0) + setting["alpha"]))
        weights = solved if tall else x.T @ solved
        yield Solution(weights[:, None], np.array([y.mean() - centre @ weights]))


def logistic_path(x: np.ndarray, y: np.ndarray, classes: int, settings: list[Setting]) -> Iterator[Solution]:
    model = LogisticRegression(max_iter=2000, warm_start=True)
    for setting in settings:
        yield _logits(model.set_params(**setting), x, y, classes)


def elastic_net_path(
    x: np.ndarray, y: np.ndarray, classes: int, settings: list[Setting]
) -> Iterator[Solution]:
    """`alpha` weighs the penalty against the mean loss, in both tasks."""
    regressor = ElasticNet(max_iter=5000, tol=1e-3, warm_start=True, selection="random", random_state=0)
    classifier = LogisticRegression(solver="saga", max_iter=2000, tol=1e-2, warm_start=True, random_state=0)
    for setting in settings:
        if classes:
            classifier.set_params(C=1 / (setting["alpha"] * len(y)), l1_ratio=setting["l1_ratio"])
            yield _logits(classifier, x, y, classes)
        else:
            regressor.set_params(**setting).fit(x, y)
            yield Solution(regressor.coef_[:, None].copy(), np.array([regressor.intercept_]))


def _logits(model: LogisticRegression, x: np.ndarray, y: np.ndarray, classes: int) -> Solution:
    weights, intercept = np.zeros((x.shape[1], classes)), np.full(classes, IMPOSSIBLE)
    present = np.unique(y).astype(int)
    intercept[present] = 0
    if len(present) > 1:
        model.fit(x, y)
        scored = present[-len(model.coef_) :]  # of two classes, scikit-learn scores only the second
        weights[:, scored], intercept[scored] = model.coef_.T, model.intercept_
    return Solution(weights, intercept)


def search_linear(
    path: Path,
    x: np.ndarray,
    y: np.ndarray,
    classes: int,
    settings: list[Setting],
    folds: np.ndarray,
    loss: Loss,
) -> Searched:
    """The setting with the least mean loss over `folds`, refitted on all rows."""
    losses, first_scores = np.zeros(len(settings)), np.empty((len(settings), len(y)))
    for fold in np.unique(folds):
        held = folds == fold
        x_held = x[held]
        for number, fit in enumerate(path(x[~held], y[~held], classes, settings)):
            scores = fit(x_held)
            losses[number] += loss(y[held], scores)
            first_scores[number, held] = scores[:, 0]
    best = int(losses.argmin())
    return Searched(next(path(x, y, classes, [settings[best]])), settings[best], first_scores[best])


def search_svm(
    distances: np.ndarray, y: np.ndarray, classes: int, settings: list[Setting], folds: np.ndarray
) -> Searched:
    """The same for an rbf machine, from squared distances. The solution acts on a row of kernel values.

    Classifiers are one against the rest. Their logits come from a logistic regression on held-out
    decision values (Platt scaling), and the loss of those logits chooses the setting.
    """
    trials = []
    for gamma in dict.fromkeys(setting["gamma"] for setting in settings):
        kernel = np.exp(-gamma * distances)
        for setting in (setting for setting in settings if setting["gamma"] == gamma):
            scores = np.empty((len(y), classes if classes > 2 else 1))
            for held in (folds == fold for fold in np.unique(folds)):
                machine = _machines(kernel[np.ix_(~held, ~held)], y[~held], classes, setting["C"])
                scores[held] = machine(kernel[np.ix_(held, ~held)])
            link = _platt(scores, y, classes)
            loss = log_loss if classes else absolute_error
            losses = [loss(y[folds == fold], link(scores[folds == fold])) for fold in np.unique(folds)]
            trials.append((np.mean(losses), setting, link, link(scores)[:, 0]))
    _, best, link, held_out = min(trials, key=lambda trial: trial[0])
    machine = _machines(np.exp(-best["gamma"] * distances), y, classes, best["C"])
    return Searched(Solution(machine.weights @ link.weights, link(machine.intercept)), best, held_out)


def _platt(scores: np.ndarray, y: np.ndarray, classes: int) -> Solution:
    if not classes:
        return Solution(np.ones((1, 1)), np.zeros(1))
    sd = np.maximum(scores.std(0), 1e-9)
    link = _logits(LogisticRegression(max_iter=2000), scores / sd, y, classes)
    return Solution(link.weights / sd[:, None], link.intercept)


def _machines(kernel: np.ndarray, y: np.ndarray, classes: int, cost: float) -> Solution:
    targets = [y == label for label in (range(classes) if classes > 2 else [1])] if classes else [y]
    weights, intercept = np.zeros((len(y), len(targets))), np.zeros(len(targets))
    for column, target in enumerate(targets):
        if classes and target.all() == target.any():
            intercept[column] = 1 if target.all() else -1
            continue
        machine = (SVC if classes else SVR)(kernel="precomputed", C=cost).fit(kernel, target)
        weights[machine.support_, column], intercept[column] = machine.dual_coef_[0], machine.intercept_[0]
    return Solution(weights, intercept)
