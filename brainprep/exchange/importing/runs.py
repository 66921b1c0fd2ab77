"""`brainprep import` of other tools' runs: the workflow, with the imported engine."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, cast

from brainprep.cohort.problems import Problem, Report
from brainprep.cohort.summary import counted
from brainprep.config import parse_config
from brainprep.core.layout import Layout
from brainprep.engines.imported.jobs import NO_XHEMI
from brainprep.engines.registry import IMPORTED, IMPORTED_XHEMI
from brainprep.steps.plan import MEASURE, Plan
from brainprep.steps.report import stored_thresholds
from brainprep.workflow.import_intake import RUNS_PER_JOB, ImportIntake
from brainprep.workflow.launch import execute, execute_here
from brainprep.workflow.run import Run
from brainprep.workflow.snakemake_call import SnakemakeCall
from featurestore import Store
from featurestore.errors import UsageError
from featurestore.manifest import store_folder


def import_runs(
    settings: Mapping[str, Any],
    report: Report,
    arguments: Sequence[str] = (),
    *,
    xhemi: bool = False,
    cores: int | None = None,
    slurm: bool = False,
) -> int | None:
    """Bring OUTPUT up to date. Returns the exit status if the workflow failed or was only described."""
    store = store_folder(Path(settings["output"])).absolute()
    if store.name != "store":
        raise UsageError(f"{store} is a store on its own.", "Move it to OUTPUT/store, and give OUTPUT.")
    # A config that is shared with `brainprep run` starts no models or analyses here.
    fixed: dict[str, Any] = {name: [] for name in ("experiments", "stats", "norms", "tables")}
    fixed |= {
        "output": store.parent,
        "engine": {"": IMPORTED, "surface": IMPORTED_XHEMI if xhemi else IMPORTED},
    }
    fixed |= {"streams": "vbm,surface"}
    config = parse_config({"qc": stored_thresholds(Layout(store.parent)), **settings, **fixed})
    call = SnakemakeCall("Snakefile", arguments, cores=cores, slurm=slurm) if arguments or slurm else None
    is_dry = call is not None and not call.runs_jobs
    deployment = call.deployment if call else None
    # With Slurm, this process is on a login node.
    with closing(Run(config, deployment, is_dry=is_dry, cores=1 if slurm else cores)) as run:
        waiting = run.plan.scan_jobs[MEASURE]
        # Starting Snakemake and its jobs takes longer than a few pictures do.
        if not call and not (xhemi and waiting) and (len(waiting) <= RUNS_PER_JOB or cores == 1):
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # of TIVs named below
                execute_here(run)
        elif not execute(run, call or SnakemakeCall("Snakefile", (), cores=cores, slurm=False)):
            return 1
    if is_dry or not run.plan.layout.stamp("store").exists():
        return 0
    for problem in (*run.problems, *_outcomes(run.plan, cast(ImportIntake, run.intake).found)):
        report(problem)
    return None


def _outcomes(plan: Plan, found: dict[str, list[str]]) -> Iterator[Problem]:
    """What the store says of the runs that were `found` in this source."""
    store = Store(plan.layout.store, include="all")
    scans = store.scans
    for stream, scan_ids in found.items():
        failed = store.decisions.query("status == 'failed' and stream == @stream and scan_id in @scan_ids")
        for scan_id, reason in zip(failed["scan_id"], failed["reason"], strict=True):
            yield Problem("error", scan_id, reason)
        for scan_id, notes in scans.loc[scan_ids, f"notes_{stream}"].dropna().items():
            for note in notes.splitlines():
                if note.startswith(NO_XHEMI) and plan.config.engine[stream] == IMPORTED_XHEMI:
                    fix = f"See {plan.layout.log(stream, scan_id)}. The next import tries again."
                    yield Problem("error", scan_id, note, fix)
                else:
                    yield Problem("warning", scan_id, note)
    for scan_id in plan.scan_jobs[MEASURE]:
        if (log := plan.layout.log(MEASURE, scan_id)).exists():
            yield Problem("warning", scan_id, log.read_text(errors="replace").strip().rpartition("\n")[2])
    if "tiv_reason" in scans:
        for scan_id, reason in scans["tiv_reason"].dropna().items():
            yield Problem("warning", scan_id, reason, """Its volumes are there with tiv="raw".""")
    elif "etiv" in scans:
        message = (
            "Its TIV and scaled volumes are missing: eTIV and the others' CAT12 TIV differ systematically."
        )
        fix = """Import its CAT12 run, or read volumes with tiv="raw" and adjust them by the column `etiv`."""
        for scan_id in scans.index[scans["etiv"].notna() & scans["tiv"].isna()]:
            yield Problem("warning", scan_id, message, fix)
    if "structures" in store.features and len(plan.runs) > 1:
        message = (
            f"`structures` holds {store.recipe('structures')['tool']}'s volumes alone, as the tools' differ."
        )
        yield Problem("note", None, message, "For the other tool's, import it into a new folder.")
    passed = f"{scans['qc_pass'].sum():,} of {counted(len(scans), 'scan')} passed QC"
    yield Problem("note", None, f"{passed}: see {plan.layout.reports / 'index.html'}")
