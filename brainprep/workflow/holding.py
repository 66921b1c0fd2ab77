"""Hold a stream's scans back when the first ones show a fault that the others would meet too.

A reference tool takes hours, so until it has finished a scan in this OUTPUT, one scan goes first. If that one
fails and may itself be at fault, two more follow. Other streams start on all their scans at once, and stop if
several meet one fault that is not their own before any succeeds. A scan that is held back gets no record.
"""

import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel

from brainprep.core.contract import too_coarse
from brainprep.core.records import Record
from brainprep.steps.plan import Plan
from brainprep.steps.records import stored_record
from brainprep.workflow.scheduling import marker
from featurestore.errors import BrainprepError, ScanError
from featurestore.files import write_text

FEW = 3  # scans that fail alike, with no success, before the others are held back
MOST_NOTED = 20  # failures of one stream; each job reads them all
_MAY_BE_ITS_SIZE = re.compile(r"killed|memory|bad_alloc|terminated by signal|never began", re.IGNORECASE)
_UNEXPECTED_ERROR = re.compile(r"\w+(Error|Exception): ")  # as a reason names one of Python's own
_PARTICULARS = re.compile(r"\S*/\S*|\d+")  # paths and numbers


class Failure(BaseModel):
    scan_id: str
    reason: str
    may_be_its_own: bool  # the scan's fault, and not the setup's or the machine's
    is_new: bool  # it has not failed in an earlier run

    @property
    def kind(self) -> str:
        return _PARTICULARS.sub("", self.reason.replace(self.scan_id, ""))


def choose_first_scans(plan: Plan) -> dict[str, list[str]]:
    """For each reference stream that has yet to work here, a scan from each third of those that wait.

    Neighbours tend to share a site, and so a fault of their own. A scan that has failed before comes last.
    """
    chosen = {}
    for stream in plan.config.streams:
        waiting = plan.scan_jobs[stream]
        if not plan.config.hold_back or plan.stage(stream).job != "scan" or len(waiting) < 2:
            continue
        if _has_worked_before(plan, stream):
            continue
        bounds = [(len(waiting) * part + FEW - 1) // FEW for part in range(FEW + 1)]
        parts = [waiting[start:end] for start, end in pairwise(bounds)]
        if found := [scan_id for part in parts if (scan_id := _best_of(plan, stream, part))]:
            chosen[stream] = sorted(found, key=lambda scan_id: _has_failed(plan, stream, scan_id))
    return chosen


def _has_worked_before(plan: Plan, stream: str) -> bool:
    records = (stored_record(plan.layout, scan, stream) for scan in plan.scans.values())
    return any(r and r.status == "ok" and r.recipe == plan.recipes[stream] for r in records)


def _has_failed(plan: Plan, stream: str, scan_id: str) -> bool:
    record = stored_record(plan.layout, plan.scans[scan_id], stream)
    return record is not None and record.status == "failed"


def _best_of(plan: Plan, stream: str, scan_ids: list[str]) -> str | None:
    """A scan that will reach the tool."""
    from brainprep.cohort.header import read_header

    failed_before = None
    for scan_id in scan_ids:
        try:
            voxel_size = read_header(plan.scans[scan_id].path).voxel_size
        except ScanError:
            continue
        if too_coarse(stream, voxel_size, plan.stage(stream).coarsest_mm):
            continue
        if not _has_failed(plan, stream, scan_id):
            return scan_id
        failed_before = failed_before or scan_id
    return failed_before


class Outcomes:
    """What has become of one stream's scans in this run, up to its first success. All jobs share it."""

    def __init__(self, plan: Plan, stream: str) -> None:
        self.plan, self.stream = plan, stream
        self.folder = _folder(plan) / stream

    @property
    def has_worked(self) -> bool:
        return (self.folder / "worked").exists()

    def note(self, scan_id: str, record: Record) -> None:
        """Call it before the record is kept."""
        if record.status == "skipped" or self.has_worked:
            return
        if record.status == "ok":
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / "worked").touch()
            return
        reason = str(record.reason)
        may_be_its_size = bool(_MAY_BE_ITS_SIZE.search(reason)) and not record.setup_fault
        is_fault_of_ours = record.transient or bool(_UNEXPECTED_ERROR.match(reason))
        failure = Failure(
            scan_id=scan_id,
            reason=reason,
            may_be_its_own=may_be_its_size or not is_fault_of_ours,
            is_new=not _has_failed(self.plan, self.stream, scan_id),
        )
        counts = scan_id in self.plan.first_scans.get(self.stream, ()) or (
            failure.is_new and not failure.may_be_its_own and len(self._failures()) < MOST_NOTED
        )
        # Reading a scan that killed its job could kill this one too.
        if (
            counts
            and self.plan.config.hold_back
            and (may_be_its_size or _is_readable(self.plan.scans[scan_id].path))
        ):
            write_text(self.folder / f"{scan_id}.json", failure.model_dump_json())

    def release(self) -> None:
        """Raise, unless the first scans that have ended give no cause to hold the others back."""
        if self.has_worked:
            return
        first = self._failures()  # no other scan has started
        not_their_own = [failure for failure in first if not failure.may_be_its_own]
        all_alike = len(first) > 1 and len({failure.kind for failure in first}) == 1
        if culprits := first if all_alike else not_their_own[:1]:
            self._hold(culprits)
            raise BrainprepError(f"Holding back the other scans of {self.stream}: {culprits[0].reason}")

    def holds_back(self) -> bool:
        """Whether a job should leave its next scan alone. Once that is so, it stays so for the run."""
        if (self.folder / "held").exists():
            return True
        if self.has_worked or not self.plan.config.hold_back:
            return False
        by_kind = defaultdict(list)
        for failure in self._failures():
            if failure.is_new and not failure.may_be_its_own:
                by_kind[failure.kind].append(failure)
        alike = max(by_kind.values(), key=len, default=[])
        if len(alike) >= FEW:
            self._hold(alike)
        return len(alike) >= FEW

    def _failures(self) -> list[Failure]:
        paths = sorted(self.folder.glob("[!.]*.json"))
        return [Failure.model_validate_json(path.read_bytes()) for path in paths]

    def _hold(self, failures: list[Failure]) -> None:
        first, names = failures[0], ", ".join(failure.scan_id for failure in failures)
        how = "in the same way" if len(failures) > 1 else "for a reason that is not its own"
        advice = "Fix that, and run again with --retry-failed."
        if first.may_be_its_own:
            advice = (
                "If those scans are at fault, the same command goes on with the others. "
                "If not, fix the cause and add --retry-failed."
            )
        lines = [
            f"The other scans of {self.stream} were held back, since {names} failed {how}:",
            f"  {first.reason}",
            f"See {self.plan.layout.log(self.stream, first.scan_id)}. {advice}",
        ]
        write_text(self.folder / "held", "\n".join(lines))


def held_back(plan: Plan) -> list[str]:
    """Why, for each stream whose scans were held back in this run."""
    return [path.read_text(encoding="utf-8") for path in sorted(_folder(plan).glob("*/held"))]


def _folder(plan: Plan) -> Path:
    return plan.layout.root / marker(plan.token, "outcomes", "")


def _is_readable(path: Path) -> bool:
    """A file that is damaged or absent says nothing of a tool, however many are."""
    from brainprep.cohort.images import read_scan

    try:
        read_scan(path)
    except (ScanError, OSError):
        return False
    return True
