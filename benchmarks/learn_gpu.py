"""On a GPU: the CUDA tests, training beside a plain loop, and the native engine.

python -m benchmarks.learn_gpu [tests] [training] [native] [--toy]

With --toy it runs on a CPU too, at sizes whose figures mean nothing.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from benchmarks.harness import Scorecard, cost_of
from benchmarks.learn_cohorts import planted_store
from benchmarks.learn_speed import alone, plain
from benchmarks.runs import ROOT, run_command
from brainprep.core.allocator import keep_freed_memory
from brainprep.learn.experiment import Experiment, TrainingRun
from brainprep.learn.inputs.study import Study
from brainprep.learn.network_fit import NetworkFit
from brainprep.learn.networks.devices import Machine
from brainprep.learn.networks.encoders import build_encoder
from brainprep.simulate.cohort import write_cohort
from featurestore import Store
from featurestore.grids import VBM_GRID

EPOCHS = 3  # the first fills the caches and lets cuDNN choose, and is not counted
WORKERS = min(8, os.cpu_count() or 1)


class _Files(Dataset):
    def __init__(self, output: Path) -> None:
        store = Store(output)
        self.volumes, self.ages = store.array("vbm"), store.scans["age"].to_numpy(np.float32)

    def __len__(self) -> int:
        return len(self.ages)

    def __getitem__(self, row: int) -> tuple[np.ndarray, np.float32]:
        return np.load(self.volumes.path(row)), self.ages[row]


def _plain_rate(output: Path, model: str, batch: int) -> float:
    """Samples a second with stock layers, mixed precision, channels last, workers and pinned memory."""
    machine, files, layout = Machine.find(), _Files(output), torch.channels_last_3d
    device, on_gpu = machine.device, machine.device.type == "cuda"
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = False, True
    encoder, width = build_encoder(model, files.volumes.shape[1:])
    network = nn.Sequential(plain(encoder), nn.Linear(width, 1)).to(device, memory_format=layout).train()
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    scaler = torch.amp.GradScaler(device.type, enabled=machine.half == torch.float16)
    loader = DataLoader(
        files, batch, shuffle=True, num_workers=WORKERS, pin_memory=on_gpu, persistent_workers=True
    )
    ends = []
    for _ in range(EPOCHS):
        for volumes, ages in loader:
            with machine.autocast():
                predicted = network(volumes.to(device, non_blocking=True, memory_format=layout))[:, 0]
            loss = nn.functional.l1_loss(predicted.float(), ages.to(device, non_blocking=True))
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()
        loss.item()  # waits for the GPU
        ends.append(time.perf_counter())
    return len(files) * (EPOCHS - 1) / (ends[-1] - ends[0])


def _our_rate(output: Path, model: str, batch: int) -> tuple[float, float]:
    """Samples a second and the share of waiting. Neither side recomputes batch normalisation."""
    keep_freed_memory()
    training = {"epochs": EPOCHS, "batch_size": batch, "recompute_batch_norm": False}
    settings = {"name": "speed", "model": model, "training": training, "resources": {"threads": WORKERS}}
    study = Study(output, Experiment.model_validate(settings))
    _, history = NetworkFit(study, TrainingRun(0, 0, 0, 0), np.full(len(study.y), "train")).fit(
        output / f"{model}.pt"
    )
    seconds, waiting = np.array([[epoch["seconds"], epoch["waiting_share"]] for epoch in history[1:]]).T
    return len(study.y) / seconds.mean(), waiting.mean()


def tests(card: Scorecard, _: Path, options: argparse.Namespace) -> None:
    chosen = ["tests/learn", "tests/native/test_device.py", "-k", "cuda or gpu or precision"]
    quick = ["-m", "not full"] if options.toy else []
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", *chosen, *quick], cwd=ROOT)
    card.target("The CUDA tests: exit status", done.returncode, "==", 0)


def training(card: Scorecard, scratch: Path, options: argparse.Namespace) -> None:
    scans, shape, batch = (12, (32, 32, 32), 6) if options.toy else (512, VBM_GRID.shape, options.batch)
    planted_store(scratch, scans, shape)
    for model in ("densenet121", "resnet18"):
        theirs = alone(_plain_rate, scratch, model, batch)
        ours, waiting = alone(_our_rate, scratch, model, batch)
        card.note(f"{model}, plain loop: samples a second", theirs)
        card.note(f"{model}, brainprep: samples a second", ours)
        if not options.toy:
            card.target(f"{model}: times the plain loop's rate", ours / theirs, ">=", 2)
            card.target(f"{model}: share of the time waiting for data", waiting, "<", 0.05)


def native(card: Scorecard, scratch: Path, options: argparse.Namespace) -> None:
    people, streams = (1, "quasiraw") if options.toy else (4, "quasiraw,vbm,surface")
    write_cohort(scratch / "input", people=people, seed=0)
    for device in ("cuda", "cpu") if torch.cuda.is_available() else ("cpu",):
        command = [
            *run_command(scratch / "input", scratch / device, streams),
            "--device",
            device,
            "--cores",
            1,
        ]
        seconds = cost_of(command, stdout=sys.stderr).seconds
        card.note(
            f"Native engine on {device}, one core, {streams}: seconds a simulated scan", seconds / people
        )


def main() -> None:
    parts = {part.__name__: part for part in (tests, training, native)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--toy", action="store_true")
    parser.add_argument("--batch", type=int, default=8)
    options, card = parser.parse_args(), Scorecard()
    if not (options.toy or torch.cuda.is_available()):
        sys.exit("PyTorch finds no GPU. --toy only shows that the script runs.")
    print(alone(_device))
    for name in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](card, Path(scratch), options)
    card.finish()


def _device() -> str:
    return Machine.find().describe()


if __name__ == "__main__":
    main()
