"""Overlap with manual and FreeSurfer labels, and scan-rescan differences, beside the ANTs chain."""

from collections.abc import Callable, Iterator
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks import overlap
from benchmarks.harness import Scorecard, real_data
from benchmarks.overlap import HELD_OUT, LABELLED, RESCANS
from benchmarks.runs import WORK, as_nifti, derivative, input_folder, peer_templates, real_scan, run, run_peer
from featurestore.neuromorphometrics import REGIONS

TARGETS = (
    0.62,
    0.83,
    0.90,
    0.94,
    1.5,
    1.5,
    1.5,
)  # in the order of `scores`; the chain's figure counts if better
THOROUGH = "1003"  # the scan that also gets SyN with cross-correlation, which takes minutes


def read(path: Path) -> np.ndarray:
    return np.asarray(nib.load(path).dataobj)


def manual_dice(labels: Callable[[str, str], np.ndarray], names: tuple[str, ...]) -> list[float]:
    """Atlas Dice and GM Dice, each averaged over the scans."""
    grey, rows = overlap.grey_ids(real_data()), []
    for name in names:
        manual, tissues = read(real_data() / f"miccai2012/{name}_labels.nii.gz"), labels(name, "tissues")
        atlas = overlap.atlas_dice(labels(name, "atlas").astype(int), tissues, manual, grey)
        rows.append((atlas, overlap.dice(tissues == overlap.GM, np.isin(manual, grey))))
    return np.mean(rows, 0).tolist()


def scores(
    labels: Callable[[str, str], np.ndarray], volumes: Callable[[str], np.ndarray]
) -> Iterator[tuple[str, str, float]]:
    atlas, gm = manual_dice(labels, LABELLED)
    yield "Atlas Dice against manual labels", ">=", atlas
    yield "GM Dice against manual labels", ">=", gm
    aseg = read(real_scan("aomic").with_name("aparc+aseg.mgz"))
    for tissue, value in zip(
        ("GM", "WM"), overlap.freesurfer_dice(labels("aomic", "tissues"), aseg), strict=True
    ):
        yield f"{tissue} Dice against FreeSurfer", ">=", value
    grey = np.isin([region.atlas_id for region in REGIONS], overlap.grey_ids(real_data()))
    for one, other in RESCANS:
        yield (
            f"Rescan {one}/{other}: regional GM, %",
            "<=",
            overlap.median_difference(volumes(one)[grey], volumes(other)[grey]),
        )


def main() -> None:
    card, work = Scorecard(), WORK / "volume-accuracy"
    scans = input_folder(
        work / "input", {name: as_nifti(real_scan(name)) for name in (*LABELLED, *HELD_OUT, "aomic")}
    )
    table = run(scans, work / "output", "quasiraw,vbm").table("vbm_roi", tiv="raw")
    templates = peer_templates()
    jobs = [
        (scans / f"sub-{name}_T1w.nii.gz", templates, work / peer / name, "--labels", *options)
        for peer, names, options in (("peer-cc", [THOROUGH], ["--cc"]), ("peer", [*LABELLED, "aomic"], []))
        for name in names
        if not (work / peer / name / "gm.nii.gz").exists()
    ]
    run_peer("ants_chain.py", jobs, processes=2, threads=1)

    def our_labels(name: str, role: str) -> np.ndarray:
        return read(derivative(work / "output", name, role))

    def peer_labels(name: str, role: str) -> np.ndarray:
        return read(work / "peer" / name / f"{role}.nii.gz")

    def peer_volumes(name: str) -> np.ndarray:
        sums = np.bincount(
            peer_labels(name, "atlas").astype(int).ravel(), peer_labels(name, "gm").ravel(), 256
        )
        return sums[[region.atlas_id for region in REGIONS]]

    ours = scores(our_labels, lambda name: table.loc[f"sub-{name}"].to_numpy()[: len(REGIONS)])
    for (measure, comparison, value), (*_, peer), target in zip(
        ours, scores(peer_labels, peer_volumes), TARGETS, strict=True
    ):
        card.note(f"{measure}: ANTs chain", peer)
        card.target(measure, value, comparison, (max if comparison == ">=" else min)(peer, target))
    thorough = manual_dice(lambda name, role: read(work / "peer-cc" / name / f"{role}.nii.gz"), (THOROUGH,))[
        0
    ]
    card.target(
        f"Atlas Dice on {THOROUGH}, beside SyN with CC",
        manual_dice(our_labels, (THOROUGH,))[0],
        ">",
        thorough,
    )
    for measure, value in zip(("Atlas", "GM"), manual_dice(our_labels, HELD_OUT), strict=True):
        card.note(f"{measure} Dice on three further scans", value)
    card.finish()


if __name__ == "__main__":
    main()
