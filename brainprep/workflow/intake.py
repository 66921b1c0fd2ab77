"""From INPUT and what OUTPUT remembers of it to a cohort and a plan. Nothing is changed here."""

from dataclasses import dataclass, replace

from brainprep.cohort.labels import Labels
from brainprep.cohort.load import Cohort, load_cohort
from brainprep.cohort.problems import Problem
from brainprep.core.scan import Scan
from brainprep.steps.plan import Plan, Setup
from brainprep.steps.records import read_records, stored_records
from brainprep.steps.results import delete_results, mark_outdated, move_results, note_renames
from brainprep.workflow.edits import refuse_misnamed, with_edits
from brainprep.workflow.history import History
from brainprep.workflow.identity import find_renamed
from brainprep.workflow.planning import Review, make_plan
from brainprep.workflow.withdrawn import Withdrawn, left_out
from featurestore.errors import UsageError


@dataclass(frozen=True)
class Intake:
    cohort: Cohort
    plan: Plan
    review: Review
    renamed: dict[str, Scan]  # by new id, the scan that it was
    new_ids: dict[str, str]  # by old id, for those of them that OUTPUT knows under no other
    chosen: set[str]

    @property
    def problems(self) -> list[Problem]:
        left = [scan.scan_id for scan in self.review.changed if scan.scan_id not in self.chosen]
        remarks = (
            (self.review.unreadable, "The file cannot be read now. Its results stay as they are."),
            (left, "The file has changed, but was not chosen. Its results are those of the earlier file."),
            (
                self.renamed,
                "It has the bytes of a scan that has gone from INPUT, and takes over its results.",
            ),
        )
        return [Problem("warning", i, text) for ids, text in remarks for i in ids] + self.cohort.problems

    def apply(self) -> None:
        """Move the results of renamed scans, and bring the records in line with the review."""
        layout, scans = self.plan.layout, self.plan.scans
        if self.new_ids:
            note_renames(layout, self.new_ids)
        for scan_id, old in self.renamed.items():
            move_results(layout, old, scans[scan_id])
            delete_results(layout, old)
        for scan_id, records in self.review.restored.items():
            for stream, record in records.items():
                record.write(layout.record(scans[scan_id], stream))
        for scan_id, streams in self.review.outdated.items():
            for stream in reversed(streams):
                mark_outdated(layout, scans[scan_id], stream)
        self.note_file_times()

    def note_file_times(self) -> None:
        """Let the next run skip the checksums of files that were only touched or copied."""
        layout = self.plan.layout
        for scan_id, source in self.review.touched.items():
            scan = self.plan.scans[scan_id]
            for stream, record in read_records(layout, scan).items():
                record.model_copy(update={"source": source}).write(layout.record(scan, stream))


def take_in(setup: Setup) -> Intake:
    config, history = setup.config, History(setup.layout)
    cohort = _load(setup, history.labels)
    renamed = find_renamed(cohort.scans, history)
    new_ids = {
        renamed[scan.scan_id].scan_id: scan.scan_id
        for scan in cohort.scans
        if scan.scan_id in renamed and not stored_records(setup.layout, scan)
    }
    labels = history.labels.renamed(new_ids)
    if new_ids:
        cohort = _load(setup, labels)
    cohort = _edited(cohort, setup, new_ids)
    chosen = {scan.scan_id for scan in cohort.chosen(config.participant_label)}
    plan, review = make_plan(setup, cohort, chosen, history, renamed)
    if config.replace and review.changed:  # they may be other people, so only today's table applies to them
        cohort = _load(setup, labels.without([scan.scan_id for scan in review.changed]))
        cohort = _edited(cohort, setup, new_ids)
        plan, review = make_plan(setup, cohort, chosen, history, renamed)
    return Intake(cohort, plan, review, renamed, new_ids, chosen)


def _edited(cohort: Cohort, setup: Setup, new_ids: dict[str, str]) -> Cohort:
    scans, problems = with_edits(cohort.scans, setup.layout, new_ids)
    refuse_misnamed(problems)
    return replace(cohort, scans=scans, problems=[*problems, *cohort.problems])


def _load(setup: Setup, labels: Labels) -> Cohort:
    """The cohort, less those who have withdrawn."""
    config = setup.config
    cohort = load_cohort(
        config.input,
        config.participants,
        options=config.input_options,
        output=config.output,
        known_labels=labels,
    )
    withdrawn = Withdrawn.load(setup.layout)
    out = {scan.scan_id for scan in cohort.scans if withdrawn.has_scan(scan, setup.layout)}
    if not out:
        return cohort
    problem = left_out(len(out))
    if len(out) == len(cohort.scans):
        raise UsageError(f"{problem.message} INPUT has no other.", problem.fix)
    return replace(
        cohort,
        scans=[scan for scan in cohort.scans if scan.scan_id not in out],
        table=cohort.table.drop(list(out)),
        problems=[problem, *(p for p in cohort.problems if p.scan not in out)],
        known_labels=cohort.known_labels.without(out),
    )
