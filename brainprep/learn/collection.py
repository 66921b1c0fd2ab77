"""From finished runs to a model's predictions, metrics, importance and report."""

import logging
from typing import Any

import numpy as np
import pandas as pd
import yaml

from brainprep.learn import layout
from brainprep.learn.errors import NotEnoughDataError
from brainprep.learn.evaluation import metrics
from brainprep.learn.evaluation.explain import explain
from brainprep.learn.experiment import Experiment, Run
from brainprep.learn.fitting import EMBEDDING
from brainprep.learn.inputs.splits import FITTING, TESTS
from brainprep.learn.inputs.study import Study
from brainprep.learn.inputs.target import Target
from brainprep.learn.layout import ModelFolder
from brainprep.learn.reports import model_page
from featurestore.errors import BrainprepError
from featurestore.files import write_text
from featurestore.manifest import Location

log = logging.getLogger("brainprep.learn")
_COLLAPSED = (
    "The encoder has collapsed: it gives nearly the same features for every scan. Its site accuracy and "
    "OpenBHB score mean nothing. Lower the learning rate, `l1` or `debias`."
)


def collect(output: Location, experiment: Experiment) -> dict[str, Any]:
    """After all jobs: write the model's folder and return its metrics, or the reason why there are none."""
    folder = ModelFolder.of(output, experiment.name)
    try:
        study = Study(output, experiment)
        if any(folder.result(run, study.fingerprint) is None for run in study.runs):
            for file in filter(lambda file: file.exists(), map(folder.job, experiment.jobs())):
                if reason := layout.read_json(file).get("reason"):
                    raise NotEnoughDataError(reason)
    except NotEnoughDataError as error:
        log.warning("%s: training skipped. %s", experiment.name, error)
        folder.withdraw()
        folder.keep_only([])
        skipped = {"status": "skipped", "name": experiment.name, "reason": str(error)}
        write_text(folder.path / layout.REPORT, model_page.render(skipped))
        layout.write_json(folder.path / layout.METRICS, skipped)
        return skipped
    return gather(study, folder)


def gather(study: Study, folder: ModelFolder) -> dict[str, Any]:
    experiment, results = study.experiment, {}
    for run in study.runs:
        if (result := folder.result(run, study.fingerprint)) is None:
            raise BrainprepError(
                f"{experiment.name}: {run.name} has not been fitted on this store.", "Train again."
            )
        results[run] = result
    folder.withdraw()
    folder.keep_only(study.runs)
    final = {run: result for run, result in results.items() if not run.size}
    summary, tested = _about(study) | _over_runs(final), None
    if summary.get("representation", {}).get("collapsed"):
        summary["notes"].append(_COLLAPSED)
    if study.labelled.any():
        predictions = _predictions(study, folder)
        tested = (
            predictions[predictions["train_size"].isna()].drop(columns="train_size").reset_index(drop=True)
        )
        layout.write_table(folder.path / layout.PREDICTIONS, tested)
        summary |= _scores(study.target, tested)
        if experiment.split.train_sizes:
            summary["learning_curve"] = _learning_curve(study, predictions)
    explanation = explain(study, folder) if experiment.explain and tested is not None else None
    if explanation:
        layout.write_table(folder.path / layout.IMPORTANCE, explanation.table.reset_index())
        summary["agreement"] = explanation.table.corr().to_dict()
    config = yaml.safe_dump({"experiments": [experiment.model_dump(mode="json")]}, sort_keys=False)
    histories = [result["history"] for result in final.values() if result.get("history")]
    embedding = pd.read_parquet(folder.run(study.runs[0]) / EMBEDDING)
    summary = layout.without_nan(summary)
    evidence = model_page.Evidence(study.target, tested, embedding, histories, explanation)
    write_text(folder.path / layout.REPORT, model_page.render(summary, evidence, config))
    write_text(folder.path / layout.CONFIG, config)
    layout.write_table(folder.path / layout.SPLITS, _splits(study))
    layout.write_table(folder.path / layout.SEEN, _seen(study))
    layout.write_json(folder.path / layout.CARD, _card(study))
    layout.write_json(folder.path / layout.METRICS, summary)
    return summary


def _about(study: Study) -> dict[str, Any]:
    experiment, init = study.experiment, study.inherited.init
    notes = list(study.data.notes)
    if experiment.shuffle_labels:
        notes.append("The labels were shuffled, as a control: every figure should be at chance.")
    if experiment.harmonise:
        notes.append("Scans from sites that training did not see are not harmonised.")
    return {
        "status": "ok",
        **experiment.model_dump(include={"name", "features", "model"}),
        "objective": experiment.objective and experiment.objective.name,
        "init": init and {"name": init.experiment.name, "transfer": experiment.transfer},
        "target": study.target.name,
        "classes": list(study.target.classes),
        "scheme": experiment.split.scheme,
        "simulated": study.data.simulated,
        "notes": notes,
    }


