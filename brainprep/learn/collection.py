"""From finished runs to a model's predictions, metrics, importance and report."""

from typing import Any

import numpy as np
import pandas as pd

from brainprep.learn import layout
from brainprep.learn.classical_fit import add_linear_baseline
from brainprep.learn.evaluation import brain_age, curves, metrics
from brainprep.learn.evaluation.explain import explain
from brainprep.learn.evaluation.scores import COMPARATORS, SITE_BASELINE, prefixes_of, scores
from brainprep.learn.experiment import TrainingRun
from brainprep.learn.history import read_histories
from brainprep.learn.inputs.splits import FITTING
from brainprep.learn.inputs.study import Study
from brainprep.learn.layout import ModelFolder
from brainprep.learn.reports import model_page
from featurestore.errors import BrainprepError
from featurestore.files import write_text
from qc.report.model_pages import update_model_page

_COLLAPSED = (
    "The encoder has collapsed: it gives nearly the same features for every scan. Its site accuracy and "
    "OpenBHB score mean nothing. Lower the learning rate, `l1` or `debias`."
)


def gather(study: Study, folder: ModelFolder) -> dict[str, Any]:
    """Write all of the model's results beside any earlier ones, and only then publish them."""
    experiment, results = study.experiment, {}
    for run in study.runs:
        if (result := folder.result(run, study.fingerprint)) is None:
            raise BrainprepError(
                f"{experiment.name}: {run.name} has not been fitted on this store.", "Train again."
            )
        results[run] = result
    for run in study.runs:
        add_linear_baseline(study, run, folder.place(run, study.fingerprint))
    staging, settings = folder.staging(), experiment.shareable(folder.path.parent)
    final = {run: result for run, result in results.items() if not run.size}
    summary, tested = _about(study, settings) | _over_runs(final), None
    if summary.get("representation", {}).get("collapsed"):
        summary["notes"].append(_COLLAPSED)
    if experiment.revised_defaults and not all(layout.REVISED_DEFAULTS in own for own in results.values()):
        summary["notes"].append(
            f"Some or all runs were fitted with {' and '.join(experiment.revised_defaults)}, which was the "
            "default then. To have today's throughout, train under another name."
        )
    if study.labelled.any():
        predictions = _predictions(study, folder, results)
        tested = (
            predictions[predictions["train_size"].isna()].drop(columns="train_size").reset_index(drop=True)
        )
        layout.write_table(staging / layout.PREDICTIONS, tested)
        summary |= scores(study.target, tested)
        if experiment.members > 1:
            summary["by_members"] = _by_members(study, folder)
        if experiment.split.train_sizes:
            summary["learning_curve"] = _learning_curve(study, predictions)
    explanation = explain(study, folder) if experiment.explain and tested is not None else None
    if explanation:
        layout.write_table(staging / layout.IMPORTANCE, explanation.table.reset_index())
        summary["agreement"] = explanation.table.corr().to_dict()
    config = layout.as_config(settings)
    histories = read_histories([folder.place(run, study.fingerprint) for run in final])
    embedding = pd.read_parquet(folder.place(study.runs[0], study.fingerprint) / layout.EMBEDDING)
    summary = layout.without_nan(summary)
    evidence = model_page.PlotData(study.target, tested, embedding, histories, explanation)
    model_page.write(staging, summary, evidence, config)
    write_text(staging / layout.CONFIG, config)
    layout.write_table(staging / layout.SPLITS, _splits(study))
    layout.write_table(staging / layout.SEEN, _seen(study))
    layout.write_json(staging / layout.CARD, _card(study, settings, list(final.values())))
    layout.write_json(staging / layout.METRICS, summary)
    folder.publish(staging, study.fingerprint)
    update_model_page(folder.path)
    folder.kept.unlink(missing_ok=True)
    return summary


def _about(study: Study, settings: dict[str, Any]) -> dict[str, Any]:
    experiment, init = study.experiment, study.inherited.init
    notes = list(study.data.notes)
    if experiment.shuffle_labels:
        notes.append("The labels were shuffled, as a control: every figure should be at chance.")
    is_confounded = _has_site_baseline(study) and study.site_predicts_target(np.flatnonzero(study.labelled))
    if is_confounded:
        notes.append(
            f"Site and {study.target.name} are confounded, so a model can score well by recognising the "
            "site. Judge it against the baseline that knows the site alone, and on unseen sites."
        )
    if experiment.harmonise:
        notes += _harmonisation_notes(study, is_confounded=is_confounded)
    return {
        "status": "ok",
        **{key: settings[key] for key in ("name", "features", "model")},
        "remarks": experiment.remarks(),
        "objective": settings["objective"] and settings["objective"]["name"],
        "init": init and {"name": init.experiment.name, "transfer": experiment.transfer},
        "target": study.target.name,
        "classes": list(study.target.classes),
        "scheme": experiment.split.scheme,
        "simulated": study.data.simulated,
        "confounded": is_confounded,
        "notes": notes,
    }


def _harmonisation_notes(study: Study, *, is_confounded: bool) -> list[str]:
    notes = ["Scans from sites that training did not see are not harmonised."]
    if is_confounded:
        notes.append(f"Harmonising also removes the sites' true differences in {study.target.name}.")
    asked = {name.lower() for name in study.experiment.covariates or ()}
    fitted = ("train",) if study.experiment.is_network else FITTING
    kept = (study.covariates(np.flatnonzero(np.isin(study.roles(run), fitted))) for run in study.runs)
    if dropped := sorted(asked - asked.intersection(*kept)):
        notes.append(
            f"The covariate(s) {', '.join(dropped)} were left out of harmonisation wherever they would have "
            "written a label, or a site that predicts one, into the test scans."
        )
    return notes


