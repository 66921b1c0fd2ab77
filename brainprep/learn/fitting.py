"""One run: fit a model on one split, and predict that split's tests."""

import shutil
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from brainprep.learn.classical.models import Classical
from brainprep.learn.classical_fit import fit_model, fitting_rows, linear_model, search
from brainprep.learn.evaluation import brain_age, metrics
from brainprep.learn.evaluation.curves import scores_by_count
from brainprep.learn.evaluation.probes import probe
from brainprep.learn.evaluation.projection import projection, sample
from brainprep.learn.experiment import TrainingRun
from brainprep.learn.history import without_timings
from brainprep.learn.inputs.reading import Reader
from brainprep.learn.inputs.splits import FITTING, TESTS
from brainprep.learn.inputs.study import Study
from brainprep.learn.layout import (
    EMBEDDING,
    HISTORY,
    LAST_EPOCH,
    PREDICTIONS,
    RESULT,
    REVISED_DEFAULTS,
    checkpoint_name,
    delete,
    read_json,
    write_json,
    write_table,
)
from brainprep.learn.model import MODEL, RANDOM, Fitted
from brainprep.learn.pretraining import collapse
from featurestore.files import atomic

if TYPE_CHECKING:
    from brainprep.learn.network_fit import NetworkFit
    from brainprep.learn.networks.supervised import Network


def fit_run(
    study: Study, run: TrainingRun, folder: Path, *, start: Path | None = None, writes: bool = True
) -> None:
    """A network resumes from its checkpoint or else from `start`: a checkpoint, or a run that is trained.

    Under torchrun every process trains the network, and only the one that `writes` does the rest.
    """
    experiment, checkpoint = study.experiment, folder / checkpoint_name(study.fingerprint)
    fits: dict[str, Fitted] = {}
    record: dict[str, Any] = {"fingerprint": study.fingerprint}
    if writes:
        _clear(folder, checkpoint, start)
    if experiment.is_network:
        from brainprep.learn.network_fit import NetworkFit

        network = NetworkFit(study, run, study.roles(run))
        fits[MODEL], training = _train(network, checkpoint, start)
        record |= training
    if not writes:
        return
    if not experiment.is_network:
        fits[MODEL], record["setting"] = fit_model(study, run, folder, experiment.model)
    features, head = _features(study, fits[MODEL]), None
    if experiment.has_linear_head:
        fits[RANDOM] = network.random()
        record["representation"], head = _fit_heads(study, run, fits, features, folder)
    if experiment.objective:
        rows = sample(np.isin(study.roles(run), TESTS), collapse.VIEWED_SCANS)
        for kind, prefix in ((MODEL, ""), (RANDOM, "random_")):
            measures = network.geometry(fits[kind], rows)
            record["representation"] |= {prefix + name: value for name, value in measures.items()}
    if study.target.is_age and not experiment.objective:
        record["age_bias"] = _age_bias(study, run, fits[MODEL], head)
    fits[MODEL].save(folder, MODEL)
    if study.labelled.any():
        record |= _predict_tests(study, run, fits, folder)
    record |= _figures(study, run, fits[MODEL], features, folder)
    if run == study.runs[0]._replace(seed=run.seed):
        write_table(folder / EMBEDDING, projection(study, features, study.roles(run)))
    write_json(folder / RESULT, record)
    if experiment.training.can_continue and checkpoint.exists():
        checkpoint.replace(folder / LAST_EPOCH)
    checkpoint.unlink(missing_ok=True)


