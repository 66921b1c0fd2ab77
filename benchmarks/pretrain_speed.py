"""Making two views of simulated volumes: beside TorchIO, and as a share of a training step.

python -m benchmarks.pretrain_speed [peer] [step]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchio as tio

from benchmarks.harness import Scorecard
from benchmarks.learn_cohorts import planted_store
from brainprep.core.allocator import keep_freed_memory
from brainprep.learn import Experiment
from brainprep.learn.inputs.resample import FWHM_PER_SIGMA
from brainprep.learn.inputs.study import Study
from brainprep.learn.network_fit import NetworkFit
from brainprep.learn.networks import augment
from brainprep.learn.networks.loop import Trainer
from brainprep.learn.pretraining.objective import Pretraining
from featurestore.grids import VBM_GRID

# The thesis's two sets of transformations (3.2.3), with the chance of each transformation
SETS = {"cutout": (["cutout"], 1.0), "all five": (["flip", "blur", "noise", "cutout", "crop"], 0.5)}
STEPS = {"densenet121": (None, 2), "resnet18": (3, 8), "small-cnn": (6, 32)}  # voxel size, batch size
PEER_BATCH = 8
DEFAULTS = Experiment.model_validate({"name": "defaults", "objective": "y-aware"})
STRENGTHS = DEFAULTS.training.strengths


def _seconds(work: Callable[[], Any], repeats: int) -> float:
    """The mean, as the draws differ, after one call that is not counted."""
    work()
    torch.manual_seed(0)
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def _outside_a_box(volume: torch.Tensor) -> torch.Tensor:
    mask = torch.ones_like(volume, dtype=torch.bool)
    mask[0][augment.random_box(volume.shape[1:], DEFAULTS.training.cutout)] = False
    return mask


class _RandomCrop(tio.Transform):
    """TorchIO has the two halves of this, and no cutout but by a mask."""

    def apply_transform(self, subject: tio.Subject) -> tio.Subject:
        shape = subject.spatial_shape
        box = augment.random_box(shape, DEFAULTS.crop_share)
        margins = [
            n for side, length in zip(box, shape, strict=True) for n in (side.start, length - side.stop)
        ]
        return tio.Resize(shape, copy=False)(tio.Crop(margins, copy=False)(subject))


def _torchio(names: list[str], p: float) -> tio.Transform:
    transforms = {
        "flip": tio.RandomFlip(axes=(0, 1, 2), p=p, copy=False),
        "blur": tio.RandomBlur(tuple(mm / FWHM_PER_SIGMA for mm in STRENGTHS.blur_fwhm_mm), p=p, copy=False),
        "noise": tio.RandomNoise(std=STRENGTHS.noise_sd, p=p, copy=False),
        "cutout": tio.Mask(_outside_a_box, p=p, copy=False),
        "crop": _RandomCrop(p=p, copy=False),
    }
    return tio.Compose([transforms[name] for name in names])


def _their_views(transform: tio.Transform, volumes: torch.Tensor) -> torch.Tensor:
    images = [tio.ScalarImage(tensor=volume, affine=VBM_GRID.affine) for volume in volumes]
    return torch.stack([transform(image).data for _ in range(2) for image in images])


def peer(card: Scorecard, _: Path) -> None:
    volumes = torch.rand(PEER_BATCH, 1, *VBM_GRID.shape)
    for label, (names, p) in SETS.items():
        theirs = _seconds(partial(_their_views, _torchio(names, p), volumes), 3)
        chosen = [augment.augmentation(name, DEFAULTS, 1.5) for name in names]
        ours = _seconds(partial(augment.augment, volumes, chosen, p, views=2), 6)
        each = f"{1e3 * ours / PEER_BATCH:.1f} against {1e3 * theirs / PEER_BATCH:.1f} ms a scan"
        card.target(f"{label}: times TorchIO's speed ({each})", theirs / ours, ">=", 5)


def step(card: Scorecard, scratch: Path) -> None:
    planted_store(scratch, 12, VBM_GRID.shape)
    for model, (voxel_mm, batch) in STEPS.items():
        for label, (names, p) in SETS.items():
            training = {"augment": names, "augment_probability": p}
            settings = {"model": model, "inputs": {"voxel_mm": voxel_mm}, "training": training}
            study = Study(
                scratch, Experiment.model_validate({"name": "m", "objective": "y-aware"} | settings)
            )
            views, whole = _views_and_step(study, np.resize(np.arange(12), batch))
            name = f"{model} at {voxel_mm or 1.5} mm, {label}: views' share of a step of {whole:.2f} s"
            card.target(name, views / whole, "<", 0.1)


def _views_and_step(study: Study, rows: np.ndarray) -> tuple[float, float]:
    fit = NetworkFit(study, study.runs[0], study.roles(study.runs[0]))
    network, inputs = fit.network(), torch.from_numpy(fit.read(rows))
    objective = Pretraining(network, study, fit.train).train()
    optimiser = Trainer(objective, fit.read, study.experiment.training, network.machine, 0).optimiser

    def one_step() -> None:
        with network.machine.autocast():
            objective(inputs, torch.from_numpy(rows)).backward()
        optimiser.step()
        optimiser.zero_grad()

    views = partial(objective.pretext.views, inputs.view(-1, *network.shape))
    return _seconds(views, 10), _seconds(one_step, 2)


def main() -> None:
    parts = {part.__name__: part for part in (peer, step)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    card = Scorecard()
    keep_freed_memory()  # as in training; both sides gain from it
    with tempfile.TemporaryDirectory() as scratch:
        for name in parser.parse_args().parts or parts:
            parts[name](card, Path(scratch))
    card.finish()


if __name__ == "__main__":
    main()
