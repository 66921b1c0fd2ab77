"""One scan through one stream. Whatever is wrong with the scan ends as a record, never as a failed job."""

import hashlib
import shutil
import traceback
from functools import partial
from importlib.metadata import version

from brainprep.cohort.names import Scan
from brainprep.native.recipes import RECIPES
from brainprep.pipeline.layout import Layout
from brainprep.pipeline.records import Record, Source, read_records
from brainprep.pipeline.streams import STREAMS, before, too_coarse
from featurestore.errors import BrainprepError, ScanError
from featurestore.files import PARTIAL_PREFIX, sha256

_LIBRARIES = ("brainprep", "torch", "numpy", "scipy", "numba", "nibabel")
_KILLED = 128 + 9


def process(layout: Layout, scan: Scan, stream: str) -> Record:
    """Run a stream and write its record."""
    forget(layout, scan, stream)
    earlier = read_records(layout, scan)
    if len(earlier) < len(before(stream)):
        raise BrainprepError(f"{scan.scan_id} lacks the results that {stream} continues from.")
    source = next(iter(earlier.values())).source if earlier else Source.of(scan.path)
    record = partial(Record, recipe=RECIPES[stream], source=source)
    if stopped := next((r for r in earlier.values() if r.status != "ok"), None):
        outcome = record(status=stopped.status, reason=stopped.reason)
    else:
        outcome = _attempt(layout, scan, stream, earlier, record)
    outcome.write(layout.record(scan, stream))
    return outcome


def _attempt(
    layout: Layout, scan: Scan, stream: str, earlier: dict[str, Record], record: partial[Record]
) -> Record:
    from brainprep.cohort.header import read_header

    try:
        if reason := too_coarse(stream, read_header(scan.path).voxel_size):
            return record(status="skipped", reason=reason)
        from brainprep.native.jobs import JOBS

        results = {name: done.result for name, done in earlier.items()}
        result = JOBS[stream](scan.path, partial(layout.derivative, scan), results)
        sums = [sha256(layout.derivative(scan, role)) for role in STREAMS[stream].roles]
        checksum = hashlib.sha256("".join([result.model_dump_json(), *sums]).encode()).hexdigest()
        software = {name: version(name) for name in _LIBRARIES}
        return record(status="ok", result=result, result_sha256=checksum, software=software)
    except ScanError as error:
        print(error)
        return record(status="failed", reason=str(error))
    except Exception as error:
        traceback.print_exc()
        machine = isinstance(
            error, MemoryError | OSError | ImportError | BrainprepError
        ) or "allocate memory" in str(error)
        return record(status="failed", reason=f"{type(error).__name__}: {error}", transient=machine)


def record_death(layout: Layout, scan: Scan, stream: str, exit_status: int) -> None:
    """Give a row to a scan whose process ended without writing one, so that the cohort goes on."""
    cause = (
        "was killed, most likely for lack of memory"
        if exit_status == _KILLED
        else f"ended with status {exit_status}"
    )
    record = Record(
        status="failed", reason=f"The {stream} job {cause}. The next run tries again.",
        transient=True, recipe=RECIPES[stream], source=Source.of(scan.path),
    )  # fmt: skip
    record.write(layout.record(scan, stream))


def forget(layout: Layout, scan: Scan, stream: str) -> None:
    """Delete a stream's results, and all that was made from them.

    Records go first, the last stream's first.
    """
    shutil.rmtree(layout.measures(scan.scan_id), ignore_errors=True)
    for name in reversed(list(STREAMS)[len(before(stream)) :]):
        for path in (
            layout.record(scan, name),
            *(layout.derivative(scan, role) for role in STREAMS[name].roles),
        ):
            for leftover in (path, *path.parent.glob(f"{PARTIAL_PREFIX}*-{path.name}")):
                leftover.unlink(missing_ok=True)
