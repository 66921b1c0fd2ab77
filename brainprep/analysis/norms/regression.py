"""Penalised regression of location and scale, and the sinh-arcsinh shape of what is left.

Every function fits all regions at once: outcomes are (scans, regions), with NaN where missing.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

STUDENT_DF = 7.0  # of the working likelihood, so that a failed segmentation does not pull the curves
ITERATIONS = 8
MOST_SHAPE_ITERATIONS = 40
_ENOUGH = 0.01  # the expected gain in log posterior of a further step
_SHAPE_PRECISION = np.array([1.0, 1.0, 4.0, 4.0])  # of weak priors round the normal distribution
_LONGEST_STEP = 0.5


class Predictors:
    """A design (scans, parameters) with few entries in a row, and the precision of its parameters' prior."""

    def __init__(self, matrix: np.ndarray, precision: np.ndarray) -> None:
        self.matrix, self.precision = sparse.csr_array(matrix), precision
        size, ones = matrix.shape[1], np.ones((1, matrix.shape[1]))
        left, right = sparse.kron(self.matrix, ones, "csr"), sparse.kron(ones, self.matrix, "csr")
        self._products = left.multiply(right).tocsr()  # (scans, parameters x parameters)
        self._shape = (-1, size, size)

    def solve(self, weights: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weighted least squares: the parameters (parameters, regions), and each scan's leverage."""
        inverse = np.linalg.inv((self._products.T @ weights).T.reshape(self._shape) + self.precision)
        parameters = np.einsum("rij,jr->ir", inverse, self.matrix.T @ (weights * targets))
        return parameters, weights * (self._products @ inverse.reshape(len(inverse), -1).T)


class LocationScale(NamedTuple):
    mean: np.ndarray  # (parameters, regions)
    log_sd: np.ndarray
    residuals: np.ndarray  # standardised, each as a fit without that scan would leave it


def fit_location_scale(
    outcomes: np.ndarray, of_mean: Predictors, of_sd: Predictors, base_log_sd: np.ndarray | float = 0.0
) -> LocationScale:
    """Alternate between the mean and Fisher scoring of the log SD, as GAMLSS does (Rigby and Stasinopoulos).

    The SD is fitted to leave-one-out residuals, so it is that of a new person, in a small site too.
    """
    known = ~np.isnan(outcomes)
    values, own_log_sd, robustness = np.where(known, outcomes, 0), np.zeros(outcomes.shape), 1.0
    information = 2 * STUDENT_DF / (STUDENT_DF + 3)
    for _ in range(ITERATIONS):
        sd = np.exp(base_log_sd + own_log_sd)
        mean, leverage = of_mean.solve(known * robustness / sd**2, values)
        errors = known * (values - of_mean.matrix @ mean) / (1 - np.minimum(leverage, 0.9))
        squares = (errors / sd) ** 2
        robustness = (STUDENT_DF + 1) / (STUDENT_DF + squares)
        working = own_log_sd + (robustness * squares - 1) / information
        log_sd, leverage = of_sd.solve(known * information, working)
        own_log_sd = of_sd.matrix @ log_sd
    left_out = own_log_sd - leverage / (1 - np.minimum(leverage, 0.9)) * (working - own_log_sd)
    return LocationScale(mean, log_sd, np.where(known, errors / np.exp(base_log_sd + left_out), np.nan))


def to_z(residuals: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Jones and Pewsey's (2009) transform. The rows of `shape` are centre, log scale, skew, log tail."""
    centre, log_scale, skew, log_tail = shape
    return np.asarray(np.sinh(np.exp(log_tail) * np.arcsinh((residuals - centre) / np.exp(log_scale)) - skew))


def from_z(z: np.ndarray | float, shape: np.ndarray) -> np.ndarray:
    centre, log_scale, skew, log_tail = shape
    return np.asarray(centre + np.exp(log_scale) * np.sinh((np.arcsinh(z) + skew) / np.exp(log_tail)))


def fit_shape(residuals: np.ndarray) -> np.ndarray:
    """The maximum a posteriori `shape`, by the outer product of gradients (BHHH).

    A region whose step does not help stays where it is, and tries a shorter one.
    """
    known, shape = ~np.isnan(residuals), np.zeros((4, residuals.shape[1]))
    shape[1], shape[3] = np.log(0.5), np.log(0.6)  # with heavy tails at first, no outlier dominates the steps
    residuals, lengths = np.where(known, residuals, 0), np.ones(residuals.shape[1])
    best, step, promise = _shape_step(residuals, known, shape)
    for _ in range(MOST_SHAPE_ITERATIONS):
        if not len(open_ := np.flatnonzero(lengths * promise > _ENOUGH)):
            break
        tried = shape[:, open_] + lengths[open_] * step[:, open_]
        value, next_step, next_promise = _shape_step(residuals[:, open_], known[:, open_], tried)
        better = value > best[open_]
        for kept, new in ((shape, tried), (step, next_step), (best, value), (promise, next_promise)):
            kept[..., open_[better]] = new[..., better]
        lengths[open_] = np.where(better, 1, lengths[open_] / 3)
    return shape


def _shape_step(residuals: np.ndarray, known: np.ndarray, shape: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each region's log posterior, its step, and the step's expected gain."""
    centre, log_scale, skew, log_tail = shape
    x, tail = (residuals - centre) / np.exp(log_scale), np.exp(log_tail)
    root, stretched = np.sqrt(1 + x**2), tail * np.arcsinh(x)
    z = np.sinh(stretched - skew)
    cosh = np.sqrt(1 + z**2)
    likelihood = (known * (log_tail - log_scale + np.log(cosh / root) - z**2 / 2)).sum(axis=0)
    by_angle = z / cosh - z * cosh
    by_x = by_angle * tail / root - x / root**2
    scores = known * np.stack([-by_x / np.exp(log_scale), -1 - by_x * x, -by_angle, 1 + by_angle * stretched])
    scores, prior = scores.transpose(2, 0, 1), _SHAPE_PRECISION[:, None] * shape
    curvature = scores @ scores.transpose(0, 2, 1) + np.diag(_SHAPE_PRECISION)
    gradient = scores.sum(axis=2).T - prior
    step = np.linalg.solve(curvature, gradient.T[..., None])[..., 0].T
    step /= np.maximum(1, np.abs(step).max(axis=0) / _LONGEST_STEP)
    return likelihood - (prior * shape).sum(axis=0) / 2, step, (gradient * step).sum(axis=0) / 2
