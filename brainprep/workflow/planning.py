"""Decide what is left to do, from checksums and recipes. File times and folders decide nothing."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from importlib.metadata import version

from brainprep.cohort.absent_files import is_placeholder
from brainprep.cohort.companions import read_json
from brainprep.cohort.load import Cohort
from brainprep.containers.binds import real_folder
from brainprep.core.records import InputChecksum, Record
from brainprep.core.scan import Scan
from brainprep.engines.registry import stage_of
from brainprep.learn.replacement import require_room
from brainprep.steps.atlases import atlases_key
from brainprep.steps.plan import MEASURE, Plan, Setup, key_of
from brainprep.steps.records import further_checksums, input_checksum, is_measured, stored_records
from brainprep.workflow.cohort_steps import cohort_steps, stale_steps
from brainprep.workflow.history import History
from brainprep.workflow.identity import refuse_other_people
from brainprep.workflow.orphaned_jobs import new_token
from brainprep.workflow.recipe_changes import changes_of, confirm_changes
from brainprep.workflow.status import Outcome, outcomes_of
from featurestore.files import sha256
from qc.files import read_measures


@dataclass
class Review:
    """How the scans in INPUT stand to their results. Every key is a scan's id."""

    outdated: dict[str, list[str]] = field(default_factory=dict)  # the streams that no longer count
    restored: dict[str, dict[str, Record]] = field(default_factory=dict)  # their earlier file is back
    touched: dict[str, InputChecksum] = field(default_factory=dict)  # the same bytes, with new file times
    changed: list[Scan] = field(default_factory=list)  # they have results, from other bytes
    unchanged: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  # they have results, and no input just now
    outcomes: dict[str, dict[str, Outcome]] = field(default_factory=dict)  # before the run


def make_plan(
    setup: Setup, cohort: Cohort, chosen: set[str], history: History, renamed: dict[str, Scan]
) -> tuple[Plan, Review]:
    """The jobs of the `chosen` scans. No result is changed here. `renamed` is from `find_renamed`."""
    config, layout = setup.config, setup.layout
    streams, of_scans = config.streams, set(setup.streams_with("batch", "scan"))
    jobs: dict[str, list[str]] = {step: [] for step in (*config.streams, MEASURE)}
    scans, states, review = {}, [], Review()
    changes: Counter[tuple[str, str]] = Counter()
    for scan in cohort.scans:
        scan_id, is_chosen = scan.scan_id, scan.scan_id in chosen
        holders = [renamed[scan_id], scan] if scan_id in renamed else [scan]
        records = {name: r for holder in holders for name, r in stored_records(layout, holder).items()}
        if not records and not is_chosen:
            continue
        # Inside a container, a folder that is a symlink would be broken.
        scans[scan_id] = replace(scan, path=real_folder(scan.path)) if setup.deployment.containers else scan
        review.outcomes[scan_id] = outcomes_of(records)
        source = _compare_input(scan, records, history, review)
        is_unreadable = scan_id in review.unreadable[-1:]
        records = review.restored.get(scan_id, records)
        changes.update(changes_of(records, setup))
        if source is None or is_unreadable or not is_chosen:
            current = [stream for stream, record in records.items() if not record.outdated]
        else:
            current = _still_current(setup, holders, records, source)
            if len(holders) == 1 and any(records[stream].source != source for stream in current):
                review.touched[scan_id] = source
        if outdated := [stream for stream in records if stream not in current]:
            review.outdated[scan_id] = outdated
        waiting = [stream for stream in streams if stream not in current and is_chosen]
        for stream in waiting:
            jobs[stream].append(scan_id)
        # Measures of an earlier version are better than new ones made without the scan.
        keeps_measures = is_unreadable and read_measures(layout.measures(scan_id))
        is_redone = not of_scans.isdisjoint(waiting)
        if is_redone or not (keeps_measures or is_measured(layout, scan_id, show_faces=config.show_faces)):
            jobs[MEASURE].append(scan_id)
        states.append((scan_id, sorted([*current, *waiting])))
    if not config.replace:
        refuse_other_people(review.changed, review.unchanged, history)
    redoable = {*scans, *(old.scan_id for old in renamed.values())}.difference(review.unreadable)
    confirm_changes(changes, setup, history, redoable)

    simulated = bool(read_json(config.input / "dataset_description.json").get("Simulated"))
    state = (states, cohort.table.loc[list(scans)].to_csv())
    old_ids, is_changed = [old.scan_id for old in renamed.values()], bool(review.restored)
    plan = plan_of(setup, scans, jobs, state, renamed=old_ids, is_changed=is_changed, simulated=simulated)
    if config.participant_label:
        plan.chosen_people = frozenset(scans[scan_id].participant_id for scan_id in chosen)
    return plan, review


