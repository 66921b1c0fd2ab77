"""Structures beside SAMSEG's, on the same images. Its ten runs take 80 minutes of one core, and are kept.

SAMSEG needs an environment of its own: `pip install --pre samseg==0.4a0 'numpy<2'`. Give its `run_samseg`
as the argument.
"""

import re
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import Scorecard, cost_of, processor_seconds
from benchmarks.runs import WORK, as_nifti, input_folder, run_command
from benchmarks.structures_accuracy import against_manual, our_agreement, summary
from benchmarks.structures_change import our_volumes, structure_shares
from benchmarks.structures_runs import HELD_OUT, MAIN, Maker, head, kept, manual_labels, percent_difference
from featurestore.structures import STRUCTURES

LOSS, PAIR = 0.15, ("1005", "1025")  # held out
MAIN_NAMES = [structure.name for structure in STRUCTURES if structure.kind in MAIN]


class Samseg(NamedTuple):
    labels: np.ndarray  # on the input's grid
    ml: pd.Series  # of the main structures; the others are NaN
    seconds: float  # of the processor


def samseg(program: Path, name: str, image: Maker | None = None) -> Samseg:
    def run() -> tuple[np.ndarray, str, float]:
        folder = input_folder(WORK / "samseg" / name, {"scan": image() if image else head(name)})
        seconds = processor_seconds(
            [program, "-i", folder / "sub-scan_T1w.nii.gz", "-o", folder, "--threads", 1]
        )
        labels = np.asarray(as_nifti(folder / "seg.mgz").dataobj, np.int16)
        return labels, (folder / "samseg.stats").read_text(), seconds

    labels, stats, seconds = kept(f"{name}.samseg", run)
    return Samseg(labels, volumes_in(stats), seconds)


def volumes_in(stats: str) -> pd.Series:
    """In ml, from the text of `samseg.stats`."""
    measures = re.findall(r"# Measure (\S+), (\S+), mm", stats)
    ml = pd.Series({part.lower().replace("-", "_"): float(mm3) / 1000 for part, mm3 in measures})
    return ml[MAIN_NAMES].reindex([structure.name for structure in STRUCTURES])


def main() -> None:
    card, peer = Scorecard(), partial(samseg, Path(sys.argv[1]))

    def agreement(name: str) -> pd.DataFrame:
        found = peer(name)
        return against_manual(name, found.labels, np.asarray(manual_labels(name).dataobj), found.ml)

    def peer_volumes(name: str, image: Maker | None = None) -> pd.Series:
        return peer(name, image).ml

    ours, theirs = (summary(scores, HELD_OUT).loc[list(MAIN)] for scores in (our_agreement, agreement))
    for kind in MAIN:
        card.note(f"{kind}: SAMSEG's Dice, under another protocol", theirs.at[kind, "dice"])
        card.target(f"{kind}: r, beside SAMSEG's", ours.at[kind, "r"], ">", theirs.at[kind, "r"])

    shares, rescans = [], []
    for side, volumes in (("Ours", our_volumes), ("SAMSEG", peer_volumes)):
        found = 100 * pd.Series(structure_shares(PAIR[0], LOSS, volumes)[0])
        differences = percent_difference(*map(volumes, PAIR))[MAIN_NAMES]
        card.note(f"{side}: least share found of a loss ({found.idxmin()}), %", found.min())
        card.note(f"{side}: worst rescan difference ({differences.idxmax()}), %", differences.max())
        shares.append(found.mean())
        rescans.append(differences.median())
    card.target("Share found of a loss, %, beside SAMSEG's", shares[0], ">", shares[1])
    card.target("Rescans: median difference, %, beside SAMSEG's", rescans[0], "<", rescans[1])

    with TemporaryDirectory() as folder:
        scans = input_folder(Path(folder, "input"), {name: head(name) for name in HELD_OUT})
        cost = cost_of([*run_command(scans, Path(folder, "output"), "quasiraw,vbm"), "--cores", 2])
    ours_seconds, peer_seconds = (
        cost.seconds / len(HELD_OUT),
        np.median([peer(n).seconds for n in HELD_OUT]) / 2,
    )
    card.note("Ours: seconds a scan on two cores", ours_seconds)
    card.note("SAMSEG: seconds a scan, as one process a core", peer_seconds)
    card.target("Scans per hour, over SAMSEG's", peer_seconds / ours_seconds, ">=", 30)
    card.finish()


if __name__ == "__main__":
    main()
