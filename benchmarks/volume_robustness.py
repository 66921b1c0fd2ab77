"""What should not change the numbers: axis order, pose, bias and noise; and atrophy, for TIV."""

import nibabel as nib
import numpy as np

from benchmarks import variations
from benchmarks.harness import Scorecard
from benchmarks.overlap import GM, WM, median_difference
from benchmarks.runs import WORK, as_nifti, derivative, input_folder, real_scan, run
from featurestore.neuromorphometrics import REGIONS, atlas_ids

HEADS = ("aomic", "IXI014")


def changed(
    name: str, head: nib.Nifti1Image, tissues: np.ndarray, atlas: np.ndarray
) -> dict[str, nib.Nifti1Image]:
    data, brain = head.get_fdata(dtype=np.float32), np.isin(tissues, (GM, WM))
    csf = float(np.median(data[np.isin(atlas, atlas_ids("LatVen")) & ~brain]))
    arrays = {
        "shrunk": variations.shrunk(data, brain, csf),
        "peeled": variations.peeled(data, brain, csf, np.array(head.header.get_zooms())),
        "defaced": variations.defaced(head, brain),
        "noisy": variations.biased_and_noisy(data, 0.3, 0.05 * np.median(data[tissues == WM])),
    }
    images = {kind: nib.Nifti1Image(array.astype(np.float32), head.affine) for kind, array in arrays.items()}
    images |= {"moved": variations.moved(head, 20, 30), "relocated": variations.relocated(head, 20, 30)}
    if name == HEADS[0]:
        images |= {
            "reordered": variations.reordered(head, "SPR"),
            "sideways": variations.moved(head, 90, 0, (0, 0, 1)),
        }
    return {name + kind: image for kind, image in images.items()}


def main() -> None:
    card, work = Scorecard(), WORK / "volume-robustness"
    heads = {name: as_nifti(real_scan(name)) for name in HEADS}
    run(input_folder(work / "input", heads), work / "output", "quasiraw,vbm")
    for name, head in heads.items():
        labels = (
            np.asarray(nib.load(derivative(work / "output", name, role)).dataobj)
            for role in ("tissues", "atlas")
        )
        input_folder(work / "input", changed(name, head, *labels))
    store = run(work / "input", work / "output", "quasiraw,vbm")
    regions, scans = store.table("vbm_roi", tiv="raw").iloc[:, : len(REGIONS)], store.scans
    for name in HEADS:
        clean = f"sub-{name}"
        for kind in ("reordered", "relocated", "moved", "sideways", "noisy", "defaced"):
            if clean + kind in scans.index:
                difference = median_difference(
                    regions.loc[clean].to_numpy(), regions.loc[clean + kind].to_numpy()
                )
                card.target(f"{name}, {kind}: regional GM, median %", difference, "<=", 2)
        for kind in ("shrunk", "peeled", "noisy", "defaced"):
            before, after = (
                scans.loc[i, ["tiv", "gmv", "wmv"]].to_numpy(float) for i in (clean, clean + kind)
            )
            brain = 100 * (after[1:].sum() / before[1:].sum() - 1)
            card.target(
                f"{name}, {kind} (brain {brain:+.1f} %): TIV, %", 100 * abs(after[0] / before[0] - 1), "<", 1
            )
    card.finish()


if __name__ == "__main__":
    main()
