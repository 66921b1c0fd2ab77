"""The time of two visits with --longitudinal, beside that of the two alone. The argument is the streams."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Scorecard, cost_of
from benchmarks.longitudinal_change import HELD_OUT
from benchmarks.runs import input_folder, run_command
from benchmarks.structures_runs import head


def main() -> None:
    card, streams = Scorecard(), sys.argv[1] if len(sys.argv) > 1 else "quasiraw,vbm,surface"
    with TemporaryDirectory() as folder:
        scans = input_folder(Path(folder, "input"), {f"x_ses-{name}": head(name) for name in HELD_OUT})
        alone, both = (
            cost_of([*run_command(scans, Path(folder, name), streams), "--cores", 1, *more])
            for name, more in (("alone", []), ("both", ["--longitudinal"]))
        )
    card.note("Seconds for the two alone, on one core", alone.seconds)
    card.target("Peak memory with --longitudinal, GB", both.peak_gb, "<", 2)
    card.target("With --longitudinal, over the two alone", both.seconds / alone.seconds, "<=", 1.5)
    card.finish()


if __name__ == "__main__":
    main()
