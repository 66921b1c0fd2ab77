"""What is done, failed and waiting, read from the records. It may be asked during a run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from brainprep.cohort.summary import counted
from brainprep.core.layout import Layout
from brainprep.core.records import Record
from brainprep.steps.plan import MEASURE, Plan
from brainprep.steps.records import read_records
from brainprep.workflow.cohort_steps import STORE, has_stamp
from brainprep.workflow.edits import edit_status
from featurestore.change import NOT_JOINED
from featurestore.errors import UsageError
from qc.files import MEASURES

_WORDS = {"ok": "done", "failed": "failed", "skipped": "skipped", "waiting": "waiting"}


class Outcome(NamedTuple):
    """What a status needs of a record."""

    status: str
    reason: str | None
    not_joined: object


def outcomes_of(records: Mapping[str, Record]) -> dict[str, Outcome]:
    return {
        stream: Outcome(record.status, record.reason, record.result.columns.get(NOT_JOINED))
        for stream, record in records.items()
        if not record.outdated
    }


@dataclass
class Status:
    counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    failures: dict[str, str] = field(default_factory=dict)  # by scan, the first reason
    skips: Counter[str] = field(default_factory=Counter)  # by reason
    not_joined: dict[str, str] = field(default_factory=dict)  # by scan, why it lacks some other visits
    unfinished: list[str] = field(default_factory=list)  # cohort steps
    edits: list[str] = field(default_factory=list)
    imported: bool = False

    def lines(self, most: int | None = None) -> Iterator[str]:
        width = max([9, *map(len, self.counts)])
        for stream, count in self.counts.items():
            yield f"{stream:<{width}} " + ", ".join(
                f"{count[k]:,} {word}" for k, word in _WORDS.items() if count[k]
            )
        for reason, number in self.skips.most_common(most):
            yield f"Skipped for {counted(number, 'scan')}: {reason}"
        for scan_id, reason in list(self.failures.items())[:most]:
            yield f"Failed: {scan_id}: {reason}"
        if most and len(self.failures) > most:
            yield f"... and {len(self.failures) - most:,} more: see `brainprep status`."
        for scan_id, reason in list(self.not_joined.items())[:most]:
            yield f"Not joined: {scan_id}: {reason}"
        yield from self.edits[:most]
        if most and len(self.edits) > most:
            yield f"... and {len(self.edits) - most:,} more on edits: see `brainprep status`."
        if self.unfinished:
            yield f"Waiting: {', '.join(self.unfinished)}"


def read_status(output: Path) -> Status:
    if not Layout(output).plan.exists():
        if Layout(output).store.exists():
            return _status_of_import(output)
        raise UsageError(f"No run has started in {output}.", "Give the OUTPUT of `brainprep run`.")
    return status_of(Plan.load(output).moved_to(output))


def _status_of_import(output: Path) -> Status:
    """An import of tables has no records, but its store says what became of each scan."""
    from featurestore import Store

    status, store = Status(imported=True), Store(output, include="all")
    scans = store.scans
    for column in list(scans.filter(regex="^status_")) or ["status"]:
        status.counts[column.partition("_")[2] or "scans"].update(scans[column].dropna())
    status.failures = scans.loc[scans["status"] == "failed", "reason"].to_dict()
    failed = store.decisions.reindex(columns=["scan_id", "stream", "status", "reason"])
    for scan_id, stream, _, reason in failed[failed["status"] == "failed"].to_numpy()[::-1]:
        status.failures[scan_id] = f"{stream}: {reason}"
    return status


def status_of(plan: Plan, known: Mapping[str, dict[str, Outcome]] | None = None) -> Status:
    """`known` has every scan's outcomes, if no record has changed since they were read."""
    unfinished = [step for step, key in plan.keys.items() if not has_stamp(plan.layout, step, key)]
    status = Status(unfinished=unfinished, imported=plan.config.is_import)
    status.edits = list(edit_status(plan))
    for scan_id, scan in plan.scans.items():
        records = known[scan_id] if known else outcomes_of(read_records(plan.layout, scan))
        for stream in plan.config.streams:
            record = records.get(stream)
            without_record = "waiting" if plan.source(scan, stream) else "skipped"
            status.counts[stream][record.status if record else without_record] += 1
            if record and record.status == "failed":
                status.failures.setdefault(scan_id, f"{stream}: {record.reason}")
            elif record and record.status == "skipped":
                status.skips[str(record.reason)] += 1
            elif record and record.not_joined is not None:
                status.not_joined[scan_id] = str(record.not_joined)
        is_due = STORE not in status.unfinished and not status.imported
        if is_due and not (plan.layout.measures(scan_id) / MEASURES).exists():
            status.failures.setdefault(
                scan_id, f"QC could not measure it: see {plan.layout.log(MEASURE, scan_id)}"
            )
    return status
