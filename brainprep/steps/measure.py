"""Hand one scan's derivatives to QC. It reads files only, so it serves every engine."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from brainprep.cohort.contrast_agent import names_contrast_agent
from brainprep.cohort.geometry import NoGeometryError, is_default
from brainprep.cohort.images import ScanImage, read_scan
from brainprep.cohort.overflow import UNWRAPPED
from brainprep.core import gifti
from brainprep.core.deface import deface_if_needed
from brainprep.core.layout import Layout
from brainprep.core.records import Record
from brainprep.core.scan import Scan
from brainprep.engines.registry import stage_of
from brainprep.steps.records import read_records
from brainprep.templates.resources import resources_of
from featurestore.errors import ScanError
from featurestore.image_files import load_nifti
from qc.files import read_measures
from qc.images import load
from qc.measure import CorticalMesh, ScanImages, measure_scan

_IMAGES = ("mask", "lesion", "corrected", "quasiraw", "tissues", "atlas", "structures", "vbm")
_SURFACES = {f"{kind}_{side}" for kind in ("white", "pial", "maps") for side in "LR"}


def measure(layout: Layout, scan: Scan, *, show_faces: bool = False, threads: int = 1) -> None:
    try:
        read = read_scan(scan.path)
    except NoGeometryError:
        read = None
    except ScanError:
        if read_measures(layout.measures(scan.scan_id)):
            return  # those that it has were made while the scan could be read
        read = None
    done = {stream: record for stream, record in read_records(layout, scan).items() if record.status == "ok"}
    paths = _derivatives(layout, scan, done)
    to_template = done["quasiraw"].result.to_template if "quasiraw" in done else None
    if read and "corrected" in paths:
        deface_if_needed(paths["corrected"], paths["mask"])
    images = ScanImages(
        raw=nib.Nifti1Image(read.data, read.affine) if read else None,
        flags={"contrast_agent": names_contrast_agent(scan.path), "misread": _was_misread(read, done, paths)},
        to_template=np.array(to_template) if to_template else None,
        quasiraw_template=_template("quasiraw", done),
        vbm_template=_template("vbm", done),
        **derived_images(layout, scan, done, threads),
    )
    measure_scan(images, layout.measures(scan.scan_id), show_faces=show_faces, threads=threads)


def derived_images(
    layout: Layout, scan: Scan, records: Mapping[str, Record], threads: int = 1
) -> dict[str, Any]:
    """The fields of `ScanImages` that the files of these successful records give."""
    paths = _derivatives(layout, scan, records)
    with ThreadPoolExecutor(threads) as pool:
        volumes = {role: pool.submit(_decoded, paths[role]) for role in _IMAGES if role in paths}
        meshes = {side: pool.submit(_hemisphere, paths, side) for side in "LR" if paths.keys() >= _SURFACES}
    images: dict[str, Any] = {role: volume.result() for role, volume in volumes.items()}
    if meshes:
        images["surfaces"] = {side: mesh.result() for side, mesh in meshes.items()}
    if "xhemi" in paths:
        images["xhemi"] = np.load(paths["xhemi"])
    return images


def _decoded(path: Path) -> nib.Nifti1Image:
    """As an array, so that the file's bytes are not kept beside it."""
    image = load(load_nifti(path))
    assert image is not None
    return nib.Nifti1Image(image.data, image.affine)


def _derivatives(layout: Layout, scan: Scan, records: Mapping[str, Record]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for stream, record in records.items():
        stage = stage_of(record.engine, stream)
        made = {role: layout.derivative(scan, role, stage.files) for role in stage.files}
        paths |= {role: path for role, path in made.items() if role in stage.required or path.exists()}
    return paths


def _template(stream: str, done: dict[str, Record]) -> nib.Nifti1Image | None:
    """The one on which QC's thresholds were set, whatever the engine: with FSL's, good scans would fail."""
    return resources_of(stream)["template"] if stream in done else None


def _hemisphere(paths: dict[str, Path], side: str) -> CorticalMesh:
    (white, faces), (pial, _) = (gifti.load_surface(paths[f"{kind}_{side}"]) for kind in ("white", "pial"))
    maps = gifti.load_maps(paths[f"maps_{side}"])
    return CorticalMesh(white, pial, faces, maps["inflated"], maps["thickness"])


def _was_misread(read: ScanImage | None, done: dict[str, Record], paths: dict[str, Path]) -> bool:
    """Whether results come from a version that accepted a default affine, or zeroed an overflow."""
    labels = paths.get("mask") or paths.get("tissues")  # each has the affine with which the scan was read
    if labels and is_default(nib.Nifti1Image.from_filename(labels).affine):
        return True
    if read is None or UNWRAPPED not in read.repairs:
        return False
    from_source = [record for stream, record in done.items() if not stage_of(record.engine, stream).needs]
    return any(UNWRAPPED not in record.result.notes for record in from_source)
