"""Running an experiment: whole in this process, or a job at a time for the workflow.

scikit-learn and matplotlib load only once there is something to fit, so that an experiment skips quickly.
"""

import logging
import os
from typing import Any

from brainprep.learn.errors import ModelExistsError, NotEnoughDataError
from brainprep.learn.experiment import ALL_RUNS, BASELINE_JOB, EXPLAIN_JOB, Experiment, TrainingRun
from brainprep.learn.inputs.data import Data
from brainprep.learn.inputs.study import Study
from brainprep.learn.layout import METRICS, STARTED, ModelFolder, read_json, write_json
from brainprep.learn.replacement import (
    earlier_training,
    require_same_experiment,
    require_same_inputs,
    started_experiments,
)
from brainprep.learn.reports.page_file import write_page
from featurestore.errors import BrainprepError, UsageError, suggest
from featurestore.files import write_text
from featurestore.manifest import Location
from qc.pages import Page
from qc.report.model_pages import update_model_page

_SMALL_VALUES = 2**24  # 460 VBM maps at 6 mm
log = logging.getLogger("brainprep.learn")


def train(output: Location, experiment: Experiment) -> dict[str, Any]:
    """Fit every run that is not finished, write OUTPUT/models/NAME, and return its metrics.

    A finished model of that name stays as it is until the new one is complete. If it has other settings, or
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
    >>> metrics = train("OUTPUT", Experiment(name="age", features="structures", split={"folds": 2}))
    >>> print(metrics["internal"]["mae"] < metrics["baseline"]["internal"]["mae"])
    True
    """
    from brainprep.learn.collection import gather

    folder = ModelFolder.of(output, experiment.name)
    study = checked_study(output, experiment, folder)
    try:
        _fit(study, study.runs, folder)
    except UsageError:
        if _writes():
            folder.forget_empty_start()
        raise
    return gather(study, folder) if _writes() else {}


def run_job(output: Location, experiment: Experiment, job: str) -> None:
    """Do one of `experiment.all_jobs()`. If the store or a finished model rules it out, record why."""
    if job not in (known := experiment.all_jobs()):
        raise UsageError(f"{experiment.name} has no job '{job}'.", suggest(job, known))
    folder = ModelFolder.of(output, experiment.name)
    try:
        study = open_study(output, experiment, folder)
        _do(study, job, folder)
        record = {"status": "ok", "fingerprint": study.fingerprint}
    except (NotEnoughDataError, ModelExistsError) as reason:
        log.warning("%s: training skipped. %s", experiment.name, reason)
        record = {"status": "skipped", "reason": str(reason)}
    except BrainprepError as error:
        if _writes():
            status = "refused" if isinstance(error, UsageError) else "failed"
            write_json(folder.job(job), {"status": status, "error": str(error)})
        raise
    if _writes():
        write_json(folder.job(job), record)


def collect(output: Location, experiment: Experiment) -> dict[str, Any]:
    """After all jobs: write the model's folder and return its metrics, or the reason why there are none.

    A finished model that cannot or may not be trained again stays, and `kept` in its metrics says why.
    """
    folder = ModelFolder.of(output, experiment.name)
    try:
        study = open_study(output, experiment, folder)
        if any(folder.result(run, study.fingerprint) is None for run in study.runs):
            for file in filter(lambda file: file.exists(), map(folder.job, experiment.jobs())):
                if reason := read_json(file).get("reason"):
                    raise NotEnoughDataError(reason)
    except (NotEnoughDataError, ModelExistsError) as error:
        log.warning("%s: training skipped. %s", experiment.name, error)
        if folder.is_finished:
            write_text(folder.kept, str(error))
            return dict(read_json(folder.path / METRICS), kept=str(error))
        folder.forget_empty_start()
        skipped = {"status": "skipped", "name": experiment.name, "reason": str(error)}
        write_json(folder.path / METRICS, skipped)
        write_page(Page(), folder.path, skipped)
        update_model_page(folder.path)
        return skipped
    from brainprep.learn.collection import gather

    return gather(study, folder)


def _do(study: Study, job: str, folder: ModelFolder) -> None:
    """A job that follows a skipped fit does nothing. The collection then gives the fit's reason."""
    from brainprep.learn.classical_fit import add_linear_baseline

    experiment = study.experiment
    runs = [run for run in study.runs if job.removeprefix(BASELINE_JOB) in (run.name, ALL_RUNS, EXPLAIN_JOB)]
    if job in experiment.jobs():
        _fit(study, runs, folder)
        if experiment.baseline_jobs() or not _writes():
            return
    if any(folder.result(run, study.fingerprint) is None for run in runs):
        return
    for run in runs:
        add_linear_baseline(study, run, folder.place(run, study.fingerprint))
    if job == EXPLAIN_JOB and study.labelled.any():
        from brainprep.learn.evaluation.explain import explain

        explain(study, folder)


def is_small(output: Location, experiment: Experiment) -> bool:
    """Whether its input is so small that a fit takes about as long as starting a job for it would."""
    data = Data(output, experiment)
    return data.is_table or len(data.scans) * data.width <= _SMALL_VALUES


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


def checked_study(output: Location, experiment: Experiment, folder: ModelFolder) -> Study:
    """`open_study`, which also looks for the mistakes that are better found before training."""
    from brainprep.learn.evaluation.regions import regions_of

    study = open_study(output, experiment, folder)
    if experiment.explain:
        regions_of(study.data, experiment.explain.atlas)
    return study


def _fit(study: Study, runs: list[TrainingRun], folder: ModelFolder) -> None:
    from brainprep.learn.fitting import fit_run

    for number, run in enumerate(runs, 1):
        if folder.result(run, study.fingerprint) is None:
            if study.experiment.is_network:
                from brainprep.learn.networks.devices import require_gpus

                require_gpus(study.experiment.resources.gpus)
            place, start = folder.place(run, study.fingerprint), earlier_training(study, run, folder)
            if _writes():
                log.info("%s: fitting %s (%d of %d)", study.experiment.name, run.name, number, len(runs))
                write_json(folder.path / STARTED, _start_record(study, folder))
            fit_run(study, run, place, start=start, writes=_writes())


def _start_record(study: Study, folder: ModelFolder) -> dict[str, Any]:
    """What an unfinished training is of, which others it takes up, and whose data it holds."""
    earlier = filter(study.experiment.continues, started_experiments(folder))
    return {
        "experiment": study.experiment.shareable(folder.path.parent),
        "continues": [experiment.shareable(folder.path.parent) for experiment in earlier],
        "fingerprint": study.fingerprint,
        "scan_ids": study.data.scans.index.tolist(),
        "people": sorted(set(study.people.tolist())),
    }


def _writes() -> bool:
    """Under torchrun, only the first process does."""
    return os.environ.get("RANK", "0") == "0"
