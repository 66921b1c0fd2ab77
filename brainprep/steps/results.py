"""A scan's files in OUTPUT. New results are made beside the old ones, and replace them once complete."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from brainprep.core.layout import Layout
from brainprep.core.records import Record
from brainprep.core.scan import Scan
from brainprep.engines.registry import STREAMS, person_streams, stage_of, stages_for
from brainprep.steps.records import stored_record, stored_records
from featurestore.files import PARTIAL_PREFIX, write_text
from qc.files import MEASURES


def staging_folder(layout: Layout, scan: Scan, stream: str) -> Path:
    """Where a stream writes. It lies beside the results, so that they are replaced by renaming."""
    return layout.anat(scan) / f"{PARTIAL_PREFIX}{scan.scan_id}.{stream}"


def mark_outdated(layout: Layout, scan: Scan, stream: str) -> None:
    """The stream waits to be redone. Its files stay until then."""
    if (record := stored_record(layout, scan, stream)) and not record.outdated:
        record.model_copy(update={"outdated": True}).write(layout.record(scan, stream))


def publish(layout: Layout, scan: Scan, stream: str, record: Record, *, durable: bool = True) -> None:
    """Write the record of an attempt. Only a success replaces the files of an earlier one."""
    records, staged = stored_records(layout, scan), staging_folder(layout, scan, stream)
    if record.status == "ok":
        for name, later in records.items():
            if later.engine == record.engine and stream in stage_of(later.engine, name).needs:
                mark_outdated(layout, scan, name)
        delete_stream(layout, scan, stream)
        for path in staged.iterdir() if staged.exists() else ():
            path.replace(layout.anat(scan) / path.name)
    else:
        record = record.model_copy(
            update={"kept": records[stream].last_success if stream in records else None}
        )
        if not any(found.last_success for found in records.values()):
            shutil.rmtree(layout.measures(scan.scan_id), ignore_errors=True)
    record.write(layout.record(scan, stream), durable=durable)
    shutil.rmtree(staged, ignore_errors=True)


def move_results(layout: Layout, old: Scan, new: Scan) -> None:
    """Give a renamed scan the streams that it has under its old id only."""
    for stream in stored_records(layout, old):
        move_stream(layout, old, new, stream)
    if layout.measures(old.scan_id).exists() and not layout.measures(new.scan_id).exists():
        layout.measures(old.scan_id).rename(layout.measures(new.scan_id))


def move_stream(layout: Layout, old: Scan, new: Scan, stream: str) -> None:
    """Unless `new` has the stream already. The record moves after its files."""
    if stored_record(layout, new, stream):
        return
    layout.anat(new).mkdir(parents=True, exist_ok=True)
    _delete_measures(layout, new, stream)
    pairs = zip(_stream_files(layout, old, stream), _stream_files(layout, new, stream), strict=True)
    for source, target in reversed(list(pairs)):
        if source.exists():
            source.replace(target)


def former_ids(layout: Layout) -> dict[str, str]:
    """From the id that a scan had to the one that it has now, so that its ratings follow it."""
    return dict(json.loads(layout.renamed.read_bytes())) if layout.renamed.exists() else {}


def note_renames(layout: Layout, renames: Mapping[str, str]) -> None:
    """`renames` leads from old ids to new ones."""
    earlier = {old: renames.get(new, new) for old, new in former_ids(layout).items()}
    write_text(layout.renamed, json.dumps(earlier | dict(renames)))


def delete_results(layout: Layout, scan: Scan) -> None:
    """Delete the derivatives, records, measures, unfinished work and logs of one scan."""
    for stream in reversed(STREAMS):
        delete_stream(layout, scan, stream)
        for folder in (staging_folder(layout, scan, stream), layout.work(scan.scan_id, stream)):
            shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(layout.measures(scan.scan_id), ignore_errors=True)
    for step in layout.root.glob("logs/*/"):
        layout.log(step.name, scan.scan_id).unlink(missing_ok=True)
    with suppress(OSError):  # it stops at the first folder that holds something else
        os.removedirs(layout.anat(scan))


def scans_with_records(layout: Layout) -> dict[str, Scan]:
    """By id, every scan that has a status record. Its `path` is that of its folder in OUTPUT."""
    found = {}
    for pattern in ("sub-*/anat", "sub-*/ses-*/anat"):
        for anat in layout.root.glob(pattern):
            person, *visit, _ = anat.relative_to(layout.root).parts
            session = visit[0].removeprefix("ses-") if visit else None
            for name in os.listdir(anat):  # noqa: PTH208 - a Path for each entry is slow on large cohorts
                if name.startswith("sub-") and name.endswith("_status.json"):
                    scan_id = name.rpartition("_desc-")[0]
                    found[scan_id] = Scan(scan_id, person, session, anat)
    return found


def _stream_files(layout: Layout, scan: Scan, stream: str) -> Iterator[Path]:
    """The record, then every file that any engine's stream of this name may leave."""
    yield layout.record(scan, stream)
    for stage in stages_for(stream).values():
        if bool(stage.checksum) == layout.imported:
            yield from (layout.derivative(scan, role, stage.files) for role in stage.files)


def delete_stream(layout: Layout, scan: Scan, stream: str) -> None:
    """Its record and files, and what QC has measured of them."""
    if stream not in person_streams():  # those follow QC
        _delete_measures(layout, scan, stream)
    for path in _stream_files(layout, scan, stream):
        path.unlink(missing_ok=True)


def _delete_measures(layout: Layout, scan: Scan, stream: str) -> None:
    """An import keeps those of the other tool's run, which lie in a folder of their own."""
    folder = layout.measures(scan.scan_id)
    (folder / MEASURES).unlink(missing_ok=True)
    shutil.rmtree(folder / stream if layout.imported else folder, ignore_errors=True)
