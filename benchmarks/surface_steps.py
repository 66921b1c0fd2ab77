"""Where the processor time of both hemispheres of a 1 mm head goes, on one thread. Takes 30 seconds."""

import cProfile
import pstats
import time

import torch

from benchmarks.harness import Scorecard
from benchmarks.structures_runs import segmented
from brainprep.engines.native.surface import stream
from brainprep.engines.native.surface.filling import fill_hemisphere

STEPS = {
    "Filling": ("fill_hemisphere",),
    "Topology and mesh": ("without_threads", "euler_outside"),
    "White surface": ("place_white",),
    "Pial surface": ("place_pial",),
    "Inflation and sphere": ("inflate", "to_sphere", "unflip"),
    "Registration": ("register_folds", "registered"),
}


def main() -> None:
    card, found = Scorecard(), segmented("aomic")
    torch.set_num_threads(1)

    def hemispheres() -> None:
        for side in ("lh", "rh"):
            filled = fill_hemisphere(found.vbm.scale, found.vbm.atlas, left=side == "lh")
            central = stream.guide(found.vbm.warp, found.to_template, side)
            stream.reconstruct(filled, found.vbm.atlas, central, side)

    hemispheres()  # compiles or loads the kernels
    profile = cProfile.Profile(time.process_time)
    profile.runcall(hemispheres)
    seconds = {
        name: row.cumtime for name, row in pstats.Stats(profile).get_stats_profile().func_profiles.items()
    }
    steps = {step: sum(seconds[name] for name in names) for step, names in STEPS.items()}
    steps["Labels, measures and the rest"] = seconds["hemispheres"] - sum(steps.values())
    for step, value in steps.items():
        card.note(f"{step}: seconds", value)
    card.target("Both hemispheres: seconds of one core", seconds["hemispheres"], "<=", 15)
    card.finish()


if __name__ == "__main__":
    main()
