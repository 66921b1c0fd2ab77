"""`brainprep run`: the workflow, through Snakemake in this process."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from brainprep.config import parse_config
from brainprep.learn.layout import ModelFolder
from brainprep.steps.plan import SCANS, Plan
from brainprep.workflow.cohort_steps import REPORT, STORE, write_stamp
from brainprep.workflow.holding import held_back
from brainprep.workflow.preflight import LOCAL
from brainprep.workflow.run import Run
from brainprep.workflow.scheduling import LAST_ATTEMPT, make_batches
from brainprep.workflow.snakemake_call import SnakemakeCall
from brainprep.workflow.status import Status, status_of
from featurestore import Store

SOME_FAILED = 3


def launch(settings: Mapping[str, Any], arguments: Sequence[str], *, cores: int | None, slurm: bool) -> int:
    """Do what is left to do, and return the exit status."""
    call = SnakemakeCall("Snakefile", arguments, cores=cores, slurm=slurm)
    config = parse_config(settings, containers=call.deployment.containers)
    run = Run(config, call.deployment, is_dry=not call.runs_jobs)
    if call.runs_jobs and not run.plan.cohort_jobs and not arguments:
        run.announce()
        run.intake.note_file_times()
        print("Nothing to do.", file=sys.stderr)
        return summarise(run.plan, status_of(run.plan, run.intake.review.outcomes))
    if not execute(run, call):
        return 1
    return summarise(run.plan, status_of(run.plan)) if call.runs_jobs else 0


def execute(run: Run, call: SnakemakeCall) -> bool:
    """Hand a planned run to Snakemake. If it fails, say why and return False."""
    run.announce()
    plan = run.plan
    if call.runs_jobs:
        run.get_ready(call.executor)
    with (
        run.serving_jobs(call.executor) if call.runs_jobs else nullcontext()
    ):  # it loads while Snakemake does
        from brainprep.workflow.progress import show_progress
        from brainprep.workflow.snakefile import already_planned

        shows_progress = plan.cohort_jobs and call.runs_jobs and call.executor == LOCAL
        with already_planned(run), show_progress(plan) if shows_progress else nullcontext():
            succeeded = call.run_in(plan.layout.root)
    if succeeded or not call.runs_jobs:
        return succeeded
    if held_back(plan):  # the Snakefile has said why
        print(*status_of(plan).lines(most=10), sep="\n")
    else:
        print(*_last_errors(plan), sep="\n", file=sys.stderr)
    return False


def execute_here(run: Run) -> None:
    """Do the batches, the store and the report in this process, one after another."""
    from brainprep.steps.gather import gather
    from brainprep.steps.report import report
    from brainprep.workflow.batches import Batch
    from brainprep.workflow.progress import show_progress

    plan = run.plan
    plan.batches = make_batches(plan, 1, 1)
    run.start()
    with show_progress(plan) if plan.batches else nullcontext():
        for name in plan.batches:
            for attempt in range(1, LAST_ATTEMPT + 1):
                if Batch(plan, SCANS, name, attempt, threads=1).run():
                    break
    for step, work in ((STORE, gather), (REPORT, report)):
        if step in plan.cohort_jobs:
            work(plan)
            write_stamp(plan.layout, step, plan.keys[step])
    run.tidy()


def _last_errors(plan: Plan) -> Iterator[str]:
    logs = sorted(plan.layout.root.glob(f"logs/*/*{plan.token}.log"), key=lambda log: log.stat().st_mtime)
    for log in [log for log in logs if log.stat().st_size][-3:]:
        yield f"{log.relative_to(plan.layout.root)}: " + log.read_text(errors="replace").splitlines()[-1]
    yield (
        f"The workflow stopped. Its logs are in {plan.layout.root / 'logs'}, and `-- --quiet rules` shows "
        "Snakemake's own errors. The same command resumes it."
    )


def summarise(plan: Plan, status: Status) -> int:
    print(*status.lines(most=10), sep="\n")
    if not status.unfinished:
        scans = Store(plan.layout.store, include="all").scans
        print(f"QC:       {scans['qc_pass'].sum():,} of {len(scans):,} scans pass")
        for experiment in plan.config.experiments:
            metrics = json.loads((plan.layout.model(experiment.name) / "metrics.json").read_bytes())
            print(f"Model {experiment.name}: {_outcome(metrics)}")
            if (kept := ModelFolder(plan.layout.model(experiment.name)).kept).exists():
                print(f"  That is the earlier model, not trained again. {kept.read_text(encoding='utf-8')}")
        for analysis in plan.config.analyses.values():
            print(f"Analysis: {plan.layout.root / analysis.kind / analysis.label}")
        print(f"Store:    {plan.layout.store}\nReport:   {plan.layout.reports / 'index.html'}")
    return SOME_FAILED if status.failures else 0


def _outcome(metrics: dict) -> str:
    if metrics["status"] != "ok":
        return f"skipped. {metrics['reason']}"
    if "baseline" not in metrics:
        return "pre-trained, with no labels to probe it on"
    return "; ".join(
        f"{test} {name} {metrics[test][name]:.3g} ({metrics['baseline'][test][name]:.3g} without the image)"
        for test in ("internal", "external")
        for name in ("mae", "auc")
        if name in metrics.get(test, {})
    )
