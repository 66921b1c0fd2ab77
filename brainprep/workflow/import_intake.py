"""From other tools' runs in SOURCE to a cohort and a plan. The plan holds every run that OUTPUT has."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from brainprep.cohort.key import Key
from brainprep.cohort.load import Cohort
from brainprep.cohort.participants import KEYS
from brainprep.cohort.problems import Problem
from brainprep.core.records import Record
from brainprep.core.scan import Scan
from brainprep.engines.imported import versions
from brainprep.engines.imported.find import find_runs
from brainprep.engines.imported.pairing import paired
from brainprep.engines.imported.request import ImportOptions, with_participants
from brainprep.engines.imported.time_points import time_point_of
from brainprep.engines.imported.tools import FREESURFER, FREESURFER_LONG, TOOLS
from brainprep.steps.judging import own_columns
from brainprep.steps.measure_runs import needs_measuring
from brainprep.steps.plan import MEASURE, Setup
from brainprep.steps.results import delete_results, delete_stream, move_stream, publish
from brainprep.templates.cache import template_folder
from brainprep.workflow.history import History
from brainprep.workflow.intake import Intake
from brainprep.workflow.planning import Review, plan_of
from brainprep.workflow.stored_runs import write_records
from brainprep.workflow.tool_runs import ToolRuns
from brainprep.workflow.withdrawn import Withdrawn
from featurestore.errors import UsageError
from featurestore.files import write_text

RUNS_PER_JOB = 40  # about 20 s of drawing, beside 3 s for Python to start


@dataclass(frozen=True)
class ImportIntake(Intake):
    tools: list[ToolRuns]
    found: dict[str, list[str]]  # by stream, the scans that have a run in SOURCE
    earlier_scans: dict[str, Scan]

    def apply(self) -> None:
        """Save the records of the runs that need no job, since planning has read them whole."""
        layout, scans = self.plan.layout, self.earlier_scans | self.plan.scans
        write_text(layout.thresholds, self.plan.config.qc.model_dump_json(exclude_defaults=True))
        for runs in self.tools:
            stream = runs.tool.stream
            if runs.from_store:
                write_records(layout, stream, {scans[i]: record for i, record in runs.from_store.items()})
            for old, new in runs.new_ids.items():
                move_stream(layout, scans[old], scans[new], stream)
                delete_stream(layout, scans[old], stream)
            for scan_id in runs.fresh.keys() - set(self.plan.scan_jobs.get(stream, ())):
                publish(layout, scans[scan_id], stream, runs.fresh[scan_id], durable=False)
        for old in self.new_ids:
            delete_results(layout, scans[old])
        super().apply()
        self.tools.clear()  # their records are large, and gathering reads its own


def take_in_runs(setup: Setup, cores: int | None = 1) -> ImportIntake:
    config, history, problems = setup.config, History(setup.layout), list[Problem]()
    request = ImportOptions(
        config.input,
        config.participants,
        replace=config.replace,
        report=problems.append,
        options=config.input_options,
        key=Key(config.output),
        pool_versions=config.pool_versions,
        cores=cores,
    )
    tools = [ToolRuns(tool, setup, history, request) for tool in TOOLS.values()]
    people = _read_runs(tools, setup, history, request)
    new_ids = {old: new for runs in tools for old, new in runs.new_ids.items() if old not in people.index}
    keys = people[KEYS].astype(object).where(people[KEYS].notna(), None)
    scans = {i: Scan(i, person, session, Path()) for i, person, session in keys.itertuples()}
    if not scans:
        raise UsageError(f"Every run in {config.input} is left out, and OUTPUT has no other.")

    runs_by_stream = {runs.tool.stream: dict(sorted(runs.paths.items())) for runs in tools if runs.paths}
    settings = {"streams": tuple(runs_by_stream), "hold_back": False}
    settings["scans_per_job"] = config.scans_per_job or RUNS_PER_JOB
    recipes = {stream: setup.stage(stream).recipe(setup.tools) for stream in runs_by_stream}
    setup = setup.model_copy(
        update={"config": config.model_copy(update=settings), "runs": runs_by_stream, "recipes": recipes}
    )
    jobs, review = _jobs([runs for runs in tools if runs.paths], setup, scans)
    is_changed = any(runs.fresh or runs.from_store or runs.new_ids for runs in tools) or bool(review.restored)
    facts = people.dropna(axis="columns", how="all").sort_index(axis="columns").to_csv()
    state = (runs_by_stream, facts, template_folder().exists())
    plan = plan_of(setup, scans, jobs, state, renamed=list(new_ids), is_changed=is_changed)
    cohort = Cohort(list(scans.values()), people, problems, key=request.key)
    found = {runs.tool.stream: list(runs.found) for runs in tools if runs.found}
    return ImportIntake(cohort, plan, review, {}, new_ids, set(scans), tools, found, history.known_scans)


def _read_runs(tools: list[ToolRuns], setup: Setup, history: History, request: ImportOptions) -> pd.DataFrame:
    """Fill `tools` from SOURCE. Returns the facts of every scan, without the store's own columns."""
    source, own = request.source.resolve(), own_columns(imported=True)
    found = find_runs(source, setup.config.output, request.report, request)
    if not found:
        raise UsageError(f"{request.source} holds no results of FreeSurfer, FastSurfer or CAT12.")
    if tools[1].xhemi_version and FREESURFER.name not in found:
        raise UsageError(f"--xhemi needs subjects of FreeSurfer, and {request.source} holds none.")
    rows = request.anonymous(history.rows.drop(columns=own, errors="ignore"))
    held = [history.known_scans[i] for runs in tools for i in runs.paths if i not in rows.index]
    people, withdrawn = _with_rows(rows, held), Withdrawn.load(setup.layout)
    for runs in (runs for runs in tools if runs.tool.name in found):
        others = {scan_id for other in tools if other is not runs for scan_id in other.paths}
        named = found[runs.tool.name]
        if runs.tool is FREESURFER_LONG:  # pairing may have given its time point another id
            rows_of = {run.path: run for run in tools[1].found.values()}
            named = [replace(rows_of.get(time_point_of(run.path), run), path=run.path) for run in named]
        runs.take_in(paired(named, people, runs.paths, others, request.report), withdrawn)
        people = _with_rows(people, list(runs.found.values()))
        # A scan whose only run has gone from this source stays, marked so.
        absent = runs.paths.keys() - runs.found.keys() - others
        people.loc[[i for i in absent if runs.paths[i].is_relative_to(source)], "in_input"] = False
        # Labels follow a renamed run. Its old row stays only if the other tool has a run of it.
        labels = people.loc[list(runs.new_ids)].drop(columns=[*KEYS, "in_input"]).rename(runs.new_ids)
        people = people.fillna(labels[~labels.index.duplicated()])
        people = people.drop([old for old in runs.new_ids if old not in others])
        request.report(runs.summary())
    present = sorted({version for runs in tools for version in runs.versions_seen})
    if absent_versions := [v for v in setup.config.tool_version if not versions.chosen(present, [v])]:
        hint = f"There are: {'; '.join(present) or 'none'}."
        raise UsageError(f"No run is of version {absent_versions[0]}.", hint)
    return _with_table(people, request, own)


