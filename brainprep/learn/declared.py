"""Experiments from a config file and the command line, with errors that name the setting."""

import json
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from brainprep.learn.experiment import Experiment
from brainprep.learn.naming import default_name, short_name
from brainprep.learn.paths import with_paths_changed
from brainprep.learn.sections import is_own_code
from brainprep.settings import checked, read_settings
from featurestore.errors import UsageError, suggest

Declaration = dict[str, Any]
_INHERITED = ("features", "model", "hidden", "layer", "inputs")
_LINEAR_PROBES = ("ridge", "logistic")


def declared(config: Path | None, options: Declaration, output: Path | None = None) -> list[Experiment]:
    """The `experiments` of a config file, or else one experiment, each after those that it needs.

    `options` override their settings. With a file, the option `name` picks one of several experiments,
    which then comes after those that it needs; or it renames a single one.
    """
    entries = _read(config) if config else [{}]
    if "name" not in options or len(entries) == 1:
        return resolved([_merged(entry, options) for entry in entries], output)
    name, names = options["name"], [str(entry.get("name")) for entry in entries]
    if name not in names:
        raise UsageError(f"{config} has no experiment '{name}'.", suggest(name, names))
    entries[names.index(name)] = _merged(entries[names.index(name)], options)
    return with_needs([name], resolved(entries, output))


def resolved(entries: list[Declaration | Experiment], output: Path | None = None) -> list[Experiment]:
    """Validate experiments that may start from each other, or from models in `output`, and order them."""
    named = {str(entry.get("name")): entry for entry in entries if isinstance(entry, dict)}
    _refuse_cycles({name: [str(entry.get("init"))] for name, entry in named.items() if entry.get("init")})
    experiments = [
        entry
        if isinstance(entry, Experiment)
        else validated(_with_prior_module(_inherited(entry, named, output), named), output)
        for entry in entries
    ]
    names = [experiment.name.lower() for experiment in experiments]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"There are two experiments named '{twice[0]}'.")
    known = {experiment.name: experiment for experiment in experiments}
    _refuse_cycles({name: experiment.needs for name, experiment in known.items()})
    return with_needs(list(known), experiments)


def _refuse_cycles(needs: dict[str, list[str]]) -> None:
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        circle = " -> ".join(error.args[1])
        raise UsageError(f"These experiments need each other: {circle}.", "Give one another name.") from None


def with_needs(names: list[str], experiments: list[Experiment]) -> list[Experiment]:
    """The named experiments, each after those of `experiments` that it needs."""
    known, ordered = {experiment.name: experiment for experiment in experiments}, dict[str, Experiment]()

    def add(name: str) -> None:
        if name in known and name not in ordered:
            for needed in known[name].needs:
                add(needed)
            ordered[name] = known[name]

    for name in names:
        add(name)
    return list(ordered.values())


def pretrainings(experiments: list[Experiment]) -> list[Experiment]:
    """Those that have an objective, with all that they need."""
    if not (names := [experiment.name for experiment in experiments if experiment.objective]):
        raise UsageError(
            "No experiment here has an `objective`.", "Give --objective, or use `brainprep train`."
        )
    return with_needs(names, experiments)


def lineage(experiment: Experiment, experiments: list[Experiment], output: Path) -> list[Any]:
    """All that an experiment's result depends on, besides the store: its settings, and its sources'."""
    line = with_needs([experiment.name], experiments)
    saved = sorted({name for earlier in line for name in earlier.needs} - {earlier.name for earlier in line})
    settings = [earlier.model_dump_json(exclude={"resources"}) for earlier in line]
    return [*settings, *(_saved(name, output, [e.name for e in experiments]) for name in saved)]


def model_path(reference: str, output: Path) -> Path:
    """A bare name is that of a model in OUTPUT/models. Anything else is a path."""
    return output / "models" / reference if Path(reference).name == reference else Path(reference)


def validated(settings: Declaration, output: Path | None = None) -> Experiment:
    """An experiment without a name is named for its settings, unless `output` has it under a shorter one."""
    experiment = checked(Experiment, {"name": "unnamed"} | _with_absolute_paths(settings))
    if "name" in settings:
        return experiment
    name, short = default_name(experiment), short_name(experiment)
    if output and not (output / "models" / name).exists():
        with suppress(UsageError, KeyError, ValueError):
            saved = Experiment.model_validate(_saved(short, output, [])["experiment"])
            name = short if saved.fit_settings() == experiment.fit_settings() else name
    return experiment.model_copy(update={"name": name})


def _with_absolute_paths(settings: Declaration) -> Declaration:
    """Jobs do not run in the folder that the user typed a relative path in."""
    if isinstance(explain := settings.get("explain"), dict) and ".nii" in str(explain.get("atlas")):
        settings = settings | {"explain": explain | {"atlas": Path(explain["atlas"])}}
    return with_paths_changed(settings, lambda path: str(Path(path).expanduser().resolve()))


def _inherited(entry: Declaration, named: dict[str, Declaration], output: Path | None) -> Declaration:
    """With `init`, whatever describes the encoder and its input is the source's, unless it is given."""
    reference = _with_absolute_paths(entry).get("init")
    linear = str(entry.get("model")).lower() in _LINEAR_PROBES
    if not isinstance(reference, str) or (set(_INHERITED) <= set(entry) and not linear):
        return entry
    if reference in named:
        source = validated(_inherited(named[reference], named, output)).model_dump()
    else:
        source = _saved(reference, output, list(named))["experiment"]
        if is_own_code(source["model"]) and not is_own_code(str(entry.get("model"))):
            hint = "If you trust that code, give it as the `model`."
            raise UsageError(f"{reference} is built on the module '{source['model']}'.", hint)
    if linear:
        task = "regression" if entry["model"].lower() == "ridge" else "classification"
        entry = {"transfer": "linear", "task": task} | entry | {"model": source["model"]}
    taken = {key: source.get(key) for key in _INHERITED}
    return _merged(taken, entry)


def _with_prior_module(entry: Declaration, named: dict[str, Declaration]) -> Declaration:
    """A prior that is declared beside it names its own code, which is then trusted here too."""
    objective = entry.get("objective")
    if not isinstance(objective, dict):
        return entry
    model = str(named.get(str(objective.get("prior")), {}).get("model"))
    return entry | {"objective": {"prior_module": model} | objective} if is_own_code(model) else entry


def _saved(reference: str, output: Path | None, siblings: list[str]) -> Declaration:
    """A finished model's card."""
    card = model_path(reference, output or Path()) / "model.json"
    try:
        return dict(json.loads(card.read_bytes()))
    except (OSError, ValueError) as error:
        others = [*siblings, *(path.parent.name for path in card.parent.parent.glob("*/model.json"))]
        hint = suggest(card.parent.name, others) if others else "Give a folder such as OUTPUT/models/NAME."
        raise UsageError(f"{card.parent} holds no finished model.", hint) from error


def _read(config: Path) -> list[Any]:
    entries = read_settings(config).get("experiments")
    if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
        raise UsageError(f"{config} needs a list of settings under `experiments:`.")
    return entries


def _merged(settings: Declaration, options: Declaration) -> Declaration:
    if isinstance(settings.get("objective"), str):
        settings = settings | {"objective": {"name": settings["objective"]}}
    nested = {
        key: settings[key] | value
        for key, value in options.items()
        if isinstance(value, dict) and isinstance(settings.get(key), dict)
    }
    return settings | options | nested
