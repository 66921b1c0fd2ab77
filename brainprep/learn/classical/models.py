"""Ridge, logistic, elastic net and rbf-SVM on any number of features.

All but the elastic net depend on the scans only through their Gram matrix, which is computed once, from
disk. The search over folds and settings then costs the same for two million voxels as for a table.
"""

import shutil
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.model_selection import ParameterGrid
from threadpoolctl import threadpool_limits

from brainprep.learn.classical import search
from brainprep.learn.classical.matrix import DiskMatrix
from brainprep.learn.classical.search import Loss, Setting, Solution
from brainprep.learn.inputs.reading import Reader
from featurestore.errors import UsageError

ELASTIC_NET_VALUES = 2**28
_THREADED_VALUES = 2**22  # below it, NumPy's and SciPy's thread pools spend longer waiting for each other
_PATHS = {
    "ridge": search.ridge_path,
    "logistic": search.logistic_path,
    "elastic-net": search.elastic_net_path,
}


@dataclass(frozen=True)
class Classical:
    """Linear in the features or, with `support`, in the rbf kernel to those training scans.

    A regression that has just been fitted also has each training scan's `held_out` estimate, from its search.
    """

    solution: Solution
    support: DiskMatrix | None = None
    gamma: float = 0
    held_out: np.ndarray | None = None

    def predict(self, values: np.ndarray) -> np.ndarray:
        scores = self.solution(self._basis(values)).astype(float)
        return np.asarray(
            softmax(scores, axis=1) if scores.shape[1] > 1 else np.pad(scores, [(0, 0), (0, 1)])
        )

    def embed(self, values: np.ndarray) -> np.ndarray:
        return values

    def gradient(self, values: np.ndarray) -> np.ndarray:
        """Of the estimate, or of the predicted class's logit over the mean logit."""
        weights, basis = self.solution.weights.T, self._basis(values)
        if len(weights) > 1:
            weights = weights - weights.mean(0)
        weights = weights[self.solution(basis).argmax(1)]
        if self.support is None:
            return np.asarray(weights)
        pull = 2 * self.gamma * weights * basis
        return np.asarray(self.support.combine(pull) - pull.sum(1, keepdims=True) * values)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.solution._asdict() | {"gamma": np.array(self.gamma)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], support: Path) -> Self:
        gamma = float(arrays["gamma"])
        return cls(
            Solution(arrays["weights"], arrays["intercept"]), DiskMatrix(support) if gamma else None, gamma
        )

    def _basis(self, values: np.ndarray) -> np.ndarray:
        if self.support is None:
            return values
        return np.asarray(np.exp(-self.gamma * self.support.squared_distances(values)))


def fit_classical(
    model: str,
    read: Reader,
    rows: np.ndarray,
    y: np.ndarray,
    *,
    classes: int,
    folds: np.ndarray,
    folder: Path,
    grid: dict[str, list[float]] | None = None,
    loss: Loss | None = None,
) -> tuple[Classical, Setting]:
    """Search and fit on `rows`, whose targets are `y`. Only an SVM keeps the matrix written to `folder`."""
    if model == "elastic-net" and (size := len(rows) * read(rows[:1]).shape[1]) > ELASTIC_NET_VALUES:
        raise UsageError(
            f"The elastic net holds its {size:,} values in memory, and takes at most {ELASTIC_NET_VALUES:,}.",
            "Set a coarser `voxel_mm` or fewer `vertices`, or use ridge or logistic.",
        )
    shutil.rmtree(folder, ignore_errors=True)
    matrix = DiskMatrix.write(folder, read, rows)
    offset, unit = (0.0, 1.0) if classes else (float(y.mean()), float(y.std()) or 1.0)
    y = (y - offset) / unit
    if model == "svm":
        solution, best, held_out = _fit_svm(matrix, y, classes, grid or {}, folds)
        return Classical(
            _rescaled(solution, offset, unit), matrix, best["gamma"], held_out * unit + offset
        ), best
    try:
        x, back = _narrow(matrix) if model != "elastic-net" else (matrix.dense(), None)
        settings = _settings(model, grid or {}, x.shape[1], _total_variance(x))
        loss = loss or (search.log_loss if classes else search.absolute_error)
        with threadpool_limits(1) if x.size < _THREADED_VALUES else nullcontext():
            solution, best, held_out = search.search_linear(
                _PATHS[model], x, y, classes, settings, folds, loss
            )
        if back is not None:
            solution = solution._replace(weights=matrix.combine((back @ solution.weights).T).T)
    finally:
        shutil.rmtree(folder)
    return Classical(_rescaled(solution, offset, unit), held_out=held_out * unit + offset), best


def _rescaled(solution: Solution, offset: float, unit: float) -> Solution:
    return Solution(solution.weights * unit, solution.intercept * unit + offset)


def _narrow(matrix: DiskMatrix) -> tuple[np.ndarray, np.ndarray | None]:
    """The rows in at most as many coordinates as there are rows, and how each coordinate combines them.

    An L2 penalty is the same in any orthonormal basis, so nothing is approximated.
    """
    if matrix.shape[1] <= matrix.shape[0]:
        return matrix.dense().astype(float), None
    values, vectors = np.linalg.eigh(matrix.gram())
    real = values > max(values[-1] * 1e-8, 0)
    lengths, vectors = np.sqrt(values[real]), vectors[:, real]
    return vectors * lengths, vectors / lengths


def _total_variance(x: np.ndarray) -> float:
    """Zero if the rows differ only by rounding, which a penalty of that size would fit."""
    variance = float(x.var(0).sum())
    return variance if variance > 1e-12 * float(x[0] @ x[0]) else 0


def _fit_svm(
    matrix: DiskMatrix, y: np.ndarray, classes: int, grid: dict[str, list[float]], folds: np.ndarray
) -> search.Searched:
    distances = matrix.gram()
    lengths = distances.diagonal().copy()
    distances *= -2
    distances += lengths
    distances += lengths[:, None]
    settings = _settings("svm", grid, matrix.shape[1], float(distances.mean()) / 2)
    return search.search_svm(distances, y, classes, settings, folds)


def _settings(model: str, grid: dict[str, list[float]], width: int, variance: float) -> list[Setting]:
    """The user's grid, over one that follows the features' total variance, strongest penalty first."""
    variance, width = variance or 1, width or 1  # features can be the same in every scan
    usual: dict[str, dict[str, np.ndarray]] = {
        "ridge": {"alpha": variance * np.logspace(3, -3, 19)},
        "logistic": {"C": np.logspace(-1.5, 3, 10) / variance},
        "elastic-net": {
            "alpha": np.sqrt(variance / width) * np.logspace(0, -2.5, 6),
            "l1_ratio": np.array([0.1, 0.5, 0.9]),
        },
        "svm": {"C": np.array([0.3, 1, 3, 10, 30]), "gamma": np.array([0.03, 0.1, 0.3, 1]) / variance},
    }
    return list(ParameterGrid({name: values.tolist() for name, values in usual[model].items()} | grid))
