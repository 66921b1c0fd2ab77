"""The files in OUTPUT/edits beside the cohort: whose they are, and whether the results hold them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path

from brainprep.cohort.edit_files import EditFiles, edit_files, find_edits, parse_edit_name
from brainprep.cohort.problems import Problem
from brainprep.cohort.summary import counted
from brainprep.containers.binds import real_folder
from brainprep.core.edits import EDIT_KINDS, EDITS_FOLDER
from brainprep.core.layout import Layout
from brainprep.core.records import Record
from brainprep.core.scan import Scan
from brainprep.steps.plan import Plan
from brainprep.steps.records import read_records, stored_records
from brainprep.steps.results import former_ids, scans_with_records
from brainprep.workflow.withdrawn import Withdrawn
from featurestore.errors import ScanError, UsageError
from featurestore.files import sha256

MOST_NAMED = 10  # files in one message
_SCAN_ID = re.compile(r"sub-.*(?=_desc-)")


def with_edits(
    scans: Sequence[Scan], layout: Layout, new_ids: Mapping[str, str] | None = None
) -> tuple[list[Scan], list[Problem]]:
    """The scans with their edits, and a problem for every other file. `new_ids` are this run's renames."""
    if not (layout.root / EDITS_FOLDER).exists():
        return list(scans), []
    new_ids, by_id = new_ids or {}, {scan.scan_id: scan for scan in scans}
    former = {old: new_ids.get(new, new) for old, new in former_ids(layout).items()} | dict(new_ids)
    gone = scans_with_records(layout).keys() - by_id.keys() - new_ids.keys()
    found = find_edits(layout.root, [*by_id, *sorted(gone)], former)
    for scan_id in gone & found.by_scan.keys():
        found.unused |= dict.fromkeys(found.by_scan.pop(scan_id).values(), "Its scan has gone from INPUT.")
    _report_withdrawn(found, Withdrawn.load(layout))
    for old in former.keys() & found.by_scan.keys():
        if former[old] in by_id.keys() - {old}:
            _refuse_inherited(found, old, by_id[former[old]], layout)
    problems = [
        *(Problem("error", _shown(path, layout), cause) for path, cause in found.misnamed.items()),
        *(Problem("warning", _shown(p, layout), f"It is not used. {why}") for p, why in found.unused.items()),
    ]
    # Inside a container, a folder that is a symlink would be broken.
    edits = {i: {kind: real_folder(path) for kind, path in own.items()} for i, own in found.by_scan.items()}
    return [replace(scan, edits=edits.get(scan.scan_id, {})) for scan in scans], problems


def refuse_misnamed(problems: Sequence[Problem]) -> None:
    """To go on would give some scan results that lack the edit that was meant for it."""
    if errors := [str(problem) for problem in problems if problem.severity == "error"]:
        lines = "".join(f"\n  {error}" for error in errors[:MOST_NAMED])
        raise UsageError(
            f"{counted(len(errors), 'file')} in OUTPUT/{EDITS_FOLDER} cannot be used:{lines}\n"
            "Rename each, or move it out of that folder."
        )


def refuse_edits(layout: Layout) -> None:
    """For an import or a merge, whose results cannot be made again."""
    if edits := [path for path in edit_files(layout.root) if parse_edit_name(path.name)]:
        raise UsageError(
            f"{edits[0]} is an edit, which only `brainprep run` can use.",
            "Move it away. Correct imported results in the tool that made them, and import them again.",
        )


def content_problems(scans: Sequence[Scan]) -> Iterator[Problem]:
    """Read each edit, and its scan, as a job will."""
    from brainprep.cohort.edit_images import read_edit
    from brainprep.cohort.images import read_scan

    for scan in scans:
        for kind, path in scan.edits.items():
            try:
                read_edit(path, kind, read_scan(scan.path))
            except ScanError as error:
                yield Problem("error", scan.scan_id, error.message, error.hint)


def edit_status(plan: Plan) -> Iterator[str]:
    """How many scans' results were made with edits, and then each difference from the folder as it is now."""
    scans, layout = list(plan.scans.values()), plan.layout
    now, problems = with_edits(scans, layout)
    used: Counter[str] = Counter()
    # A plan of chosen participants may lack other scans, whose edits would seem to belong to nobody.
    remarks = [] if plan.config.participant_label else [str(problem) for problem in problems]
    for before, scan in zip(scans, now, strict=True):
        records = read_records(layout, scan) if before.edits or scan.edits else {}
        for kind, about in EDIT_KINDS.items():
            touched = {stream: records[stream] for stream in about.streams if stream in records}
            used[about.title] += any(r.status == "ok" and kind in r.inputs for r in touched.values())
            if remark := _difference(kind, scan.edits.get(kind), touched):
                remarks.append(f"{scan.scan_id}: The {about.title} {remark}")
    if used.total():
        yield "Edited: " + ", ".join(f"{counted(n, 'scan')} with a {title}" for title, n in (+used).items())
    yield from (f"Edit: {remark}" for remark in remarks)


def edits_of(layout: Layout, scan_ids: Set[str]) -> list[Path]:
    """Every file that is named after one of these scans, with the drawings that the viewer replaced."""
    wanted = {scan_id.lower() for scan_id in scan_ids}
    paths = (layout.root / EDITS_FOLDER).rglob("*")
    return sorted(p for p in paths if (found := _SCAN_ID.search(p.name.lower())) and found[0] in wanted)


def _difference(kind: str, path: Path | None, records: Mapping[str, Record]) -> str | None:
    checksum = path and sha256(path)
    if any(record.inputs.get(kind) != checksum for record in records.values()):
        return f"{'is new or has changed' if path else 'has been taken away'}, and waits for a run."
    if path and all(record.status == "skipped" for record in records.values()):
        return f"is not used, as the scan has no {EDIT_KINDS[kind].streams[0]} results."
    return None


def _report_withdrawn(found: EditFiles, withdrawn: Withdrawn) -> None:
    for path in list(found.misnamed):
        scan_id, _ = parse_edit_name(path.name) or ("", "")
        if withdrawn.has_id(scan_id, scan_id.partition("_")[0]):
            del found.misnamed[path]
            found.unused[path] = "Its scan was removed. Delete it yourself, if it must go too."


def _refuse_inherited(found: EditFiles, scan_id: str, earlier_holder: Scan, layout: Layout) -> None:
    """A scan that has taken over another's former id must not take over its edits."""
    theirs = {value for r in stored_records(layout, earlier_holder).values() for value in r.inputs.values()}
    for path in found.by_scan[scan_id].values():
        if sha256(path) in theirs:
            found.misnamed[path] = f"It was drawn on the scan that is now {earlier_holder.scan_id}."


def _shown(path: Path, layout: Layout) -> str:
    return str(path.relative_to(layout.root))
