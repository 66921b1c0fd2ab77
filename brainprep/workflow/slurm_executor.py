"""Snakemake's Slurm executor, changed so that only a job that ran uses up an attempt.

The plugin, as of 2.8, counts a refused `sbatch` as a failed job. It waits for ever on a job that was
preempted, that sacct calls "CANCELLED by", or that was active when the controller gave no answer. This
subclass leaves the writing of `sbatch` commands to the plugin, and takes over what comes before and after.
"""

import asyncio
import os
import re
import shlex
import threading
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import snakemake_executor_plugin_slurm as plugin
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from brainprep.workflow import slurm
from brainprep.workflow.orphaned_jobs import TOKEN_VARIABLE
from brainprep.workflow.slurm import JobState

SlurmJob = Any  # Snakemake's

RESOURCES = ("mem_mb", "runtime")
LONGEST_POLL_SECONDS = 180  # well within the five minutes for which squeue remembers a job
POLL_GROWTH = 1.25  # while nothing ends
REFUSED_POLLS = 3  # with no job running, after which a permanent refusal stops the run
# Slurm calls a job FAILED if only one of its processes ran out of memory. The logs then tell.
_NO_MEMORY = re.compile(
    r"oom[-_ ]kill|out of memory|exceeded.* memory limit|allocate memory|MemoryError|bad_alloc", re.IGNORECASE
)
_KILLED = re.compile(r"\bkilled\b", re.IGNORECASE)
_SBATCH_SAID = re.compile(r"The error message was '(.*?)'\.\n", re.DOTALL)  # within the plugin's message
_HOW_TO_LOWER = "`-- --set-resources RULE:NAME=VALUE` changes a request or a partition."


def use_for_slurm() -> None:
    """From now on, `--executor slurm` means this executor."""
    ExecutorPluginRegistry().get_plugin("slurm").executor = SlurmExecutor


@dataclass
class _History:
    """What has happened to one job in Slurm."""

    ran_with: dict[str, int] = field(default_factory=dict)  # the request of its last attempt
    lacked: str | None = None  # the resource that this attempt ran out of
    refusal: str | None = None  # what sbatch said, if it refused the last submission
    progress: int = 0  # `_progress` when it was last submitted


