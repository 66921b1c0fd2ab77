"""Family-wise error by permutation of the nuisance model's residuals (Freedman and Lane, 1983)."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import cpu_count

from brainprep.analysis.stats.linear import LinearModel, orthonormal
from featurestore.progress import Progress

_BATCH_VALUES = 2**27  # the permuted maps that are held at once: 0.5 GB
_PRODUCT_VALUES = 2**21  # of one matrix product's result, so that it stays in the processor's cache
_BASIS_VALUES = 2**25
_TIES = 1e-4  # permuted statistics are single precision, so one this near the observed counts as reaching it


class Block(NamedTuple):
    """Some outcomes that the same scans have."""

    rows: np.ndarray  # positions among all scans, rising
    columns: np.ndarray | slice  # positions among all outcomes
    load: Callable[[], np.ndarray]  # (rows, columns)


def blocks_of(values: np.ndarray, width: int = 4096) -> list[Block]:
    """The columns of a matrix in memory, grouped by the rows in which they have values."""
    groups: dict[bytes, list[int]] = {}
    for column, known in enumerate(np.packbits(np.isfinite(values), axis=0).T):
        groups.setdefault(known.tobytes(), []).append(column)
    blocks = []
    for columns in groups.values():
        rows = np.flatnonzero(np.isfinite(values[:, columns[0]]))
        for start in range(0, len(columns) if len(rows) else 0, width):
            part = np.array(columns[start : start + width])
            blocks.append(Block(rows, part, values[np.ix_(rows, part)].view))
    return blocks


class PermutationTest:
    """One design for `width` outcomes. Scans are exchanged only within their `groups`."""

    def __init__(
        self,
        effect: np.ndarray,
        nuisance: np.ndarray,
        groups: np.ndarray,
        blocks: Sequence[Block],
        width: int,
    ) -> None:
        self.effect, self.nuisance, self.groups = effect, nuisance, groups
        self.blocks, self.width = blocks, width
        self.model = LinearModel(effect, nuisance)

    def observed(self) -> pd.DataFrame:
        """`LinearModel.fit` for every outcome."""
        places = np.arange(self.width)
        fits = [model.fit(block.load()).set_axis(places[block.columns]) for block, model in self._models()]
        return pd.concat(fits).reindex(places)

    def null_maxima(
        self,
        summaries: Mapping[str, Callable[[np.ndarray], np.ndarray]],
        permutations: int,
        seed: int,
        progress: Progress = iter,
    ) -> dict[str, np.ndarray]:
        """For each permutation, the largest absolute value of each summary of its statistics."""

        def maxima(statistics: np.ndarray) -> list[float]:
            return [float(np.abs(summary(statistics)).max()) for summary in summaries.values()]

        parameters = self.effect.shape[1] + self.nuisance.shape[1]
        size = max(1, min(_BATCH_VALUES // self.width, _BASIS_VALUES // (parameters * len(self.groups))))
        random = np.random.default_rng(seed)
        found: list[list[float]] = []
        with ThreadPoolExecutor(cpu_count() if len(summaries) > 1 else 1) as pool:
            for start in progress(range(0, permutations, size)):
                keys = random.random((min(size, permutations - start), len(self.groups)))
                found += pool.map(maxima, self.permuted(keys))
        return dict(zip(summaries, np.reshape(found, (-1, len(summaries))).T, strict=True))

    def permuted(self, keys: np.ndarray) -> np.ndarray:
        """The statistics, (permutations, outcomes), when each group's scans are ordered by a row of `keys`.

        Permuting the design's few columns gives the same as permuting the many outcomes back. A block with
        missing scans takes the same keys, so outcomes keep their correlation.
        """
        statistics = np.zeros((len(keys), self.width), np.float32)
        last = None
        for block, model in self._models():
            if not model.is_estimable:
                continue
            if model is not last:
                last, basis = model, self._permuted_basis(model, block.rows, keys)
            residuals = model.residuals(block.load())[0].astype(np.float32)
            step = max(1, _PRODUCT_VALUES // (basis.shape[1] * residuals.shape[1]))
            for start in range(0, len(keys), step):
                part = basis[start : start + step]
                products = (part.reshape(-1, len(residuals)) @ residuals).reshape(*part.shape[:2], -1)
                effect, nuisance = np.split(products, [model.df_effect], axis=1)
                explained = np.einsum("pkv,pkv->pv", nuisance, nuisance)
                statistics[start : start + step, block.columns] = model.statistic(effect, explained)
        return statistics

    def _models(self) -> Iterator[tuple[Block, LinearModel]]:
        for block in self.blocks:
            is_whole = len(block.rows) == len(self.groups)
            yield (
                block,
                self.model if is_whole else LinearModel(self.effect[block.rows], self.nuisance[block.rows]),
            )

    def _permuted_basis(self, model: LinearModel, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """(permutations, parameters, rows). Columns that no permutation changes explain nothing, and go."""
        groups, nuisance = self.groups[rows], self.nuisance[rows]
        is_fixed = (pd.DataFrame(nuisance).groupby(groups).nunique() == 1).all().to_numpy()
        fixed = orthonormal(nuisance[:, is_fixed])
        free, strengths, _ = np.linalg.svd(
            model.nuisance - fixed @ (fixed.T @ model.nuisance), full_matrices=False
        )
        basis = np.hstack([model.effect, free[:, strengths > 0.5]]).astype(np.float32)
        orders = np.empty((len(keys), len(rows)), np.intp)
        orders[:, np.argsort(groups, kind="stable")] = np.argsort(groups + keys[:, rows], axis=1)
        return np.ascontiguousarray(basis[orders].transpose(0, 2, 1))


def corrected_p(observed: np.ndarray, null_maxima: np.ndarray) -> np.ndarray:
    """The share of permutations, the unpermuted among them, whose maximum reaches each observed value."""
    below = np.searchsorted(np.sort(null_maxima), np.abs(observed) * (1 - _TIES))
    return np.where(np.isnan(observed), np.nan, (len(null_maxima) - below + 1) / (len(null_maxima) + 1))
