"""Each objective's age probe beside a random encoder's, on small simulated volumes; and a collapse.

python -m benchmarks.pretrain_methods [OBJECTIVE ...] [--keep FOLDER]

With `--keep`, the models stay in FOLDER, and finished ones are reused.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.harness import Scorecard
from benchmarks.learn_cohorts import planted_store
from brainprep.learn import Experiment, train
from brainprep.learn.pretraining.settings import OBJECTIVES

TRAINING = {"epochs": 20, "batch_size": 32, "precision": "float32"}
SPECIAL: dict[str, dict[str, Any]] = {
    "supcon": {"objective": {"name": "supcon", "auxiliary": "sex"}},  # which these volumes do not show
    "moco": {"objective": {"name": "moco", "queue": 64, "momentum": 0.95}},  # for 80 steps
    "dim-jsd": {"objective": {"name": "dim-jsd", "critic": 128}},
    "dim-nce": {"objective": {"name": "dim-nce", "critic": 128}},
    "genesis": {"model": "unet", "training": TRAINING | {"epochs": 4, "batch_size": 8}},
    "vae-prior": {"objective": {"name": "kernel-decoupled-uniformity", "prior": "vae"}},
    "collapse": {"objective": "simclr", "training": TRAINING | {"l1": 10, "learning_rate": 0.05}},
}


def measure(card: Scorecard, output: Path, name: str) -> None:
    settings = {
        "name": name,
        "objective": name,
        "model": "small-cnn",
        "inputs": {"scaling": "global"},
        "split": {"test": 0.4},
        "training": TRAINING,
        "probes": False,
    }
    scores = train(output, Experiment.model_validate(settings | SPECIAL.get(name, {})))
    random, representation = scores["random"]["internal"], scores["representation"]
    low, high = random["model_minus_this"]["mae"]
    beside = f"random encoder {random['mae']:.2f}; difference {low:.2f} to {high:.2f}"
    card.note(f"{name}: age error ({beside})", scores["internal"]["mae"])
    flagged = f"{name}: flagged as collapsed (effective rank {representation['effective_rank']:.1f})"
    card.target(flagged, representation["collapsed"], "==", name == "collapse")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--keep", type=Path)
    options, card = parser.parse_args(), Scorecard()
    with tempfile.TemporaryDirectory() as scratch:
        output = options.keep or Path(scratch)
        planted_store(output, 200, (16, 20, 16), variation=0.15)
        for name in options.names or OBJECTIVES | SPECIAL:
            measure(card, output, name)
    card.finish()


if __name__ == "__main__":
    main()
