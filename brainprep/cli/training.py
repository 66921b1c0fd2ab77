"""How the commands run experiments: through the workflow or, where that gains nothing, in this process."""

import fcntl
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from brainprep.core.allocator import keep_freed_memory

if TYPE_CHECKING:
    from brainprep.learn.experiment import Experiment


class _Echo(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        typer.echo(record.getMessage(), err=True)


def show_progress() -> None:
    log = logging.getLogger("brainprep.learn")
    log.handlers = [_Echo()]
    log.setLevel(logging.INFO)


def run_experiments(
    output: Path, experiments: list["Experiment"], arguments: list[str] | None, cores: int | None, slurm: bool
) -> bool:
    """Train the experiments and say how they did. False if Snakemake's arguments left some untrained."""
    from threadpoolctl import threadpool_limits

    from brainprep.learn import jobs
    from brainprep.learn.layout import METRICS, ModelFolder, read_json
    from brainprep.learn.replacement import require_room
    from brainprep.learn.reports.summary import summary
    from featurestore.manifest import locate

    store = locate(output)
    require_room(store.parent, experiments)
    folders = [ModelFolder.of(store, experiment.name).path for experiment in experiments]
    if _uses_workflow(store, experiments, cores, is_asked_for=bool(arguments or slurm)):
        from brainprep.workflow.training import train_in_workflow

        if not train_in_workflow(store.parent, experiments, arguments or [], cores=cores, slurm=slurm):
            return False
        for folder in folders:
            typer.echo(summary(read_json(folder / METRICS), folder))
        return True
    show_progress()
    for experiment, folder in zip(experiments, folders, strict=True):
        if experiment.is_network:
            keep_freed_memory()
        with threadpool_limits(cores):
            metrics = jobs.train(store, experiment)
        if metrics:
            typer.echo(summary(metrics, folder))
    return bool(metrics)


def _uses_workflow(
    store: Path, experiments: list["Experiment"], cores: int | None, *, is_asked_for: bool
) -> bool:
    """Not where starting Snakemake, and Python for each job, would take longer than the jobs."""
    from brainprep.learn.jobs import is_small
    from featurestore.errors import UsageError

    if store.name != "store" or "RANK" in os.environ:
        if is_asked_for:
            raise UsageError(
                "The workflow needs a store in a folder named `store`, and starts torchrun itself."
            )
        return False
    slow = [experiment for experiment in experiments if not experiment.is_quick]
    return is_asked_for or any(cores or own.resources.gpus or not is_small(store, own) for own in slow)


def wait_for_same_job(output: Path, name: str, job: str) -> None:
    """A killed command can leave the job running. The lock lasts as long as this process, or torchrun."""
    from brainprep.learn.layout import ModelFolder

    file = ModelFolder.of(output, name).job(job).with_suffix(".lock")
    file.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
    os.set_inheritable(descriptor, True)
    with suppress(OSError):  # some cluster file systems have no locks
        fcntl.lockf(descriptor, fcntl.LOCK_EX)
