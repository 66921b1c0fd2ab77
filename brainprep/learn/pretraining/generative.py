"""Objectives that restore the input through a decoder."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainprep.learn.classical.search import Solution
from brainprep.learn.networks.encoders import MLP_HIDDEN, UNET_WIDTHS, Shape, unet_level
from brainprep.learn.networks.layers import Conv3d, Norm, PlainConv3d
from brainprep.learn.pretraining import losses
from brainprep.learn.pretraining.base import Context, Pretext, Step
from brainprep.learn.pretraining.damage import damaged

_DECODER_WIDTHS = (64, 32, 16, 8)
_LOG_VARIANCE_LIMIT = 15


def _flat_decoder(latent: int, shape: Shape) -> nn.Module:
    widths = [latent, *reversed(MLP_HIDDEN)]
    hidden = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.GELU())]
    return nn.Sequential(*hidden, nn.Linear(widths[-1], math.prod(shape)), nn.Unflatten(1, shape))


def _volume_decoder(latent: int, shape: Shape) -> nn.Module:
    """From a sixteenth of the volume's sides, doubling them by nearest neighbours at each step."""
    start, *grids = (
        tuple(math.ceil(side / 2**halvings) for side in shape[1:])
        for halvings in range(len(_DECODER_WIDTHS), -1, -1)
    )
    first = (_DECODER_WIDTHS[0], *start)
    layers: list[nn.Module] = [nn.Linear(latent, math.prod(first)), nn.Unflatten(1, first)]
    for grid, (inputs, outputs) in zip(grids, pairwise([*_DECODER_WIDTHS, 1]), strict=True):
        layers += [Norm(inputs), nn.ReLU(), nn.Upsample(grid), PlainConv3d(inputs, outputs, 3, padding=1)]
    return nn.Sequential(*layers)


class Vae(Pretext):
    """The beta-VAE (Higgins et al., 2017). The encoder's features give the posterior's mean and variance."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.posterior = nn.Linear(context.width, 2 * self.settings.latent)
        decoder = _volume_decoder if len(context.shape) == 4 else _flat_decoder
        self.decoder = decoder(self.settings.latent, context.shape)

    def mean_layer(self) -> Solution:
        """From the encoder's features to the posterior's mean."""
        weight, bias = (own.detach().cpu().numpy() for own in (self.posterior.weight, self.posterior.bias))
        return Solution(weight[: self.settings.latent].T.copy(), bias[: self.settings.latent])

    def forward(self, inputs: Tensor, rows: Tensor) -> Step:
        features = self.encoder(self.context.augment(inputs))
        mean, log_variance = self.posterior(features).float().chunk(2, 1)
        log_variance = log_variance.clamp(-_LOG_VARIANCE_LIMIT, _LOG_VARIANCE_LIMIT)
        restored = self.decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp()).float()
        return Step(losses.beta_vae(inputs, restored, mean, log_variance, self.settings.beta), features[None])


class Genesis(Pretext):
    """Models Genesis (Zhou et al., 2021): a U-Net restores a corrupted volume, by mean squared error."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.rising = nn.ModuleList(unet_level(a + b, b) for a, b in pairwise(reversed(UNET_WIDTHS)))
        self.restore = Conv3d(UNET_WIDTHS[0], 1, 1)

    def forward(self, inputs: Tensor, rows: Tensor) -> Step:
        inputs, skips = self.context.augment(inputs), []
        x = damaged(inputs)
        for level in list(self.encoder.children())[: len(UNET_WIDTHS)]:
            skips.append(x := level(x))
        features = skips.pop().mean((2, 3, 4))
        for level, skip in zip(self.rising, reversed(skips), strict=True):
            x = level(torch.cat([functional.interpolate(x, skip.shape[2:]), skip], 1))
        return Step(functional.mse_loss(self.restore(x).float(), inputs), features[None])
