"""A SUBJECTS_DIR in FreeSurfer's formats, with one subject for each scan."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec
from nibabel.freesurfer import write_annot, write_geometry, write_morph_data

from brainprep.engines.native.surface.measures import grey_volumes
from brainprep.engines.native.surface.mesh import Mesh
from brainprep.engines.native.volume import grid_points
from brainprep.engines.reference.results.stats import EXPORT_MARK
from brainprep.exchange.derivatives import Derivatives
from brainprep.exchange.exports import freesurfer_stats
from brainprep.exchange.exports.contract import ExportPlan, Request
from brainprep.exchange.exports.freesurfer_stats import Numbers, stamp
from brainprep.exchange.exports.labels import PARCELLATIONS, parcel_indices, parcel_table
from brainprep.exchange.exports.ribbon import parcel_labels, ribbon_labels
from brainprep.exchange.exports.sources import checksums, origins, selected_derivatives
from brainprep.exchange.surfaces import MEASURES, ScanHemisphere
from brainprep.exchange.transform import read_at
from brainprep.templates.prepare import prepare_atlases
from featurestore import Store
from featurestore.errors import UsageError
from featurestore.files import write_text
from featurestore.grids import Grid
from featurestore.image_files import gzipped

SIZE = 256  # voxels of 1 mm along each axis of a conformed volume
WHITE_MATTER_LEVEL = 110  # as FreeSurfer normalises it
_LIA = np.array([[-1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
# FreeSurfer's published matrix. Its "Talairach" space, and fsaverage's, is MNI305.
MNI305_TO_MNI152 = np.array(
    [
        [0.9975, -0.0073, 0.0176, -0.0429],
        [0.0146, 1.0009, -0.0024, 1.5496],
        [-0.0130, -0.0093, 0.9971, 1.1840],
        [0, 0, 0, 1],
    ]
)
_README = """\
# Subjects in FreeSurfer's formats

{origins}

**recon-all did not write these folders**, and cannot continue from them. Report the numbers as those of the
maker in the table. `brainprep import` refuses them.

- `mri/orig.mgz`, `T1.mgz` and `nu.mgz` are one image, bias-corrected and defaced: it is empty beyond about
  15 mm from the brain, so no head surface or BEM can be made from it.
