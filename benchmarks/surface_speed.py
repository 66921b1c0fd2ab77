"""Surfaces, and all three streams, of a 1 mm head on 2 cores, beside the peers. Takes 13 minutes at most."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import CalledProcessError

import numpy as np

from benchmarks.harness import Scorecard, cost_of
from benchmarks.runs import (
    WORK,
    as_nifti,
    derivative,
    input_folder,
    peer_templates,
    real_scan,
    run,
    run_command,
    run_peer,
)
from brainprep.engines.native import files
from brainprep.engines.native.surface.filling import fill_hemisphere
from brainprep.engines.native.volume import relabel_aligned, resample_aligned, respace

STALLED_SECONDS = 600


def cat_surf_seconds(labels: Path) -> float:
    """NaN if the chain stalls or fails, as it does on some hemispheres."""
    try:
        return run_peer(
            "cat_surf_chain.py", [[labels]], processes=1, threads=1, limit=STALLED_SECONDS
        ).seconds
    except CalledProcessError:
        return np.nan


def main() -> None:
    card, work = Scorecard(), WORK / "surface-speed"
    shutil.rmtree(work, ignore_errors=True)
    scans, output = input_folder(work / "input", {"aomic": as_nifti(real_scan("aomic"))}), work / "output"
    run(scans, work / "first", "surface")  # compiles the kernels
    whole = cost_of([*run_command(scans, work / "whole", "surface"), "--cores", 2], stdout=sys.stderr)
    card.note("brainprep run, all three streams: seconds", whole.seconds)
    volumes = cost_of([*run_command(scans, output, "vbm"), "--cores", 2], stdout=sys.stderr)
    ours = cost_of([*run_command(scans, output, "surface"), "--cores", 2], stdout=sys.stderr)
    card.note("brainprep run, quasi-raw and VBM: seconds", volumes.seconds)
    card.note("brainprep run, then surfaces, with QC, store and report: seconds", ours.seconds)

    job = (scans / "sub-aomic_T1w.nii.gz", peer_templates(), work / "peer")
    chain = run_peer("ants_chain.py", [job], processes=1, threads=2)
    card.note("ANTs chain, two threads: seconds", chain.seconds)

    # The peer starts from the same clean, filled hemispheres as we do, and is not charged for them.
    scale = files.load(derivative(output, "aomic", "scale"))
    atlas = relabel_aligned(files.load(derivative(output, "aomic", "atlas")), scale.grid)
    for side in "LR":
        half = fill_hemisphere(scale, atlas, left=side == "L").scale
        half = resample_aligned(half, respace(half.grid, 0.5))
        files.save(half.like(half.data.clamp(1, 3)), work / f"{side}.nii")
    with ThreadPoolExecutor(2) as pool:
        hemispheres = list(pool.map(cat_surf_seconds, [work / f"{side}.nii" for side in "LR"]))
    for side, seconds in zip("LR", hemispheres, strict=True):
        card.note(f"cat-surf chain, a process a hemisphere: {side}, seconds", seconds)
    peer = float(np.nanmax(hemispheres))  # a stall is not counted against the peer
    card.target("Times faster than the cat-surf chain", peer / ours.seconds, ">=", 5)
    card.target("All three streams, times faster than both", (chain.seconds + peer) / whole.seconds, ">=", 22)
    card.target("Peak memory, GB", ours.peak_gb, "<", 2)
    card.finish()


if __name__ == "__main__":
    main()
