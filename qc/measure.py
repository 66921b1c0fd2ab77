"""Measure one scan: everything in QC that needs its images, so that no later step opens them."""

import json
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from featurestore.files import atomic, write_text
from qc import alignment, artefacts, pictures, vectors
from qc.files import FILES, MEASURES, SHEET, VECTORS, read_measures, read_sheet, read_vector
from qc.image_quality import image_quality
from qc.images import Hemisphere, ScanImages, Volume, load
from qc.thickness_picture import thickness_row

__all__ = ["FILES", "VERSION", "Hemisphere", "ScanImages", "join_measures", "measure_scan"]

VERSION = 3  # Raise it when a metric, a vector or a picture changes: scans are then measured again.


class _Volumes:
    """The images of a scan, read once."""

    def __init__(self, images: ScanImages) -> None:
        self.raw, self.mask, self.corrected = load(images.raw), load(images.mask), load(images.corrected)
        self.tissues, self.atlas = load(images.tissues), load(images.atlas)
        self.quasiraw, self.quasiraw_template = load(images.quasiraw), load(images.quasiraw_template)
        self.vbm, self.vbm_template = load(images.vbm), load(images.vbm_template)
        self.warped = load(images.warped)


def measure_scan(images: ScanImages, destination: Path) -> None:
    """Write `FILES` under `destination`, with whatever the given images allow. `measures.json` comes last."""
    scan = _Volumes(images)
    rows = _scanner_rows(scan, images) | _template_rows(scan)
    if images.surfaces:
        rows["thickness"] = thickness_row(images.surfaces)
    _write(destination, rows, _vectors(scan, images.xhemi), _metrics(scan, images.to_template))


def join_measures(parts: Sequence[Path], destination: Path) -> None:
    """Make one folder of those that `measure_scan` wrote for different images of one scan."""
    rows: dict[str, Image.Image] = {}
    packed: dict[str, np.ndarray] = {}
    metrics: dict[str, float] = {}
    for part in parts:
        if measures := read_measures(part):
            rows |= dict(zip(measures["pictures"], pictures.rows_of(read_sheet(part)), strict=False))
            packed |= {name: read_vector(part, name) for name in measures["vectors"]}
            metrics |= measures["metrics"]
    _write(destination, rows, packed, metrics)


def _write(
    destination: Path, rows: dict[str, Image.Image], packed: dict[str, np.ndarray], metrics: dict[str, float]
) -> None:
    sheet = np.frombuffer(pictures.sheet(list(rows.values())), np.uint8)
    with atomic(destination / VECTORS) as partial:
        np.savez(partial, allow_pickle=False, **packed, **{SHEET: sheet})
    measures = {
        "version": VERSION,
        "metrics": {name: round(value, 5) for name, value in metrics.items() if np.isfinite(value)},
        "pictures": list(rows),
        "vectors": {name: zlib.crc32(vector.tobytes()) for name, vector in packed.items()},
    }
    write_text(destination / MEASURES, json.dumps(measures, indent=1) + "\n")


def _metrics(scan: _Volumes, to_template: np.ndarray | None) -> dict[str, float]:
    metrics: dict[str, float] = {}
    if scan.corrected and scan.mask:
        metrics |= image_quality(scan.raw, scan.corrected, scan.mask)
    if scan.raw:
        metrics["ghosting"] = artefacts.ghosting(scan.raw)
    if scan.raw and scan.mask:
        metrics["cut_area_cm2"] = artefacts.cut_area_cm2(scan.raw, scan.mask)
    if to_template is not None:
        metrics |= alignment.pose(to_template)
        if scan.raw and scan.quasiraw_template:
            metrics["air_signal"] = artefacts.air_signal(scan.raw, to_template, scan.quasiraw_template)
    if scan.quasiraw and scan.quasiraw_template:
        metrics |= alignment.quasiraw_agreement(scan.quasiraw, scan.quasiraw_template)
    if scan.vbm and scan.vbm_template:
        metrics |= alignment.vbm_agreement(scan.vbm, scan.vbm_template)
    return metrics


def _vectors(scan: _Volumes, xhemi: np.ndarray | None) -> dict[str, np.ndarray]:
    packed = {}
    if scan.quasiraw and scan.quasiraw_template:
        packed["quasiraw"] = vectors.quasiraw_vector(scan.quasiraw, scan.quasiraw_template)
        packed["fingerprint"] = vectors.fingerprint(scan.quasiraw, scan.quasiraw_template)
    if scan.vbm and scan.vbm_template:
        packed["vbm"] = vectors.vbm_vector(scan.vbm, scan.vbm_template)
    if xhemi is not None:
        packed["surface"] = vectors.surface_vector(xhemi)
    return packed


def _scanner_rows(scan: _Volumes, images: ScanImages) -> dict[str, Image.Image]:
    """Pictures along the scanner's axes: the head as its header places it."""
    head = scan.raw or scan.corrected
    if not head:
        return {}
    brain = scan.mask or scan.tissues
    planes = pictures.planes_through(_centre(brain if brain and brain.data.any() else head))
    plain = pictures.grey_tiles(head, planes, within=brain, order=1)
    tiles = {"scan": plain}
    if scan.mask:
        tiles["mask"] = pictures.outlined(plain, scan.mask, planes, {0.5: pictures.YELLOW})
    if scan.tissues:
        tiles["tissues"] = pictures.tinted(plain, scan.tissues, planes, pictures.TISSUE_COLOURS)
    if scan.atlas:
        tiles["atlas"] = pictures.tinted(plain, scan.atlas, planes, pictures.ATLAS_COLOURS)
    if images.surfaces:
        tiles["surfaces"] = pictures.with_surfaces(plain, images.surfaces, planes)
    return {name: pictures.slice_row(row) for name, row in tiles.items()}


def _centre(volume: Volume) -> np.ndarray:
    coarse = volume.lattice(4)
    return coarse.points(coarse.data >= coarse.data.mean(dtype=float)).mean(axis=0)


def _template_rows(scan: _Volumes) -> dict[str, Image.Image]:
    """Pictures in the template's space, under the template's outlines."""
    planes = pictures.planes_through(pictures.TEMPLATE_CENTRE_MM)
    tiles = {}
    if scan.quasiraw and (template := scan.quasiraw_template):
        sampled = template.lattice(4).data
        white_matter = float(np.quantile(sampled[sampled > 0], 0.65))
        row = pictures.grey_tiles(scan.quasiraw, planes)
        levels = {0.1 * white_matter: pictures.CYAN, white_matter: pictures.ORANGE}
        tiles["registration"] = pictures.outlined(row, template, planes, levels)
    for name, volume in (("warped", scan.warped), ("vbm", scan.vbm)):
        if volume and scan.vbm_template:
            row = pictures.grey_tiles(volume, planes, order=1)
            tiles[name] = pictures.outlined(row, scan.vbm_template, planes, {0.5: pictures.ORANGE})
    return {name: pictures.slice_row(row) for name, row in tiles.items()}
