"""`brainprep run`: the workflow, through Snakemake in this process."""

import io
import json
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stderr
from pathlib import Path

import psutil

from brainprep.config import Config
from brainprep.pipeline.plan import Plan
from brainprep.pipeline.progress import show_progress
from brainprep.pipeline.session import open_session
from brainprep.pipeline.status import status_of
from brainprep.templates.cache import cache_root
from featurestore import Store
from featurestore.errors import UsageError
from featurestore.files import write_text

_PACKAGE = Path(__file__).parents[1]
# The wheel carries the workflow inside the package; a clone has it beside the package.
WORKFLOW = next(folder for folder in (_PACKAGE / "workflow", _PACKAGE.parent / "workflow") if folder.exists())
SOME_FAILED = 3
MEMORY_SHARE = 0.9  # of the machine's, for all jobs together


def launch(config: Config, cores: int | None, arguments: Sequence[str]) -> int:
    """Do what is left to do, and return the exit status."""
    session = open_session(config)
    if not session.plan.cohort_jobs and not arguments:
        print("Nothing to do.", file=sys.stderr)
        return summarise(session.plan)
    from snakemake.cli import args_to_api, get_argument_parser, parse_args

    theirs = get_argument_parser().parse_args(arguments)
    if theirs.config or theirs.configfile or theirs.directory:
        raise UsageError(
            "Snakemake's --config, --configfile and --directory are set by `brainprep run`.",
            "Put --config FILE before the --.",
        )
    dry = theirs.dryrun or theirs.executor == "dryrun"
    if not dry:
        session.fetch_templates()
    settings = session.layout.private / "config.json"
    write_text(settings, config.model_dump_json())
    ours: list[object] = [
        "--snakefile",
        WORKFLOW / "Snakefile",
        "--configfile",
        settings,
        "--directory",
        config.output,
    ]
    ours += [] if theirs.workflow_profile else ["--workflow-profile", WORKFLOW / "profiles/default"]
    ours += ["--cores", cores] if cores else []
    ours += [] if dry or theirs.quiet else ["--quiet", "all"]
    if not (theirs.executor or theirs.profile or theirs.resources):
        ours += ["--resources", f"mem_mb={MEMORY_SHARE * psutil.virtual_memory().total / 1e6:.0f}"]
    with redirect_stderr(io.StringIO()):  # it announces the profile
        parser, options = parse_args([*arguments, *map(str, ours)])
    # Snakemake keeps a cache under the home folder, which may be read-only.
    os.environ.update(BRAINPREP_CACHE=str(cache_root()), XDG_CACHE_HOME=str(session.layout.private / "cache"))
    with nullcontext() if dry or not session.plan.cohort_jobs else show_progress(session.plan):
        succeeded = args_to_api(options, parser)
    if not succeeded:
        print(
            f"The workflow stopped. Its logs are in {config.output / 'logs'}; the same command resumes it.",
            file=sys.stderr,
        )
        return 1
    return 0 if dry else summarise(session.plan)


def summarise(plan: Plan) -> int:
    status = status_of(plan)
    print(*status.lines(most=10), sep="\n")
    if not status.unfinished:
        scans = Store(plan.layout.store, include="all").scans
        print(f"QC:       {scans['qc_pass'].sum():,} of {len(scans):,} scans pass")
        for experiment in plan.config.experiments:
            metrics = json.loads((plan.layout.model(experiment.name) / "metrics.json").read_bytes())
            print(f"Model {experiment.name}: {_outcome(metrics)}")
        print(f"Store:    {plan.layout.store}\nReport:   {plan.layout.reports / 'index.html'}")
    return SOME_FAILED if status.failures else 0


def _outcome(metrics: dict) -> str:
    if metrics["status"] != "ok":
        return f"skipped. {metrics['reason']}"
    return "; ".join(
        f"{test} {name} {metrics[test][name]:.3g} ({metrics['baseline'][test][name]:.3g} without the image)"
        for test in ("internal", "external")
        for name in ("mae", "auc")
        if name in metrics.get(test, {})
    )
