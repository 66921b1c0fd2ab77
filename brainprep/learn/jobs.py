"""Running an experiment: whole in this process, or a job at a time for the workflow."""

import logging
import os
from typing import Any

from brainprep.learn.errors import NotEnoughDataError
from brainprep.learn.experiment import ALL_RUNS, Experiment, Run
from brainprep.learn.fitting import fit_run
from brainprep.learn.inputs.study import Study
from brainprep.learn.layout import ModelFolder, write_json
from featurestore.errors import UsageError, suggest
from featurestore.manifest import Location

log = logging.getLogger("brainprep.learn")


def train(output: Location, experiment: Experiment) -> dict[str, Any]:
    """Fit every run that is not finished, write OUTPUT/models/NAME, and return its metrics.

    Under torchrun, processes other than the first return an empty dict.
    """
    from brainprep.learn.collection import gather
    from brainprep.learn.evaluation.regions import regions_of

    study, folder = Study(output, experiment), ModelFolder.of(output, experiment.name)
    if experiment.explain:
        regions_of(study.data, experiment.explain.atlas)  # a wrong atlas is better found before training
    _fit(study, study.runs, folder)
    return gather(study, folder) if _writes() else {}


def run_job(output: Location, experiment: Experiment, job: str) -> None:
    """Do one of `experiment.jobs()`. If the store cannot support the experiment, record why instead."""
    if job not in experiment.jobs():
        raise UsageError(f"{experiment.name} has no job '{job}'.", suggest(job, experiment.jobs()))
    folder = ModelFolder.of(output, experiment.name)
    try:
        study = Study(output, experiment)
        _fit(study, [run for run in study.runs if job in (run.name, ALL_RUNS)], folder)
        record = {"status": "ok", "fingerprint": study.fingerprint}
    except NotEnoughDataError as reason:
        log.warning("%s: training skipped. %s", experiment.name, reason)
        folder.withdraw()
        record = {"status": "skipped", "reason": str(reason)}
    if _writes():
        write_json(folder.job(job), record)


def _fit(study: Study, runs: list[Run], folder: ModelFolder) -> None:
    for number, run in enumerate(runs, 1):
        if folder.result(run, study.fingerprint) is None:
            if _writes():
                log.info("%s: fitting %s (%d of %d)", study.experiment.name, run.name, number, len(runs))
                folder.withdraw()
            fit_run(study, run, folder.run(run), writes=_writes())


def _writes() -> bool:
    """Under torchrun, only the first process does."""
    return os.environ.get("RANK", "0") == "0"
