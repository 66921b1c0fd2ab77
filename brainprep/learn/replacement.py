"""When training may take the place of what a model's folder already holds."""

from pathlib import Path
from typing import TYPE_CHECKING

from brainprep.learn.errors import ModelExistsError
from brainprep.learn.experiment import DEFAULT_EXPERIMENTS, Experiment, TrainingRun
from brainprep.learn.layout import (
    LAST_EPOCH,
    RESULT,
    STARTED,
    ModelFolder,
    checkpoint_name,
    read_card,
    read_json,
)
from featurestore.errors import UsageError
from featurestore.manifest import differences

if TYPE_CHECKING:
    from brainprep.learn.inputs.study import Study

_HOW_TO_REPLACE = "Give another name to keep both, or replace it with --replace (`replace: true` in config)."


def require_room(output: Path, experiments: list[Experiment]) -> None:
    """Before anything starts, refuse the experiments whose names are taken.

    A default model, which nobody asked for, is not refused: a user's model of its name takes precedence.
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
    if folder.is_finished:
        _refuse_other_settings(folder, _experiment_in(folder), experiment, "a finished model")
    if (folder.path / STARTED).exists() and folder.has_unpublished_work:
        _refuse_other_settings(folder, started_experiments(folder)[0], experiment, "an unfinished training")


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


def earlier_training(study: "Study", run: TrainingRun, own: ModelFolder) -> Path | None:
    """The most that a network's run can take over from this or another model of OUTPUT.

    That is the folder of the same run with as many epochs, or else a checkpoint of a shorter training.
    """
    if not study.experiment.is_network:
        return None
    found = {}
    for folder in map(ModelFolder, sorted(own.path.parent.glob("*/"))):
        for earlier in filter(study.experiment.continues, _experiments_in(folder)):
            fingerprint, epochs = study.fingerprint_as(earlier), earlier.training.epochs
            place = folder.place(run, fingerprint)
            if folder.result(run, fingerprint) is None:
                start = place / checkpoint_name(fingerprint)
            elif epochs == study.experiment.training.epochs and place != own.place(run, study.fingerprint):
                start = place
            else:
                start = place / LAST_EPOCH
            if start.exists():
                found[start.is_dir(), epochs] = start
    return found[max(found)] if found else None


def started_experiments(folder: ModelFolder) -> list[Experiment]:
    """That of an unfinished training, and then those of the trainings that it took up."""
    if not (folder.path / STARTED).exists():
        return []
    started = read_json(folder.path / STARTED)
    return [Experiment.model_validate(own) for own in (started["experiment"], *started.get("continues", ()))]


def _experiments_in(folder: ModelFolder) -> list[Experiment]:
    """Of its finished and unfinished work. A neighbour that cannot be read stops nothing."""
    try:
        finished = [_experiment_in(folder)] if folder.is_finished else []
        return finished + started_experiments(folder)
    except (UsageError, OSError, ValueError, KeyError):
        return []


def _experiment_in(folder: ModelFolder) -> Experiment:
    return Experiment.model_validate(read_card(folder.path)["experiment"])


def _has_same_inputs(folder: ModelFolder, study: "Study") -> bool:
    return bool(read_card(folder.path)["fingerprint"] == study.fingerprint_as(_experiment_in(folder)))


def _continues_every_run(folder: ModelFolder, earlier: Experiment, experiment: Experiment) -> bool:
    """Whether more epochs, or probes, take up all of the folder's training, so that none is lost."""
    wanted = {run.name for run in experiment.runs()}
    is_as_long = experiment.training.epochs == earlier.training.epochs
    return experiment.continues(earlier) and all(
        run.name in wanted and (is_as_long or (run / LAST_EPOCH).exists())
        for run in folder.run_folders()
        if (run / RESULT).exists()
    )


def _refuse_other_settings(
    folder: ModelFolder, earlier: Experiment, experiment: Experiment, what: str
) -> None:
    if _continues_every_run(folder, earlier, experiment):
        return
    if changes := list(differences(earlier.fit_settings(), experiment.fit_settings())):
        message = f"{experiment.name} is {what} with other settings ({'; '.join(changes)})."
        if experiment.extends(earlier) and not experiment.continues(earlier):
            message += " A cosine schedule cannot be continued, so training would start again."
        raise ModelExistsError(message, _HOW_TO_REPLACE)
