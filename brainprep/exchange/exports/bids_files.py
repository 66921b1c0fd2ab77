"""One scan's files in a BIDS export."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import Nifti1Image
from nibabel.gifti import GiftiDataArray, GiftiImage, GiftiLabel, GiftiLabelTable, GiftiMetaData
from torch import Tensor

from brainprep.core import gifti
from brainprep.core.layout import SPACE
from brainprep.engines.native.vbm import modulate
from brainprep.engines.native.volume import Volume, grid_points, resample
from brainprep.exchange.derivatives import Derivatives
from brainprep.exchange.exports import itk
from brainprep.exchange.exports.labels import (
    PARCELLATIONS,
    VOLUME_LABELS,
    Label,
    parcel_indices,
    parcel_table,
)
from brainprep.exchange.nifti import World, as_nifti
from brainprep.exchange.surfaces import MEASURES, ScanHemisphere
from brainprep.exchange.tissue_maps import tissue_fractions
from brainprep.exchange.transform import TEMPLATE_GRID, Transform, read_at
from featurestore.grids import Grid
from featurestore.image_files import nifti_gz_bytes

FRACTION_STEPS = 1024  # a power of two, so that the three fractions add up to exactly 1
_SEGMENTATIONS = {  # by role
    "tissues": "dseg",
    "atlas": "seg-neuromorphometrics_dseg",
    "structures": "seg-structures_dseg",
}
_MODULATED = "Tissue times the whole transform's change of volume, in ml per ml of template"


def first_image(found: Derivatives) -> str:
    """The name of a file that stands for the scan in its table."""
    names = {
        "quasiraw": "desc-preproc_T1w.nii.gz",
        "vbm": "dseg.nii.gz",
        "surface": "hemi-L_seg-desikan_dseg.label.gii",
    }
    return f"{found.scan.scan_id}_{names[next(iter(found.records))]}"


def write_scan(found: Derivatives, root: Path) -> list[str]:
    anat = root / found.layout.anat(found.scan).relative_to(found.layout.root)
    anat.mkdir(parents=True)
    stem, remarks = anat / found.scan.scan_id, []
    if "vbm" in found.records:
        space = found.records["vbm"].recipe["template"]
        name = f"{stem}_space-{space}_label-GM_desc-modulated_probseg"
        shutil.copyfile(found.file("vbm"), f"{name}.nii.gz")
        _write_json(name, {"Description": _MODULATED})
        if found.engine_makes("structures") and not found.path("structures"):
            remarks.append("their recipe is from before `structures`, so there is no seg-structures image.")
    if not found.why_no_warp:
        _write_with_warp(found, stem)
    else:
        remarks.append(f"no transforms, tissue fractions or T1w in the template, since {found.why_no_warp}.")
        if found.records.keys() & {"quasiraw", "vbm"}:
            _Space(stem, found.grid).write_images(found)
    for side in "LR" if "surface" in found.records else "":
        _write_hemisphere(ScanHemisphere.of(found, side), f"{stem}_hemi-{side}")
    return remarks


@dataclass(frozen=True)
class _Space:
    """The scan's own grid or, with `points`, the template's."""

    stem: Path
    grid: Grid
    points: Tensor | None = None  # where each voxel lies in the scan

    def write_images(self, found: Derivatives) -> None:
        def carried(values: np.ndarray, *, nearest: bool) -> np.ndarray:
            if self.points is None:
                return values
            return read_at(values, found.grid.affine, self.points, nearest=nearest)

        if "quasiraw" in found.records:
            stripped = bool(found.records["quasiraw"].result.columns.get("stripped", False))
            about = {"SkullStripped": stripped, "Description": "Bias-corrected and defaced"}
            self._write("desc-preproc_T1w", carried(found.head, nearest=False), about)
            self._write("desc-brain_mask", carried(found.labels("mask"), nearest=True), {"Type": "Brain"})
        if found.path("lesion"):
            self._write("desc-lesion_mask", carried(found.labels("lesion"), nearest=True), {"Type": "Lesion"})
        for role, name in _SEGMENTATIONS.items():
            if found.path(role):
                self._write(name, carried(found.labels(role), nearest=True))
                _write_names(self._name(name), VOLUME_LABELS[role])

    def write_fractions(self, fractions: Volume, mask: np.ndarray) -> None:
        """From GM and WM on any grid in the scan's world. `mask` lies on this grid."""
        if self.points is None:
            gm, wm = resample(fractions, self.grid).data.numpy()
        else:
            gm, wm = (read_at(one.numpy(), fractions.affine, self.points) for one in fractions.data)
        gm, brain = ((part.clip(0, 1) * FRACTION_STEPS).round().astype(np.int16) for part in (gm, gm + wm))
        for tissue, steps in (("GM", gm), ("WM", brain - gm), ("CSF", FRACTION_STEPS - brain)):
            image = as_nifti(steps * (mask > 0), self.grid.affine, self._world)
            image.header.set_slope_inter(1 / FRACTION_STEPS, 0)
            _write_image(self._name(f"label-{tissue}_probseg"), image)

    def _write(self, name: str, values: np.ndarray, about: dict[str, Any] | None = None) -> None:
        _write_image(self._name(name), as_nifti(values, self.grid.affine, self._world))
        if about:
            _write_json(self._name(name), about)

    def _name(self, name: str) -> str:
        return f"{self.stem}_{name}" if self.points is None else f"{self.stem}_space-{SPACE}_{name}"

    @property
    def _world(self) -> World:
        return "scanner" if self.points is None else "mni"


