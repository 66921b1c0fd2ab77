"""`brainprep train`, `pretrain` and `compare --config`: experiments through the workflow, on any store."""

import sys
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from joblib import cpu_count

from brainprep.core.layout import Layout
from brainprep.learn import imagenet
from brainprep.learn.experiment import ALL_RUNS, BASELINE_JOB, Experiment
from brainprep.learn.inputs.study import Study
from brainprep.learn.jobs import checked_study
from brainprep.learn.layout import ModelFolder, read_card, read_json
from brainprep.learn.model import LINEAR
from brainprep.workflow.cohort_steps import model_step, model_steps
from brainprep.workflow.job_server import job_server
from brainprep.workflow.preflight import LOCAL, check_executor, keep_caches_in
from brainprep.workflow.preloading import modules_of_fits
from brainprep.workflow.snakemake_call import SnakemakeCall
from brainprep.workflow.training_jobs import JOB_ENDED
from brainprep.workflow.training_rules import TrainingPlan
from featurestore.errors import BrainprepError, UsageError
from featurestore.files import write_text

_LOCAL_POLL_SECONDS, _CLUSTER_POLL_SECONDS = 1, 30


def train_in_workflow(
    output: Path, experiments: list[Experiment], arguments: Sequence[str], *, cores: int | None, slurm: bool
) -> bool:
    """Finish the experiments, or raise the reason why not. False if Snakemake was only asked about them."""
    call, layout = SnakemakeCall("train.smk", arguments, cores=cores, slurm=slurm), Layout(output)
    if call.deployment.containers:
        hint = "To train in the image, run the whole command in it: `apptainer exec IMAGE brainprep ...`."
        raise UsageError("Training alone runs its jobs from this installation.", hint)
    if call.executor == LOCAL:
        experiments = _with_spare_cores(experiments, cores or cpu_count())
    plan = _plan(layout, experiments)
    if not call.runs_jobs:
        with tempfile.TemporaryDirectory() as scratch:
            if not _run(call, plan, Path(scratch)):
                raise BrainprepError("Snakemake could not answer.")
        return False
    if plan.stale or arguments:
        _get_ready(plan, call.executor)
        keep_caches_in(layout.private / "cache")
        is_local = call.executor == LOCAL
        with (
            job_server(modules_of_fits(experiments)) if is_local else nullcontext(),
            _showing_logs(plan, _LOCAL_POLL_SECONDS if is_local else _CLUSTER_POLL_SECONDS),
        ):
            succeeded = _run(call, plan, layout.private / "jobs")
        _raise_any_failure(plan, succeeded=succeeded)
    return all(step.is_current(layout) for step in plan.steps.values())  # --until can stop short


def _with_spare_cores(experiments: list[Experiment], cores: int) -> list[Experiment]:
    """Fewer jobs than would fill the machine share its cores, unless their `threads` are set."""
    share, changed = cores // sum(len(experiment.jobs()) for experiment in experiments), []
    for experiment in experiments:
        resources = experiment.resources
        if "threads" not in resources.model_fields_set and share > resources.threads:
            resources = resources.model_copy(update={"threads": share})
        changed.append(experiment.model_copy(update={"resources": resources}))
    return changed


def _plan(layout: Layout, experiments: list[Experiment]) -> TrainingPlan:
    """Check all that can be checked before a job waits in a queue."""
    steps, stale, finished = model_steps(experiments, layout.root), list[str](), set[str]()
    changing: set[str] = set()  # the models whose weights are still to come
    for experiment in experiments:
        step, folder = steps[model_step(experiment.name)], ModelFolder(layout.model(experiment.name))
        study = None if changing & set(experiment.needs) else checked_study(layout.root, experiment, folder)
        if not (study and _is_published(study, folder)):
            changing.add(experiment.name)
        if experiment.name in changing or set(step.needs) & set(stale) or not step.is_current(layout):
            stale.append(step.name)
        if study:
            finished |= {
                JOB_ENDED.format(name=experiment.name, job=job) for job in _finished_jobs(study, folder)
            }
    token = f"{time.strftime('%Y%m%dT%H%M%S')}-{uuid.uuid4().hex[:4]}"
    return TrainingPlan(
        output=layout.root,
        token=token,
        experiments=experiments,
        steps=steps,
        stale=stale,
        finished_jobs=finished,
    )