class SlurmExecutor(plugin.Executor):
    next_seconds_between_status_checks: float

    def __init__(self, workflow: Any, logger: Any) -> None:
        # The base class starts the thread that polls, so these come first.
        self._submitting = threading.RLock()
        self._history: dict[SlurmJob, _History] = defaultdict(_History)
        self._waiting: dict[str, deque[SlurmJob]] = defaultdict(deque)  # to be submitted, by rule
        self._submitted_ids: set[str] = set()
        self._limits: dict[tuple[str, ...], dict[str, int]] = {}
        self._said: set[str] = set()
        self._may_have_strays = False
        self._refused_polls = 0
        super().__init__(workflow, logger)
        if token := os.environ.get(TOKEN_VARIABLE):  # in each job's name, by which a later run finds orphans
            self.run_uuid: str = f"{self.run_uuid}_{token}"

    # Submitting

    def run_job(self, job: SlurmJob) -> None:
        with self._submitting:
            if self._waiting[job.name] or not self.wait:
                self._waiting[job.name].append(job)
            else:
                self._submit(job)

    def _submit(self, job: SlurmJob) -> bool:
        """A rule doubles both memory and time for a retry. Here, only what ran out is raised."""
        history = self._history[job]
        _lower(job, {name: n * (2 if name == history.lacked else 1) for name, n in history.ran_with.items()})
        if not job.resources.get("gpu"):
            job.resources.gpu_model = None  # a default for all rules would make the plugin ask for a GPU
        history.refusal, history.progress = None, _progress(job)
        super().run_job(job)
        return history.refusal is None

    def get_partition_arg(self, job: SlurmJob) -> str:
        """The plugin calls this just before it writes the request."""
        words: str = super().get_partition_arg(job)
        if words:
            key = (shlex.split(words)[1], *_cluster_options([job]))
            if key not in self._limits:
                self._limits[key] = slurm.partition_limits(key[0], key[1:])
            for name in _lower(job, self._limits[key]):
                limit = self._limits[key][name]
                self._say_once(f"Jobs of {job.name} get {name}={limit}, the most that {key[0]} allows.")
        return words

    def report_job_submission(self, job_info: SubmittedJobInfo, register_job: bool = True) -> None:
        self._submitted_ids.add(job_info.external_jobid)
        super().report_job_submission(job_info, register_job)

    def report_job_error(self, job_info: SubmittedJobInfo, msg: str | None = None, **kwargs: Any) -> None:
        if job_info.external_jobid is not None:
            super().report_job_error(job_info, msg, **kwargs)
            return
        said = _SBATCH_SAID.search(msg or "")
        refusal = " ".join((said[1] if said else str(msg)).replace("sbatch: error:", "").split())
        job = job_info.job
        self._say_once(f"Slurm refused a job of {job.name}, which will be submitted again: {refusal}")
        with self._submitting:
            self._history[job].refusal = refusal
            self._may_have_strays |= "timed out" in refusal
            if not slurm.may_accept_later(refusal):
                self._history[job].lacked = None  # a raised request may be over a limit of the account
            self._waiting[job.name].append(job)

    def _submit_waiting(self) -> None:
        """Each rule's jobs, until Slurm refuses one. Rules of a higher priority go first."""
        queues = [queue for queue in self._waiting.values() if queue]
        for queue in sorted(queues, key=lambda queue: -queue[0].priority):
            while queue and self.wait and self._submit(queue.popleft()):
                pass

    # Polling

    async def check_active_jobs(self, active_jobs: list[SubmittedJobInfo]) -> AsyncIterator[SubmittedJobInfo]:
        with self._submitting:
            still_active = self._poll(active_jobs) if active_jobs or any(self._waiting.values()) else []
        shortest = self.workflow.executor_settings.init_seconds_before_status_checks
        longer = min(POLL_GROWTH * self.next_seconds_between_status_checks, LONGEST_POLL_SECONDS)
        nothing_ended = still_active and len(still_active) == len(active_jobs)
        self.next_seconds_between_status_checks = max(shortest, longer) if nothing_ended else shortest
        for job_info in still_active:
            yield job_info

    def _poll(self, active_jobs: list[SubmittedJobInfo]) -> list[SubmittedJobInfo]:
        waiting = [job for queue in self._waiting.values() for job in queue]
        options = _cluster_options([*waiting, *(info.job for info in active_jobs)])
        try:
            queued = slurm.queued_jobs(self.run_uuid, options)
        except slurm.NO_ANSWER as error:
            self._say_once(
                f"squeue gave no answer, and will be asked again: {getattr(error, 'stderr', error)}"
            )
            return active_jobs
        forgotten = {info.external_jobid for info in active_jobs} - queued.keys()
        accounted = slurm.accounted_jobs(forgotten, options) if forgotten else {}
        still_active = []
        for info in active_jobs:
            state = queued.get(info.external_jobid) or _last_state(info, accounted)
            if state.has_ended:
                self._ended(info, state)
                continue
            still_active.append(info)
            if state.is_too_large and self._history[info.job].lacked:
                self._history[info.job].lacked = None
                slurm.cancel([info.external_jobid], options)  # it comes back with its earlier request
            elif state.is_too_large:
                self._say_once(f"Jobs of {info.job.name} cannot start: {state.reason}. {_HOW_TO_LOWER}")
        if not self._cancel_duplicates(queued, options):
            self._submit_waiting()
        self._stop_if_refused_for_good(is_idle=not active_jobs and not self.active_jobs)
        return still_active

    def _ended(self, info: SubmittedJobInfo, state: JobState) -> None:
        job, log = info.job, info.aux["slurm_logfile"]
        if state.state == "COMPLETED":
            self._history.pop(job, None)
            if not self.workflow.executor_settings.keep_successful_logs:
                log.unlink(missing_ok=True)
            self.report_job_success(info)
        elif state.state in ("PREEMPTED", "BOOT_FAIL") or not state.has_run:
            self.logger.warning(f"Slurm job {info.external_jobid} was {state.state}, and is submitted again.")
            self._waiting[job.name].appendleft(job)
        elif state.state in ("TIMEOUT", "NODE_FAIL") and _progress(job) > self._history[job].progress:
            self.logger.warning(f"Slurm job {info.external_jobid} ended as {state.state}, and will resume.")
            self._waiting[job.name].appendleft(job)
        else:
            request = {name: value for name in RESOURCES if (value := job.resources.get(name))}
            self._history[job] = _History(
                request, _exhausted_resource(state.state, [log, *map(Path, job.log)])
            )
            message = f"Slurm job {info.external_jobid} ended as {state.state}. "
            self.report_job_error(info, message, aux_logs=[str(log)])

    def _cancel_duplicates(self, queued: dict[str, JobState], options: list[str]) -> bool:
        """An sbatch that timed out may have submitted its job all the same. It must not run twice at once."""
        strays = [i for i, state in queued.items() if not state.has_ended and i not in self._submitted_ids]
        if self._may_have_strays and strays:
            slurm.cancel(strays, options)
            return True
        return False

    def _stop_if_refused_for_good(self, *, is_idle: bool) -> None:
        """While jobs are running, even a refusal with a site's own message may only mean a full queue."""
        last = {rule: self._history[queue[-1]].refusal for rule, queue in self._waiting.items() if queue}
        lasting = {rule: said for rule, said in last.items() if said and not slurm.may_accept_later(said)}
        self._refused_polls = self._refused_polls + 1 if is_idle and last and lasting == last else 0
        if self._refused_polls == REFUSED_POLLS:
            lines = [f"Slurm refuses the jobs of {rule}: {said}" for rule, said in lasting.items()]
            hint = f"No scan has failed for it, and the same command resumes. {_HOW_TO_LOWER}"
            self.workflow.scheduler.executor_error_callback(WorkflowError("\n".join([*lines, hint])))

    # Stopping

    async def sleep(self) -> None:
        """Between polls. The base class would keep a run that has ended, or was interrupted, for minutes."""
        end = time.monotonic() + self.next_seconds_between_status_checks
        while self.wait and time.monotonic() < end:
            await asyncio.sleep(0.2)

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """By name as well, since `active_jobs` lacks those that are being polled or submitted just now."""
        self.wait = False
        with self._submitting:
            slurm.cancel([], [f"--name={self.run_uuid}"])
        super().cancel_jobs(active_jobs)

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.logger.warning(message)


