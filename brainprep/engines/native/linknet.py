"""deepbet's LinkNet (Fisch et al., 2024), run from its weights.

The published TorchScript gives the same probabilities, but changes the memory layout at every normalisation.
"""

import warnings
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

STAGES = 4
EPSILON = 1e-5  # of its instance normalisation, which has no learnt scale or shift
_LAYOUT = torch.channels_last_3d


class LinkNet:
    def __init__(self, path: Path, device: torch.device) -> None:
        with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated
            state = torch.jit.load(path, map_location=device).state_dict()
        self.weights = {
            name.removesuffix(".weight"): weight.to(memory_format=_LAYOUT)
            for name, weight in state.items()
            if name.endswith(".weight")
        }
        self.last_bias = state["tp_conv2.bias"]  # normalisation cancels every other one

    def brain_probability(self, image: Tensor) -> Tensor:
        first = self._convolved("init.0", image[None, None].to(memory_format=_LAYOUT), stride=2)
        # Normalising keeps the order of a channel's values, so it can follow the pooling.
        levels = [_normalised(functional.max_pool3d(first, 3, 2, 1), like=first).relu_()]
        for stage in range(STAGES):
            halved = self._residual(f"down{stage}.block1", levels[-1], stride=2 if stage else 1)
            levels.append(self._residual(f"down{stage}.block2", halved))
        features = levels.pop()
        for stage in range(STAGES):
            narrow = self._activated(f"up{stage}.conv1.0", features)
            doubled = self._transposed(f"up{stage}.tp_conv.0", narrow, stride=2 if stage < STAGES - 1 else 1)
            features = self._activated(f"up{stage}.conv2.0", doubled) + levels.pop()
        features = self._activated("conv.0", self._transposed("tp_conv1.0", features, stride=2))
        return self._log_odds(features).sigmoid_()

    def _convolved(self, name: str, features: Tensor, stride: int = 1) -> Tensor:
        weight = self.weights[name]
        return functional.conv3d(features, weight, stride=stride, padding=weight.shape[-1] // 2)

    def _activated(self, name: str, features: Tensor, stride: int = 1) -> Tensor:
        return _normalised(self._convolved(name, features, stride)).relu_()

    def _transposed(self, name: str, features: Tensor, stride: int) -> Tensor:
        return _normalised(
            functional.conv_transpose3d(features, self.weights[name], None, stride, 1, stride - 1)
        ).relu_()

    def _residual(self, block: str, features: Tensor, stride: int = 1) -> Tensor:
        inner = self._activated(f"{block}.double_conv.0", features, stride)
        if stride > 1:
            features = _normalised(self._convolved(f"{block}.downsample.0", features, stride))
        return _normalised(self._convolved(f"{block}.double_conv.3", inner)).add_(features).relu_()

    def _log_odds(self, features: Tensor) -> Tensor:
        """The last layer makes eight voxels of each. Only the difference of its two classes counts."""
        weight, (x, y, z) = self.weights["tp_conv2"], features.shape[2:]
        corners = features[0].movedim(0, -1) @ (weight[:, 1] - weight[:, 0]).flatten(1)
        odds = corners.view(x, y, z, 2, 2, 2).permute(0, 3, 1, 4, 2, 5).reshape(2 * x, 2 * y, 2 * z)
        return odds.add_(self.last_bias[1] - self.last_bias[0])


def _normalised(features: Tensor, like: Tensor | None = None) -> Tensor:
    """Each channel less its mean and over its standard deviation, or those of `like`."""
    features = features.contiguous(memory_format=_LAYOUT)
    planes = (features if like is None else like)[0].movedim(0, -1).flatten(1, 2)
    count = planes.shape[0] * planes.shape[1]
    mean = planes.sum(0).double().sum(0) / count
    variance = planes.square().sum(0).double().sum(0) / count - mean**2
    scale = (variance + EPSILON).rsqrt()
    rows = features[0].movedim(0, -1).flatten(2)  # long rows let few channels fill the processor's vectors
    repeats = features.shape[-1]
    rows.sub_(mean.float().repeat(repeats)).mul_(scale.float().repeat(repeats))
    return features