- `?h.sphere` is the same as `?h.sphere.reg`.
- `aseg.mgz` has the cerebral white matter and cortex from the surfaces, and the structures of `aseg.stats`.
- The parcels are under the FreeSurfer Software License.
"""


def plan(request: Request) -> ExportPlan:
    everyone = selected_derivatives(request, "FreeSurfer's folders")
    scans = {scan_id: found for scan_id, found in everyone.items() if "surface" in found.records}
    if not scans:
        raise UsageError("None of these scans has surfaces.", "Run the surface stream first.")
    prepare_atlases()
    numbers = freesurfer_stats.numbers_of(request.store.select(ids=scans))
    lacking = len(everyone) - len(scans)
    return ExportPlan(
        _write_readme,
        {
            scan_id: ([checksums(found), numbers[scan_id].checksum], partial(_write, found, numbers[scan_id]))
            for scan_id, found in scans.items()
        },
        [f"{lacking} scan(s) have no surfaces, and are left out."] if lacking else [],
    )


def _write_readme(store: Store, folder: Path) -> list[str]:
    made_by = origins(store, ("structures", "desikan_roi", "destrieux_roi"))
    write_text(folder / "README.md", _README.format(origins=made_by))
    return []


def _write(found: Derivatives, numbers: Numbers, root: Path) -> list[str]:
    subject = root / found.scan.scan_id
    for name in ("mri/transforms", "surf", "label", "stats", "scripts"):
        (subject / name).mkdir(parents=True)
    (subject / "scripts/build-stamp.txt").write_text(f"{stamp()}\n")
    (subject / "scripts" / EXPORT_MARK).write_text("brainprep wrote this folder, and not recon-all.\n")

    halves = [ScanHemisphere.of(found, side) for side in "LR"]
    pial = np.concatenate([half.surfaces["pial"] for half in halves])
    centre = ((pial.min(0) + pial.max(0)) / 2).round().astype(float)  # surface RAS is the world less this
    grid = Grid((SIZE,) * 3, from_matvec(_LIA, centre - _LIA @ np.full(3, SIZE / 2)))
    aseg, remarks = _write_volumes(found, halves, grid, subject / "mri")
    freesurfer_stats.write_aseg(numbers, aseg, subject)
    for half in halves:
        _write_surfaces(half, centre, subject)
        _write_labels(half, centre, subject)
        freesurfer_stats.write_parcels(numbers, half, subject)
    if found.engine_makes("freesurfer"):
        remarks.append(
            "these are converted copies. recon-all's own folder, which shows the face, is in OUTPUT as "
            "*_desc-freesurfer_subject.tar.gz."
        )
    return remarks


def _write_volumes(
    found: Derivatives, halves: Sequence[ScanHemisphere], grid: Grid, mri: Path
) -> tuple[np.ndarray, list[str]]:
    def save(values: np.ndarray, name: str, *copies: str) -> None:
        (mri / f"{name}.mgz").write_bytes(gzipped(nib.MGHImage(values, grid.affine).to_bytes()))
        for copy in copies:
            shutil.copyfile(mri / f"{name}.mgz", mri / f"{copy}.mgz")

    points, remarks = grid_points(grid), []
    aseg = ribbon = ribbon_labels(halves, grid)
    save(ribbon, "ribbon")
    if found.path("structures"):
        structures = read_at(found.labels("structures"), found.grid.affine, points, nearest=True)
        aseg = np.where(structures > 0, structures, ribbon)
    else:
        remarks.append("aseg.mgz has no deep structures, which only native VBM from recipe 3 draws.")
    if found.path("lesion"):  # The surfaces pass through it, as if it were filled.
        aseg = aseg * (read_at(found.labels("lesion"), found.grid.affine, points, nearest=True) == 0)
    save(aseg.astype(np.int32), "aseg")
    for name, labels in parcel_labels(aseg, halves, grid).items():
        save(labels, f"{PARCELLATIONS[name].stem}+aseg")

    if "quasiraw" not in found.records:
        return aseg, [*remarks, "no T1.mgz or talairach.xfm, which need the quasiraw stream."]
    head = read_at(found.head, found.grid.affine, points)
    white_matter = np.median(head[np.isin(aseg, (2, 41))])
    head = (head * (WHITE_MATTER_LEVEL / white_matter)).round().clip(0, 255).astype(np.uint8)
    save(head, "orig", "T1", "nu")
    mask = read_at(found.labels("mask"), found.grid.affine, points, nearest=True)
    save(head * (mask > 0), "brainmask", "brain", "norm")
    to_mni305 = np.linalg.inv(MNI305_TO_MNI152) @ np.array(found.records["quasiraw"].result.to_template)
    rows = "\n".join(" ".join(f"{value:.8f}" for value in row) for row in to_mni305[:3])
    (mri / "transforms/talairach.xfm").write_text(
        f"MNI Transform File\n% {stamp()}\n\nTransform_Type = Linear;\nLinear_Transform =\n{rows};\n"
    )
    return aseg, remarks


def _write_surfaces(half: ScanHemisphere, centre: np.ndarray, subject: Path) -> None:
    volume: dict[str, Any] = {
        "head": [2, 0, 20],
        "valid": "1  # volume info valid",
        "filename": "../mri/orig.mgz",
        "volume": (SIZE,) * 3,
        "voxelsize": (1, 1, 1),
        **dict(zip(("xras", "yras", "zras"), _LIA.T, strict=True)),
        "cras": centre,
    }
    surfaces = {name: vertices - centre for name, vertices in half.surfaces.items()}
    surfaces["inflated"] -= surfaces["inflated"].mean(0)
    surfaces["sphere"] = surfaces["sphere.reg"] = half.surfaces["sphere"]
    for name, vertices in surfaces.items():
        path = subject / f"surf/{half.prefix}.{name}"
        write_geometry(path, vertices, half.faces, f"created by {stamp()}", volume)

    mesh, white = Mesh(half.faces), half.surfaces["white"]
    maps = {measure: half.maps[measure] for measure in MEASURES}
    maps["area"] = mesh.to_vertices(mesh.face_areas(white))
    maps["volume"] = grey_volumes(mesh, white, half.surfaces["pial"])
    for name, values in maps.items():
        write_morph_data(subject / f"surf/{half.prefix}.{name}", values, len(half.faces))


def _write_labels(half: ScanHemisphere, centre: np.ndarray, subject: Path) -> None:
    for name, parcellation in PARCELLATIONS.items():
        table, indices = parcel_table(name), np.array(parcel_indices(name))
        indices[0] = -1  # As in recon-all's files, the medial wall has no label.
        write_annot(
            subject / f"label/{half.prefix}.{parcellation.stem}.annot",
            indices[half.maps[name].astype(int)],
            np.array([(*label.colour, 0) for label in table]),
            [label.name for label in table],
        )
    (vertices,) = half.cortex.nonzero()
    np.savetxt(
        subject / f"label/{half.prefix}.cortex.label",
        np.column_stack([vertices, half.surfaces["white"][vertices] - centre]),
        "%d %.3f %.3f %.3f 0",
        header=f"#!ascii label by {stamp()}, from subject {subject.name} vox2ras=TkReg\n{len(vertices)}",
        comments="",
    )
