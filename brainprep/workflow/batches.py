"""One Snakemake job: a few scans, one after another in one process.

A job that is killed fails, and Snakemake starts it again. It then skips what is done, and leaves for last the
scan at which it died. A step is given up once `TRIES` attempts have started it, with a record that says so.
A job that Slurm preempts comes back as the same attempt, and so loses no try. The job's last attempt only
writes such records, so no scan can keep the cohort from its store.
"""

import gc
import os
import sys
import tempfile
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path

from brainprep.core.allocator import keep_freed_memory, release_freed_memory
from brainprep.core.records import Record
from brainprep.steps.measure import measure
from brainprep.steps.measure_runs import measure_runs
from brainprep.steps.plan import MEASURE, SCANS, Plan
from brainprep.steps.records import is_measured
from brainprep.steps.scan_jobs import ScanWork
from brainprep.workflow.holding import Outcomes
from brainprep.workflow.scheduling import LAST_ATTEMPT, TRIES, journal, read_journal, scan_shape

_MOST_VOXELS_KEPT = 2**25  # twice those of a 1 mm head


class Batch:
    def __init__(self, plan: Plan, rule: str, name: str, attempt: int, threads: int) -> None:
        self.plan, self.attempt, self.threads = plan, attempt, threads
        self.scan_ids = plan.batches[name] if rule == SCANS else [name]
        self.waiting = {step: set(plan.scan_jobs[step]) for step in plan.steps_of(rule)}
        self.journal = journal(plan, rule, name)
        self.journal.parent.mkdir(parents=True, exist_ok=True)
        self.attempts: dict[tuple[str, str], set[int]] = defaultdict(set)  # that started a scan's step
        self.keeps_memory = False
        for scan_id, step, number in read_journal(plan, rule, name):
            self.attempts[scan_id, step].add(int(number))

    def tune_allocator(self) -> None:
        """For the whole process. Keeping freed memory saves 1.5 s a scan, but raises a large scan's peak."""
        shapes = (scan_shape(self.plan.scans[scan_id].path) for scan_id in self.scan_ids)
        if self.attempt < LAST_ATTEMPT and all(prod(shape) <= _MOST_VOXELS_KEPT for shape in shapes):
            keep_freed_memory()
            self.keeps_memory = True

    def run(self) -> bool:
        """False if a step is worth another attempt."""
        delayed = self._delayed(scan_id for scan_id, _ in self.attempts)
        finished = [self._scan(scan_id) for scan_id in sorted(self.scan_ids, key=delayed.__contains__)]
        return all(finished)

    @contextmanager
    def work_on(self, scan_id: str) -> Iterator[ScanWork]:
        with tempfile.TemporaryDirectory(prefix="brainprep-", ignore_cleanup_errors=True) as scratch:
            yield self._new_work(scan_id, Path(scratch))
        gc.collect(1)  # the young objects alone: garbage can hold whole images

    def _new_work(self, scan_id: str, scratch: Path) -> ScanWork:
        return ScanWork(self.plan, self.plan.scans[scan_id], scratch, self.threads)

    def _delayed(self, started: Iterable[str]) -> set[str]:
        """The scans that go last, given those that an earlier attempt has started."""
        return set(started)

    def _scan(self, scan_id: str) -> bool:
        with self.work_on(scan_id) as work:
            for step in (step for step, scans in self.waiting.items() if scan_id in scans):
                if step == MEASURE:
                    self._measure(scan_id)
                elif work.is_done(step):
                    continue
                elif self._may_start(scan_id, step) and Outcomes(self.plan, step).holds_back():
                    break
                elif not self._stream(work, step):
                    return False
        return True

    def _stream(self, work: ScanWork, stream: str) -> bool:
        scan_id = work.scan.scan_id
        if not self._may_start(scan_id, stream):
            self._keep(work, stream, work.abandoned(stream, started=bool(self.attempts[scan_id, stream])))
            return True
        with self.started(scan_id, stream):
            record = work.attempt(stream)
        has_a_try_left = len(self.attempts[scan_id, stream]) < TRIES and self.attempt < LAST_ATTEMPT - 1
        if record.transient and not record.setup_fault and has_a_try_left:
            print(f"{scan_id}, {stream}: {record.reason}", file=sys.stderr)  # it may show a lack of memory
            return False
        self._keep(work, stream, record)
        return True

    def _keep(self, work: ScanWork, stream: str, record: Record) -> None:
        Outcomes(self.plan, stream).note(work.scan.scan_id, record)
        work.keep(stream, record)

    def _measure(self, scan_id: str) -> None:
        layout, scan, show_faces = self.plan.layout, self.plan.scans[scan_id], self.plan.config.show_faces
        is_done = not layout.imported and is_measured(layout, scan_id, show_faces=show_faces)
        if is_done or not self._may_start(scan_id, MEASURE):
            return
        with self.started(scan_id, MEASURE):
            try:
                if layout.imported:
                    measure_runs(self.plan, scan)
                else:
                    measure(layout, scan, show_faces=show_faces, threads=self.threads)
            except Exception:  # QC excludes a scan that it could not measure, and says so
                traceback.print_exc()

    def _may_start(self, scan_id: str, step: str) -> bool:
        return self.attempt < LAST_ATTEMPT and len(self.attempts[scan_id, step] - {self.attempt}) < TRIES

    @contextmanager
    def started(self, scan_id: str, step: str) -> Iterator[None]:
        if not self.keeps_memory:
            release_freed_memory()
        with self.journal.open("a") as file:
            print(scan_id, step, self.attempt, file=file)
        started_before = bool(self.attempts[scan_id, step])
        self.attempts[scan_id, step].add(self.attempt)
        with _logging_to(self.plan.layout.log(step, scan_id), append=started_before):
            yield


@contextmanager
def _logging_to(path: Path, *, append: bool) -> Iterator[None]:
    """Catch what libraries and tools print too. An empty log is not kept."""
    path.parent.mkdir(parents=True, exist_ok=True)
    streams = (sys.stdout, sys.stderr)
    saved = [os.dup(stream.fileno()) for stream in streams]
    with path.open("a" if append else "w") as log:
        for stream in streams:
            stream.flush()
            os.dup2(log.fileno(), stream.fileno())
    try:
        yield
    finally:
        for stream, original in zip(streams, saved, strict=True):
            stream.flush()
            os.dup2(original, stream.fileno())
            os.close(original)
    if not path.stat().st_size:
        path.unlink()
