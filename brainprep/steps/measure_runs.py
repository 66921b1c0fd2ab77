"""Hand imported runs to QC. Each tool's images are measured apart and then joined, since a source may go."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from brainprep.core.records import Record
from brainprep.core.scan import Scan
from brainprep.engines.imported.images import grey_matter_template, image_files, read_images
from brainprep.engines.imported.tools import TOOLS
from brainprep.steps.measure import derived_images
from brainprep.steps.plan import Setup
from brainprep.steps.records import is_measured, read_records
from qc.files import MEASURES, is_current, read_measures
from qc.measure import ScanImages, join_measures, measure_scan


def needs_measuring(setup: Setup, scan_id: str, records: Mapping[str, Record], has_changed: bool) -> bool:
    layout = setup.layout
    if layout.measures(scan_id).exists() and (
        has_changed or not is_measured(layout, scan_id, show_faces=setup.config.show_faces)
    ):
        return True
    return bool(_waiting(setup, scan_id, records))


def measure_runs(setup: Setup, scan: Scan) -> None:
    folder, records = setup.layout.measures(scan.scan_id), read_records(setup.layout, scan)
    faces = setup.config.show_faces
    (folder / MEASURES).unlink(missing_ok=True)
    for stream, files in _waiting(setup, scan.scan_id, records).items():
        arrays, part = run_images(setup, scan, {stream: records[stream]}, {}), folder / stream
        try:
            measure_scan(ScanImages(**arrays | run_images(setup, scan, {}, files)), part, show_faces=faces)
        except Exception as error:  # nibabel and zlib have a dozen ways to say that a file is damaged
            print("Its images cannot be drawn:", " ".join(str(error).split()) or repr(error))
            if arrays:
                measure_scan(ScanImages(**arrays), part, show_faces=faces)
    parts = [folder / stream for stream, record in records.items() if record.status == "ok"]
    if parts := [part for part in parts if (part / MEASURES).exists()]:
        join_measures(parts, folder)
    else:
        shutil.rmtree(folder, ignore_errors=True)


def run_images(
    setup: Setup, scan: Scan, records: Mapping[str, Record], files: dict[str, Path]
) -> dict[str, Any]:
    """Fields of `ScanImages`: the arrays of these records, and the tools' own `files`."""
    images = derived_images(setup.layout, scan, records) | read_images(files)
    return images | ({"vbm_template": grey_matter_template()} if images.keys() & {"vbm", "warped"} else {})


def _waiting(setup: Setup, scan_id: str, records: Mapping[str, Record]) -> dict[str, dict[str, Path]]:
    """By each stream that has something to measure, the tool's files to draw."""
    waiting, folder = {}, setup.layout.measures(scan_id)
    for stream, record in records.items():
        if record.status != "ok":
            continue
        found = read_measures(folder / stream) or {}
        is_drawn = bool({"scan", "warped"}.intersection(found.get("pictures", ())))
        draws = setup.config.pictures or is_drawn
        files = image_files(TOOLS[stream], setup.runs[stream][scan_id]) if draws else {}
        is_stale = not is_current(found, show_faces=setup.config.show_faces)
        if (files and not is_drawn) or (is_stale and (files or record.result.has_arrays)):
            waiting[stream] = files
    return waiting
