"""Run the benchmarks: `python -m benchmarks [NAME ...]`, by default all but those beside SAMSEG.

Timed ones have the machine to themselves, and the others share its cores. Each one's figures are printed as
it ends, and kept in `results` under the work folder. An interrupted run of them all goes on where it stopped.
The work folder also keeps processed scans, so delete it after changing the engine.
"""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.runs import ROOT, WORK

Benchmark = tuple[object, ...]  # a module and its arguments
IXI, RESULTS = WORK / "ixi", WORK / "results"
ENDED = RESULTS / "ended"  # the exit status of each benchmark, until a run of them all has ended

TIMED: list[Benchmark] = [
    ("volume_speed",),
    ("surface_speed",),
    ("one_scan",),
    ("longitudinal_speed",),
    ("steps",),
    ("ixi",),  # later ones read its OUTPUT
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


def name_of(benchmark: Benchmark) -> str:
    """Such as `quality-damage`."""
    return "-".join(word.lstrip("-") for word in benchmark[:2] if isinstance(word, str))


def run(benchmark: Benchmark, *, one_thread: bool) -> int:
    name, start = name_of(benchmark), time.perf_counter()
    environment = os.environ | ({"OMP_NUM_THREADS": "1"} if one_thread else {})
    command = [sys.executable, "-m", f"benchmarks.{benchmark[0]}", *map(str, benchmark[1:])]
    result = RESULTS / f"{name}.txt"
    with result.open("w") as log:
        status = subprocess.run(command, stdout=log, stderr=log, env=environment).returncode
    print(f"== {name}, {time.perf_counter() - start:.0f} s\n{result.read_text()}", flush=True)
    return status


def run_in_turn(benchmarks: list[Benchmark], chosen: list[str], *, one_thread: bool = False) -> list[str]:
    """Returns the names of those that missed a target or failed."""
    missed = []
    for benchmark in benchmarks:
        name = name_of(benchmark)
        if chosen:
            status = run(benchmark, one_thread=one_thread) if name in chosen else 0
        elif (ENDED / name).exists():
            print(f"== {name} ended before the interruption: see {RESULTS / name}.txt", flush=True)
            status = int((ENDED / name).read_text())
        else:
            status = run(benchmark, one_thread=one_thread)
            if status >= 0:  # not stopped by a signal
                (ENDED / name).write_text(str(status))
        if status:
            missed.append(name)
    return missed


def main() -> None:
    chosen = sys.argv[1:]
    names = [name_of(benchmark) for benchmarks in (TIMED, *UNTIMED) for benchmark in benchmarks]
    if unknown := set(chosen).difference(names):
        sys.exit(f"No such benchmark: {', '.join(sorted(unknown))}. They are {', '.join(names)}.")
    ENDED.mkdir(parents=True, exist_ok=True)
    missed = run_in_turn(TIMED, chosen)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for some in pool.map(partial(run_in_turn, chosen=chosen, one_thread=True), UNTIMED):
            missed += some
    if not chosen:
        shutil.rmtree(ENDED)
    sys.exit(f"Missed a target, or failed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
