"""2D networks on axial slices (Dufumier, 2022, table 3.3).

Their layers have the names of timm's, so that its ImageNet weights load. timm itself needs torchvision,
whose build must match PyTorch's exactly.
"""

from collections import OrderedDict
from itertools import pairwise
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from brainprep.learn.networks.layers import Norm, PlainConv2d
from featurestore.errors import UsageError

CENTRAL_SHARE = 70 / 121  # of the axial slices: the thesis's 70 on the VBM grid
_GROWTH = 32


class SliceEncoder(nn.Module):
    """A scan's features are the mean of its central slices'."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, x: Tensor) -> Tensor:
        return self.of_slices(x).mean(1)

    def of_slices(self, x: Tensor) -> Tensor:
        """From (scans, 1, x, y, z) to (scans, slices, features). Grey is given as three equal colours."""
        count = max(1, round(x.shape[-1] * CENTRAL_SHARE))
        central = x.narrow(-1, (x.shape[-1] - count) // 2, count)
        images = central.movedim(-1, 1).flatten(0, 1).expand(-1, 3, -1, -1)
        return self.backbone(images).mean((2, 3)).unflatten(0, (len(x), count))

    def load_imagenet(self, file: Path) -> None:
        try:
            saved = load_file(file)
            kept = {
                name: value for name, value in saved.items() if not name.startswith(("fc.", "classifier."))
            }
            self.backbone.load_state_dict(kept)
        except (RuntimeError, SafetensorError) as error:
            hint = "resnet18-2d takes a ResNet18's, and densenet121-2d a DenseNet121's."
            raise UsageError(f"{file} does not hold this network's weights.", hint) from error


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return PlainConv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


class _BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.conv1, self.bn1 = _conv(inputs, outputs, 3, stride), Norm(outputs)
        self.conv2, self.bn2 = _conv(outputs, outputs, 3), Norm(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([_conv(inputs, outputs, 1, stride), Norm(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18() -> nn.Module:
    network = _named(conv1=_conv(3, 64, 7, 2), bn1=Norm(64), relu=nn.ReLU(), pool=nn.MaxPool2d(3, 2, 1))
    for number, (inputs, outputs) in enumerate(pairwise([64, 64, 128, 256, 512]), 1):
        blocks = nn.Sequential(_BasicBlock(inputs, outputs), _BasicBlock(outputs, outputs))
        network.add_module(f"layer{number}", blocks)
    return network


class _DenseLayer(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = Norm(inputs), _conv(inputs, 4 * _GROWTH, 1)
        self.norm2, self.conv2 = Norm(4 * _GROWTH), _conv(4 * _GROWTH, _GROWTH, 3)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.conv2(self.norm2(self.conv1(self.norm1(x).relu())).relu())], 1)


def densenet121() -> nn.Module:
    layers = {
        "conv0": _conv(3, 64, 7, 2),
        "norm0": Norm(64),
        "relu": nn.ReLU(),
        "pool": nn.MaxPool2d(3, 2, 1),
    }
    width = 64
    for number, depth in enumerate((6, 12, 24, 16), 1):
        if number > 1:
            layers[f"transition{number - 1}"] = _named(
                norm=Norm(width), relu=nn.ReLU(), conv=_conv(width, width // 2, 1), pool=nn.AvgPool2d(2)
            )
            width //= 2
        block = {f"denselayer{i + 1}": _DenseLayer(width + _GROWTH * i) for i in range(depth)}
        layers[f"denseblock{number}"] = _named(**block)
        width += _GROWTH * depth
    return _named(features=_named(**layers, norm5=Norm(width)), relu=nn.ReLU())
