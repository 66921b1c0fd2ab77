"""Surfaces against FreeSurfer, between rescans, on hard heads and on phantoms. Takes 3 minutes."""

import numpy as np

from benchmarks import cortex_scores
from benchmarks.harness import Scorecard
from benchmarks.overlap import RESCANS
from benchmarks.runs import WORK, as_nifti, derivative, input_folder, real_scan, run
from brainprep.simulate.cortex import measured_thickness

HARD = {
    "stroke": "large",
    "bias": "strong",
    "cut": "top",
    "supine": "thick-slices-supine",
    "side": "thick-slices-lying",
}
CHANNELS = ("area", "volume", "thickness", "spread", "mean_curvature", "gauss_curvature", "intrinsic")


def main() -> None:
    card, work = Scorecard(), WORK / "surface-accuracy"
    names = {name: name for name in ("aomic", "bert", *np.ravel(RESCANS))} | HARD
    scans = input_folder(work / "input", {label: as_nifti(real_scan(name)) for label, name in names.items()})
    output = work / "output"
    store = run(scans, output, "surface")
    regions = {
        i[4:]: dict(zip(CHANNELS, row, strict=True))
        for i, row in zip(store.scans.index, store.array("desikan_roi"), strict=True)
    }

    gifti = real_scan("aomic").parents[1] / "gifti"
    for ours, theirs in (("white", "smoothwm"), ("pial", "pial")):
        pairs = [
            (derivative(output, "aomic", f"{ours}_{s}"), gifti / f"sub-0001_hemi-{s}_{theirs}.surf.gii")
            for s in "LR"
        ]
        card.target(
            f"aomic: mean distance to FreeSurfer's {ours} surface, mm",
            np.mean([cortex_scores.mean_distance(*p) for p in pairs]),
            "<=",
            0.5,
        )
    for name in ("aomic", "bert"):
        theirs = cortex_scores.freesurfer_stats(name)
        r = {channel: np.corrcoef(regions[name][channel], theirs[channel])[0, 1] for channel in CHANNELS}
        card.target(f"{name}: Desikan thickness, r", r["thickness"], ">=", 0.85)
        card.target(
            f"{name}: Desikan thickness, mean absolute difference, mm",
            np.abs(regions[name]["thickness"] - theirs["thickness"]).mean(),
            "<=",
            0.17,
        )
        card.target(f"{name}: Desikan area, r", r["area"], ">=", 0.97)
        card.target(f"{name}: parcel Dice", cortex_scores.parcel_dice(output, name), ">=", 0.85)
        for channel in CHANNELS:
            card.note(
                f"{name}: {channel} (r {r[channel]:.2f}), ratio of means",
                regions[name][channel].mean() / theirs[channel].mean(),
            )
    for one, other in RESCANS:
        difference = np.median(np.abs(regions[one]["thickness"] - regions[other]["thickness"]))
        card.target(f"Rescan {one}/{other}: regional thickness, median mm", difference, "<=", 0.06)
    errors = [measured_thickness(mm) - mm for mm in (1.5, 2, 2.5, 3, 3.5, 4)]
    card.target("Phantoms of 1.5 to 4 mm: largest error, mm", np.abs(errors).max(), "<=", 0.15)

    status = store.scans["status_surface"]
    euler, crossing, flipped = np.max(
        [cortex_scores.defects(output, i[4:]) for i in status.index[status == "ok"]], 0
    )
    card.target("Worst surface: distance from an Euler number of 2", euler, "==", 0)
    card.target("Worst surface: faces that cross another, %", crossing, "<", 0.1)
    card.target("Worst sphere: flipped faces", flipped, "==", 0)
    for row in store.decisions.query("stream == 'surface'").itertuples():
        if row.scan_id[4:] in HARD:
            print(f"{row.scan_id}: {row.status}. {row.reason if isinstance(row.reason, str) else ''}")
    card.finish()


if __name__ == "__main__":
    main()