def _clear(folder: Path, checkpoint: Path, start: Path | None) -> None:
    """Leave only the checkpoint, and what the run takes over from `start`."""
    (folder / RESULT).unlink(missing_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    if start and start.is_file() and not checkpoint.exists():
        with atomic(checkpoint) as copy:
            shutil.copyfile(start, copy)
    for path in set(folder.iterdir()) - {checkpoint}:
        delete(path)
    for name in (HISTORY, LAST_EPOCH):
        if start and (start / name).exists():
            shutil.copyfile(start / name, folder / name)


def _train(network: "NetworkFit", checkpoint: Path, start: Path | None) -> tuple[Fitted, dict[str, Any]]:
    """The network, and what the run records of its training."""
    experiment = network.experiment
    if start and start.is_dir():
        earlier = read_json(start / RESULT)
        record = {key: earlier[key] for key in ("history", "device", REVISED_DEFAULTS) if key in earlier}
        return Fitted.load(start, MODEL, experiment, network.study.target), record
    fitted, history = network.fit(checkpoint, checkpoint.with_name(HISTORY))
    record = {
        "history": without_timings(history),
        "device": cast("Network", fitted.estimator).machine.describe(),
    }
    if experiment.revised_defaults:
        record[REVISED_DEFAULTS] = True
    return fitted, record


def _features(study: Study, fitted: Fitted) -> Reader:
    """A network's are computed once, when first read. A classical model's may not fit in memory."""
    if not study.experiment.is_network:
        return partial(fitted.embed, study.data)
    known: dict[int, np.ndarray] = {}

    def read(rows: np.ndarray) -> np.ndarray:
        if new := [row for row in rows.tolist() if row not in known]:
            known.update(zip(new, fitted.embed(study.data, np.array(new)), strict=True))
        return np.stack([known[row] for row in rows.tolist()])

    return read


def _fit_heads(
    study: Study, run: TrainingRun, fits: dict[str, Fitted], features: Reader, folder: Path
) -> tuple[dict[str, float], Classical | None]:
    """Give the encoder and the random one their probes. Return the measures of collapse, and the first."""
    readers, heads = {MODEL: features, RANDOM: _features(study, fits[RANDOM])}, {}
    if study.labelled.any():
        for kind, read in readers.items():
            rows, scratch = fitting_rows(study, run), folder / "scratch"
            heads[kind], _ = search(study, run, rows, scratch, linear_model(study), read)
            cast("Network", fits[kind].estimator).set_head(heads[kind].solution)
    rows = sample(study.roles(run) != "unused", collapse.SCANS)
    return collapse.diagnose(readers[MODEL](rows), readers[RANDOM](rows)), heads.get(MODEL)


def _age_bias(study: Study, run: TrainingRun, fitted: Fitted, head: Classical | None) -> list[float] | None:
    """From the inner folds of a classical model or linear head, or from a network's validation scans.

    Scans that an encoder was trained on do not count.
    """
    roles, classical = study.labelled_roles(run), head or fitted.estimator
    if isinstance(classical, Classical) and classical.held_out is not None:
        rows, predicted = np.flatnonzero(np.isin(roles, FITTING)), classical.held_out
    elif len(rows := np.flatnonzero(roles == "validation")):
        predicted = fitted.predict(study.data, rows)[:, 0]
    else:
        return None
    unseen = ~study.inherited.seen[run.fold, rows]
    return brain_age.age_bias(study.y[rows][unseen], predicted[unseen], study.people[rows][unseen])


def _figures(
    study: Study, run: TrainingRun, fitted: Fitted, features: Reader, folder: Path
) -> dict[str, Any]:
    """The probes and, where each fold validates a network on its own people, its scores on them."""
    experiment, roles = study.experiment, study.roles(run)
    figures: dict[str, Any] = {}
    if experiment.probes and not run.size:
        figures["probes"] = probe(study, features, roles, folder / "scratch")
    validated = experiment.is_network and not experiment.has_linear_head and "validation" in roles
    if validated and experiment.split.scheme == "holdout-kfold":
        rows = np.flatnonzero(roles == "validation")
        prediction = fitted.predict(study.data, rows)
        figures["validation"] = metrics.prediction_scores(study.target, study.y[rows], prediction)
    return figures


def _predict_tests(study: Study, run: TrainingRun, fits: dict[str, Fitted], folder: Path) -> dict[str, Any]:
    """Write the predictions. With MC dropout, return the scores of each number of its samples."""
    roles, target, record = study.labelled_roles(run), study.target, {}
    rows = np.flatnonzero(np.isin(roles, TESTS))
    columns = {
        "scan_id": study.data.scans.index[rows],
        "person": study.people[rows],
        "site": pd.Series(study.sites[rows]).replace("", None),
        "split": roles[rows],
        "true": target.decode(study.y[rows]),
    }
    if study.experiment.mc_dropout:
        draw = cast("Network", fits[MODEL].estimator).samples
        samples = list(fits[MODEL].apply(draw, study.data, rows).swapaxes(0, 1))
        record["by_samples"] = scores_by_count(target, study.y[rows], roles[rows], samples)
        columns |= target.to_columns(target.mix(samples))
    else:
        columns |= target.to_columns(fits[MODEL].predict(study.data, rows))
    if RANDOM in fits:
        columns |= target.to_columns(fits[RANDOM].predict(study.data, rows), f"{RANDOM}_")
    baseline = target.mean_baseline(study.y[np.isin(roles, FITTING)], len(rows))
    write_table(folder / PREDICTIONS, pd.DataFrame(columns | target.to_columns(baseline, "baseline_")))
    return record
