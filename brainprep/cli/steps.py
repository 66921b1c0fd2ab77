"""`brainprep step`: what the workflow's rules call. Each reads the plan in the current folder, OUTPUT."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from featurestore.errors import BrainprepError

if TYPE_CHECKING:
    from brainprep.steps.plan import Plan

app = typer.Typer(name="step", hidden=True)


def _plan() -> "Plan":
    from brainprep.steps.plan import Plan

    return Plan.load(Path())


def _exit_when_warned() -> None:
    """Slurm warns before it kills. Leaving by an exception clears the node's scratch folder."""
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))


def _gathered() -> "Plan":
    from brainprep.steps.gather import gather
    from brainprep.workflow.holding import held_back

    plan = _plan()
    if held_back(plan):
        raise BrainprepError("The store waits for the scans that were held back.")
    gather(plan)
    return plan


@app.command()
def batch(rule: str, name: str, attempt: int, threads: int) -> None:
    from brainprep.workflow.batches import Batch

    _exit_when_warned()
    job = Batch(_plan(), rule, name, attempt, threads)
    job.tune_allocator()
    raise typer.Exit(0 if job.run() else 1)


@app.command()
def people() -> None:
    from brainprep.workflow.people import PeoplePlan

    plan = _gathered()
    PeoplePlan.of(plan).save(plan)


@app.command()
def base(stream: str, name: str, attempt: int, threads: int) -> None:
    from brainprep.workflow.people import VisitBatch

    _exit_when_warned()
    VisitBatch(_plan(), stream, name, attempt, threads).make_template(stream)


@app.command()
def visits(rule: str, name: str, attempt: int, threads: int) -> None:
    from brainprep.workflow.people import VisitBatch

    _exit_when_warned()
    job = VisitBatch(_plan(), rule, name, attempt, threads)
    job.tune_allocator()
    raise typer.Exit(0 if job.run() else 1)


@app.command()
def release(stream: str) -> None:
    from brainprep.workflow.holding import Outcomes

    Outcomes(_plan(), stream).release()


@app.command()
def check() -> None:
    from brainprep.workflow.container_check import JobNeeds

    JobNeeds.model_validate_json(sys.stdin.read()).check()


@app.command()
def store() -> None:
    from brainprep.steps.series import withdraw_stale_series

    plan = _gathered()
    if withdraw_stale_series(plan):  # of people whom this run has not redone
        _gathered()
    done("store", plan.keys["store"])


@app.command()
def report() -> None:
    from brainprep.steps.report import report

    plan = _plan()
    report(plan)
    done("report", plan.keys["report"])


@app.command()
def analysis(step: str) -> None:
    from brainprep.analysis.declared import run_declared

    plan = _plan()
    run_declared(plan.config.analyses[step], plan.layout.root)
    done(step, plan.keys[step])


@app.command()
def done(step: str, key: str) -> None:
    from brainprep.core.layout import Layout
    from brainprep.workflow.cohort_steps import write_stamp

    write_stamp(Layout(Path()), step, key)