def _is_published(study: Study, folder: ModelFolder) -> bool:
    if not folder.is_finished:
        return False
    card, runs = read_card(folder.path), [run._asdict() for run in study.runs if not run.size]
    return bool(card["fingerprint"] == study.fingerprint and card["runs"] == runs)


def _finished_jobs(study: Study, folder: ModelFolder) -> Iterator[str]:
    for job in study.experiment.jobs():
        runs = [run for run in study.runs if job in (run.name, ALL_RUNS)]
        if all(folder.result(run, study.fingerprint) for run in runs):
            yield job
            if all((folder.place(run, study.fingerprint) / f"{LINEAR}.npz").exists() for run in runs):
                yield BASELINE_JOB + job


def _get_ready(plan: TrainingPlan, executor: str) -> None:
    check_executor(executor, plan.output)
    for experiment in plan.experiments:
        if model_step(experiment.name) not in plan.stale:
            continue
        jobs = {JOB_ENDED.format(name=experiment.name, job=job) for job in experiment.jobs()}
        if (
            executor == LOCAL
            and experiment.is_network
            and experiment.resources.gpus
            and jobs - plan.finished_jobs
        ):
            from brainprep.learn.networks.devices import require_gpus

            require_gpus(experiment.resources.gpus)
        if experiment.imagenet:
            imagenet.weights_file(experiment.imagenet)
        folder = ModelFolder(Layout(plan.output).model(experiment.name))
        for file in (folder.kept, *map(folder.job, experiment.all_jobs())):
            file.unlink(missing_ok=True)
        Layout(plan.output).stamp(model_step(experiment.name)).unlink(missing_ok=True)


def _run(call: SnakemakeCall, plan: TrainingPlan, folder: Path) -> bool:
    write_text(config := folder / f"train-{plan.token}.json", plan.model_dump_json())
    try:
        return call.run_in(plan.output, "--configfile", config)
    finally:
        config.unlink()


def _logs(plan: TrainingPlan) -> list[Path]:
    return sorted(plan.output.glob(f"logs/train/*.{plan.token}.log"))


@contextmanager
def _showing_logs(plan: TrainingPlan, every_seconds: float) -> Iterator[None]:
    """Repeat what the jobs write, under each job's name. The logs of those that write nothing are removed."""
    shown: dict[Path, int] = defaultdict(int)
    ended = threading.Event()

    def show_new_lines() -> None:
        for log in _logs(plan):
            lines = log.read_text(errors="replace").split("\n")[:-1]
            first = shown[log] if shown[log] <= len(lines) else 0  # another attempt starts the log anew
            for line in lines[first:]:
                print(f"[{log.name.removesuffix(f'.{plan.token}.log')}] {line}", file=sys.stderr)
            shown[log] = len(lines)

    def follow() -> None:
        while not ended.wait(every_seconds):
            with suppress(OSError):  # Snakemake deletes a log before it tries the job again
                show_new_lines()

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
    show_new_lines()
    for log in _logs(plan):
        if not log.stat().st_size:
            log.unlink()


def _raise_any_failure(plan: TrainingPlan, *, succeeded: bool) -> None:
    """With the message and exit status that the job itself had."""
    for experiment in plan.experiments:
        folder = ModelFolder(Layout(plan.output).model(experiment.name))
        for record in map(read_json, filter(Path.exists, map(folder.job, experiment.all_jobs()))):
            if record["status"] != "ok" and model_step(experiment.name) in plan.stale:
                kind = UsageError if record["status"] in ("skipped", "refused") else BrainprepError
                raise kind(f"{experiment.name}: {record.get('reason') or record['error']}")
    if not succeeded:
        raise BrainprepError(
            f"The workflow stopped. Its logs are in {plan.output / 'logs' / 'train'}.",
            "`-- --quiet rules` shows Snakemake's own errors. The same command resumes it.",
        )
