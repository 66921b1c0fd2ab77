"""Save the losses and gradients of two steps of each objective: `two_processes.py TABLE VOLUMES FILE`.

It is run alone and under torchrun. Each process draws its own random numbers, so here they are taken out:
views and damage follow from the scan, and dropout and the VAE's sampling are off. ReLU is made smooth:
at its kink, rounding alone would change a gradient. One process also normalises by the sums that several
use, since torch's own float32 kernel can be a percent off in gradient.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from brainprep.learn import Experiment
from brainprep.learn.inputs.study import Study
from brainprep.learn.network_fit import NetworkFit
from brainprep.learn.networks.layers import Norm
from brainprep.learn.pretraining import base, generative

ON_TABLES = [
    {"name": "simclr"},
    {"name": "y-aware", "auxiliary": "age,sex", "debias": 1},
    {"name": "supcon"},
    {"name": "decoupled-uniformity", "views": 3},
    {"name": "kernel-decoupled-uniformity"},
    {"name": "supervised"},
    {"name": "simclr-age"},
    {"name": "byol", "debias": 1},
    {"name": "moco"},
    {"name": "vae"},
]
ON_VOLUMES = [
    ("y-aware", "small-cnn"),
    ("dim-jsd", "small-cnn"),
    ("dim-nce", "small-cnn"),
    ("genesis", "unet"),
]


def fixed_views(_, inputs, count=2):
    return torch.cat([inputs + 0.3 * torch.sin(inputs * (3 + view)) for view in range(count)])


def steps(output, checkpoint, **settings):
    """13 and 12 scans, so that the processes' shares differ."""
    training = {"epochs": 1, "batch_size": 13, "optimiser": "sgd", "l1": 1e-5, "precision": "float32"}
    study = Study(output, Experiment(name="steps", training=training, **settings))
    roles, gradients = np.where(np.arange(len(study.y)) < 25, "train", "unused"), []

    def record(optimiser, *_):
        parameters = [p for group in optimiser.param_groups for p in group["params"]]
        gradients.append(torch.cat([p.grad.flatten() for p in parameters]))

    with register_optimizer_step_pre_hook(record):
        _, history = NetworkFit(study, study.runs[0], roles).fit(checkpoint)
    return history[0]["train"], torch.stack(gradients)


def main(table, volumes, file):
    base.Pretext.views, generative.damaged = fixed_views, torch.sin
    torch.nn.Dropout.forward, torch.randn_like = lambda _, x: x, torch.zeros_like
    torch.nn.ReLU.forward = lambda _, x: torch.nn.functional.gelu(x)
    Norm.total = staticmethod(lambda alone: alone)
    none = Path(file).with_suffix(".checkpoint")
    results = {o["name"]: steps(table, none, features="regions", objective=o) for o in ON_TABLES}
    for name, model in ON_VOLUMES:
        results[f"{name} on volumes"] = steps(
            volumes, none, objective=name, model=model, inputs={"scaling": "global"}
        )
    if not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0:
        torch.save(results, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
