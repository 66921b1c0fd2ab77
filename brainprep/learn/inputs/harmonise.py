"""Site effects, by linear adjusted regression or ComBat (Johnson et al., 2007; Fortin et al., 2018).

Both fit  value = level[site] + covariates . slopes + spread[site] x noise  on training rows. The covariates
keep biology out of the site terms, but are never read again: a row is transformed from its site alone.
Their site means thereby stay in the features, so `Study.covariates` decides which are safe to keep.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from brainprep.learn.inputs.reading import Reader, batches
from featurestore.errors import UsageError

_TOLERANCE = 1e-6
_MOST_ITERATIONS = 200


class SiteEffects(NamedTuple):
    """One row a site. `shift` is in the features' units, and `spread` is a ratio of standard deviations.

    `centre` is what the model expects of the site's average training participant, without the site effect.
    """

    sites: np.ndarray
    shift: np.ndarray
    spread: np.ndarray
    centre: np.ndarray

    def remove(self, values: np.ndarray, sites: np.ndarray) -> None:
        """Harmonise in place. Rows of a site that the fit did not see stay as they are."""
        for site in np.flatnonzero(np.isin(self.sites, sites)):
            rows, centre = sites == self.sites[site], self.centre[site]
            values[rows] = (values[rows] - self.shift[site] - centre) / self.spread[site] + centre

    def without_covariates(self) -> "SiteEffects":
        """The effects that bring every site to one centre."""
        common = np.broadcast_to(self.centre.mean(0), self.centre.shape)
        return self._replace(shift=self.shift + self.centre - common, centre=common.copy())


def fit_site_effects(
    read: Reader, rows: np.ndarray, sites: np.ndarray, covariates: pd.DataFrame, *, combat: bool
) -> SiteEffects:
    """Two passes over `rows`. `sites` and `covariates` cover the cohort; incomplete rows are left out."""
    rows = rows[(sites[rows] != "") & covariates.iloc[rows].notna().all(axis=1).to_numpy()]
    if len(set(sites[rows])) < 2:
        having = "" if covariates.columns.empty else f" that have {', '.join(covariates.columns)}"
        raise UsageError(
            f"Harmonising needs training scans from two or more sites{having}.", "Leave `harmonise` out."
        )
    names, site, counts = np.unique(sites[rows], return_inverse=True, return_counts=True)
    member = np.eye(len(names))[site]
    design = np.hstack([member, _covariate_design(covariates.iloc[rows], member)])
    solver, width = np.linalg.pinv(design), read(rows[:1]).shape[1]
    parts = list(batches(np.arange(len(rows)), width))
    fitted = np.zeros((design.shape[1], width))
    for part in parts:
        fitted += solver[:, part] @ read(rows[part])
    levels, slopes = np.split(fitted, [len(names)])
    grand_mean = counts @ levels / len(rows)
    shift, spread = levels - grand_mean, np.ones_like(levels)
    if combat:
        squares = np.zeros_like(levels)
        for part in parts:
            squares += member[part].T @ (read(rows[part]) - design[part] @ fitted) ** 2
        _shrink(shift, spread, squares, counts)
    centre = grand_mean + (member.T @ design[:, len(names) :] / counts[:, None]) @ slopes
    return SiteEffects(names, *(np.asarray(term, np.float32) for term in (shift, spread, centre)))


def _covariate_design(covariates: pd.DataFrame, member: np.ndarray) -> np.ndarray:
    """Independent, centred columns that span the covariates and their squares.

    Brains change with age along a curve. Where sites differ in age, a straight line leaves the curve to
    the site terms, and it is removed with them (Pomponio et al., 2020).
    """
    if covariates.columns.empty:
        return member[:, :0]
    columns = pd.get_dummies(covariates, dtype=float).to_numpy(float)
    columns = (columns - columns.mean(0)) / np.maximum(columns.std(0), 1e-12)
    columns = np.hstack([columns, columns**2 - (columns**2).mean(0)])
    basis, weights, _ = np.linalg.svd(columns, full_matrices=False)
    basis = basis[:, weights > 1e-6]
    if np.linalg.matrix_rank(np.hstack([member, basis]), tol=1e-8) < member.shape[1] + basis.shape[1]:
        raise UsageError(
            f"The site fully determines one of {', '.join(covariates.columns)}, so their effects cannot be "
            "told apart.",
            "No harmonisation can repair that design.",
        )
    return np.asarray(basis)


def _shrink(shift: np.ndarray, spread: np.ndarray, squares: np.ndarray, counts: np.ndarray) -> None:
    """Put ComBat's parametric empirical Bayes estimates into `shift` and `spread`."""
    pooled = squares.sum(0) / counts.sum()
    varies = pooled > 1e-12 * (shift**2).mean(0)
    if varies.sum() < 2:
        raise UsageError("ComBat pools over features, and needs two that vary within sites.", "Use `linear`.")
    sd = np.sqrt(pooled[varies])
    for site, count in enumerate(counts):
        mean, variance = _posterior(shift[site, varies] / sd, squares[site, varies] / sd**2, count)
        shift[site, varies], spread[site, varies] = mean * sd, np.sqrt(variance)


def _posterior(mean: np.ndarray, squares: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A normal prior on a site's means and an inverse gamma prior on its variances, fitted by moments."""
    prior_mean, prior_variance = mean.mean(), mean.var(ddof=1)

    def shrunk(variance: np.ndarray) -> np.ndarray:
        weight = count * prior_variance
        return np.asarray((weight * mean + variance * prior_mean) / (weight + variance))

    if count < 3:  # too few scans to estimate a variance
        return shrunk(np.ones_like(mean)), np.ones_like(mean)
    variance = np.where(squares > 0, squares / (count - 1), 1)
    shape = 2 + variance.mean() ** 2 / max(variance.var(ddof=1), 1e-12)
    rate = variance.mean() * (shape - 1)
    for _ in range(_MOST_ITERATIONS):
        before = variance
        variance = (rate + (squares + count * (mean - shrunk(before)) ** 2) / 2) / (count / 2 + shape - 1)
        if np.abs(variance / before - 1).max() < _TOLERANCE:
            break
    return shrunk(variance), variance