def _predictions(study: Study, folder: ModelFolder) -> pd.DataFrame:
    """A row for each test scan, fold, seed and training size, with the members of an ensemble mixed."""
    target, tables = study.target, []
    for run in (run for run in study.runs if run.member == 0):
        members = [run._replace(member=member) for member in range(study.experiment.members)]
        frames = [pd.read_parquet(folder.run(member) / layout.PREDICTIONS) for member in members]
        mixed = target.mix([target.from_columns(frame) for frame in frames])
        table = frames[0].assign(**target.to_columns(mixed))
        tables.append(table.assign(fold=run.fold, seed=run.seed, train_size=run.size or np.nan))
    predictions = pd.concat(tables, ignore_index=True)
    predictions = predictions.drop(columns=["linear_sd", "random_sd", "baseline_sd"], errors="ignore")
    return (
        predictions
        if target.classes
        else predictions.assign(gap=predictions["predicted"] - predictions["true"])
    )


def _prefixes(frame: pd.DataFrame) -> dict[str, str]:
    """Ridge and logistic regression are their own linear companion."""
    prefixes = {
        "model": "",
        "linear": "linear_" if "linear_predicted" in frame else "",
        "baseline": "baseline_",
    }
    return prefixes | ({"random": "random_"} if "random_predicted" in frame else {})


def _scores(target: Target, predictions: pd.DataFrame) -> dict[str, Any]:
    key, prefixes = metrics.headline(target), _prefixes(predictions)
    scores: dict[str, dict[str, Any]] = {kind: {} for kind in prefixes}
    for test in TESTS:
        if (frame := predictions[predictions["split"] == test]).empty:
            continue
        scorers = {prefix: metrics.scorer(target, frame, prefix) for prefix in prefixes.values()}
        samples = {
            prefix: metrics.bootstrap(score, frame["person"].to_numpy()) for prefix, score in scorers.items()
        }
        sizes = {"n": frame["scan_id"].nunique(), "people": frame["person"].nunique()}
        for kind, prefix in prefixes.items():
            intervals = {name: metrics.interval(column) for name, column in samples[prefix].items()}
            scores[kind][test] = scorers[prefix](slice(None)) | sizes | {"intervals": intervals}
            if prefix:
                difference = metrics.interval(samples[""][key] - samples[prefix][key])
                scores[kind][test]["model_minus_this"] = {key: difference}
        for column in ("site", "seed"):
            groups = frame.groupby(column).indices.items()
            scores["model"][test][f"by_{column}"] = {
                str(name): {key: scorers[""](rows)[key], "n": frame["scan_id"].iloc[rows].nunique()}
                for name, rows in groups
            }
    return scores.pop("model") | scores


def _learning_curve(study: Study, predictions: pd.DataFrame) -> list[dict[str, Any]]:
    everyone = np.mean([np.isin(study.roles(run), FITTING).sum() for run in study.runs if not run.size])
    sizes, key = predictions["train_size"].fillna(round(everyone)), metrics.headline(study.target)
    return [
        {"split": test, "train_size": int(size)}
        | {
            kind: metrics.scorer(study.target, frame, prefix)(slice(None))[key]
            for kind, prefix in _prefixes(frame).items()
        }
        for (test, size), frame in predictions.groupby(["split", sizes])
    ]


def _over_runs(results: dict[Run, dict[str, Any]]) -> dict[str, Any]:
    """Whatever the runs recorded of themselves. One collapsed run is enough to say so."""

    def each(key: str) -> dict[str, Any]:
        return {run.name: result[key] for run, result in results.items() if key in result}

    summary = {
        key: pd.DataFrame(list(each(key).values())).mean().to_dict()
        for key in ("representation", "validation", "probes")
        if each(key)
    }
    if representation := summary.get("representation"):
        representation["collapsed"] = bool(representation["collapsed"])
    by_run = {"probes_by_run": each("probes"), "settings": each("setting")}
    return summary | {key: values for key, values in by_run.items() if values}


def _seen(study: Study) -> pd.DataFrame:
    runs = {run.fold: run for run in study.runs if not run.size}
    return pd.concat(
        study.inherited.handed_on(fold, np.isin(study.roles(run), FITTING)) for fold, run in runs.items()
    )


def _splits(study: Study) -> pd.DataFrame:
    scans = pd.DataFrame({"scan_id": study.data.scans.index, "person": study.people})
    tables = [
        scans.assign(fold=run.fold, seed=run.seed, train_size=run.size or np.nan, role=study.roles(run))
        for run in study.runs
        if run.member == 0
    ]
    return pd.concat(tables)


def _card(study: Study) -> dict[str, Any]:
    return {
        "format": layout.FORMAT,
        "version": layout.VERSION,
        "experiment": study.experiment.model_dump(mode="json", exclude={"resources"}),
        "target": study.target.name,
        "classes": list(study.target.classes),
        "features": study.data.recipes,
        "simulated": study.data.simulated,
        "init": study.inherited.init and study.inherited.init.record(),
        "prior": study.inherited.prior and study.inherited.prior.record(),
        "fingerprint": study.fingerprint,
        "predicts": bool(study.labelled.any()),
        "runs": [run._asdict() for run in study.runs if not run.size],
    }
