"""Concrete dropout (Gal et al., 2017): dropout whose rates are learnt, and which stays on for prediction."""

import math

import torch
from torch import Tensor, nn

TEMPERATURE = 0.1
FIRST_RATE = 0.1
PRIOR_LENGTH_SCALE = 1e-2


class ConcreteDropout(nn.Module):
    """Drops whole input channels of a linear or convolutional `layer`.

    Outside training it is off, unless `sampling`; a sample then uses one mask for the whole batch, so a
    scan's prediction does not depend on the scans beside it.
    """

    def __init__(self, layer: nn.Linear | nn.Conv3d) -> None:
        super().__init__()
        self.layer = layer
        self.logit = nn.Parameter(torch.tensor(math.log(FIRST_RATE / (1 - FIRST_RATE))))
        self.sampling = False

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training or self.sampling):
            return self.layer(x)
        channels = (x.shape[1], 1, 1, 1) if isinstance(self.layer, nn.Conv3d) else x.shape[1:]
        noise = torch.rand(len(x) if self.training else 1, *channels, device=x.device).logit(1e-6)
        kept = torch.sigmoid(-(self.logit + noise) / TEMPERATURE) / torch.sigmoid(-self.logit)
        return self.layer(x * kept.to(x.dtype))

    def divergence(self) -> Tensor:
        """The KL divergence from the prior, up to a constant: a weight term, less the mask's entropy."""
        rate = self.logit.sigmoid()
        entropy = nn.functional.binary_cross_entropy_with_logits(self.logit, rate)
        weights = self.layer.weight
        return PRIOR_LENGTH_SCALE**2 * weights.square().sum() / (2 * (1 - rate)) - weights.shape[1] * entropy


def add_concrete_dropout(module: nn.Module) -> None:
    """Wrap each layer that has several input channels, and take out dropout of fixed rate."""
    for name, child in module.named_children():
        if isinstance(child, nn.Linear | nn.Conv3d) and child.weight.shape[1] > 1:
            setattr(module, name, ConcreteDropout(child))
        elif isinstance(child, nn.Dropout):
            setattr(module, name, nn.Identity())
        else:
            add_concrete_dropout(child)


def concrete_layers(module: nn.Module) -> list[ConcreteDropout]:
    return [layer for layer in module.modules() if isinstance(layer, ConcreteDropout)]
