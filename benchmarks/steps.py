"""Where the processor time of each native stream goes, for a 1 mm head on one thread. Takes a minute."""

import cProfile
import pstats
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import torch

from benchmarks.harness import Scorecard
from benchmarks.structures_runs import head
from brainprep.core.allocator import keep_freed_memory
from brainprep.engines.native.files import to_ras
from brainprep.engines.native.quasiraw import run_quasiraw
from brainprep.engines.native.surface import stream
from brainprep.engines.native.surface.filling import fill_hemisphere
from brainprep.engines.native.vbm import run_vbm
from brainprep.templates.prepare import prepare_templates

# Each step's functions.
QUASIRAW = {
    "Networks": ("_network",),
    "N4": ("log_bias_field",),
    "Affine": ("find_pose", "refine_pose"),
    "Resampling": ("resample", "sample_cubic"),
}
VBM = {
    "Denoising and tissues": ("denoise", "segment", "with_anatomy", "find_lesions"),
    "Warps": ("register", "unfold", "invert"),
    "Deep structures": ("register_atlas", "place_priors", "with_occipital_horns", "classify"),
    "Regions and modulation": ("join_structures", "modulate"),
}
SURFACE = {
    "Filling": ("fill_hemisphere",),
    "Topology and mesh": ("without_threads", "euler_outside"),
    "White surface": ("place_white",),
    "Pial surface": ("place_pial",),
    "Inflation and sphere": ("inflate", "to_sphere", "unflip"),
    "Registration": ("register_folds", "registered"),
}
Value = TypeVar("Value")


def profiled(
    card: Scorecard, name: str, work: Callable[[], Value], steps: Mapping[str, tuple[str, ...]]
) -> Value:
    work()  # loads the templates, and compiles or loads the kernels
    profile = cProfile.Profile(time.process_time)
    result = profile.runcall(work)
    stats = pstats.Stats(profile).get_stats_profile()
    seconds = {step: sum(stats.func_profiles[f].cumtime for f in names) for step, names in steps.items()}
    for step, value in (seconds | {"The rest": stats.total_tt - sum(seconds.values())}).items():
        card.note(f"{name}: {step}, s", value)
    card.note(f"{name}: all, s", stats.total_tt)
    return result


def main() -> None:
    card, image = Scorecard(), head("aomic")
    prepare_templates()
    keep_freed_memory()
    torch.set_num_threads(1)
    scan = to_ras(np.asarray(image.dataobj, np.float32), image.affine)
    first = profiled(card, "Quasi-raw", lambda: run_quasiraw(scan), QUASIRAW)
    vbm = profiled(card, "VBM", lambda: run_vbm(first.corrected, first.mask, first.to_template), VBM)

    def hemispheres() -> None:
        for side in ("lh", "rh"):
            filled = fill_hemisphere(vbm.scale, vbm.atlas, left=side == "lh")
            stream.reconstruct(filled, vbm.atlas, stream.guide(vbm.warp, first.to_template, side), side)

    profiled(card, "Surfaces", hemispheres, SURFACE)
    card.finish()


if __name__ == "__main__":
    main()