def _has_site_baseline(study: Study) -> bool:
    is_site = study.target.name.lower() == study.experiment.site_column.lower()
    return len(set(study.sites[study.labelled]) - {""}) > 1 and not is_site


def _predictions(
    study: Study, folder: ModelFolder, results: dict[TrainingRun, dict[str, Any]]
) -> pd.DataFrame:
    """A row for each test scan, fold, seed and training size, with the members of an ensemble mixed."""
    target, tables, groups = study.target, [], _group_numbers(study)
    for run in (run for run in study.runs if run.member == 0):
        members = _members(study, folder, run)
        frames = list(members.values())
        mixed = target.mix([target.from_columns(frame) for frame in frames])
        rows = study.data.scans.index.get_indexer(frames[0]["scan_id"])
        table = frames[0].assign(**target.to_columns(mixed), group=groups[rows])
        if _has_site_baseline(study):
            fitted = np.isin(study.labelled_roles(run), FITTING)
            by_site = target.site_baseline(study.y[fitted], study.sites[fitted], study.sites[rows])
            table = table.assign(**target.to_columns(by_site, f"{SITE_BASELINE}_"))
        if not target.classes:
            bias = brain_age.mean_bias([results[member].get("age_bias") for member in members])
            table = table.assign(**brain_age.gaps(table["true"].to_numpy(), mixed[:, 0], bias))
        tables.append(table.assign(fold=run.fold, seed=run.seed, train_size=run.size or np.nan))
    predictions = pd.concat(tables, ignore_index=True)
    return predictions.drop(columns=[f"{kind}_sd" for kind in COMPARATORS], errors="ignore")


def _members(study: Study, folder: ModelFolder, run: TrainingRun) -> dict[TrainingRun, pd.DataFrame]:
    """The predictions of each member of a run's ensemble."""
    members = [run._replace(member=member) for member in range(study.experiment.members)]
    return {
        own: pd.read_parquet(folder.place(own, study.fingerprint) / layout.PREDICTIONS) for own in members
    }


def _by_members(study: Study, folder: ModelFolder) -> curves.CurvePoints:
    target, points = study.target, []
    for run in study.runs:
        if run.member == 0 and not run.size:
            frames = list(_members(study, folder, run).values())
            y, tests = target.encode(frames[0]["true"]), frames[0]["split"].to_numpy(str)
            points += curves.scores_by_count(target, y, tests, [target.from_columns(own) for own in frames])
    return curves.over_runs(points)


def _group_numbers(study: Study) -> np.ndarray:
    """A group is saved as a number, so that no file names one relative in another's row."""
    return np.unique(study.groups, return_inverse=True)[1]


def _learning_curve(study: Study, predictions: pd.DataFrame) -> list[dict[str, Any]]:
    everyone = np.mean([np.isin(study.roles(run), FITTING).sum() for run in study.runs if not run.size])
    sizes, key = predictions["train_size"].fillna(round(everyone)), metrics.headline(study.target)
    return [
        {"split": test, "train_size": int(size)}
        | {
            kind: metrics.scorer(study.target, frame, prefix)(slice(None))[key]
            for kind, prefix in prefixes_of(frame).items()
        }
        for (test, size), frame in predictions.groupby(["split", sizes])
    ]


def _over_runs(results: dict[TrainingRun, dict[str, Any]]) -> dict[str, Any]:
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
    if by_samples := each("by_samples"):
        summary["by_samples"] = curves.over_runs([point for own in by_samples.values() for point in own])
    by_run = {"probes_by_run": each("probes"), "settings": each("setting"), "devices": each("device")}
    return summary | {key: values for key, values in by_run.items() if values}


def _seen(study: Study) -> pd.DataFrame:
    runs = {run.fold: run for run in study.runs if not run.size}
    return pd.concat(
        study.inherited.seen_by_fold(fold, np.isin(study.roles(run), FITTING)) for fold, run in runs.items()
    )


def _splits(study: Study) -> pd.DataFrame:
    scans = pd.DataFrame(
        {"scan_id": study.data.scans.index, "person": study.people, "group": _group_numbers(study)}
    )
    tables = [
        scans.assign(fold=run.fold, seed=run.seed, train_size=run.size or np.nan, role=study.roles(run))
        for run in study.runs
        if run.member == 0
    ]
    return pd.concat(tables)


def _card(study: Study, settings: dict[str, Any], results: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "format": layout.FORMAT,
        "version": layout.VERSION,
        "experiment": {key: value for key, value in settings.items() if key != "resources"},
        "target": study.target.name,
        "classes": list(study.target.classes),
        "features": study.data.recipes,
        "simulated": study.data.simulated,
        "init": study.inherited.init and study.inherited.init.record(),
        "prior": study.inherited.prior and study.inherited.prior.record(),
        "fingerprint": study.fingerprint,
        "predicts": bool(study.labelled.any()),
        "age_bias": brain_age.mean_bias([result.get("age_bias") for result in results]),
        "runs": [run._asdict() for run in study.runs if not run.size],
    }