def plan_of(
    setup: Setup,
    scans: dict[str, Scan],
    jobs: dict[str, list[str]],
    state: tuple[object, ...],
    *,
    renamed: list[str],
    is_changed: bool,
    simulated: bool = False,
) -> Plan:
    """Add the cohort's steps. They are stale if `state` differs, a scan waits or a record `is_changed`."""
    config, layout = setup.config, setup.layout
    ratings = layout.ratings.exists() and sha256(layout.ratings)
    settings = (config.qc.model_dump_json(), ratings, simulated, *atlases_key(config.atlases))
    store_key = key_of(version("brainprep"), *state, *settings)
    require_room(config.output, config.experiments)
    steps = cohort_steps(config, store_key)
    return Plan(
        **dict(setup),
        token=new_token(config.output),
        simulated=simulated,
        scans=scans,
        renamed=renamed,
        scan_jobs=jobs,
        keys={name: step.key for name, step in steps.items()},
        cohort_jobs=list(steps)
        if any(jobs.values()) or renamed or is_changed
        else stale_steps(steps, layout),
    )


def _compare_input(
    scan: Scan, records: dict[str, Record], history: History, review: Review
) -> InputChecksum | None:
    """The scan's input as it is now, if OUTPUT has anything of the scan. `review` is told how they differ."""
    successes = {stream: r.last_success for stream, r in records.items() if r.last_success}
    made_from = {record.source.sha256 for record in successes.values()}
    if not records and scan.scan_id in history.stored_inputs:  # its derivatives were deleted
        made_from = {history.stored_inputs[scan.scan_id]}
    if not records and not made_from:
        return None
    source = input_checksum(scan.path, next((record.source for record in records.values()), None))
    if not made_from:
        return source
    if source.sha256 is None or (source.sha256 not in made_from and is_placeholder(scan.path)):
        review.unreadable.append(scan.scan_id)
    elif source.sha256 in made_from:
        review.unchanged.append(scan.scan_id)
        failed_on_other_bytes = any(r.kept and r.source.sha256 != source.sha256 for r in records.values())
        if len(made_from) == 1 and failed_on_other_bytes:
            earlier = {stream: r.model_copy(update={"outdated": False}) for stream, r in successes.items()}
            review.restored[scan.scan_id] = records | earlier
    elif all(record.source.sha256 != source.sha256 for record in records.values()):
        review.changed.append(scan)
    return source


def _still_current(
    setup: Setup, holders: list[Scan], records: dict[str, Record], source: InputChecksum
) -> list[str]:
    """The streams whose results still stand. `holders` is the scan under each id that has files of it."""
    config, layout = setup.config, setup.layout
    present = {
        name.removeprefix(f"{holder.scan_id}_")
        for holder in holders
        if layout.anat(holder).exists()
        for name in os.listdir(layout.anat(holder))  # noqa: PTH208
    }
    current: list[str] = []
    for stream, record in records.items():
        stage, requested = stage_of(record.engine, stream), stream in config.streams
        retry = record.status == "failed" and (record.transient or config.retry_failed)
        is_same_recipe = record.recipe == setup.recipes.get(stream)
        roles = stage.required if record.status == "ok" and is_same_recipe else ()
        made_from = [
            need
            for need in stage.needs
            if config.engine[need] == record.engine and (need in records or need in config.streams)
        ]
        if (
            record.outdated
            or source.sha256 != record.source.sha256
            or (
                stage.job != "person"
                and record.inputs != further_checksums(layout, holders[-1], record.engine, stream)
            )
            or (requested and (retry or not is_same_recipe or stream in config.redo))
            or not all(stage.files[role] in present for role in roles)
            or not all(need in current for need in made_from)
        ):
            continue
        current.append(stream)
    return current
