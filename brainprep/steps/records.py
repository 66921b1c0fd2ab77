"""Reading a scan's status records, and the checksums of what they were made from."""

from pathlib import Path

from pydantic import ValidationError

from brainprep.cohort.find import scan_files
from brainprep.core.layout import Layout, record_name
from brainprep.core.records import InputChecksum, Record
from brainprep.core.scan import Scan
from brainprep.engines.registry import IMPORTED, STAGES, STREAMS, stage_of
from featurestore.files import sha256
from qc.files import is_current, read_measures


def input_checksum(path: Path, known: InputChecksum | None = None) -> InputChecksum:
    """Of the scan at `path`. `known` is an earlier one, which is reused if no file has been touched."""
    try:
        return InputChecksum.of(scan_files(path), known)
    except OSError:
        return InputChecksum()


def file_sizes(path: Path) -> tuple[int, ...] | None:
    """What `InputChecksum.sizes` would be, without reading the scan. None if it cannot be read."""
    try:
        return tuple(sorted(file.stat().st_size for file in scan_files(path)))
    except OSError:
        return None


def further_checksums(layout: Layout, scan: Scan, engine: str, stream: str) -> dict[str, str]:
    """By role, those of the stream's further inputs, and of those of the streams that it needs."""
    stages = [stage_of(engine, name) for name in (*stage_of(engine, stream).needs, stream)]
    return {role: sha256(path) for stage in stages for role, path in stage.inputs(layout, scan).items()}


def stored_record(layout: Layout, scan: Scan, stream: str) -> Record | None:
    """The record on disk, even if it is outdated."""
    return _read(layout.record(scan, stream))


def stored_records(layout: Layout, scan: Scan) -> dict[str, Record]:
    folder = str(layout.anat(scan))  # a Path for each record is slow on large cohorts
    streams = STAGES[IMPORTED] if layout.imported else STREAMS
    records = {stream: _read(f"{folder}/{record_name(scan, stream)}") for stream in streams}
    return {stream: record for stream, record in records.items() if record}


def _read(path: Path | str) -> Record | None:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return Record.model_validate_json(file.read())
    except (FileNotFoundError, ValidationError):
        return None


def recorded_source(layout: Layout, scan: Scan) -> InputChecksum | None:
    """The input of the scan's first stream."""
    records = (stored_record(layout, scan, stream) for stream in STREAMS)
    return next((record.source for record in records if record), None)


def read_record(layout: Layout, scan: Scan, stream: str) -> Record | None:
    """The record, if it counts."""
    record = stored_record(layout, scan, stream)
    return None if record is None or record.outdated else record


def read_records(layout: Layout, scan: Scan) -> dict[str, Record]:
    """The records of a scan that count, by stream in running order."""
    return {stream: record for stream, record in stored_records(layout, scan).items() if not record.outdated}


def is_measured(layout: Layout, scan_id: str, *, show_faces: bool = False) -> bool:
    return is_current(read_measures(layout.measures(scan_id)) or {}, show_faces=show_faces)
