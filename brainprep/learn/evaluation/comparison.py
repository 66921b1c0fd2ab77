"""Several trained models side by side, on the scans that all of them were tested on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from brainprep.learn.evaluation import metrics
from brainprep.learn.experiment import Experiment
from brainprep.learn.inputs.splits import FITTING, TESTS
from brainprep.learn.inputs.target import Target
from brainprep.learn.layout import IMPORTANCE, METRICS, PREDICTIONS, SPLITS, read_card, read_json
from featurestore.errors import UsageError, suggest

PROBES = ("age_mae_external", "site_balanced_accuracy", "openbhb_score")
_LOWER_IS_BETTER = {"mae", "rmse", "ece"}
_OF_NUMBERS, _OF_CLASSES = ("mae", "rmse", "r2"), ("auc", "balanced_accuracy", "ece")


class Result(NamedTuple):
    """What a comparison reads of one model."""

    name: str
    target: Target
    metrics: dict[str, Any]
    predictions: pd.DataFrame
    fitted: set[tuple[int, str]]

    @classmethod
    def read(cls, folder: Path) -> "Result":
        card = read_card(folder)
        splits = pd.read_parquet(folder / SPLITS)
        splits = splits[splits["role"].isin(FITTING) & splits["train_size"].isna()]
        fitted = set(zip(splits["fold"], splits["scan_id"], strict=True))
        target = Target(card["target"], tuple(card["classes"]))
        return cls(
            folder.name, target, read_json(folder / METRICS), pd.read_parquet(folder / PREDICTIONS), fitted
        )


class Comparison(NamedTuple):
    """`scores` has a row for each target, test and model; `probes` one for each model that was probed."""

    scores: pd.DataFrame
    probes: pd.DataFrame
    notes: list[str]


def methods(experiments: list[Experiment]) -> list[str]:
    """The names of those to compare: not the pre-trainings that only serve as another's `init` or `prior`."""
    serving = {e.init for e in experiments} | {e.objective.prior for e in experiments if e.objective}
    return [e.name for e in experiments if not (e.objective and e.name in serving)]


def metric_named(asked: str | None) -> str | None:
    """A metric's key, from its name as a user types it."""
    name, choices = asked and asked.lower().replace("-", "_"), [*_OF_NUMBERS, *_OF_CLASSES]
    if name and name not in choices:
        raise UsageError(f"There is no metric '{asked}'.", suggest(name, choices))
    return name


def compare(folders: Sequence[Path], metric: str | None = None) -> Comparison:
    """Models are compared with those of the same target. Where `metric` does not apply, MAE or AUC does."""
    folders = list(dict.fromkeys(folder.resolve() for folder in folders))
    unscored = [folder for folder in folders if not read_card(folder).get("predicts", True)]
    results = [Result.read(folder) for folder in folders if folder not in unscored]
    notes = [f"{folder.name} is an encoder without a probe, so it has no scores." for folder in unscored]
    if not results:
        raise UsageError(" ".join(notes))
    if len({result.name for result in results}) < len(results):
        results = [result._replace(name=f"{result.name} ({n})") for n, result in enumerate(results, 1)]
    rows: list[dict[str, Any]] = []
    notes += ["These scans are simulated."] * any(result.metrics["simulated"] for result in results)
    notes += [f"{result.name} has collapsed." for result in results if _collapsed(result)]
    for target in dict.fromkeys(result.target for result in results):
        group = [result for result in results if result.target == target]
        applies = metric in (_OF_CLASSES if target.classes else _OF_NUMBERS)
        key = str(metric) if applies else metrics.headline(target)
        if any(result.fitted != group[0].fitted for result in group):
            notes.append(f"The models of {_label(target)} were not all fitted on the same scans.")
        for test in TESTS:
            rows += _rows([result for result in group if test in result.metrics], test, key, notes)
    return Comparison(pd.DataFrame(rows), _probes(results), notes)


def _collapsed(result: Result) -> bool:
    return bool(result.metrics.get("representation", {}).get("collapsed"))


def _label(target: Target) -> str:
    return f"{target.name} ({', '.join(target.classes)})" if 1 < len(target.classes) < 5 else target.name


