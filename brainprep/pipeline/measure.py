"""Hand one scan's derivatives to QC. It reads files only, so it serves every engine."""

import nibabel as nib
import numpy as np

from brainprep.cohort.images import read_scan
from brainprep.cohort.names import Scan
from brainprep.pipeline import gifti
from brainprep.pipeline.layout import Layout
from brainprep.pipeline.records import read_records
from brainprep.pipeline.streams import STREAMS
from brainprep.templates.cache import template_array
from featurestore.errors import ScanError
from featurestore.grids import QUASIRAW_GRID, VBM_GRID
from qc.measure import Hemisphere, ScanImages, measure_scan

_IMAGES = ("mask", "corrected", "quasiraw", "tissues", "atlas", "vbm")


def measure(layout: Layout, scan: Scan) -> None:
    done = {stream: r.result for stream, r in read_records(layout, scan).items() if r.status == "ok"}
    roles = [role for stream in done for role in STREAMS[stream].roles]
    images = ScanImages(
        raw=_raw(scan),
        to_template=np.array(done["quasiraw"].to_template) if done else None,
        quasiraw_template=nib.Nifti1Image(template_array("t1"), QUASIRAW_GRID.affine),
        vbm_template=nib.Nifti1Image(template_array("gm"), VBM_GRID.affine),
        surfaces={side: _hemisphere(layout, scan, side) for side in "LR"} if "surface" in done else None,
        xhemi=np.load(layout.derivative(scan, "xhemi")) if "surface" in done else None,
        **{role: nib.load(layout.derivative(scan, role)) for role in _IMAGES if role in roles},  # type: ignore[arg-type]
    )
    measure_scan(images, layout.measures(scan.scan_id))


def _hemisphere(layout: Layout, scan: Scan, side: str) -> Hemisphere:
    (white, faces), (pial, _) = (
        gifti.load_surface(layout.derivative(scan, f"{kind}_{side}")) for kind in ("white", "pial")
    )
    maps = gifti.load_maps(layout.derivative(scan, f"maps_{side}"))
    return Hemisphere(white, pial, faces, maps["inflated"], maps["thickness"])


def _raw(scan: Scan) -> nib.Nifti1Image | None:
    try:
        image = read_scan(scan.path)
    except ScanError:
        return None
    return nib.Nifti1Image(image.data, image.affine)
