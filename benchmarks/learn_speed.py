"""Speed and memory of training, beside a plain PyTorch loop and scikit-learn, on simulated scans.

python -m benchmarks.learn_speed [cnn] [loading] [kernels] [scores] [search] [memory]
"""

import argparse
import contextlib
import copy
import multiprocessing
import resource
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn import metrics as sk
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import SVR
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.harness import Scorecard
from benchmarks.learn_cohorts import planted_store
from brainprep.core.allocator import keep_freed_memory
from brainprep.learn.classical.models import fit_classical
from brainprep.learn.evaluation import metrics
from brainprep.learn.experiment import CNNS, Experiment, Training, TrainingRun
from brainprep.learn.inputs.cache import ScanCache, cache_folder
from brainprep.learn.inputs.study import Study
from brainprep.learn.network_fit import NetworkFit
from brainprep.learn.networks import layers
from brainprep.learn.networks.devices import Machine
from brainprep.learn.networks.encoders import ENCODERS, build_encoder
from brainprep.learn.networks.loop import Trainer
from featurestore import Store
from featurestore.grids import VBM_GRID


def plain(module: nn.Module) -> nn.Module:
    """The same network with the same weights, from stock layers."""
    if isinstance(module, layers.Conv3d):
        shape = module.in_channels, module.out_channels, module.kernel_size, module.stride, module.padding
        stock: nn.Module = nn.Conv3d(*shape, bias=False)  # type: ignore[arg-type]
        stock.load_state_dict(module.state_dict())
        return stock
    if isinstance(module, layers.NormPool):
        stock = nn.BatchNorm3d(module.num_features)
        stock.load_state_dict(module.state_dict())
        return nn.Sequential(stock, module.pool)
    module = copy.deepcopy(module)
    for name, child in module.named_children():
        setattr(module, name, plain(child))
    return module


