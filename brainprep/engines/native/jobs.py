"""The native engine's edge: each stream reads its files, computes, and writes its own."""

from collections.abc import Callable, Mapping
from pathlib import Path

import nibabel as nib
import numpy as np
import torch

from brainprep.cohort.edit_images import read_edit
from brainprep.cohort.images import ScanImage, read_scan
from brainprep.core import gifti
from brainprep.core.deface import save_defaced
from brainprep.core.edits import BRAIN_MASK, LESION, WHITE_MATTER
from brainprep.core.records import Result
from brainprep.engines.native import files
from brainprep.engines.native.filters import quantile
from brainprep.engines.native.quasiraw import run_quasiraw
from brainprep.engines.native.tiv import estimate_tiv
from brainprep.engines.native.vbm import run_vbm
from brainprep.engines.native.volume import Volume, bounding_box, relabel_aligned, resample_aligned
from featurestore.files import atomic
from featurestore.grids import Grid
from qc.structures import CONTRASTS

Paths = Callable[[str], Path]  # from a derivative's role
Edits = Mapping[str, Path]  # by kind
NO_EDITS: Edits = {}


def load_edit(edits: Edits, kind: str, scan: ScanImage | Path) -> Volume | None:
    """On the scan's grid in RAS order, if there is one. A mask is boolean."""
    if kind not in edits:
        return None
    scan = read_scan(scan) if isinstance(scan, Path) else scan
    labels = read_edit(edits[kind], kind, scan)
    return files.to_ras(labels if kind == WHITE_MATTER else labels > 0, scan.affine)


def load_lesion(path: Paths) -> Volume | None:
    """The lesion mask with which the quasi-raw stream was made, if any, cropped."""
    if not path("lesion").exists():
        return None
    lesion = files.load(path("lesion"))
    return lesion.like(lesion.data.bool()).crop(bounding_box(lesion.data.bool(), 1))


def quasiraw(source: Path, path: Paths, _earlier: dict[str, Result], edits: Edits = NO_EDITS) -> Result:
    scan = read_scan(source)
    brain_mask, lesion = load_edit(edits, BRAIN_MASK, scan), load_edit(edits, LESION, scan)
    found = run_quasiraw(files.to_ras(scan.data, scan.affine), brain_mask=brain_mask, lesion=lesion)
    ceiling = 8 * quantile(found.corrected.data[found.mask.data], 0.9)  # a spike must not use up the 16 bits
    head = found.corrected.data.clamp(max=ceiling).cpu().numpy()
    save_defaced(head, found.mask.data.cpu().numpy(), found.corrected.affine, path("corrected"))
    files.save_on_scan_grid(found.mask, Grid(scan.data.shape, scan.affine), path("mask"))
    files.save(found.image, path("quasiraw"), template_space=True)
    columns: dict[str, float | str | bool] = {"stripped": found.stripped}
    notes = list(scan.repairs)
    if brain_mask is not None:
        notes.append(f"The brain mask is the edited one, of {_volume_ml(brain_mask):.0f} ml.")
    elif found.stripped:
        notes.append("The scan was already skull-stripped, so all of it was kept.")
    if lesion is not None:
        files.save_on_scan_grid(
            lesion.like(lesion.data.byte()), Grid(scan.data.shape, scan.affine), path("lesion")
        )
        columns["lesion_ml"] = _volume_ml(lesion)
        notes.append(
            f"A lesion mask of {_volume_ml(lesion):.1f} ml was left out of registration and tissues."
        )
    return Result(columns=columns, to_template=found.to_template.tolist(), notes=notes)


def _volume_ml(mask: Volume) -> float:
    return int(mask.data.sum()) * mask.grid.voxel_ml


