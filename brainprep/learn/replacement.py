"""When training may take the place of what a model's folder already holds."""

from pathlib import Path
from typing import TYPE_CHECKING

from brainprep.learn.errors import ModelExistsError
from brainprep.learn.experiment import DEFAULT_EXPERIMENTS, Experiment, Run
from brainprep.learn.layout import LAST_EPOCH, RESULT, STARTED, WEIGHTS, ModelFolder, read_card, read_json
from featurestore.errors import UsageError
from featurestore.manifest import differences

if TYPE_CHECKING:
    from brainprep.learn.inputs.study import Study

_HOW_TO_REPLACE = "Give another name to keep both, or replace it with --replace (`replace: true` in config)."


def require_room(output: Path, experiments: list[Experiment]) -> None:
    """Before anything starts, refuse the experiments whose names are taken.

    A default model, which nobody asked for, stops nothing: it gives way to a user's model of its name.
    """
    for experiment in experiments:
        try:
            require_same_experiment(ModelFolder(output / "models" / experiment.name), experiment)
        except ModelExistsError:
            if experiment not in DEFAULT_EXPERIMENTS:
                raise


def require_same_experiment(folder: ModelFolder, experiment: Experiment) -> None:
    """Refuse a folder that brainprep did not make or, without `replace`, one with other settings' work."""
    if folder.is_foreign:
        raise UsageError(
            f"{folder.path} holds files that brainprep did not make.", "Give the model another name."
        )
    if experiment.replace:
        return
    if folder.is_finished and not _continues_every_run(folder, experiment):
        _refuse_other_settings(_experiment_in(folder), experiment, "a finished model")
    if (folder.path / STARTED).exists() and folder.has_unpublished_work:
        started = Experiment.model_validate(read_json(folder.path / STARTED)["experiment"])
        _refuse_other_settings(started, experiment, "an unfinished training")


def require_same_inputs(folder: ModelFolder, study: "Study") -> None:
    """Refuse to train a finished network again on other scans or labels. Quick models follow the store."""
    experiment = study.experiment
    if experiment.replace or experiment.is_quick or not folder.is_finished:
        return
    if not _has_same_inputs(folder, study):
        raise ModelExistsError(
            f"The scans, labels, encoder or method have changed since {experiment.name} was trained.",
            _HOW_TO_REPLACE,
        )


def last_epoch_of_shorter(study: "Study", run: Run, models: Path) -> Path | None:
    """Where the longest of the finished models that this one lengthens left off in this run."""
    files = {}
    for file in models.glob(f"*/{WEIGHTS}/{run.name}/{LAST_EPOCH}"):
        folder = ModelFolder(file.parents[2])
        if folder.is_finished and study.experiment.lengthens(earlier := _experiment_in(folder)):
            is_same_fit = folder.result(run, study.fingerprint_as(earlier.training)) is not None
            if is_same_fit:
                files[earlier.training.epochs] = file
    return files[max(files)] if files else None


def _experiment_in(folder: ModelFolder) -> Experiment:
    return Experiment.model_validate(read_card(folder.path)["experiment"])


def _has_same_inputs(folder: ModelFolder, study: "Study") -> bool:
    return bool(
        read_card(folder.path)["fingerprint"] == study.fingerprint_as(_experiment_in(folder).training)
    )


def _continues_every_run(folder: ModelFolder, experiment: Experiment) -> bool:
    """Whether raising `epochs` takes up all of the finished model's training, so that none is lost."""
    wanted = {run.name for run in experiment.runs()}
    return experiment.lengthens(_experiment_in(folder)) and all(
        run.name in wanted and (run / LAST_EPOCH).exists()
        for run in folder.run_folders()
        if (run / RESULT).exists()
    )


def _refuse_other_settings(earlier: Experiment, experiment: Experiment, what: str) -> None:
    if changes := list(differences(earlier.fit_settings(), experiment.fit_settings())):
        message = f"{experiment.name} is {what} with other settings ({'; '.join(changes)})."
        if experiment.lengthens(earlier) and not earlier.training.can_continue:
            message += " A cosine schedule cannot be continued, so training would start again."
        raise ModelExistsError(message, _HOW_TO_REPLACE)
