"""Join a run to the Snakemake workflow that reads our Snakefile: our own, or a user's that includes it.

Snakemake ignores a module's `onstart`, and a user's would replace ours. The run therefore starts and
ends around the workflow's `execute`.
"""

import atexit
import os
import sys
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from shutil import rmtree
from typing import Any

from brainprep.config import Config, parse_config
from brainprep.containers.image import find_runtime
from brainprep.core.layout import Layout
from brainprep.steps.plan import Deployment, Plan
from brainprep.workflow.cohort_steps import STORE, cohort_steps
from brainprep.workflow.guards import guard_output
from brainprep.workflow.holding import choose_first_scans, held_back
from brainprep.workflow.rules import RunRules
from brainprep.workflow.run import OUTPUT_VARIABLE, Run
from brainprep.workflow.scheduling import job_slots, make_batches
from brainprep.workflow.slurm_executor import use_for_slurm
from featurestore.errors import BrainprepError, UsageError

SECTION = "brainprep"  # of a config that holds a user's own settings too
_planned: ContextVar[Run | None] = ContextVar("planned", default=None)


@contextmanager
def already_planned(run: Run) -> Iterator[None]:
    """Within this block the Snakefile takes `run`, and does not search the input again."""
    token = _planned.set(run)
    try:
        yield
    finally:
        _planned.reset(token)


def attach(workflow: Any, config: Mapping[str, Any]) -> RunRules:
    """Plan the run or, in a cluster's job, read the plan."""
    with exiting_on_error():
        if not workflow.is_main_process:
            output = os.environ.get(OUTPUT_VARIABLE) or _our_settings(config).get("output", ".")
            return _rules(workflow, Plan.load(Path(output)))
        run = _planned.get() or _plan_run(workflow, config)
    plan, limits = run.plan, workflow.resource_settings
    plan.batches = make_batches(plan, limits.cores or 1, limits.nodes)
    plan.job_slots = job_slots(limits.cores or 1, limits.nodes)
    plan.first_scans = choose_first_scans(plan)
    rules = _rules(workflow, plan)
    if run.is_dry and not find_runtime():  # Snakemake would refuse to plan
        rules.image = None
    if run.is_dry and not plan.layout.root.exists():
        rules.workdir = Path(tempfile.mkdtemp())
        weakref.finalize(rules, rmtree, rules.workdir, ignore_errors=True)
    elif not plan.layout.root.exists():
        new = [folder for folder in (plan.layout.root, *plan.layout.root.parents) if not folder.exists()]
        atexit.register(_remove_if_unused, plan.layout, new)
    use_for_slurm()
    guard_output(rules)
    _run_around_execution(workflow, run)
    return rules


@contextmanager
def exiting_on_error() -> Iterator[None]:
    """Within Snakemake, end with the message and status that the command line would give."""
    try:
        yield
    except BrainprepError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)


def _plan_run(workflow: Any, config: Mapping[str, Any]) -> Run:
    software = workflow.deployment_settings
    deployment = Deployment.of(software.deployment_method, software.apptainer_args)
    config = _our_settings(config)
    try:
        settings = parse_config(config, containers=deployment.containers)
    except UsageError as error:
        if config.keys() <= Config.model_fields.keys():
            raise
        hint = f"If your own rules have settings, put brainprep's in a section `{SECTION}:`."
        raise UsageError(str(error), hint) from None
    if workflow.overwrite_workdir and Path.cwd() != settings.output.resolve():
        raise UsageError("The workflow runs in OUTPUT.", "Leave out Snakemake's --directory.")
    run = Run(settings, deployment, is_dry=workflow.output_settings.dryrun)
    run.announce()
    return run


def _remove_if_unused(layout: Layout, new_folders: list[Path]) -> None:
    """Snakemake makes OUTPUT even for a query such as --summary, which a Snakefile cannot tell from a run."""
    with suppress(OSError):
        if [path.name for path in layout.root.iterdir()] in ([], [".snakemake"]):
            rmtree(layout.root / ".snakemake", ignore_errors=True)
            for folder in new_folders:
                folder.rmdir()


def _our_settings(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Beside a section, `--config input=...` still counts."""
    if SECTION not in config:
        return config
    return {**config[SECTION], **{key: value for key, value in config.items() if key in Config.model_fields}}


def _rules(workflow: Any, plan: Plan) -> RunRules:
    return RunRules(
        workflow=workflow,
        plan=plan,
        layout=plan.layout,
        workdir=plan.layout.root,
        token=plan.token,
        steps=cohort_steps(plan.config, plan.keys[STORE]),
        stale=plan.cohort_jobs,
        experiments={experiment.name: experiment for experiment in plan.config.experiments},
        image=str(plan.tools.path("brainprep")) if plan.deployment.containers else None,
    )


def _run_around_execution(workflow: Any, run: Run) -> None:
    execute = workflow.execute

    def execute_run(*, executor_plugin: Any, **options: Any) -> None:
        kind = executor_plugin.common_settings
        if kind.dryrun_exec or kind.touch_exec:
            execute(executor_plugin=executor_plugin, **options)
            return
        with exiting_on_error():
            run.start(executor_plugin.name)
        if run.plan.deployment.containers:
            workflow.deployment_settings.apptainer_args = run.container_arguments
        try:
            with run.serving_jobs(executor_plugin.name):
                execute(executor_plugin=executor_plugin, **options)
        except BaseException:
            for message in held_back(run.plan):
                print(message, file=sys.stderr)
            raise
        run.tidy()

    workflow.execute = execute_run