def vbm(_source: Path, path: Paths, earlier: dict[str, Result], _edits: Edits = NO_EDITS) -> Result:
    corrected = files.load(path("corrected"))
    mask = relabel_aligned(files.load(path("mask")), corrected.grid)
    mask = mask.like(mask.data.bool())
    to_template = np.array(earlier["quasiraw"].to_template)
    lesion = load_lesion(path)
    found = run_vbm(corrected, mask, to_template, lesion=lesion)
    drawn = torch.zeros_like(mask.data) if lesion is None else relabel_aligned(lesion, mask.grid).data
    tiv = estimate_tiv(
        corrected,
        mask.like(mask.data | drawn),
        to_template,
        stripped=bool(earlier["quasiraw"].columns["stripped"]),
    )

    header = nib.Nifti1Image.from_filename(path("mask"))
    scan = Grid(header.shape, header.affine)
    files.save_on_scan_grid(
        _tissue_labels(found.fractions, mask.like(mask.data & ~drawn)), scan, path("tissues")
    )
    files.save_on_scan_grid(found.atlas, scan, path("atlas"))
    files.save_on_scan_grid(found.labels, scan, path("structures"))
    files.save(found.scale, path("scale"), dtype=np.uint8)
    files.save(found.warp, path("warp"), template_space=True)
    files.save(found.modulated, path("vbm"), template_space=True)
    if found.lesion is not None:
        files.save(found.lesion, path("lesion_vbm"), template_space=True)
    gmv, wmv = (found.fractions.data[:2].sum((1, 2, 3)) * found.fractions.grid.voxel_ml).tolist()
    columns: dict[str, float | str | bool] = {
        "tiv": tiv.ml,
        "gmv": gmv,
        "wmv": wmv,
        "csfv": tiv.ml - gmv - wmv - _volume_ml(mask.like(drawn)),
        "tiv_method": tiv.method,
    }
    notes = []
    if hidden := "; ".join(f"{part.name} ({reason})" for part, reason in found.visibility.hidden.items()):
        columns["missing_structures"] = hidden
        notes.append(f"The image does not show these structures, so their volumes are missing: {hidden}.")
    if lesion is not None:
        notes.append(_missing_regions_note({"vbm_roi": found.regions_ml.reshape(2, -1)}))
    if tiv.method != "skull":
        notes.append("No skull was found, so TIV comes from the brain's size, and shrinks with atrophy.")
    return Result(
        tables={"vbm_roi": found.regions_ml.tolist(), "structures": found.structures_ml.tolist()},
        columns=columns,
        metrics={
            "jacobian_min": float(found.jacobian.min()),
            "folded_fraction": float((found.jacobian <= 0).float().mean()),
            **{CONTRASTS[name]: value for name, value in found.visibility.contrasts.items()},
        },
        notes=notes,
    )


def _missing_regions_note(tables: Mapping[str, np.ndarray]) -> str:
    """Each table has a column for each region."""
    counts = (f"{np.isnan(table[0]).sum()} of {table.shape[1]} in {name}" for name, table in tables.items())
    return f"With the lesion left out, this many regions have no values: {', '.join(counts)}."


def _tissue_labels(fractions: Volume, mask: Volume) -> Volume:
    """1 GM, 2 WM, 3 CSF: the tissue that fills most of each of the scan's voxels."""
    gm, wm = resample_aligned(fractions.like(fractions.data[:2]), mask.grid).data
    labels = torch.where(1 - gm - wm > torch.maximum(gm, wm), 3, 1 + (wm > gm).byte())
    return mask.like(labels * mask.data)


def surface(source: Path, path: Paths, earlier: dict[str, Result], edits: Edits = NO_EDITS) -> Result:
    from brainprep.engines.native.surface.corrections import correction_notes
    from brainprep.engines.native.surface.stream import PARCELLATIONS, run_surfaces

    scale, warp = files.load(path("scale")), files.load_warp(path("warp"))
    atlas = relabel_aligned(files.load(path("atlas")), scale.grid)
    correction, lesion = load_edit(edits, WHITE_MATTER, source), load_lesion(path)
    both = run_surfaces(
        scale,
        atlas,
        warp,
        np.array(earlier["quasiraw"].to_template),
        correction=None if correction is None else relabel_aligned(correction, scale.grid),
        lesion=lesion,
    )
    for side, half in zip("LR", both, strict=True):
        gifti.save_surface(path(f"white_{side}"), half.white, half.mesh.faces, side, "white")
        gifti.save_surface(path(f"pial_{side}"), half.pial, half.mesh.faces, side, "pial")
        gifti.save_maps(
            path(f"maps_{side}"), half.maps | {"sphere": half.sphere, "inflated": half.inflated}, side
        )
    with atomic(path("xhemi")) as partial:
        np.save(partial, np.concatenate([half.xhemi for half in both]))
    tables = {f"{name}_roi": np.hstack([half.tables[name] for half in both]) for name in PARCELLATIONS}
    notes = [] if correction is None else list(correction_notes(correction, both))
    if lesion is not None:
        notes.append(_missing_regions_note(tables))
    return Result(
        tables={name: table.ravel().tolist() for name, table in tables.items()},
        metrics={
            "euler": (both[0].euler + both[1].euler) / 2,
            "surface_template_corr": min(half.folds_corr for half in both),
        },
        notes=notes,
    )


JOBS = {"quasiraw": quasiraw, "vbm": vbm, "surface": surface}