def _peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, so that neither side inherits the other's memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _plain_loop(output: Path, model: str, batch: int, scans: int) -> None:
    store, device = Store(output), "cuda" if torch.cuda.is_available() else "cpu"
    files, ages = store.array("vbm"), torch.tensor(store.scans["age"].to_numpy(), dtype=torch.float32)
    encoder, width = build_encoder(model, (1, *VBM_GRID.shape))
    network = nn.Sequential(plain(encoder), nn.Linear(width, 1)).to(device).train()
    optimiser = torch.optim.AdamW(network.parameters())
    for rows in torch.arange(scans).split(batch):
        inputs = torch.from_numpy(np.stack([np.load(files.path(row)) for row in rows.tolist()]))
        loss = nn.functional.l1_loss(network(inputs.to(device))[:, 0], ages[rows].to(device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()


def _our_loop(output: Path, model: str, batch: int, scans: int) -> None:
    keep_freed_memory()  # as `brainprep train` does
    study = Study(output, Experiment(name="speed", model=model, training=Training(batch_size=batch)))
    NetworkFit(study, TrainingRun(0, 0, 0, 0), np.full(scans, "train")).fit(output / f"{model}.pt")


def _rate(loop: Callable[..., None], output: Path, model: str, batch: int, steps: int) -> tuple[float, float]:
    """Samples per second over the `steps` after the first, each on files not yet read; and peak memory."""
    ends = []

    def note_the_time(*_: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        ends.append(time.perf_counter())
        if len(ends) > steps:
            raise TimeoutError

    register_optimizer_step_post_hook(note_the_time)
    with contextlib.suppress(TimeoutError):
        loop(output, model, batch, len(Store(output)))
    return batch * steps / (ends[-1] - ends[0]), _peak_gb()


def cnn(card: Scorecard, scratch: Path, options: argparse.Namespace) -> None:
    planted_store(scratch, options.batch * (options.steps + 6), VBM_GRID.shape)
    for model in options.models:
        theirs, ours = (
            alone(_rate, loop, scratch, model, options.batch, options.steps)
            for loop in (_plain_loop, _our_loop)
        )
        for side, (rate, peak) in {"plain loop": theirs, "brainprep": ours}.items():
            card.note(f"{model}, {side}: samples per second, with a peak of {peak:.1f} GB", rate)
        card.target(f"{model}: times the plain loop's rate", ours[0] / theirs[0], ">=", 2)


class _Nothing(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(()))

    def forward(self, inputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return self.weight * inputs[0, 0]


def _loading_rate(scratch: Path, scans: int, width: int, epochs: int) -> tuple[float, float, float]:
    """Scans a second and a CPU second after the first epoch, with no network; and peak memory."""
    keep_freed_memory()
    machine, folder, ends = Machine.find(), cache_folder(scratch), []

    def note_the_time(_: Any) -> dict[str, float]:
        ends.append((time.perf_counter(), time.process_time()))
        return {}

    with machine.temporary_file(folder) as file:
        read = ScanCache(partial(_voxels, width=width), file, folder, (scans, width), workers=2)
        trainer, rows = Trainer(_Nothing(), read, Training(epochs=epochs), machine, 0), np.arange(scans)
        trainer.fit(rows, rows[:0], scratch / "checkpoint.pt", np.inf, measure=note_the_time)
    by_clock, by_cpu = scans * (epochs - 1) / np.subtract(ends[-1], ends[0])
    return by_clock, by_cpu, _peak_gb()


def loading(card: Scorecard, scratch: Path, _: argparse.Namespace) -> None:
    by_clock, by_cpu, peak = alone(_loading_rate, scratch, 160, int(np.prod(VBM_GRID.shape)), 6)
    card.target("Full VBM volumes a second, from a warm cache", by_clock, ">=", 400)
    card.note(f"The same for each CPU second, with a peak of {peak:.2f} GB", by_cpu)
    few, many = (alone(_loading_rate, scratch, scans, 2**16, 2)[2] for scans in (100, 10_000))
    card.target("Peak memory at 10,000 scans of 65,536 voxels less that at 100, GB", many - few, "<", 0.05)


def _step_without(kernel: str, model: str, batch: int) -> tuple[float, float]:
    """CPU seconds of a forward and backward pass on one thread, and peak memory."""
    torch.set_num_threads(1)
    keep_freed_memory()
    if kernel == "Winograd":
        layers.Conv3d._suits_winograd = lambda *_: False
    if kernel == "pooling first":
        layers.NormPool.forward = lambda self, x: self.pool(layers.Norm.forward(self, x))
    network, inputs = ENCODERS[model](()), torch.randn(batch, 1, *VBM_GRID.shape)
    network(inputs).sum().backward()
    start = time.process_time()
    network(inputs).sum().backward()
    return time.process_time() - start, _peak_gb()


def kernels(card: Scorecard, _: Path, options: argparse.Namespace) -> None:
    """What each of our two kernels gains alone."""
    for model in options.models:
        seconds, peak = alone(_step_without, "", model, options.batch)
        for kernel in ("Winograd", "pooling first"):
            slower, larger = alone(_step_without, kernel, model, options.batch)
            card.note(f"{model} without {kernel}: times the CPU time", slower / seconds)
            card.note(f"{model} without {kernel}: times the peak memory", larger / peak)


def scores(card: Scorecard, *_: Any) -> None:
    """Each interval takes a thousand calls, in which scikit-learn spends its time checking the input."""
    rng = np.random.default_rng(0)
    y, p = rng.integers(2, size=200).astype(float), rng.dirichlet([1, 1], 200)
    errors = sk.mean_absolute_error, sk.root_mean_squared_error, sk.r2_score
    pairs = {
        "AUC": (lambda: metrics.auc(y, p), lambda: sk.roc_auc_score(y, p[:, 1])),
        "balanced accuracy": (
            lambda: metrics.balanced_accuracy(y, p),
            lambda: sk.balanced_accuracy_score(y, p.argmax(1)),
        ),
        "MAE, RMSE and R2": (
            lambda: metrics.regression_scores(y, p * [1, 0], y),
            lambda: [error(y, p[:, 0]) for error in errors],
        ),
    }
    for name, calls in pairs.items():
        ours, theirs = (timeit.timeit(call, timer=time.process_time, number=300) for call in calls)
        card.note(f"{name} of 200 scans: scikit-learn's CPU time over ours", theirs / ours)


def _voxels(rows: np.ndarray, width: int) -> np.ndarray:
    """Noise in every voxel, and a signal in a tenth of them."""
    values = np.stack([np.random.default_rng(row).random(width, np.float32) - 0.5 for row in rows])
    values[:, : width // 10] += 0.1 * np.sin(rows, dtype=np.float32)[:, None]
    return values


def _targets(rows: np.ndarray) -> np.ndarray:
    y = np.sin(rows) + np.random.default_rng(0).normal(0, 0.3, len(rows))
    return np.asarray((y - y.mean()) / y.std())


def search(card: Scorecard, scratch: Path, options: argparse.Namespace) -> None:
    rows, width = np.arange(100), options.voxels
    x, unseen, y, folds = _voxels(rows, width), _voxels(rows[:20] + 100, width), _targets(rows), rows % 5
    variance = float(x.var(0).sum())
    peers = {
        "ridge": (Ridge(), {"alpha": (variance * np.logspace(-2, 1, 7)).tolist()}, 1),  # BLAS has the cores
        "svm": (SVR(), {"C": [1.0, 10.0], "gamma": [0.1 / variance, 1 / variance]}, -1),
    }
    for model, (peer, grid, jobs) in peers.items():
        searcher = GridSearchCV(
            peer, grid, scoring="neg_mean_absolute_error", cv=PredefinedSplit(folds), n_jobs=jobs
        )
        start = time.perf_counter()
        expected = searcher.fit(x, y).predict(unseen)
        middle = time.perf_counter()
        estimator, _ = fit_classical(
            model, x.__getitem__, rows, y, classes=0, folds=folds, folder=scratch / model, grid=grid
        )
        found = estimator.predict(unseen)
        theirs, ours = middle - start, time.perf_counter() - middle
        card.note(f"{model}, GridSearchCV: seconds for 100 scans of {width} voxels", theirs)
        card.target(f"{model}: times faster than GridSearchCV", theirs / ours, ">=", 10)
        card.target(
            f"{model}: largest difference in predictions, in SD",
            np.abs(found[:, 0] - expected).max(),
            "<",
            2e-3,
        )


def _large_search(scratch: Path, model: str, scans: int, width: int) -> tuple[float, float]:
    rows, start = np.arange(scans), time.perf_counter()
    read = partial(_voxels, width=width)
    grid = {"C": [1.0], "gamma": [1 / width, 10 / width]} if model == "svm" else None  # more adds only time
    fit_classical(
        model, read, rows, _targets(rows), classes=0, folds=rows % 5, folder=scratch / "large", grid=grid
    )
    return time.perf_counter() - start, _peak_gb()


def memory(card: Scorecard, scratch: Path, options: argparse.Namespace) -> None:
    for model in options.classical:
        seconds, peak = alone(_large_search, scratch, model, options.scans, options.voxels)
        card.note(f"{model}: seconds for {options.scans} scans of {options.voxels} voxels", seconds)
        card.target(f"{model}: peak memory, GB", peak, "<", 4)


def main() -> None:
    parts = {part.__name__: part for part in (cnn, loading, kernels, scores, search, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--models", nargs="+", choices=list(ENCODERS), default=CNNS[1:])
    parser.add_argument("--classical", nargs="+", default=["ridge", "svm"])
    for name, default in {"batch": 2, "steps": 2, "scans": 5000, "voxels": 520_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, card = parser.parse_args(), Scorecard()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](card, Path(scratch), options)
    card.finish()


if __name__ == "__main__":
    main()
