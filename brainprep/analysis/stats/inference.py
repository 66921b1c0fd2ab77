"""Corrected p values of a table's columns, or of a map's places and clusters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from brainprep.analysis.settings import Stats
from brainprep.analysis.stats.design import Design
from brainprep.analysis.stats.linear import fdr
from brainprep.analysis.stats.maps import Space
from brainprep.analysis.stats.permutation import Block, PermutationTest, blocks_of, corrected_p
from featurestore.errors import UsageError
from featurestore.progress import Progress

TABLE_PERMUTATIONS, MAP_PERMUTATIONS = 5000, 1000
MOST_LISTED = 200  # clusters, and peaks
TOP_EFFECTS = 6  # that are plotted
_NAMED_SHARE = 0.05  # of a cluster, for a region to be named


@dataclass
class Inference:
    fits: pd.DataFrame  # `LinearModel.fit`, corrected p values and `unit`, by column or by peak
    top: pd.DataFrame  # the scans' values of the strongest effects
    permutations: int
    space: Space | None = None
    maps: dict[str, tuple[np.ndarray, float]] = field(default_factory=dict)  # values, and those outside
    clusters: pd.DataFrame = field(default_factory=pd.DataFrame)


def infer_table(values: pd.DataFrame, units: pd.Series, design: Design, settings: Stats) -> Inference:
    permutations = TABLE_PERMUTATIONS if settings.permutations is None else settings.permutations
    test = _test(design, blocks_of(values.to_numpy()), values.shape[1])
    fits = _corrected(test, {"p_fwe": np.asarray}, permutations, settings.seed, iter)
    fits = fits.set_axis(values.columns).assign(unit=units)
    return Inference(fits, values[fits["statistic"].abs().dropna().nlargest(TOP_EFFECTS).index], permutations)


def infer_map(
    space: Space, blocks: Sequence[Block], design: Design, settings: Stats, progress: Progress
) -> Inference:
    permutations = MAP_PERMUTATIONS if settings.permutations is None else settings.permutations
    test = _test(design, blocks, int(space.mask.sum()))
    threshold = test.model.threshold(settings.cluster_p)
    summaries: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "p_fwe": np.asarray,
        "p_fwe_cluster": partial(space.neighbours.extents, threshold=threshold),
    }
    if settings.tfce:
        summaries["p_fwe_tfce"] = space.neighbours.tfce
    fits = _corrected(test, summaries, permutations, settings.seed, progress)
    statistic = fits["statistic"].fillna(0).to_numpy()
    numbers, clusters = _clusters(space, fits, threshold)
    peaks = _peaks(statistic, numbers, space.regions)
    maps = {"t": statistic, "effect": fits["effect"]} if design.is_t_test else {"F": statistic**2}
    maps |= {"tfce": space.neighbours.tfce(statistic)} if settings.tfce else {}
    maps |= {"clusters": numbers, "mask": np.ones(len(fits))}
    files = {name: (np.asarray(values), 0.0) for name, values in maps.items()}
    files |= {name: (values.to_numpy(), 1.0) for name, values in fits.filter(regex="^p(_|$)").items()}

    where = pd.DataFrame(space.location(peaks)).map(lambda v: f"{v:g}" if isinstance(v, float) else str(v))
    names = [
        f"{region} ({', '.join(row)})".strip()
        for region, row in zip(space.regions[peaks], where.to_numpy(), strict=True)
    ]
    top = pd.DataFrame(
        {name: _column(blocks, peak) for name, peak in zip(names[:TOP_EFFECTS], peaks, strict=False)}
    )
    at_peaks = fits.iloc[peaks].set_axis(names).assign(unit=space.unit)
    return Inference(at_peaks, top.set_axis(design.matrix.index), permutations, space, files, clusters)


def _test(design: Design, blocks: Sequence[Block], width: int) -> PermutationTest:
    return PermutationTest(design.effect, design.nuisance, design.blocks, blocks, width)


def _corrected(
    test: PermutationTest,
    summaries: dict[str, Callable[[np.ndarray], np.ndarray]],
    permutations: int,
    seed: int,
    progress: Progress,
) -> pd.DataFrame:
    fits = test.observed()
    if fits["statistic"].isna().all():
        raise UsageError("No outcome varies among enough of these scans.")
    fits["p_fdr"] = fdr(fits["p"].to_numpy())
    statistic = fits["statistic"].fillna(0).to_numpy()
    for name, null in test.null_maxima(summaries, permutations, seed, progress).items():
        fits[name] = corrected_p(summaries[name](statistic), null) if permutations else np.nan
        fits[name] = fits[name].where(fits["statistic"].notna())
    return fits


def _peaks(statistic: np.ndarray, numbers: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """The strongest place of each region in each cluster, strongest first; or else that of the map."""
    places = np.flatnonzero(numbers) if numbers.any() else np.abs(statistic).argmax(keepdims=True)
    places = places[np.argsort(-np.abs(statistic[places]), kind="stable")]
    is_first = ~pd.DataFrame({"cluster": numbers[places], "region": regions[places]}).duplicated()
    return np.asarray(places[is_first][:MOST_LISTED])


def _clusters(space: Space, fits: pd.DataFrame, threshold: float) -> tuple[np.ndarray, pd.DataFrame]:
    """Each place's cluster, numbered from the largest, and their table."""
    statistic = fits["statistic"].fillna(0)
    found = pd.Series(space.neighbours.clusters(statistic.to_numpy(), threshold))
    sizes = found[found > 0].value_counts()
    numbers = found.map(pd.Series(np.arange(len(sizes)) + 1, sizes.index)).fillna(0).astype(int)
    listed = numbers[numbers.between(1, MOST_LISTED)]
    peaks = statistic[listed.index].abs().groupby(listed).idxmax().to_numpy(int)
    table = pd.DataFrame({"cluster": np.arange(len(peaks)) + 1, "size": sizes.to_numpy()[: len(peaks)]})
    table = table.assign(peak_statistic=statistic[peaks].to_numpy(), **space.location(peaks))
    table["peak_region"] = space.regions[peaks]
    for name, values in fits.filter(like="p_fwe").items():
        table[name] = values[listed.index].groupby(listed).min().to_numpy()
    regions = pd.Series(space.regions)[listed.index].groupby(listed)
    table["regions"] = [_composition(names) for _, names in regions]
    return numbers.to_numpy(), table


def _composition(names: pd.Series) -> str:
    shares = names.value_counts(normalize=True).drop("", errors="ignore")
    named = shares[(shares >= _NAMED_SHARE) | (np.arange(len(shares)) < 5)].head(8)
    return "; ".join(f"{name} {share:.0%}" for name, share in named.items())


def _column(blocks: Sequence[Block], place: int) -> np.ndarray:
    """The scans' values at one place."""
    for block in blocks:
        if isinstance(block.columns, slice) and place < block.columns.stop:
            return block.load()[:, int(place - block.columns.start)].copy()
    raise IndexError(place)
