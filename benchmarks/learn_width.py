"""Wall time and memory of the learning commands, on simulated tables of 10, 1,000 and 10,000 scans.

python -m benchmarks.learn_width [SCANS ...]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Scorecard, cost_of
from featurestore import Feature, Writer

REGIONS, SITES = 284, 10
CONFIG = "experiments: [{features: regions, min_people: 8}]"
COMMANDS = {
    "train, ridge, 5 folds": "train . --config small.yaml --name ridge",
    "predict": "predict models/ridge .",
    "pretrain, y-aware, 5 epochs": "pretrain . --config small.yaml --objective y-aware --epochs 5 --name pre",
    "train --init, 5 epochs": "train . --config small.yaml --init pre --split holdout --epochs 5",
}


def table_store(output: Path, scans: int) -> None:
    rng = np.random.default_rng(0)
    ids = pd.Index([f"sub-{i:05d}" for i in range(scans)], name="scan_id")
    age, site = rng.uniform(20, 80, scans), rng.integers(SITES, size=scans)
    values = rng.normal(size=(scans, REGIONS)) + np.outer(age, rng.normal(0, 0.02, REGIONS))
    values += rng.normal(0, 0.2, (SITES, REGIONS))[site]
    about = {"participant_id": ids, "age": age, "site": site.astype(str), "status": "ok", "simulated": True}
    with Writer(output / "store") as writer:
        writer.define(Feature.table("regions", [f"r{i}" for i in range(REGIONS)]), {"engine": "simulated"})
        for scan_id, row in zip(ids, values, strict=True):
            writer.put("regions", scan_id, row, input_sha256="")
        writer.set_scans(pd.DataFrame(about, ids))
    (output / "small.yaml").write_text(CONFIG)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[10, 1000, 10_000])
    card, quiet = Scorecard(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    for scans in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as output:
            table_store(Path(output), scans)
            for name, words in COMMANDS.items():
                cost = cost_of([sys.executable, "-m", "brainprep", *words.split()], cwd=output, **quiet)
                card.note(
                    f"{scans:,} scans, {name}: seconds, with a peak of {cost.peak_gb:.2f} GB", cost.seconds
                )
    card.finish()


if __name__ == "__main__":
    main()