def _rows(group: list[Result], test: str, key: str, notes: list[str]) -> list[dict[str, Any]]:
    frames = [result.predictions[result.predictions["split"] == test] for result in group]
    scans = [set(frame["scan_id"]) for frame in frames]
    if not group:
        return []
    common, label = set.intersection(*scans), _label(group[0].target)
    if not common:
        notes.append(f"The {test} tests of {label} share no scan, so each model stands alone.")
        return [row for result in group for row in _rows([result], test, key, notes)]
    if any(own != common for own in scans):
        notes.append(
            f"The {test} tests of {label} differ. All are scored on the {len(common)} scans they share."
        )
    scored = [
        _Scored.of(result.target, frame[frame["scan_id"].isin(common)], key)
        for result, frame in zip(group, frames, strict=True)
    ]
    sign = -1 if key in _LOWER_IS_BETTER else 1
    best = max(scored, key=lambda own: np.nan_to_num(sign * own.value, nan=-np.inf))
    rows = []
    for result, own in zip(group, scored, strict=True):
        row = {"target": label, "test": test, "name": result.name, "n": len(common), "metric": key}
        row |= dict(zip(("value", "low", "high"), [own.value, *metrics.interval(own.samples)], strict=True))
        row |= {"runs": len(own.by_run), "sd": own.by_run.std()}
        if "validation" in result.metrics:
            row["validation"] = result.metrics["validation"][key]
        row |= dict.fromkeys(("less_best_low", "less_best_high", "wilcoxon_p"), np.nan)
        if own is not best:
            low, high = metrics.interval(own.samples - best.samples)
            row |= {"less_best_low": low, "less_best_high": high}
            row["wilcoxon_p"] = wilcoxon(sign * best.by_run, sign * own.by_run)
        rows.append(row)
    return rows


class _Scored(NamedTuple):
    value: float
    samples: pd.Series
    by_run: pd.Series

    @classmethod
    def of(cls, target: Target, frame: pd.DataFrame, key: str) -> "_Scored":
        """Every model's resamples are of the same people, so their differences are paired."""
        score = metrics.scorer(target, frame)
        runs = frame.groupby(["fold", "seed"]).indices
        by_run = pd.Series({run: score(rows)[key] for run, rows in runs.items()})
        return cls(score(slice(None))[key], metrics.bootstrap(score, frame["person"].to_numpy())[key], by_run)


def wilcoxon(better: pd.Series, worse: pd.Series) -> float:
    """The one-sided p-value of the signed-rank test over the runs that both have, if two or more."""
    differences = (better - worse).dropna()
    if len(differences) < 2:
        return np.nan
    return float(stats.wilcoxon(differences, alternative="greater").pvalue) if differences.any() else 1.0


def _probes(results: list[Result]) -> pd.DataFrame:
    """Means over runs with 95 % t intervals, then the figures of a constant encoder on the first split."""
    rows = []
    for result in results:
        runs = pd.DataFrame(list(result.metrics.get("probes_by_run", {}).values()))
        row: dict[str, Any] = {}
        for name in filter(runs.__contains__, PROBES):
            mean, half = runs[name].mean(), runs[name].sem() * stats.t.ppf(0.975, runs[name].count() - 1)
            row |= {name: mean, f"{name}_low": mean - half, f"{name}_high": mean + half}
        rows += [{"name": result.name} | row] if row else []
    probed = (
        result.metrics["probes"] for result in results if "openbhb_score" in result.metrics.get("probes", {})
    )
    if first := next(probed, None):
        constant = first["constant_age_mae_external"], first["site_chance"], first["constant_openbhb_score"]
        rows.append({"name": "a constant encoder"} | dict(zip(PROBES, constant, strict=True)))
    return pd.DataFrame(rows)


def agreement(folders: Sequence[Path]) -> pd.DataFrame:
    """Correlations between the importance maps of the models that have them, over the regions they share."""
    files = [folder / IMPORTANCE for folder in folders if (folder / IMPORTANCE).exists()]
    maps = [
        pd.read_parquet(file)
        .set_index("region")[["gradient", "occlusion"]]
        .add_prefix(f"{file.parent.name} ")
        for file in files
    ]
    return pd.concat(maps, axis=1).corr() if maps else pd.DataFrame()
