"""What every objective is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainprep.learn.networks.devices import Machine
from brainprep.learn.networks.encoders import Shape
from brainprep.learn.networks.layers import Norm
from brainprep.learn.pretraining.settings import Objective

_PROJECTION_HIDDEN = 512


@dataclass(frozen=True)
class Context:
    """`augment` makes `views` of a batch. `similarity` is the kernel between rows of the cohort, if any."""

    settings: Objective
    encoder: nn.Module
    shape: Shape
    width: int
    machine: Machine
    augment: Callable[..., Tensor]
    similarity: Callable[[Tensor], Tensor] | None = None


class Step(NamedTuple):
    """What an objective returns for a batch.

    Parameters
    ----------
    loss
        A scalar.
    features
        The encoder's, of this process's scans: (views, scans, values).
    points
        Unit vectors of the whole batch, which debiasing reads: (views, scans, values).

    Examples
    --------
    >>> features = torch.ones(2, 8, 16)
    >>> Step(features.square().mean(), features).loss
    tensor(1.)
    """

    loss: Tensor
    features: Tensor
    points: Tensor | None = None


class Pretext(nn.Module):
    """An objective. `forward(inputs, rows)` takes this process's scans and the whole batch's rows.

    Parameters
    ----------
    context
        The settings, the encoder to train, the `width` of its features, and the augmentations.

    Examples
    --------
    >>> class Agree(Pretext):
    ...     def forward(self, inputs, rows):
    ...         features = self.encoder(self.views(inputs))
    ...         first, second = self.points(features)
    ...         return Step((first - second).square().mean(), features.unflatten(0, (2, -1)))
    """

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context, self.settings, self.encoder = context, context.settings, context.encoder

    def views(self, inputs: Tensor, count: int = 2) -> Tensor:
        """All views of the batch, one view after another."""
        return self.context.augment(inputs, views=count)

    def points(self, vectors: Tensor, count: int = 2) -> Tensor:
        """From the vectors of `views` to the unit vectors (views, scans, values) of all processes."""
        own = functional.normalize(vectors.float()).unflatten(0, (count, -1))
        return self.context.machine.gather(own.transpose(0, 1)).transpose(0, 1)

    def exact(self) -> torch.autocast:
        """Losses are in float32 at any precision: bfloat16 would blur similarities by a hundredth."""
        return torch.autocast(self.context.machine.device.type, enabled=False)


def projection_head(inputs: int, outputs: int) -> nn.Module:
    """Two layers, which pre-training discards. With no outputs, the loss acts on the features themselves."""
    if not outputs:
        return nn.Identity()
    hidden = _PROJECTION_HIDDEN
    return nn.Sequential(
        nn.Linear(inputs, hidden, bias=False), Norm(hidden), nn.ReLU(), nn.Linear(hidden, outputs)
    )
