"""Each export's time, and its proof by antspyx and MNE: `python -m benchmarks.exports [OUTPUT]`.

Without an OUTPUT, two real heads are processed first: one is left-handed, and the other oblique.
"""

import json
import shutil
import sys
from pathlib import Path

import mne
import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from benchmarks import runs
from benchmarks.harness import Scorecard, cost_of
from brainprep.core.layout import SPACE
from featurestore import Store


def processed() -> Path:
    """The OUTPUT that the command line names, or else that of two real heads."""
    return Path(sys.argv[1]) if len(sys.argv) > 1 else runs.two_heads()


def score_bids(card: Scorecard, store: Store, root: Path) -> None:
    for scan_id, row in store.scans.iterrows():
        (mask,) = root.glob(f"**/{scan_id}_desc-brain_mask.nii.gz")
        stem, result = mask.with_name(str(scan_id)), root.parent / "ants.json"
        runs.run_peer("ants_transforms.py", [(stem, result)], processes=1, threads=1)
        found = json.loads(result.read_text())
        card.target(f"{scan_id}: r of antspyx's template-space T1w with ours", found["r_template"], ">", 0.99)
        card.note(f"{scan_id}: r of that T1w, carried back, with the scan", found["r_scan"])
        card.note(f"{scan_id}: there and back, median, mm", found["median_mm"])
        card.target(f"{scan_id}: there and back, 99th percentile, mm", found["percentile_99_mm"], "<", 0.2)
        card.note(f"{scan_id}: there and back, per cent of points over 0.2 mm", 100 * found["over_0.2_mm"])
        card.target(f"{scan_id}: there and back, worst point, mm", found["worst_mm"], "<", 0.2)
        for name, column in (
            ("label-GM", "gmv"),
            ("label-WM", "wmv"),
            (f"space-{SPACE}_label-WM_desc-modulated", "wmv"),
        ):
            image = nib.load(f"{stem}_{name}_probseg.nii.gz")
            volume_ml = image.get_fdata().sum() * abs(np.linalg.det(image.affine)) / 1000
            card.note(f"{scan_id}: {name} over {column}", volume_ml / row[column])


def border_offset_mm(subject: Path) -> float:
    """The shift of MNE's white surfaces, along any axis, at which T1.mgz is steepest across them."""
    image = nib.load(subject / "mri/T1.mgz")
    to_voxels, head = np.linalg.inv(image.header.get_vox2ras_tkr()), image.get_fdata()
    halves = [mne.read_surface(subject / f"surf/{side}.white", return_dict=True)[2] for side in ("lh", "rh")]
    halves = [mne.surface.complete_surface_info(half, do_neighbor_tri=False) for half in halves]
    points, normals = (np.concatenate([half[key] for half in halves])[::10] for key in ("rr", "nn"))

    def steepness(shift: np.ndarray) -> float:
        inner, outer = (
            ndimage.map_coordinates(head, apply_affine(to_voxels, points + shift + side * normals).T, order=1)
            for side in (-0.5, 0.5)
        )
        return float(np.mean(inner - outer))

    steps = np.linspace(-2, 2, 41)
    return max(abs(max(steps, key=lambda step: steepness(step * axis))) for axis in np.eye(3))


def main() -> None:
    card, output, folder = Scorecard(), processed(), runs.WORK / "exports/written"
    store = Store(output)
    shutil.rmtree(folder, ignore_errors=True)
    for format in ("bids", "freesurfer", "enigma", "openbhb"):
        command = [sys.executable, "-m", "brainprep", "export", output, folder / format, "--format", format]
        cost = cost_of(command, stdout=sys.stderr)
        megabytes = sum(path.stat().st_size for path in (folder / format).rglob("*")) / 1e6
        card.note(f"{format}: seconds a scan, of {len(store)}, start-up included", cost.seconds / len(store))
        card.note(f"{format}: GB of the largest process", cost.peak_gb)
        card.note(f"{format}: MB a scan", megabytes / len(store))
        card.note(f"{format}: seconds to run it again", cost_of(command, stdout=sys.stderr).seconds)
    score_bids(card, store, folder / "bids")
    with mne.use_log_level("error"):
        for subject in sorted(folder.glob("freesurfer/sub-*")):
            offset = border_offset_mm(subject)
            card.target(f"{subject.name}: MNE's white surface from the image's border, mm", offset, "<", 0.25)
    card.finish()


if __name__ == "__main__":
    main()
