"""Ordinary least squares for many outcomes at once, with t and F tests and effect sizes."""

import numpy as np
import pandas as pd
from scipy import special, stats

from brainprep.analysis.stats.design import FEWEST_RESIDUAL_DF

CONFIDENCE = 0.95
_NOTHING_LEFT = 1e-10  # of an outcome's norm: a residual below this is rounding error


class LinearModel:
    """Orthonormal bases of the nuisance, and of what the effect adds to it."""

    def __init__(self, effect: np.ndarray, nuisance: np.ndarray) -> None:
        self.nuisance = orthonormal(nuisance)
        own = self.unexplained(effect)
        self.effect, triangle = np.linalg.qr(own)
        self.effect *= np.sign(np.diag(triangle))
        self.norm = float(np.linalg.norm(own[:, 0]))
        self.df_effect = effect.shape[1]
        self.df = len(effect) - self.nuisance.shape[1] - self.df_effect
        self.is_estimable = self.df >= FEWEST_RESIDUAL_DF and bool(
            (np.abs(np.diag(triangle)) > 1e-8 * np.linalg.norm(effect, axis=0)).all()
        )

    def unexplained(self, outcomes: np.ndarray) -> np.ndarray:
        """The residuals of the nuisance model."""
        return np.asarray(outcomes - self.nuisance @ (self.nuisance.T @ outcomes))

    def residuals(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's nuisance residuals, scaled to a norm of 1, and that norm; 0 if nothing."""
        left = self.unexplained(outcomes)
        norms = np.sqrt(np.einsum("ij,ij->j", left, left))
        norms[norms <= _NOTHING_LEFT * np.sqrt(len(left)) * np.abs(outcomes[0])] = 0
        left /= np.where(norms > 0, norms, np.inf)
        return left, norms

    def statistic(self, projections: np.ndarray, explained_by_nuisance: np.ndarray | float = 0) -> np.ndarray:
        """t, or the square root of F, from the effect's projections (..., parameters, outcomes)."""
        explained = np.square(projections).sum(axis=-2)
        unexplained = np.maximum(1 - explained - explained_by_nuisance, np.finfo(explained.dtype).eps)
        height = projections[..., 0, :] if self.df_effect == 1 else np.sqrt(explained / self.df_effect)
        return np.asarray(height * np.sqrt(self.df / unexplained))

    def fit(self, outcomes: np.ndarray) -> pd.DataFrame:
        """A row for each column: `statistic`, `p`, `n`, `df` and, for one parameter, `effect` and `se`."""
        residuals, norms = self.residuals(outcomes)
        projections = self.effect.T @ residuals
        statistic = np.where((norms > 0) & self.is_estimable, self.statistic(projections), np.nan)
        sd = norms * np.sqrt(np.maximum(1 - np.square(projections).sum(axis=0), 0) / max(self.df, 1))
        is_single = np.where(np.isnan(statistic) | (self.df_effect > 1), np.nan, 1 / max(self.norm, 1e-300))
        columns = {
            "statistic": statistic,
            "p": special.fdtrc(self.df_effect, self.df, statistic**2),
            "effect": projections[0] * norms * is_single,
            "se": sd * is_single,
            "sd": sd,
        }
        return pd.DataFrame(columns | {"n": len(outcomes), "df": self.df})

    def threshold(self, p: float) -> float:
        """The height of `statistic` whose two-sided p is this."""
        return float(np.sqrt(stats.f.isf(p, self.df_effect, self.df)))


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """A basis of the columns' span. They may depend on each other, as when a site has no rows here."""
    scaled = columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    basis, strengths, _ = np.linalg.svd(scaled, full_matrices=False)
    return np.asarray(basis[:, strengths > 1e-9])


def fdr(p: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's adjusted p. Missing values stay missing, and are not counted as tests."""
    adjusted, known = np.full(len(p), np.nan), ~np.isnan(p)
    adjusted[known] = stats.false_discovery_control(p[known])
    return adjusted


def reported(fits: pd.DataFrame, parameters: int, *, two_groups: bool) -> pd.DataFrame:
    """Rows of `LinearModel.fit` as a paper gives them, with 95 % intervals.

    The standardised effect is Cohen's d for two groups, the partial correlation for another single
    parameter, and partial eta squared for several, whose interval comes from the noncentral F.
    """
    t, df, tail = fits["statistic"], fits["df"], (1 + CONFIDENCE) / 2
    margin, z = stats.t.ppf(tail, df) * fits["se"], stats.norm.ppf(tail)
    table = pd.DataFrame({"effect": fits["effect"], "t": t if parameters == 1 else np.nan}, fits.index)
    table = table.join(fits.filter(regex="^p(_|$)"))
    table = table.assign(effect_low=fits["effect"] - margin, effect_high=fits["effect"] + margin)
    if parameters > 1:
        name, size = "partial_eta2", parameters * t**2 / (parameters * t**2 + df)
        shifts = (
            special.ncfdtrinc(parameters, df, level, t**2).where(1 - fits["p"] > level, 0 * t)
            for level in (tail, 1 - tail)
        )
        low, high = (shift / (shift + parameters + df + 1) for shift in shifts)
        table["F"] = t**2
    elif two_groups:
        name, size = "cohen_d", fits["effect"] / fits["sd"]
        spread = z * np.sqrt((fits["se"] / fits["sd"]) ** 2 + size**2 / (2 * df))
        low, high = size - spread, size + spread
    else:
        name, size = "partial_r", t / np.sqrt(t**2 + df)
        low, high = (np.tanh(np.arctanh(size) + sign * z / np.sqrt(df - 1)) for sign in (-1, 1))
    return table.assign(**{name: size, f"{name}_low": low, f"{name}_high": high}, n=fits["n"], df=df)
