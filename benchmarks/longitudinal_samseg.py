"""Change over time beside SAMSEG's, on one real pair. Each of its two runs takes half an hour, and is kept.

SAMSEG needs an environment of its own: `pip install --pre samseg==0.4a0 'numpy<2'`. Give its
`run_samseg_long` as the argument.
"""

import sys
from pathlib import Path

import pandas as pd

from benchmarks.harness import Scorecard, processor_seconds
from benchmarks.longitudinal_change import found_loss, shares
from benchmarks.longitudinal_runs import measured
from benchmarks.longitudinal_series import NUCLEI, true_losses, visit
from benchmarks.runs import WORK
from benchmarks.structures_runs import both_sides, kept, percent_difference
from benchmarks.structures_samseg import MAIN_NAMES, volumes_in
from brainprep.engines.native import files
from brainprep.engines.native.longitudinal.midspace import find_mid_space
from brainprep.engines.native.volume import Volume, grid_points, sample, sample_cubic

PAIR, LOSS = ("1003", "1023"), 0.05


def samseg_long(program: Path, *names: str) -> tuple[pd.DataFrame, float]:
    """Each visit's volumes, and the processor's seconds. SAMSEG takes registered visits, so it gets ours."""
    key = "+".join(names)

    def run() -> tuple[list[str], float]:
        folder, visits = WORK / "samseg" / key, [visit(name) for name in names]
        command, mid = [program, "-o", folder, "--threads", 1], find_mid_space(visits)
        for name, one, to_visit in zip(names, visits, mid.to_visits, strict=True):
            points = grid_points(mid.grid, to_visit)
            brain = sample_cubic(one.corrected, points).clamp(min=0) * (sample(one.mask, points) > 0.5)
            files.save(Volume(brain, mid.grid.affine), folder / f"{name}.nii.gz")
            command += ["-t", folder / f"{name}.nii.gz"]
        seconds = processor_seconds(command)
        return [path.read_text() for path in sorted(folder.glob("tp*/samseg.stats"))], seconds

    stats, seconds = kept(f"{key}.samseg", run)
    return pd.DataFrame(map(volumes_in, stats)), seconds


def main() -> None:
    card, program = Scorecard(), Path(sys.argv[1])
    ours, (theirs, seconds) = measured(*PAIR, surfaces=True), samseg_long(program, *PAIR)
    card.target("Processor's seconds, with our surfaces, beside SAMSEG's", ours.seconds, "<", seconds)
    for name, ml in (("Ours", ours.ml), ("SAMSEG", theirs)):
        differences = percent_difference(ml.iloc[0], ml.iloc[1])[MAIN_NAMES]
        card.note(
            f"{name}: rescan difference, median of {len(differences)} structures, %", differences.median()
        )
        card.note(f"{name}: rescan difference, worst, %", differences.max())
        card.note(f"{name}: rescan difference, hippocampi, %", differences[both_sides("hippocampus")].mean())
    changed, _ = samseg_long(program, PAIR[0], f"{PAIR[1]}-{LOSS}")
    found = 100 * found_loss(theirs, changed) / true_losses(PAIR[1], LOSS)
    ours_found, theirs_found = (share[list(NUCLEI)].mean() for share in (shares(*PAIR, LOSS), found))
    card.target(f"Share found of a loss of {LOSS:.0%}, %, beside SAMSEG's", ours_found, ">", theirs_found)
    card.finish()


if __name__ == "__main__":
    main()
