"""The fitted part of a model's input: choice of columns, missing values, site effects and scaling."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from brainprep.learn.errors import NotEnoughDataError
from brainprep.learn.inputs.data import Data
from brainprep.learn.inputs.harmonise import SiteEffects, fit_site_effects
from brainprep.learn.inputs.reading import Reader, batches
from brainprep.learn.inputs.study import Study

BACKGROUND_SD = 0.01  # a voxel that varies less than this share of the most variable one is background


@dataclass(frozen=True)
class Preparation:
    """Acts on `columns`. With `whole`, the others stay in place, because a CNN needs the whole grid."""

    columns: np.ndarray
    fill: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    whole: bool = False
    effects: SiteEffects | None = None

    @classmethod
    def fit(cls, study: Study, rows: np.ndarray, *, network: bool) -> Self:
        """Learn from `rows` alone, for the experiment's network or else for a classical model."""
        experiment, data = study.experiment, study.data
        whole = network and (experiment.is_volume or experiment.model != "mlp")
        usual = "feature" if not experiment.is_volume else "none" if network else "global"
        scaling = experiment.inputs.scaling or usual
        nothing = np.empty(0, np.float32)
        if network and experiment.is_volume and scaling == "none" and not experiment.harmonise:
            return cls(np.empty(0, np.int32), nothing, nothing, nothing, whole)
        mean, sd = _moments(data.read, rows, data.width)
        columns = _varying_columns(data, sd)
        if not len(columns):
            raise NotEnoughDataError("The features are the same in every training scan.")
        mean, sd = mean[columns], sd[columns]
        fitted = cls(columns, mean, nothing, nothing)
        if experiment.harmonise:
            combat = experiment.harmonise == "combat"
            effects = fit_site_effects(
                fitted.reader(data), rows, study.sites, study.covariates(rows), combat=combat
            )
            fitted = replace(fitted, effects=effects)
            before = sd
            mean, sd = _moments(fitted.reader(data), rows, len(columns))
            sd = np.where(sd > 1e-3 * before, sd, before)  # all that is left of such a column is rounding
        if scaling == "none" and network:
            return replace(fitted, whole=whole)
        scales = {
            "feature": sd,
            "global": np.sqrt(np.mean(sd**2, keepdims=True)),
            "none": np.ones(1, np.float32),
        }
        scale = scales[scaling]
        if scaling == "feature" and len(data.parts) > 1 and not data.is_table:
            scale = scale * _equal_weights(data, columns)
        return replace(fitted, mean=mean, scale=scale, whole=whole)

    def __call__(self, values: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Prepare rows, which may overwrite `values`."""
        if not len(self.columns):
            return values
        chosen: np.ndarray = values.take(self.columns, axis=1)
        np.copyto(chosen, self.fill, where=np.isnan(chosen))
        if self.effects:
            self.effects.remove(chosen, sites)
        if len(self.mean):
            chosen -= self.mean
            chosen /= self.scale
        if not self.whole:
            return chosen
        if len(self.mean):
            values[:] = 0
        values[:, self.columns] = chosen
        return values

    def without_covariates(self) -> Self:
        """For reuse with another label, which the covariates' site means could give away."""
        return replace(self, effects=self.effects.without_covariates()) if self.effects else self

    def reader(self, data: Data) -> Reader:
        sites = data.sites

        def read(rows: np.ndarray) -> np.ndarray:
            parts = [self(data.read(part), sites[part]) for part in batches(rows, data.width)]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)

        return read

    def arrays(self) -> dict[str, np.ndarray]:
        own = {
            name: np.asarray(getattr(self, name)) for name in ("columns", "fill", "mean", "scale", "whole")
        }
        return own | (self.effects._asdict() if self.effects else {})

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        effects = SiteEffects(*(arrays[name] for name in SiteEffects._fields)) if "sites" in arrays else None
        columns, fill, mean, scale = (arrays[name] for name in ("columns", "fill", "mean", "scale"))
        return cls(columns, fill, mean, scale, bool(arrays["whole"]), effects)


def _varying_columns(data: Data, sd: np.ndarray) -> np.ndarray:
    least = np.zeros_like(sd)
    for part in data.parts:
        if part.is_volume:
            least[part.columns] = BACKGROUND_SD * sd[part.columns].max()
    return np.flatnonzero(sd > least).astype(np.int32)


def _equal_weights(data: Data, columns: np.ndarray) -> np.ndarray:
    """Divisors that give each feature the same total variance, or voxels would outweigh a table."""
    part = np.searchsorted([part.columns.stop for part in data.parts], columns, side="right")
    widths = np.bincount(part)[part]
    return np.asarray(np.sqrt(widths / widths.min()), np.float32)


def _moments(read: Reader, rows: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation over the values that it has, in one pass."""
    origin = np.full(width, np.nan, np.float32)  # a value of each column, so that nothing large cancels
    count, total, squares = np.zeros((3, width))
    for part in batches(rows, width):
        values = read(part)
        if np.isnan(origin).any():
            origin = np.where(np.isnan(origin), np.fmax.reduce(values), origin)
        values -= origin
        count += len(values)
        if (missing := np.isnan(values)).any():
            count -= missing.sum(0)
            values[missing] = 0
        total += values.sum(0)
        squares += np.einsum("ij,ij->j", values, values)
    offset = total / np.maximum(count, 1)
    variance = np.maximum(squares / np.maximum(count, 1) - offset**2, 0)
    return (origin + offset).astype(np.float32), np.sqrt(variance).astype(np.float32)
