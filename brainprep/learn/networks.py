"""Encoders: each turns a batch of inputs into one vector a scan. Heads and losses are the objective's."""

import hashlib
import inspect
import pkgutil
import runpy
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from brainprep.learn.layers import Conv3d, NormPool
from featurestore.errors import UsageError

Shape = tuple[int, ...]


def _unit(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [Conv3d(inputs, outputs, kernel, stride, kernel // 2), nn.BatchNorm3d(outputs)]


def _relu() -> nn.Module:
    return nn.ReLU(inplace=True)


def _averaged(*layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten())


def _stem() -> list[nn.Module]:
    return [Conv3d(1, 64, 7, 2, 3), NormPool(64, 3, 2, 1), _relu()]


def mlp(shape: Shape) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise([torch.Size(shape).numel(), 256, 128]):
        layers += [nn.Dropout(0.2), nn.Linear(inputs, outputs), nn.GELU()]
    return nn.Sequential(*layers)


def small_cnn(_: Shape) -> nn.Module:
    """For pooled volumes and small cohorts. It keeps a coarse grid, so it knows where a change lies."""
    layers = [layer for sizes in pairwise([1, 8, 16, 32]) for layer in (*_unit(*sizes, 3, 2), _relu())]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d((4, 5, 4)), nn.Flatten())


def alexnet(_: Shape) -> nn.Module:
    """The five-layer 3D AlexNet of Abrol et al. (2021)."""
    return nn.Sequential(
        Conv3d(1, 64, 5, 2), NormPool(64, 3, 3), _relu(),
        Conv3d(64, 128, 3), NormPool(128, 3, 3), _relu(),
        *_unit(128, 192, 3), _relu(),
        *_unit(192, 192, 3), _relu(),
        *_unit(192, 128, 3), _relu(),
        nn.AdaptiveMaxPool3d(1), nn.Flatten(),
    )  # fmt: skip


def sfcn(_: Shape) -> nn.Module:
    """The simple fully convolutional network of Peng et al. (2021)."""
    widths = pairwise([1, 32, 64, 128, 256, 256])
    layers = [layer for a, b in widths for layer in (Conv3d(a, b, 3, 1, 1), NormPool(b, 2, 2), _relu())]
    return nn.Sequential(*_averaged(*layers, *_unit(256, 64, 1), _relu()), nn.Dropout(0.5))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.body = nn.Sequential(*_unit(inputs, outputs, 3, stride), _relu(), *_unit(outputs, outputs, 3))
        self.shortcut = nn.Sequential(*(_unit(inputs, outputs, 1, stride) if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu_(self.body(x) + self.shortcut(x))


def resnet18(_: Shape) -> nn.Module:
    """He et al. (2016), with 3D filters."""
    widths = pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512])
    return _averaged(*_stem(), *(_Residual(*sizes) for sizes in widths))


class _Dense(nn.Module):
    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.BatchNorm3d(inputs), _relu(), *_unit(inputs, 4 * growth, 1), _relu(),
            Conv3d(4 * growth, growth, 3, padding=1),
        )  # fmt: skip

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.body(x)], 1)


def _densenet(blocks: Shape, growth: int) -> nn.Module:
    layers, width = _stem(), 64
    for number, depth in enumerate(blocks):
        if number:
            layers += [Conv3d(width, width // 2, 1), nn.AvgPool3d(2)]
            width //= 2
        layers += [_Dense(width + growth * i, growth) for i in range(depth)]
        width += growth * depth
        layers += [nn.BatchNorm3d(width), _relu()]
    return _averaged(*layers)


def densenet121(_: Shape) -> nn.Module:
    """Huang et al. (2017), with 3D filters."""
    return _densenet((6, 12, 24, 16), 32)


def tiny_densenet(_: Shape) -> nn.Module:
    """DenseNet121 without its third block, at half the growth rate (Dufumier, 2022, A.2)."""
    return _densenet((6, 12, 16), 16)


ENCODERS: dict[str, Callable[[Shape], nn.Module]] = {
    "mlp": mlp,
    "small-cnn": small_cnn,
    "alexnet": alexnet,
    "resnet18": resnet18,
    "densenet121": densenet121,
    "tiny-densenet": tiny_densenet,
    "sfcn": sfcn,
}


def build_encoder(model: str, shape: Shape) -> tuple[nn.Module, int]:
    """A new encoder for scans of `shape`, and the length of its vectors."""
    encoder = (ENCODERS.get(model) or _own(model))(shape)
    if not isinstance(encoder, nn.Module):
        raise UsageError(f"{model} gave a {type(encoder).__name__}, not a torch.nn.Module.")
    try:
        with torch.no_grad():
            vectors = encoder.eval()(torch.zeros(1, *shape))
    except RuntimeError as error:
        hint = "The volume may be too small for it: try a finer `voxel_mm`." if model in ENCODERS else ""
        raise UsageError(f"{model} cannot take an input of shape {shape} ({error}).", hint) from error
    if vectors.ndim != 2:
        raise UsageError(f"{model} must return (scans, features), not {tuple(vectors.shape)}.")
    return encoder, vectors.shape[1]


def source_checksum(model: str) -> str:
    """Of the file that defines a user's own module, so that editing it redoes the training."""
    file, _ = model.rsplit(":", 1)
    factory = _own(model)
    return hashlib.sha256(
        Path(file if file.endswith(".py") else inspect.getfile(factory)).read_bytes()
    ).hexdigest()


def _own(model: str) -> Callable[[Shape], nn.Module]:
    file, _, name = model.rpartition(":")
    try:
        factory = runpy.run_path(file)[name] if file.endswith(".py") else pkgutil.resolve_name(model)
    except (OSError, ImportError, KeyError, AttributeError, ValueError) as error:
        hint = "Name it as package.module:Name or path/to/file.py:Name."
        raise UsageError(f"The module '{model}' cannot be loaded ({error!r}).", hint) from error
    return factory
