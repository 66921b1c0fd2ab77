"""What the job server imports for a run's jobs. Whatever is not named here, a job imports for itself."""

from collections.abc import Collection

from brainprep.learn.experiment import Experiment
from brainprep.steps.plan import MEASURE, Plan
from brainprep.workflow.cohort_steps import REPORT, STORE, model_step

_COMMANDS = "brainprep.cli.main"


def modules_of_run(plan: Plan) -> tuple[list[str], list[str]]:
    """Those of the first jobs, and those of the later ones."""
    first, later = [_COMMANDS, "brainprep.workflow.cohort_steps"], []
    if plan.scan_jobs[MEASURE]:
        first.append("brainprep.workflow.batches")
    for stream in plan.streams_with("batch"):
        if plan.scan_jobs[stream]:
            first += plan.stage(stream).modules
    if STORE in plan.cohort_jobs:
        later += ["brainprep.steps.gather", "brainprep.steps.atlas_values", "brainprep.workflow.holding"]
    if REPORT in plan.cohort_jobs:
        later.append("brainprep.steps.report")
    if experiments := [one for one in plan.config.experiments if model_step(one.name) in plan.cohort_jobs]:
        later.append("brainprep.learn.jobs")
        later += modules_of_fits([one for one in experiments if len(plan.scans) >= one.min_people])
    return first, later


def modules_of_fits(experiments: Collection[Experiment]) -> list[str]:
    modules = [_COMMANDS, "brainprep.learn.fitting", "brainprep.learn.collection"] if experiments else []
    if any(experiment.is_network for experiment in experiments):
        modules.append("brainprep.learn.network_fit")
    return modules