def _with_rows(people: pd.DataFrame, scans: list[Scan]) -> pd.DataFrame:
    keys = {scan.scan_id: (scan.participant_id, scan.session) for scan in scans}
    new = pd.DataFrame(keys.values(), pd.Index(list(keys), dtype="str"), KEYS, dtype="str")
    columns = list(dict.fromkeys([*KEYS, *people, "in_input"]))
    people = people.reindex(people.index.union(new.index), columns=columns)
    people = people.astype(dict.fromkeys(KEYS, "str")).fillna(new).rename_axis("scan_id")
    return people.assign(in_input=people["in_input"].eq(True) | people.index.isin(new.index))


def _with_table(people: pd.DataFrame, request: ImportOptions, own: list[str]) -> pd.DataFrame:
    """A table that the user names corrects what is known. The source's own only fills gaps."""
    people, beside = with_participants(people, request, own), request.source / "participants.tsv"
    if request.participants or not beside.is_file():
        return people
    given = with_participants(people[KEYS], replace(request, participants=beside), own)
    return pd.concat([people, given]).groupby(level=0, sort=False).first()


def _jobs(tools: list[ToolRuns], setup: Setup, scans: dict[str, Scan]) -> tuple[dict[str, list[str]], Review]:
    jobs = {runs.tool.stream: sorted(filter(runs.needs_job, runs.fresh)) for runs in tools}
    review, records = Review(), {scan_id: dict[str, Record]() for scan_id in scans}
    for runs in tools:
        stream = runs.tool.stream
        for scan_id in jobs[stream]:
            review.outdated.setdefault(scan_id, []).append(stream)
        for scan_id, record in runs.latest.items():
            records[scan_id][stream] = record
            if record.outdated:  # a stopped import was about to read it again, and this one cannot
                record.outdated = False
                review.restored.setdefault(scan_id, {})[stream] = record
    changed = {scan_id for runs in tools for scan_id in (*runs.fresh, *runs.new_ids)}
    jobs[MEASURE] = [
        i for i in scans if i in review.outdated or needs_measuring(setup, i, records[i], i in changed)
    ]
    return jobs, review
