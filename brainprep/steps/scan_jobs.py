"""One scan through its streams. Whatever is wrong with the scan ends as a record."""

import hashlib
import shutil
import tempfile
import traceback
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from brainprep.core.contract import Job, too_coarse
from brainprep.core.records import InputChecksum, Record, Result
from brainprep.core.scan import Scan
from brainprep.engines.registry import STAGES, stage_of
from brainprep.steps.plan import Setup, key_of
from brainprep.steps.records import further_checksums, input_checksum, read_record, stored_record
from brainprep.steps.results import publish, staging_folder
from featurestore.errors import BrainprepError, ScanError, SetupError
from featurestore.files import sha256


@dataclass
class ScanWork:
    """`scratch` is an empty folder that lasts as long as this does."""

    setup: Setup
    scan: Scan
    scratch: Path
    threads: int = 1
    _borrowed: dict[str, Result] = field(default_factory=dict)
    _sources: dict[Path, InputChecksum] = field(default_factory=dict)
    _checksums: dict[str, dict[str, str]] = field(default_factory=dict)

    def source(self, stream: str) -> InputChecksum:
        path = self._input(stream)
        if path not in self._sources:
            self._sources[path] = (self.setup.stage(stream).checksum or input_checksum)(path, None)
        return self._sources[path]

    def is_done(self, stream: str) -> bool:
        record = read_record(self.setup.layout, self.scan, stream)
        wanted = self.setup.recipes[stream], self.source(stream).sha256, self._inputs(stream)
        return record is not None and (record.recipe, record.source.sha256, record.inputs) == wanted

    def attempt(self, stream: str) -> Record:
        """Run a stream. Its files take the place of earlier ones only when `keep` is given the record."""
        self._inputs(stream)
        if stopped := self._stopped_before(stream):
            return self._record(stream, status=stopped.status, reason=stopped.reason)
        try:
            if not self.setup.config.is_import and (reason := self._too_coarse(stream)):
                return self._record(stream, status="skipped", reason=reason)
            staged = staging_folder(self.setup.layout, self.scan, stream)
            shutil.rmtree(staged, ignore_errors=True)
            staged.mkdir(parents=True)
            return self._finished(stream, self._run(self.setup.config.engine[stream], stream))
        except ScanError as error:
            print(error)
            return self._record(stream, status="failed", reason=str(error))
        except Exception as error:
            traceback.print_exc()
            reason = str(error) if isinstance(error, BrainprepError) else f"{type(error).__name__}: {error}"
            faults = {"transient": _is_machine_error(error), "setup_fault": isinstance(error, SetupError)}
            return self._record(stream, status="failed", reason=reason, **faults)

    def abandoned(self, stream: str, *, started: bool) -> Record:
        """The record of a scan whose jobs ended without writing one, so that the cohort goes on."""
        cause = (
            "was killed, most likely for lack of memory or time"
            if started
            else "never began: it was refused, cancelled or killed before it reached this scan"
        )
        reason = f"The {stream} job {cause}. The next run tries again."
        return self._record(stream, status="failed", reason=reason, transient=True)

    def keep(self, stream: str, record: Record) -> None:
        publish(self.setup.layout, self.scan, stream, record)
        if not record.transient:
            shutil.rmtree(self.setup.layout.work(self.scan.scan_id, stream), ignore_errors=True)

    def _too_coarse(self, stream: str) -> str | None:
        """By the header's voxel size, and then by the real resolution."""
        from brainprep.cohort.images import read_header, read_scan
        from qc.images import ArrayImage
        from qc.resolution import real_resolution_mm

        limit = self.setup.stage(stream).coarsest_mm
        reason = too_coarse(stream, read_header(self.scan.path).voxel_size, limit)
        if reason or limit == float("inf"):
            return reason
        image = read_scan(self.scan.path)
        reason = too_coarse(stream, real_resolution_mm(ArrayImage(image.data, image.affine)), limit)
        return reason and f"The scan was interpolated from thicker slices. {reason}"

    def _input(self, stream: str) -> Path:
        return self.setup.source(self.scan, stream) or self.scan.path

    def _previous(self, stream: str) -> tuple[Result | None, dict[str, Path]]:
        """The result and files of the last success on these same bytes."""
        layout, record = self.setup.layout, stored_record(self.setup.layout, self.scan, stream)
        success = record.last_success if record else None
        if not success or success.source.sha256 != self.source(stream).sha256:
            return None, {}
        files = stage_of(success.engine, stream).files
        paths = {role: layout.derivative(self.scan, role, files) for role in files}
        return success.result, {role: path for role, path in paths.items() if path.exists()}

    def _inputs(self, stream: str) -> dict[str, str]:
        """As they were before the job read them, so that a file saved meanwhile is noticed next time."""
        if stream not in self._checksums:
            engine = self.setup.config.engine[stream]
            self._checksums[stream] = further_checksums(self.setup.layout, self.scan, engine, stream)
        return self._checksums[stream]

    def _record(self, stream: str, **outcome: Any) -> Record:
        engine, recipe = self.setup.config.engine[stream], self.setup.recipes[stream]
        return Record(
            engine=engine, recipe=recipe, source=self.source(stream), inputs=self._inputs(stream), **outcome
        )

    def _is_kept(self, engine: str, stream: str) -> bool:
        """Whether this engine's results of the stream belong in OUTPUT, or only in scratch."""
        return self.setup.config.engine[stream] == engine

    def _kept_record(self, stream: str) -> Record:
        if record := read_record(self.setup.layout, self.scan, stream):
            return record
        raise BrainprepError(f"{self.scan.scan_id} lacks its {stream} results.")

    def _stopped_before(self, stream: str) -> Record | None:
        engine = self.setup.config.engine[stream]
        kept = (self._kept_record(n) for n in self.setup.stage(stream).needs if self._is_kept(engine, n))
        return next((record for record in kept if record.status != "ok"), None)

    def _earlier(self, engine: str, stream: str) -> Result:
        if self._is_kept(engine, stream):
            return self._kept_record(stream).result
        if stream not in self._borrowed:
            self._borrowed[stream] = self._run(engine, stream)
        return self._borrowed[stream]

    def _path(self, engine: str, running: str, role: str) -> Path:
        stream = next(name for name, stage in STAGES[engine].items() if role in stage.files)
        path = self.setup.layout.derivative(self.scan, role, stage_of(engine, stream).files)
        if not self._is_kept(engine, stream):
            return self.scratch / path.name
        return staging_folder(self.setup.layout, self.scan, stream) / path.name if stream == running else path

    def _run(self, engine: str, stream: str) -> Result:
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as scratch:
            return stage_of(engine, stream).run(self.job(engine, stream, Path(scratch)))

    def job(self, engine: str, stream: str, scratch: Path) -> Job:
        setup, stage = self.setup, stage_of(engine, stream)
        recipe = setup.recipes[stream] if self._is_kept(engine, stream) else stage.recipe(setup.tools)
        earlier = {name: self._earlier(engine, name) for name in stage.needs}
        previous, previous_files = self._previous(stream) if self._is_kept(engine, stream) else (None, {})
        return Job(
            source=self._input(stream),
            path=partial(self._path, engine, stream),
            earlier=earlier,
            previous=previous,
            previous_files=previous_files,
            inputs=stage.inputs(setup.layout, self.scan),
            recipe=recipe,
            tools=setup.tools,
            shared=setup.layout.shared(stream, recipe),
            scratch=scratch,
            work=setup.layout.work(self.scan.scan_id, stream)
            / key_of(self.source(stream).sha256, recipe)[:16],
            threads=self.threads,
            device=setup.config.device,
        )

    def _finished(self, stream: str, result: Result) -> Record:
        stage, engine = self.setup.stage(stream), self.setup.config.engine[stream]
        paths = {role: self._path(engine, stream, role) for role in stage.files}
        sums = [sha256(path) for role, path in paths.items() if role in stage.required or path.exists()]
        text = result.model_dump_json(exclude={"recipe", "origins"})
        checksum = hashlib.sha256("".join([text, *sums]).encode()).hexdigest()
        software = {name: version(name) for name in ("brainprep", *stage.libraries)}
        is_inside = stage.job != "scan" and not stage.images and self.setup.deployment.containers
        images = ("brainprep",) if is_inside else stage.images
        software |= {f"{name}_image": self.setup.digests[name] for name in images}
        if stage.uses_device:
            software["device"] = self.setup.config.device
        return self._record(stream, status="ok", result=result, result_sha256=checksum, software=software)


def _is_machine_error(error: Exception) -> bool:
    """PyTorch reports a lack of memory, on the CPU or the GPU, as a RuntimeError."""
    lacks_memory = "allocate memory" in str(error) or "out of memory" in str(error)
    return lacks_memory or isinstance(error, MemoryError | OSError | ImportError | BrainprepError)
