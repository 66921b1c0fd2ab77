"""Run the benchmarks: `python -m benchmarks [NAME ...]`, by default all but those beside SAMSEG.

Timed ones have the machine to themselves, and the others share its cores. Each one's figures are printed as
it ends, and kept in `results` under the work folder. That folder also keeps processed scans, so delete it
after changing the engine.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.runs import ROOT, WORK

Benchmark = tuple[object, ...]  # a module and its arguments
IXI = WORK / "ixi"

FIRST: list[Benchmark] = [
    ("volume_speed",),
    ("surface_speed",),
    ("one_scan",),
    ("longitudinal_speed",),
    ("steps",),
    ("ixi",),  # later ones read its OUTPUT
]
# The benchmarks of one list share processed scans, so they run in turn. The longest lists come first.
UNTIMED: list[list[Benchmark]] = [
    [
        ("structures_accuracy",),
        ("structures_change",),
        ("structures_robustness",),
        ("structures_table",),
        ("surface_change",),
        ("longitudinal_change",),
    ],
    [("volume_accuracy",)],
    [("quality", "damage", WORK / "quality-damage", "--quick")],
    [("surface_resolution",), ("quality", "age", IXI), ("analysis", "errors", IXI), ("learn", "--ixi", IXI)],
    [("analysis", "memory", IXI)],
    [("learn",)],
    [("pretrain_sites",)],
    [("quality", "wrong", WORK / "quality-wrong")],
    [("pretrain_methods",)],
    [("surface_accuracy",)],
    [("edits",)],
    [("volume_robustness",)],
    [("learn_speed", "memory", "--voxels", 65_000)],
    [("exports",)],
    [("step_bounds",)],
]
LAST: list[Benchmark] = [
    ("atlases",),
    ("viewer",),
    ("width",),
    ("workflow_scale",),
    ("cohort",),
    ("store",),
    ("importing",),
    ("quality", "speed", WORK / "quality-speed"),
    ("analysis", "speed", IXI),
    ("analysis", "norms", ROOT / ".venv-norms/bin/python"),
    ("learn_speed", "cnn", "loading", "kernels", "scores", "search"),
    ("learn_width",),
    ("pretrain_speed",),
]


def name_of(benchmark: Benchmark) -> str:
    """Such as `quality-damage`."""
    return "-".join(word.lstrip("-") for word in benchmark[:2] if isinstance(word, str))


def run_in_turn(benchmarks: list[Benchmark], *, one_thread: bool = False) -> list[str]:
    """Returns the names of those that missed a target or failed."""
    environment, missed = os.environ | ({"OMP_NUM_THREADS": "1"} if one_thread else {}), []
    for benchmark in benchmarks:
        name, start = name_of(benchmark), time.perf_counter()
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        result = WORK / "results" / f"{name}.txt"
        command = [sys.executable, "-m", f"benchmarks.{benchmark[0]}", *map(str, benchmark[1:])]
        with result.open("w") as log:
            if subprocess.run(command, stdout=log, stderr=log, env=environment).returncode:
                missed.append(name)
        print(f"== {name}, {time.perf_counter() - start:.0f} s\n{result.read_text()}", flush=True)
    return missed


def main() -> None:
    names = [name_of(benchmark) for benchmarks in (FIRST, *UNTIMED, LAST) for benchmark in benchmarks]
    if unknown := set(sys.argv[1:]).difference(names):
        sys.exit(f"No such benchmark: {', '.join(sorted(unknown))}. They are {', '.join(names)}.")
    (WORK / "results").mkdir(parents=True, exist_ok=True)
    missed = run_in_turn(FIRST)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for some in pool.map(partial(run_in_turn, one_thread=True), UNTIMED):
            missed += some
    missed += run_in_turn(LAST)
    sys.exit(f"Missed a target, or failed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
