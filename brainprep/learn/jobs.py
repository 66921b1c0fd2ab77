"""Running an experiment: whole in this process, or a job at a time for the workflow."""

import logging
import os
from typing import Any

from brainprep.learn.errors import ModelExistsError, NotEnoughDataError
from brainprep.learn.experiment import ALL_RUNS, Experiment, Run
from brainprep.learn.fitting import fit_run
from brainprep.learn.inputs.study import Study
from brainprep.learn.layout import STARTED, ModelFolder, write_json
from brainprep.learn.replacement import last_epoch_of_shorter, require_same_experiment, require_same_inputs
from featurestore.errors import UsageError, suggest
from featurestore.manifest import Location

log = logging.getLogger("brainprep.learn")


def train(output: Location, experiment: Experiment) -> dict[str, Any]:
    """Fit every run that is not finished, write OUTPUT/models/NAME, and return its metrics.

    A finished model of that name stays as it is until the new one is whole. If it has other settings, or
    is a network trained on other scans or labels, the experiment needs `replace`. Under torchrun,
    processes other than the first return an empty dict.

    Parameters
    ----------
    output
        A folder that holds a feature store.
    experiment
        What to train, and how to test it.

    Examples
    --------
    >>> train("OUTPUT", Experiment(name="age", features=["vbm_roi"]))["internal"]["mae"]  # doctest: +SKIP
    """
    from brainprep.learn.collection import gather
    from brainprep.learn.evaluation.regions import regions_of

    folder = ModelFolder.of(output, experiment.name)
    study = open_study(output, experiment, folder)
    if experiment.explain:
        regions_of(study.data, experiment.explain.atlas)  # a wrong atlas is better found before training
    try:
        _fit(study, study.runs, folder)
    except UsageError:
        if _writes():
            folder.forget_empty_start()
        raise
    return gather(study, folder) if _writes() else {}


def run_job(output: Location, experiment: Experiment, job: str) -> None:
    """Do one of `experiment.jobs()`. If the store or a finished model rules it out, record why instead."""
    if job not in experiment.jobs():
        raise UsageError(f"{experiment.name} has no job '{job}'.", suggest(job, experiment.jobs()))
    folder = ModelFolder.of(output, experiment.name)
    try:
        study = open_study(output, experiment, folder)
        _fit(study, [run for run in study.runs if job in (run.name, ALL_RUNS)], folder)
        record = {"status": "ok", "fingerprint": study.fingerprint}
    except (NotEnoughDataError, ModelExistsError) as reason:
        log.warning("%s: training skipped. %s", experiment.name, reason)
        record = {"status": "skipped", "reason": str(reason)}
    if _writes():
        write_json(folder.job(job), record)


def open_study(output: Location, experiment: Experiment, folder: ModelFolder) -> Study:
    """The experiment on the store, provided that its results may go to `folder`."""
    require_same_experiment(folder, experiment)
    study = Study(output, experiment)
    if any(
        source.folder.path.resolve() == folder.path.resolve() for source in study.inherited.sources.values()
    ):
        raise UsageError(f"{experiment.name} would replace the model that it needs.", "Give it another name.")
    require_same_inputs(folder, study)
    return study


def _fit(study: Study, runs: list[Run], folder: ModelFolder) -> None:
    for number, run in enumerate(runs, 1):
        if folder.result(run, study.fingerprint) is None:
            if study.experiment.is_network:
                from brainprep.learn.networks.devices import require_gpus

                require_gpus(study.experiment.resources.gpus)
            place, start = folder.place(run, study.fingerprint), None
            if study.experiment.training.can_continue:
                start = last_epoch_of_shorter(study, run, folder.path.parent)
            if _writes():
                log.info("%s: fitting %s (%d of %d)", study.experiment.name, run.name, number, len(runs))
                write_json(folder.path / STARTED, _start_record(study, folder))
            fit_run(study, run, place, start=start, writes=_writes())


def _start_record(study: Study, folder: ModelFolder) -> dict[str, Any]:
    """What an unfinished training is of, and whose data it holds."""
    return {
        "experiment": study.experiment.shareable(folder.path.parent),
        "fingerprint": study.fingerprint,
        "scan_ids": study.data.scans.index.tolist(),
        "people": sorted(set(study.people.tolist())),
    }


def _writes() -> bool:
    """Under torchrun, only the first process does."""
    return os.environ.get("RANK", "0") == "0"
