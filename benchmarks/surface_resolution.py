"""How coarse voxels may be for thickness: phantoms, one head resampled, and the 2 mm IXI cohort.

The workflow skips surfaces above its limit, so this calls the engine directly. `python -m
benchmarks.surface_resolution N` takes N of the IXI scans, evenly spread over age, at 10 s each.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import nibabel as nib
import numpy as np
import torch

from benchmarks.harness import Scorecard, real_data
from benchmarks.ixi import freesurfer
from benchmarks.runs import WORK, derivative, input_folder, real_scan, run
from brainprep.core.records import Record
from brainprep.engines.native import files, jobs
from brainprep.simulate.cortex import measured_thickness
from featurestore.errors import ScanError

VOXELS_MM = (1.0, 1.25, 1.5, 2.0)


def regional_thickness(output: Path, name: str) -> np.ndarray:
    kept = WORK / "surface-resolution/thickness" / f"{name}.npy"
    if not kept.exists():
        torch.set_num_threads(1)
        kept.parent.mkdir(parents=True, exist_ok=True)
        record = derivative(output, name, "mask").with_name(f"sub-{name}_desc-quasiraw_status.json")
        earlier = {"quasiraw": Record.model_validate_json(record.read_bytes()).result}
        try:
            result = jobs.surface(
                Path(),
                lambda role: derivative(
                    output if role in ("scale", "warp", "atlas") else kept.parent, name, role
                ),
                earlier,
            )
            np.save(kept, np.array(result.tables["desikan_roi"], float).reshape(7, 68)[2])
        except ScanError:
            np.save(kept, np.full(68, np.nan))
    return np.load(kept)


def main(people: int) -> None:
    card, work = Scorecard(), WORK / "surface-resolution"
    image = nib.load(real_scan("aomic"))
    head = files.to_ras(image.get_fdata(dtype=np.float32), image.affine)
    coarser = {f"{mm * 100:.0f}": head.shrink(mm) if mm > 1 else head for mm in VOXELS_MM}
    input_folder(
        work / "input", {name: nib.Nifti1Image(v.data.numpy(), v.affine) for name, v in coarser.items()}
    )
    run(work / "input", work / "output", "vbm")
    ixi = (
        run(real_data() / "ixi-2mm", WORK / "ixi", "vbm", train=True)
        .scans.join(freesurfer(), how="inner")
        .sort_values("age")
    )
    ixi = ixi.iloc[np.linspace(0, len(ixi) - 1, min(people, len(ixi))).round().astype(int)]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        resampled = list(pool.map(regional_thickness, [work / "output"] * len(coarser), coarser))
        cohort = list(pool.map(regional_thickness, [WORK / "ixi"] * len(ixi), ixi.index.str[4:]))

    for mm, thickness in zip(VOXELS_MM, resampled, strict=True):
        errors = [measured_thickness(true, mm) - true for true in (1.5, 2.5, 4)]
        card.note(f"{mm} mm voxels: largest error on phantoms, mm", np.abs(errors).max())
        r = np.corrcoef(thickness, resampled[0])[0, 1]
        card.note(
            f"{mm} mm voxels: regions against 1 mm (r {r:.2f}), mean absolute difference, mm",
            np.abs(thickness - resampled[0]).mean(),
        )
    ixi["ours"], ixi["theirs"] = np.mean(cohort, 1), ixi.filter(regex="^[lr]h_[a-z]+_thickness$").mean(axis=1)
    card.note(f"IXI, {len(ixi)} scans at 2 mm: without surfaces", ixi["ours"].isna().sum())
    card.target("IXI: mean thickness against age, r", ixi["ours"].corr(ixi["age"]), "<", 0)
    card.note("IXI: FreeSurfer's mean thickness (at 1 mm) against age, r", ixi["theirs"].corr(ixi["age"]))
    card.note("IXI: our mean thickness against FreeSurfer's, r", ixi["ours"].corr(ixi["theirs"]))
    card.note("IXI: our mean thickness minus FreeSurfer's, mm", (ixi["ours"] - ixi["theirs"]).mean())
    card.finish()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 12)
