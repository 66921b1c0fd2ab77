"""One run: fit a model and its linear companion on one split, and predict that split's tests."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from brainprep.learn.classical import fit_classical
from brainprep.learn.experiment import Run
from brainprep.learn.layout import PREDICTIONS, RESULT, write_json, write_table
from brainprep.learn.model import LINEAR, MODEL, SUPPORT, Fitted
from brainprep.learn.preparation import Preparation
from brainprep.learn.probes import probe
from brainprep.learn.splits import FITTING, TESTS
from brainprep.learn.study import Study

EMBEDDING = "embedding.parquet"
_EMBEDDED_SCANS = 300
_EMBEDDED_FEATURES = 20_000


def linear_model(study: Study) -> str:
    return "logistic" if study.target.classes else "ridge"


def fit_run(study: Study, run: Run, folder: Path, *, writes: bool = True) -> None:
    """Under torchrun every process trains the network, and only the one that `writes` does the rest."""
    experiment, roles = study.experiment, study.roles(run)
    checkpoint = folder / f"checkpoint-{study.fingerprint[:16]}.pt"
    if writes:
        _clear(folder, keep=checkpoint)
    record: dict[str, Any]
    if experiment.is_network:
        from brainprep.learn.supervised import fit_network

        preparation = Preparation.fit(study, np.flatnonzero(roles == "train"), network=True)
        network, history = fit_network(study, run, roles, preparation.reader(study.data), checkpoint)
        fitted, record = Fitted(preparation, network), {"history": history}
    elif writes:
        fitted, record = _fit_classical(study, run, roles, folder, experiment.model)
    if not writes:
        return
    fits = {MODEL: fitted}
    if experiment.model != linear_model(study) and run.member == 0:
        fits[LINEAR], _ = _fit_classical(study, run, roles, folder, linear_model(study))
    _save(study, roles, fits, folder)
    if run == study.runs[0]._replace(seed=run.seed):
        write_table(folder / EMBEDDING, _embedding(study, fitted, roles))
    if experiment.probes and not run.size:
        record["probes"] = _probe(study, fitted, roles, folder)
    write_json(folder / RESULT, record | {"fingerprint": study.fingerprint})
    checkpoint.unlink(missing_ok=True)


def _clear(folder: Path, keep: Path) -> None:
    (folder / RESULT).unlink(missing_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    for path in set(folder.iterdir()) - {keep}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _fit_classical(
    study: Study, run: Run, roles: np.ndarray, folder: Path, model: str
) -> tuple[Fitted, dict[str, Any]]:
    """The search has folds of its own, so the validation scans train too."""
    experiment, rows = study.experiment, np.flatnonzero(np.isin(roles, FITTING))
    preparation = Preparation.fit(study, rows, network=False)
    estimator, setting = fit_classical(
        model,
        preparation.reader(study.data),
        rows,
        study.y[rows],
        classes=len(study.target.classes),
        folds=study.population.folds(rows, experiment.inner_folds, run.seed),
        folder=folder / (SUPPORT if model == "svm" else "scratch"),
        grid=experiment.grid if model == experiment.model else None,
    )
    return Fitted(preparation, estimator), {"setting": setting}


def _save(study: Study, roles: np.ndarray, fits: dict[str, Fitted], folder: Path) -> None:
    rows, target = np.flatnonzero(np.isin(roles, TESTS)), study.target
    columns = {
        "scan_id": study.data.scans.index[rows],
        "person": study.people[rows],
        "site": pd.Series(study.sites[rows]).replace("", None),
        "split": roles[rows],
        "true": target.decode(study.y[rows]),
    }
    for kind, fitted in fits.items():
        fitted.save(folder, kind)
        columns |= target.to_columns(fitted.predict(study.data, rows), "linear_" if kind == LINEAR else "")
    blind = target.ignoring_the_image(study.y[np.isin(roles, FITTING)], len(rows))
    write_table(folder / PREDICTIONS, pd.DataFrame(columns | target.to_columns(blind, "baseline_")))


def _embedding(study: Study, fitted: Fitted, roles: np.ndarray) -> pd.DataFrame:
    """Two principal components of what the model sees, for the report."""
    rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(roles != "unused"))[:_EMBEDDED_SCANS])
    stride = 1 + fitted.embed(study.data, rows[:1]).shape[1] // _EMBEDDED_FEATURES
    features = np.pad(fitted.embed(study.data, rows, stride), [(0, 0), (0, 1)])  # one feature gives a line
    first, second = PCA(2, random_state=0).fit_transform(features).T
    about = {"site": study.sites[rows], "split": roles[rows], "true": study.target.decode(study.y[rows])}
    return pd.DataFrame({"first": first, "second": second} | about)


def _probe(study: Study, fitted: Fitted, roles: np.ndarray, folder: Path) -> dict[str, float]:
    if not study.experiment.is_network:
        return probe(study, partial(fitted.embed, study.data), roles, folder / "scratch")
    features = fitted.embed(study.data, np.arange(len(roles)))
    return probe(study, lambda rows: features[rows], roles, folder / "scratch")
