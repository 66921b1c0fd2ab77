"""How one tool's runs in SOURCE stand to those that OUTPUT holds. Nothing is written here."""

import os
from pathlib import Path

from brainprep.cohort.problems import Problem
from brainprep.cohort.summary import counted
from brainprep.core.records import InputChecksum, Record, Result
from brainprep.core.scan import Scan
from brainprep.engines.imported import versions
from brainprep.engines.imported.reading import Unread, read_many
from brainprep.engines.imported.request import ImportOptions
from brainprep.engines.imported.stages import RECIPE
from brainprep.engines.imported.tools import CAT12, Tool, cat12_files, source_key
from brainprep.engines.reference.results import fastsurfer
from brainprep.engines.registry import IMPORTED
from brainprep.steps.plan import Setup
from brainprep.steps.records import stored_record
from brainprep.workflow.history import History
from brainprep.workflow.stored_runs import records_from_store
from brainprep.workflow.withdrawn import Withdrawn, left_out
from featurestore.errors import UsageError


class ToolRuns:
    """Every dict is by scan id."""

    def __init__(self, tool: Tool, setup: Setup, history: History, request: ImportOptions) -> None:
        self.tool, self.setup, self.request = tool, setup, request
        stream, layout = tool.stream, history.layout
        stored = history.rows.reindex(columns=[f"source_{stream}"]).squeeze(axis=1).dropna()
        paths = {scan_id: Path(source) for scan_id, source in stored.items()} | history.last_runs(stream)
        records = {i: r for i in paths if (r := stored_record(layout, history.known_scans[i], stream))}
        self.from_store = records_from_store(layout, tool, stored.index.difference(list(records)).tolist())
        self.records = records | self.from_store  # before this import
        self.paths = {scan_id: paths[scan_id] for scan_id in self.records}  # after it
        self.found: dict[str, Scan] = {}  # in SOURCE
        self.fresh: dict[str, Record] = {}  # of those that are new or changed, less their arrays
        self.new_ids: dict[str, str] = {}  # by the old id of a run whose folder was renamed
        self.versions_seen = set(self.labels(self.records).values())
        self.xhemi_version = setup.recipes.get(stream, {}).get("xhemi")

    @property
    def latest(self) -> dict[str, Record]:
        return {i: self.fresh.get(i) or self.records[i] for i in self.paths}

    def labels(self, records: dict[str, Record]) -> dict[str, str]:
        """The tool's version, as `--tool-version` names it."""
        column = f"version_{self.tool.stream}"
        return {i: str(r.result.columns[column]) for i, r in records.items() if column in r.result.columns}

    def needs_job(self, scan_id: str) -> bool:
        """Whether a fresh run has arrays. Reading it has given all the rest."""
        record = self.fresh[scan_id]
        has_map = self.tool is CAT12 and cat12_files(self.paths[scan_id]).gm_map.exists()
        may_inherit = record.result.has_arrays or scan_id in self.new_ids.values()
        return record.status == "ok" and bool(has_map or may_inherit or self.xhemi_version)

    def take_in(self, runs: list[Scan], withdrawn: Withdrawn) -> None:
        """Read the runs that are new or changed, and refuse what must not enter the store."""
        kept = [run for run in runs if not self._is_withdrawn(run, withdrawn)]
        if len(kept) < len(runs):
            self.request.report(left_out(len(runs) - len(kept)))
        for run in kept:
            if (first := self.found.setdefault(run.scan_id, run)) is not run:
                raise UsageError(f"{first.path} and {run.path} are both {run.scan_id}.", "Keep one.")
        self._read_stale(kept)
        self.versions_seen.update(self.labels(self.fresh).values())
        self._leave_out_other_versions()
        if not self.request.replace:
            self._refuse_other_runs()
        self.paths |= {scan_id: run.path for scan_id, run in self.found.items()}
        self._find_renamed()
        versions.check(self.tool, self.labels(self.records), self.labels(self.latest), self.request)
        successes = (r if r.status == "ok" else self._success(i) for i, r in self.latest.items())
        versions.check_templates(r.result.recipe for r in successes if r and r.result.recipe)
        if self.xhemi_version:
            self._check_xhemi()

    def summary(self) -> Problem:
        latest, total = self.latest, len(self.found)
        failed = sum(latest[scan_id].status == "failed" for scan_id in self.found)
        fresh = sum(record.status == "ok" for record in self.fresh.values())
        counts = f"{fresh:,} new or changed, {total - fresh - failed:,} unchanged, {failed:,} failed"
        is_fastsurfer = any(map(versions.is_fastsurfer, self.labels(latest).values()))
        name = fastsurfer.TOOL if is_fastsurfer else self.tool.name
        return Problem("note", None, f"{counted(total, 'run')} of {name}: {counts}.")

    def _success(self, scan_id: str) -> Record | None:
        return self.records[scan_id].last_success if scan_id in self.records else None

    def _is_withdrawn(self, run: Scan, withdrawn: Withdrawn) -> bool:
        return withdrawn.has_id(run.scan_id, run.participant_id) or (
            bool(withdrawn.inputs) and withdrawn.has_input(self.tool.checksum(run.path).sha256)
        )

    def _read_stale(self, runs: list[Scan]) -> None:
        """Fill `fresh`. Many runs are read on all cores."""
        stale: list[tuple[Scan, InputChecksum, Result | None]] = []
        for run in runs:
            record, success = self.records.get(run.scan_id), self._success(run.scan_id)
            source = self.tool.checksum(run.path, record.source if record else None)
            if not record or record.source != source or self._is_due(record):
                is_same = success and source.sha256 in (None, success.source.sha256)
                stale.append((run, source, success.result if success and is_same else None))
        wanted = [(run.path, previous) for run, _, previous in stale]
        outcomes = read_many(self.tool, wanted, self.request.cores)
        for (run, source, previous), outcome in zip(stale, outcomes, strict=True):
            made = Record(status="ok", engine=IMPORTED, recipe=RECIPE, source=source)
            if isinstance(outcome, Result):
                made.result = outcome
            elif not self._note_failure(run, made, outcome, has_previous=previous is not None):
                continue
            self.fresh[run.scan_id] = made

    def _note_failure(self, run: Scan, made: Record, failure: Unread, *, has_previous: bool) -> bool:
        """Turn `made` into the failure's record. False if the earlier results stay instead."""
        record, success = self.records.get(run.scan_id), self._success(run.scan_id)
        if has_previous and record is success and not failure.is_invalid:
            message = f"{failure.reason} The results that were imported earlier stay."
            self.request.report(Problem("warning", run.scan_id, message))
            return False
        made.status, made.reason, made.transient = "failed", failure.reason, failure.is_transient
        if success:
            made.result = Result(columns=success.result.columns, metrics=success.result.metrics)
        return True

    def _is_due(self, record: Record) -> bool:
        """Whether a run is read again though its files are unchanged."""
        lacks_xhemi = self.xhemi_version and record.status == "ok" and "xhemi" not in record.result.origins
        is_asked_for = self.tool.stream in self.setup.config.redo
        is_old = record.recipe["version"] != RECIPE["version"]
        return bool(lacks_xhemi or is_asked_for or is_old or record.outdated or record.transient)

    def _leave_out_other_versions(self) -> None:
        wanted = versions.chosen(self.versions_seen, self.setup.config.tool_version)
        for scan_id, label in self.labels(self.fresh).items() if wanted else ():
            if label not in wanted and self.fresh[scan_id].status == "ok":
                message = f"{self.tool.name} {label} made this run, so --tool-version leaves it out."
                self.request.report(Problem("note", scan_id, message))
                del self.found[scan_id], self.fresh[scan_id]

    def _refuse_other_runs(self) -> None:
        """A run may be redone where it lies, or moved. Another run elsewhere may be another person's."""
        clashes = [
            scan_id
            for scan_id, record in self.fresh.items()
            if (success := self._success(scan_id))
            and success.source.sha256 not in (None, record.source.sha256)
            and source_key(self.paths[scan_id]) != source_key(self.found[scan_id].path)
        ]
        if clashes:
            first = clashes[0]
            raise UsageError(
                f"The store has other results of {self.tool.name} for {len(clashes)} scan(s): {first} came "
                f"from {self.paths[first]}, and would now come from {self.found[first].path}.",
                "Add --replace if these correct them. If they are other people, import into a new folder, "
                "and join the two with `brainprep merge --prefix`.",
            )

    def _find_renamed(self) -> None:
        """A run whose folder was renamed is the same run, and must not be in the store twice."""
        here = {r.source.sha256: i for i, r in self.latest.items() if i in self.found and r.status == "ok"}
        for old in sorted(self.paths.keys() - self.found.keys()):
            new = here.get(success.source.sha256) if (success := self._success(old)) else None
            if new and not any(map(os.path.exists, self.tool.result_files(self.paths[old]))):
                self.new_ids[old] = new
                del self.paths[old]

    def _check_xhemi(self) -> None:
        for scan_id, record in self.fresh.items():
            if record.status == "ok" and "desikan_roi" not in record.result.tables:
                hint = "FastSurfer makes it with --fsaparc."
                raise UsageError(f"--xhemi needs the Desikan atlas, which {scan_id} lacks.", hint)
        origins = (record.result.origins for record in self.latest.values())
        made = [origin["xhemi"]["recipe"] for origin in origins if "xhemi" in origin]
        used = {str(recipe.get("xhemi_version", recipe["version"])) for recipe in made}
        if self.fresh and used and self.xhemi_version not in used and not self.request.pool_versions:
            raise UsageError(
                f"FreeSurfer {' and '.join(sorted(used))} made the store's xhemi; this image holds "
                f"{self.xhemi_version}.",
                "Use that version's image, or add --pool-versions.",
            )