def _lower(job: SlurmJob, limits: dict[str, int]) -> list[str]:
    """Bring a job's request within limits, and name the resources that were over."""
    over = [name for name, limit in limits.items() if (job.resources.get(name) or 0) > limit]
    for name in over:
        setattr(job.resources, name, limits[name])
    return over


def _progress(job: SlurmJob) -> int:
    """When a job last saved its work, in the files that match the patterns of its `params.progress`."""
    times = [0]
    for pattern in job.params.get("progress") or ():
        with suppress(OSError):  # a folder vanished while another job was writing to it
            times += [file.stat().st_mtime_ns for file in Path().glob(pattern)]
    return max(times)


def _cluster_options(jobs: Iterable[SlurmJob]) -> list[str]:
    """For jobs that are sent to another cluster, under any of the plugin's three names for it."""
    named = {job.resources.get(name) for job in jobs for name in ("cluster", "clusters", "slurm_cluster")}
    clusters = sorted(str(name) for name in named if name)
    return [f"--clusters={','.join(clusters)}"] if clusters else []


def _last_state(info: SubmittedJobInfo, accounted: dict[str, JobState]) -> JobState:
    """Of a job that squeue has forgotten. With no accounting, its output shows whether it succeeded."""
    state = accounted.get(info.external_jobid)
    if state and state.has_ended:
        return state
    return JobState("COMPLETED" if all(Path(path).exists() for path in info.job.output) else "FAILED")


def _exhausted_resource(state: str, logs: list[Path]) -> str | None:
    if state == "TIMEOUT":
        return "runtime"
    said = "".join(log.read_text(errors="replace") for log in logs if log.exists())
    if state == "OUT_OF_MEMORY" or _NO_MEMORY.search(said) or (state == "FAILED" and _KILLED.search(said)):
        return "mem_mb"
    return None
