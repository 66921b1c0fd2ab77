"""Experiments from a config file and the command line, with errors that name the setting."""

import re
from pathlib import Path
from typing import Any

from brainprep.learn.experiment import Experiment
from brainprep.settings import checked, read_settings
from featurestore.errors import UsageError, suggest


def declared(config: Path | None, options: dict[str, Any]) -> list[Experiment]:
    """The `experiments` of a config file, or else one experiment. `options` override their settings.

    With a file, the option `name` picks one of several experiments, or renames a lone one.
    """
    entries = _read(config) if config else [{}]
    if "name" in options and len(entries) > 1:
        names = [str(entry.get("name")) for entry in entries]
        if options["name"] not in names:
            raise UsageError(
                f"{config} has no experiment '{options['name']}'.", suggest(options["name"], names)
            )
        entries = [entries[names.index(options["name"])]]
    experiments = [validated(_merged(entry, options)) for entry in entries]
    if len({experiment.name for experiment in experiments}) < len(experiments):
        raise UsageError(f"Two experiments of {config} have the same name.")
    return experiments


def validated(settings: dict[str, Any]) -> Experiment:
    """An experiment without a name is named for its target, features and model."""
    experiment = checked(Experiment, {"name": "unnamed"} | settings)
    words = [experiment.target, *experiment.features, experiment.model.rpartition(":")[2]]
    usual = "-".join(re.findall(r"\w+", " ".join(words), re.ASCII))
    return experiment if "name" in settings else experiment.model_copy(update={"name": usual})


def _read(config: Path) -> list[dict[str, Any]]:
    entries = read_settings(config).get("experiments")
    if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
        raise UsageError(f"{config} needs a list of settings under `experiments:`.")
    return entries


def _merged(settings: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    nested = {
        k: settings[k] | v
        for k, v in options.items()
        if isinstance(v, dict) and isinstance(settings.get(k), dict)
    }
    return settings | options | nested
