"""When training may take the place of what a model's folder already holds."""

from pathlib import Path
from typing import Any

from brainprep.learn.errors import ModelExistsError
from brainprep.learn.experiment import DEFAULT_EXPERIMENTS, Experiment
from brainprep.learn.layout import STARTED, ModelFolder, read_card, read_json
from featurestore.errors import UsageError
from featurestore.manifest import differences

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
    if folder.is_finished:
        _refuse_other_settings(read_card(folder.path)["experiment"], experiment, "a finished model")
    if (folder.path / STARTED).exists() and folder.has_unpublished_work:
        started = read_json(folder.path / STARTED)["experiment"]
        _refuse_other_settings(started, experiment, "an unfinished training")


def require_same_inputs(folder: ModelFolder, experiment: Experiment, fingerprint: str) -> None:
    """Refuse to train a finished network again on other scans or labels. Quick models follow the store."""
    if experiment.replace or experiment.is_quick or not folder.is_finished:
        return
    if read_card(folder.path)["fingerprint"] != fingerprint:
        raise ModelExistsError(
            f"The scans, labels, encoder or method have changed since {experiment.name} was trained.",
            _HOW_TO_REPLACE,
        )


def _refuse_other_settings(saved: dict[str, Any], experiment: Experiment, what: str) -> None:
    earlier = Experiment.model_validate(saved)
    if changes := list(differences(earlier.fit_settings(), experiment.fit_settings())):
        raise ModelExistsError(
            f"{experiment.name} is {what} with other settings ({'; '.join(changes)}).", _HOW_TO_REPLACE
        )
