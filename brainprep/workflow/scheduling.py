"""How the plan's work becomes Snakemake's jobs, and what each asks for."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import TypeVar

from brainprep.core.contract import Cost
from brainprep.core.layout import PRIVATE
from brainprep.engines.registry import stage_of
from brainprep.steps.plan import MEASURE, PERSON, SCANS, Plan
from featurestore.errors import ScanError

TRIES = 2  # of one step of one scan, in one run
# The attempt after the tries gives that step up and does the rest. If it dies too, one more gives up all.
LAST_ATTEMPT = TRIES + 2
MOST_SCANS_A_JOB = 20  # a quarter of an hour with the native engine
JOBS_A_CORE = 8  # on one machine, so that its cores finish at about the same time
SCANS_WORTH_A_JOB = 4  # a job's first scan takes 2 s longer, for its templates and its memory
START_MINUTES = 10  # for Python and an image to load from a busy disk
_MEASURING = Cost(core_seconds=2, megabytes=0.5, memory_mb=2000, minutes=1, most_threads=1)
Item = TypeVar("Item")


def marker(token: str, step: str, name: str) -> str:
    """An empty file that tells Snakemake a job has ended. What was done is in the records."""
    return f"{PRIVATE}/markers/{token}/{step}/{name}"


def journal(plan: Plan, rule: str, name: str) -> Path:
    """Where a job notes each step before it starts it, as a line: the scan, the step and the attempt."""
    return plan.layout.root / marker(plan.token, f"started/{rule}", name)


def read_journal(plan: Plan, rule: str, name: str) -> list[tuple[str, str, str]]:
    try:
        return re.findall(r"^(\S+) (\S+) (\d+)\n", journal(plan, rule, name).read_text(), re.MULTILINE)
    except FileNotFoundError:
        return []


def job_slots(cores: int, nodes: int | None) -> int:
    """`nodes` is Snakemake's --jobs."""
    return nodes or JOBS_A_CORE * cores


def share_out(work: list[Item], jobs: int, most_a_job: int) -> list[list[Item]]:
    """In order and evenly, among more than `jobs` only where they would get too much."""
    jobs = min(max(jobs, ceil(len(work) / most_a_job)), len(work))
    size, longer = divmod(len(work), jobs or 1)
    return [
        work[start:end] for start, end in pairwise(job * size + min(job, longer) for job in range(jobs + 1))
    ]


def make_batches(plan: Plan, cores: int, nodes: int | None) -> dict[str, list[str]]:
    """Short jobs are grouped, but never into fewer than can run at once."""
    waiting = plan.scan_jobs[MEASURE]
    if size := plan.config.scans_per_job:
        batches = [waiting[first : first + size] for first in range(0, len(waiting), size)]
    else:
        turns = min(max(len(waiting) // (cores * SCANS_WORTH_A_JOB), 1), JOBS_A_CORE)
        batches = share_out(waiting, nodes or turns * cores, MOST_SCANS_A_JOB)
    return {batch[0]: batch for batch in batches}


def cost_of(plan: Plan, step: str) -> Cost:
    if step == MEASURE:
        return _MEASURING
    stage = plan.stage(step)
    return stage.cost._replace(memory_mb=stage.cost.memory_mb + stage.extra_memory_mb(plan.recipes[step]))


@dataclass(frozen=True)
class JobResources:
    """What the jobs of one rule ask for. A job is named by its scan, or by the first of its batch.

    A retry asks for twice the memory and time. On Slurm, the executor grants only the one that ran out.
    """

    plan: Plan
    rule: str

    def threads(self, cores: int | None) -> int:
        """One thread a scan is the most efficient. Only a cohort smaller than the machine gets more."""
        spare = min((cores or 1) // self._most_jobs, max(cost.most_threads for cost in self._costs))
        return self.plan.config.threads or max(spare, *(cost.threads for cost in self._costs))

    def memory_mb(self, name: str, attempt: int) -> int:
        if attempt == LAST_ATTEMPT:
            return _MEASURING.memory_mb
        paths = (self.plan.scans[scan_id].path for scan_id in self._scans(name))
        shapes = [(0,)] if self.plan.config.is_import else [scan_shape(path) for path in paths]
        return min(attempt, TRIES) * max(cost.memory_for(shape) for cost in self._costs for shape in shapes)

    def minutes(self, name: str, attempt: int) -> int:
        if attempt == LAST_ATTEMPT:
            return START_MINUTES
        work = len(self._scans(name)) * sum(cost.minutes for cost in self._costs)
        return min(attempt, TRIES) * (work + START_MINUTES * (self.rule in (SCANS, PERSON)))

    def gpus(self, attempt: int) -> int:
        computes = any(self.plan.stage(s).uses_device for s in self.plan.steps_of(self.rule) if s != MEASURE)
        return int(computes and attempt < LAST_ATTEMPT and self.plan.config.device == "cuda")

    @property
    def _most_jobs(self) -> int:
        scans = self.plan.scans.values()
        return len({scan.participant_id for scan in scans}) if self.rule == PERSON else len(scans)

    @cached_property
    def _costs(self) -> list[Cost]:
        """Of its steps, and of the earlier streams that it has to make in scratch."""
        steps = self.plan.steps_of(self.rule)
        remade = [need for step in steps if step != MEASURE for need in self.plan.stage(step).needs]
        engine = self.plan.config.engine[steps[0]] if remade else ""
        borrowed = [stage_of(engine, need).cost for need in dict.fromkeys(remade) if need not in steps]
        return [*(cost_of(self.plan, step) for step in steps), *borrowed]

    def _scans(self, name: str) -> list[str]:
        return self.plan.batches[name] if self.rule == SCANS else [name]


@cache
def scan_shape(path: Path) -> tuple[int, ...]:
    from brainprep.cohort.header import read_header

    try:
        return tuple(read_header(path).shape)
    except ScanError:
        return (0,)