def _write_with_warp(found: Derivatives, stem: Path) -> None:
    transform = Transform.of(found)
    itk.write_to_template(transform, Path(f"{stem}_from-T1w_to-{SPACE}_mode-image_xfm.h5"))
    itk.write_to_scan(transform, Path(f"{stem}_from-{SPACE}_to-T1w_mode-image_xfm.h5"))
    fractions, mask = tissue_fractions(found, transform), found.labels("tissues")

    own = _Space(stem, found.grid)
    own.write_images(found)
    own.write_fractions(fractions, mask)
    points = transform.points_to_scan(grid_points(TEMPLATE_GRID))
    template = _Space(stem, TEMPLATE_GRID, points)
    template.write_images(found)
    template.write_fractions(fractions, read_at(mask, found.grid.affine, points, nearest=True))

    wm, _ = modulate(fractions.like(fractions.data[1]), transform.warp, np.linalg.inv(transform.affine))
    name = f"{stem}_space-{SPACE}_label-WM_desc-modulated_probseg"
    _write_image(name, as_nifti(wm.data.numpy(), wm.affine, "mni"))
    _write_json(name, {"Description": _MODULATED})


def _write_hemisphere(half: ScanHemisphere, stem: str) -> None:
    for kind, vertices in half.surfaces.items():
        name = "space-fsaverage_desc-reg_sphere" if kind == "sphere" else kind
        gifti.save_surface(Path(f"{stem}_{name}.surf.gii"), vertices, half.faces, half.side, kind)
    for measure in MEASURES:
        gifti.save_maps(Path(f"{stem}_{measure}.shape.gii"), {measure: half.maps[measure]}, half.side)
    for name in PARCELLATIONS:
        labels = dict(enumerate(parcel_table(name)[index] for index in parcel_indices(name)))
        table = GiftiLabelTable()
        for key, label in labels.items():
            red, green, blue = (part / 255 for part in label.colour)
            table.labels.append(GiftiLabel(key, red, green, blue, float(key > 0)))
            table.labels[-1].label = label.name
        GiftiImage(
            darrays=[GiftiDataArray(half.maps[name].astype(np.int32), "label", meta={"Name": name})],
            labeltable=table,
            meta=GiftiMetaData(AnatomicalStructurePrimary=gifti.STRUCTURES[half.side]),
        ).to_filename(f"{stem}_seg-{name}_dseg.label.gii")
        _write_names(f"{stem}_seg-{name}_dseg", labels)


def _write_image(name: str, image: Nifti1Image) -> None:
    Path(f"{name}.nii.gz").write_bytes(nifti_gz_bytes(image))


def _write_names(name: str, labels: dict[int, Label]) -> None:
    rows = (f"{index}\t{label.name}\t#{bytes(label.colour).hex()}\n" for index, label in labels.items())
    Path(f"{name}.tsv").write_text("index\tname\tcolor\n" + "".join(rows))


def _write_json(name: str, fields: dict[str, Any]) -> None:
    Path(f"{name}.json").write_text(json.dumps(fields, indent=1) + "\n")
