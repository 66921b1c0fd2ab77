"""Measure one scan: everything in QC that needs its images, so that no later step opens them."""

import json
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from featurestore.files import atomic, write_text
from qc import alignment, artefacts, intensity, pictures, vectors
from qc.files import (
    FILES,
    MEASURES,
    OUTLINES,
    SHEET,
    VECTORS,
    VERSION,
    pictures_to_show,
    read_measures,
    read_outlines,
    read_sheet,
    read_vector,
    sheet_rows,
)
from qc.image_quality import image_quality
from qc.images import CorticalMesh, ScanImages, ScanVolumes
from qc.lesion import unknown_where_left_out, without_lesion
from qc.resolution import resolution_metrics
from qc.slices import Drawing, draw_slices
from qc.thickness_picture import thickness_row

__all__ = ["FILES", "VERSION", "CorticalMesh", "ScanImages", "join_measures", "measure_scan"]


def measure_scan(
    images: ScanImages, destination: Path, *, show_faces: bool = False, threads: int = 1
) -> None:
    """Measure and draw whatever the given images allow.

    Parameters
    ----------
    images
        One scan's results, from any engine.
    destination
        The folder in which to write `FILES`. `measures.json` comes last.
    show_faces
        Draw the whole head. By default pictures end just outside the brain.
    threads
        For the parts that do not depend on each other. The results are the same with any number.

    Examples
    --------
    >>> measure_scan(ScanImages(raw=nib.load("INPUT/sub-01_T1w.nii.gz")), Path("measures/sub-01"))
    >>> Path("measures/sub-01/measures.json").exists()
    True
    """
    scan = ScanVolumes(images)
    healthy = without_lesion(scan, images.to_template)
    with ThreadPoolExecutor(threads) as pool:
        measured = pool.submit(_metrics, healthy, images.to_template)
        packed = pool.submit(_vectors, scan, healthy, images.xhemi)
        thickness = pool.submit(thickness_row, images.surfaces) if images.surfaces else None
        metrics = measured.result() | {name: float(on) for name, on in images.flags.items()}
        drawing = draw_slices(scan, images, metrics, pool, show_faces=show_faces)
    if thickness:
        drawing.rows["thickness"] = thickness.result()
    _write(destination, drawing, packed.result(), metrics, faces=show_faces)


def join_measures(parts: Sequence[Path], destination: Path) -> None:
    """Make one folder of those that `measure_scan` wrote for different images of one scan.

    Parameters
    ----------
    parts
        Their folders. Where two have the same metric, the later one counts.
    destination
        The folder to write.

    Examples
    --------
    >>> join_measures([Path("measures/fsl"), Path("measures/cat12")], Path("measures/sub-01"))
    """
    drawing = Drawing()
    packed: dict[str, np.ndarray] = {}
    metrics: dict[str, float] = {}
    faces = False
    for part in parts:
        if measures := read_measures(part):
            if pictures_to_show(measures, show_faces=True):
                drawing.rows |= zip(sheet_rows(measures), pictures.rows_of(read_sheet(part)), strict=True)
                drawing.outlines |= read_outlines(part) if measures.get("outlines") else {}
            faces |= measures.get("faces", False)
            packed |= {name: read_vector(part, name) for name in measures["vectors"]}
            metrics |= measures["metrics"]
    _write(destination, drawing, packed, metrics, faces=faces)


def _write(
    destination: Path,
    drawing: Drawing,
    packed: dict[str, np.ndarray],
    metrics: dict[str, float],
    *,
    faces: bool,
) -> None:
    drawn = {
        SHEET: np.frombuffer(pictures.sheet(list(drawing.rows.values())), np.uint8),
        OUTLINES: np.frombuffer(zlib.compress(json.dumps(drawing.outlines).encode()), np.uint8),
    }
    with atomic(destination / VECTORS) as partial:
        np.savez(partial, allow_pickle=False, **packed, **drawn)
    measures = {
        "version": VERSION,
        "metrics": {name: round(value, 5) for name, value in metrics.items() if np.isfinite(value)},
        "pictures": list(drawing.rows | drawing.outlines),
        "rows": list(drawing.rows),
        "outlines": list(drawing.outlines),
        "faces": faces,
        "vectors": {name: zlib.crc32(vector.tobytes()) for name, vector in packed.items()},
    }
    write_text(destination / MEASURES, json.dumps(measures, indent=1) + "\n")


def _metrics(scan: ScanVolumes, to_template: np.ndarray | None) -> dict[str, float]:
    metrics: dict[str, float] = {}
    if scan.raw:
        metrics |= resolution_metrics(scan.raw)
        metrics["made_up_header"] = float(artefacts.has_made_up_header(scan.raw))
        metrics["ghosting"] = artefacts.ghosting(scan.raw)
    if scan.raw and (brain := scan.mask or scan.tissues):
        metrics |= intensity.range_faults(scan.raw, brain)
    if scan.corrected and scan.mask:
        metrics |= image_quality(scan.raw, scan.corrected, scan.mask, metrics.get("resolution_mm"))
    if scan.raw and scan.mask:
        metrics["cut_area_cm2"] = artefacts.cut_area_cm2(scan.raw, scan.mask)
    if to_template is not None:
        metrics |= alignment.pose(to_template)
        metrics["in_template_space"] = float(alignment.in_template_space(to_template))
        if scan.raw and scan.quasiraw_template:
            metrics["air_signal"] = artefacts.air_signal(scan.raw, to_template, scan.quasiraw_template)
    if scan.quasiraw and scan.quasiraw_template:
        metrics |= alignment.quasiraw_agreement(scan.quasiraw, scan.quasiraw_template)
        metrics |= intensity.bias(scan.raw, to_template, scan.quasiraw, scan.quasiraw_template)
        metrics["bright_veins_ml"] = intensity.bright_veins_ml(scan.quasiraw)
    if scan.vbm and scan.vbm_template:
        metrics |= alignment.vbm_agreement(scan.vbm, scan.vbm_template)
    return metrics


def _vectors(scan: ScanVolumes, healthy: ScanVolumes, xhemi: np.ndarray | None) -> dict[str, np.ndarray]:
    packed = {}
    if scan.quasiraw and scan.quasiraw_template:
        known = unknown_where_left_out(scan.quasiraw, scan.quasiraw_template, healthy.quasiraw_template)
        packed["quasiraw"] = vectors.quasiraw_vector(known, scan.quasiraw_template)
        packed["fingerprint"] = vectors.fingerprint(scan.quasiraw, scan.quasiraw_template)
    if scan.vbm and scan.vbm_template:
        known = unknown_where_left_out(scan.vbm, scan.vbm_template, healthy.vbm_template)
        packed["vbm"] = vectors.vbm_vector(known, scan.vbm_template)
    if xhemi is not None:
        packed["surface"] = vectors.surface_vector(xhemi)
    return packed
