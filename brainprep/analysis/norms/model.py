"""A normative model of each region. It holds parameters only, and no person's data."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline
from scipy.linalg import block_diag
from scipy.stats import skew

from brainprep.analysis.norms import regression
from brainprep.analysis.norms.regression import Predictors
from featurestore.tiv import REFERENCE_TIV_ML

FEWEST_CONTROLS = 40  # for a region to get a model
FEWEST_IN_SITE = 10
_FEWEST_FITTED = 30, 7  # of those two, in a fit that leaves a fifth of the people out
_LOG_SKEW = 0.5  # a positive measure whose residuals are more skewed than this is modelled as its logarithm
_REGIONS_AT_ONCE = 128


@dataclass(frozen=True)
class _Prior:
    """SDs of Gaussian priors, in SDs of the outcome for the mean, and in log SDs for the spread."""

    splines: int
    bend: float  # of the second difference of the age spline's coefficients
    covariate: float
    site: float


_MEAN = _Prior(splines=9, bend=0.3, covariate=30.0, site=3.0)
_SPREAD = _Prior(splines=5, bend=0.15, covariate=0.3, site=0.2)


@dataclass(frozen=True)
class Covariates:
    """What the controls had. Ages are rounded outward to whole years, and are None if unknown."""

    ages: tuple[float, float] | None
    uses_sex: bool
    uses_tiv: bool

    def matrix(self, people: pd.DataFrame, prior: _Prior) -> np.ndarray:
        """Cubic B-splines of age, then sex and log TIV. Knots lie closer in youth, when change is quick."""
        curve = np.ones((len(people), 1))
        if self.ages:
            low, high = np.sqrt(self.ages)
            knots = low + (high - low) * np.arange(-3, prior.splines + 1) / (prior.splines - 3)
            place = np.sqrt(people["age"].fillna(self.ages[0]).clip(*self.ages).to_numpy(float))
            curve = BSpline.design_matrix(place, knots, 3, extrapolate=True).toarray()
        sex = people["sex"].map({"male": 0.5, "female": -0.5}).astype(float).fillna(0) * self.uses_sex
        tiv = np.log(people["tiv"].where(people["tiv"] > 0) / REFERENCE_TIV_ML).fillna(0) * self.uses_tiv
        return np.column_stack([curve, sex, tiv])

    def precision(self, prior: _Prior, *, is_volume: bool) -> np.ndarray:
        size = prior.splines if self.ages else 1
        bends = np.diff(np.eye(size), 2, axis=0) / prior.bend
        tiv = prior.covariate**-2 if is_volume else 1e12  # only volumes depend on head size
        return np.asarray(block_diag(bends.T @ bends + np.eye(size) / 100, prior.covariate**-2, tiv))


@dataclass(frozen=True)
class NormativeModel:
    """Arrays have a column for each region, which is NaN where there were too few controls."""

    covariates: Covariates
    regions: list[str]
    is_volume: np.ndarray
    is_log: np.ndarray
    centre: np.ndarray  # and `scale` standardise the value, or its logarithm
    scale: np.ndarray
    mean: np.ndarray  # parameters of `Covariates.matrix`
    log_sd: np.ndarray
    shape: np.ndarray
    sites: list[str]
    site_mean: np.ndarray
    site_log_sd: np.ndarray

    @classmethod
    def fit(
        cls, values: pd.DataFrame, people: pd.DataFrame, covariates: Covariates, is_volume: np.ndarray
    ) -> Self:
        """`people` has the age, sex, tiv and site of the controls, one row a person."""
        sites = sorted(people["site"].unique())
        indicators = (people["site"].to_numpy()[:, None] == np.array(sites, object)).astype(float)
        designs = [np.hstack([covariates.matrix(people, prior), indicators]) for prior in (_MEAN, _SPREAD)]
        raw = _usable(values.to_numpy(), people, is_volume & covariates.uses_tiv)
        is_fitted = (~np.isnan(raw)).sum(axis=0) >= _FEWEST_FITTED[0]
        is_fitted &= (pd.DataFrame(raw).quantile([0.25, 0.75]).diff().iloc[1] > 0).to_numpy()
        raw = np.where(is_fitted, raw, np.arange(len(raw))[:, None])  # a placeholder, whose fit is dropped
        is_log = _is_right_skewed(raw, designs[0])
        measured = np.where(is_log, np.log(np.where(raw > 0, raw, np.nan)), raw)
        low, centre, high = np.nanquantile(measured, [0.25, 0.5, 0.75], axis=0)
        scale = np.where(is_fitted, (high - low) / 1.349, np.nan)  # the SD, if it is normal
        outcomes = (measured - centre) / scale

        mean, log_sd, shape = (
            np.full((size, len(centre)), np.nan) for size in (*(d.shape[1] for d in designs), 4)
        )
        for volumes in (False, True):
            of_mean, of_sd = (
                Predictors(
                    d, block_diag(covariates.precision(p, is_volume=volumes), np.eye(len(sites)) / p.site**2)
                )
                for d, p in zip(designs, (_MEAN, _SPREAD), strict=True)
            )
            chosen = np.flatnonzero(is_fitted & (is_volume == volumes))
            for part in (
                np.split(chosen, range(_REGIONS_AT_ONCE, len(chosen), _REGIONS_AT_ONCE))
                if len(chosen)
                else ()
            ):
                mean[:, part], log_sd[:, part], residuals = regression.fit_location_scale(
                    outcomes[:, part], of_mean, of_sd
                )
                shape[:, part] = regression.fit_shape(residuals)
        count = len(sites)
        site_mean = np.where(indicators.T @ ~np.isnan(outcomes) >= _FEWEST_FITTED[1], mean[-count:], np.nan)
        arrays = is_volume, is_log, centre, scale, mean[:-count], log_sd[:-count], shape
        return cls(covariates, values.columns.tolist(), *arrays, sites, site_mean, log_sd[-count:])

    def calibrated(self, values: pd.DataFrame, people: pd.DataFrame) -> Self:
        """With a shift and a spread for each site of these controls, in place of any that it had."""
        model = self
        for site, own in people.groupby("site"):
            outcomes = self._standardised(values.loc[own.index], own)
            mean, log_sd = self._expected(own)
            of_mean, of_sd = (
                Predictors(np.ones((len(own), 1)), np.eye(1) / p.site**2) for p in (_MEAN, _SPREAD)
            )
            fitted = regression.fit_location_scale(outcomes - mean, of_mean, of_sd, np.nan_to_num(log_sd))
            shift = np.where((~np.isnan(outcomes)).sum(axis=0) >= _FEWEST_FITTED[1], fitted.mean, np.nan)
            others = [row for row, name in enumerate(model.sites) if name != site]
            model = replace(
                model,
                sites=[*(model.sites[row] for row in others), str(site)],
                site_mean=np.vstack([model.site_mean[others], shift]),
                site_log_sd=np.vstack([model.site_log_sd[others], fitted.log_sd]),
            )
        return model

    def z_scores(self, values: pd.DataFrame, people: pd.DataFrame) -> pd.DataFrame:
        """NaN for a site that the model does not have."""
        mean, log_sd = self._expected(people)
        rows = pd.Index(self.sites).get_indexer(people["site"])
        mean += np.where(rows[:, None] >= 0, self.site_mean[rows], np.nan)
        residuals = (self._standardised(values, people) - mean) / np.exp(log_sd + self.site_log_sd[rows])
        return pd.DataFrame(regression.to_z(residuals, self.shape), values.index, self.regions)

    def values_at(self, z: np.ndarray | float, ages: np.ndarray) -> pd.DataFrame:
        """The values with these z-scores at these ages, for the mean sex and site and a 1500 ml head."""
        typical = pd.DataFrame({"age": ages, "sex": None, "tiv": REFERENCE_TIV_ML})
        mean, log_sd = self._expected(typical)
        measured = self.centre + self.scale * (mean + np.exp(log_sd) * regression.from_z(z, self.shape))
        return pd.DataFrame(
            np.where(self.is_log, np.exp(measured * self.is_log), measured), columns=self.regions
        )

    def of_region(self, region: str) -> Self:
        column = [self.regions.index(region)]
        arrays: dict[str, Any] = {
            k: v[..., column] for k, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        return replace(self, regions=[region], **arrays)

    def as_json(self) -> dict[str, Any]:
        return {
            name: np.where(pd.isna(value), np.array(None), value).tolist()
            if isinstance(value, np.ndarray)
            else value
            for name, value in asdict(self).items()
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        covariates, regions, sites = (fields[name] for name in ("covariates", "regions", "sites"))
        arrays = {
            name: np.array(value, bool if name.startswith("is_") else float)
            for name, value in fields.items()
            if name not in ("covariates", "regions", "sites")
        }
        return cls(covariates=Covariates(**covariates), regions=regions, sites=sites, **arrays)

    def _expected(self, people: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The mean and log SD at an average site."""
        matrices = (self.covariates.matrix(people, prior) for prior in (_MEAN, _SPREAD))
        return next(matrices) @ self.mean, next(matrices) @ self.log_sd

    def _standardised(self, values: pd.DataFrame, people: pd.DataFrame) -> np.ndarray:
        raw = _usable(values[self.regions].to_numpy(), people, self.is_volume & self.covariates.uses_tiv)
        least = np.exp(self.centre * self.is_log) / 1000  # so that a volume of 0 is very low, and not missing
        return np.asarray(
            (np.where(self.is_log, np.log(np.maximum(raw, least)), raw) - self.centre) / self.scale
        )


def _usable(values: np.ndarray, people: pd.DataFrame, needs_tiv: np.ndarray) -> np.ndarray:
    lacks_tiv = ~(people["tiv"] > 0).to_numpy()
    return np.where(np.isfinite(values) & ~np.outer(lacks_tiv, needs_tiv), values, np.nan)


def _is_right_skewed(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """For each region, whether it is positive and its logarithm has much less skewed residuals."""
    is_positive = np.nanmin(values, axis=0) > 0
    filled = np.where(np.isnan(values), np.nanmedian(values, axis=0), values)
    both = np.hstack([filled, np.log(filled, out=filled.copy(), where=is_positive)])
    plain, logged = np.split(skew(both - design @ np.linalg.lstsq(design, both)[0]), 2)
    return np.asarray(is_positive & (plain > _LOG_SKEW) & (np.abs(logged) < plain))
