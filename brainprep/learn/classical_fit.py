"""Fitting a run's classical model, and the linear baseline that every other model is compared with."""

from pathlib import Path

import numpy as np
import pandas as pd

from brainprep.learn.classical.models import Classical, fit_classical
from brainprep.learn.classical.search import Setting
from brainprep.learn.experiment import TrainingRun
from brainprep.learn.inputs.preparation import Preparation
from brainprep.learn.inputs.reading import Reader
from brainprep.learn.inputs.splits import FITTING
from brainprep.learn.inputs.study import Study
from brainprep.learn.layout import PREDICTIONS, write_table
from brainprep.learn.model import LINEAR, SUPPORT, Fitted


def linear_model(study: Study) -> str:
    return "logistic" if study.target.classes else "ridge"


def fitting_rows(study: Study, run: TrainingRun) -> np.ndarray:
    """The search has folds of its own, so the validation scans train too."""
    return np.flatnonzero(np.isin(study.labelled_roles(run), FITTING))


def fit_model(study: Study, run: TrainingRun, folder: Path, model: str) -> tuple[Fitted, Setting]:
    rows = fitting_rows(study, run)
    preparation = Preparation.fit(study, rows, network=False)
    folder = folder / (SUPPORT if model == "svm" else "scratch")
    estimator, setting = search(study, run, rows, folder, model, preparation.reader(study.data))
    return Fitted(preparation, estimator), setting


def search(
    study: Study, run: TrainingRun, rows: np.ndarray, folder: Path, model: str, read: Reader
) -> tuple[Classical, Setting]:
    experiment = study.experiment
    return fit_classical(
        model,
        read,
        rows,
        study.y[rows],
        classes=len(study.target.classes),
        folds=study.population.folds(rows, experiment.inner_folds, run.seed),
        folder=folder,
        grid=experiment.grid if model == experiment.model else None,
    )


def add_linear_baseline(study: Study, run: TrainingRun, folder: Path) -> None:
    """Give a finished run its baseline's predictions and weights, if it should have them and has not."""
    is_wanted = study.labelled.any() and study.experiment.model != linear_model(study) and run.member == 0
    if not is_wanted or (folder / f"{LINEAR}.npz").exists():
        return
    fitted, _ = fit_model(study, run, folder, linear_model(study))
    table = pd.read_parquet(folder / PREDICTIONS)
    prediction = fitted.predict(study.data, study.data.scans.index.get_indexer(table["scan_id"]))
    write_table(folder / PREDICTIONS, table.assign(**study.target.to_columns(prediction, f"{LINEAR}_")))
    fitted.save(folder, LINEAR)
