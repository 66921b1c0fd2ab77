"""`brainprep step`: what the workflow's rules call. Each reads the plan in the current folder, OUTPUT."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from brainprep.pipeline.plan import Plan

app = typer.Typer(name="step", hidden=True)


def _plan() -> "Plan":
    from brainprep.pipeline.plan import Plan

    return Plan.load(Path())


@app.command()
def stream(name: str, scan_id: str) -> None:
    from brainprep.pipeline.scan_jobs import process

    plan = _plan()
    process(plan.layout, plan.scans[scan_id], name)


@app.command()
def died(name: str, scan_id: str, exit_status: int) -> None:
    from brainprep.pipeline.scan_jobs import record_death

    plan = _plan()
    record_death(plan.layout, plan.scans[scan_id], name, exit_status)


@app.command()
def measure(scan_id: str) -> None:
    from brainprep.pipeline.measure import measure

    plan = _plan()
    measure(plan.layout, plan.scans[scan_id])


@app.command()
def store() -> None:
    from brainprep.pipeline.gather import gather

    plan = _plan()
    gather(plan)
    plan.mark_current("store")


@app.command()
def report() -> None:
    from brainprep.pipeline.report import report

    plan = _plan()
    report(plan)
    plan.mark_current("report")


@app.command()
def done(step: str) -> None:
    _plan().mark_current(step)
