"""Networks that predict a target: the head, the supervised objective, and prediction."""

from collections import OrderedDict
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from brainprep.learn.augment import augment
from brainprep.learn.data import Reader, batches
from brainprep.learn.devices import Machine
from brainprep.learn.dropout import add_concrete_dropout, concrete_layers
from brainprep.learn.experiment import Experiment, Run
from brainprep.learn.loop import History, Trainer
from brainprep.learn.networks import Shape, build_encoder
from brainprep.learn.study import Study
from brainprep.learn.target import Target
from featurestore.errors import UsageError

LEAST_VARIANCE = 1e-4  # of the Gaussian head, as a share of the target's
_INFERENCE_VALUES = 2**22


class Network:
    """An encoder and a linear head. In regression it predicts (target - `offset`) / `unit`."""

    def __init__(
        self, experiment: Experiment, target: Target, shape: Shape, offset: float, unit: float
    ) -> None:
        self.experiment, self.target, self.shape, self.offset, self.unit = (
            experiment,
            target,
            shape,
            offset,
            unit,
        )
        self.machine = Machine.find(experiment.training.precision)
        encoder, width = build_encoder(experiment.model, shape)
        head = nn.Linear(width, len(target.classes) or 1 + experiment.gaussian)
        self.module = nn.Sequential(OrderedDict(encoder=encoder, head=head))
        if experiment.mc_dropout:
            add_concrete_dropout(self.module)
        self.module.to(self.machine.device).eval()

    def outputs(self, inputs: Tensor) -> Tensor:
        """The head is in float32 at any precision: bfloat16 would round ages to months."""
        vectors = self.module[0](inputs.view(-1, *self.shape))
        with torch.autocast(inputs.device.type, enabled=False):
            return self.module[1](vectors.float())

    def predict(self, values: np.ndarray) -> np.ndarray:
        """With MC dropout, the mixture of that many samples of the network."""
        return np.concatenate([self._predict(inputs) for inputs in self._batches(values)])

    @torch.no_grad()
    def embed(self, values: np.ndarray) -> np.ndarray:
        vectors = [self.module[0](inputs.view(-1, *self.shape)) for inputs in self._batches(values)]
        return torch.cat(vectors).cpu().numpy()

    def gradient(self, values: np.ndarray) -> np.ndarray:
        """Of the estimate, or of the predicted class's logit over the mean logit."""
        gradients: list[Tensor] = []
        for inputs in self._batches(values):
            outputs = self.outputs(inputs.requires_grad_())
            scores = outputs.amax(1) - outputs.mean(1) if self.target.classes else outputs[:, 0] * self.unit
            gradients += torch.autograd.grad(scores.sum(), inputs)
        return torch.cat(gradients).cpu().numpy()

    def arrays(self) -> dict[str, np.ndarray]:
        weights = {
            f"state/{name}": value.cpu().contiguous().numpy()
            for name, value in self.module.state_dict().items()
        }
        return weights | {"shape": np.array(self.shape), "target": np.array([self.offset, self.unit])}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], experiment: Experiment, target: Target) -> Self:
        network = cls(experiment, target, tuple(arrays["shape"].tolist()), *arrays["target"].tolist())
        state = {
            name[6:]: torch.from_numpy(value) for name, value in arrays.items() if name.startswith("state/")
        }
        try:
            network.module.load_state_dict(state)
        except RuntimeError as error:
            raise UsageError(f"The weights do not fit {experiment.model}: {error}") from error
        return network

    def _batches(self, values: np.ndarray) -> list[Tensor]:
        parts = batches(np.arange(len(values)), values.shape[1], _INFERENCE_VALUES)
        return [torch.from_numpy(values[part]).to(self.machine.device) for part in parts]

    @torch.no_grad()
    def _predict(self, inputs: Tensor) -> np.ndarray:
        layers, samples = concrete_layers(self.module), []
        for layer in layers:
            layer.sampling = True
        with torch.random.fork_rng([inputs.device] if inputs.is_cuda else []):
            torch.manual_seed(0)
            for _ in range(self.experiment.mc_dropout or 1):
                samples.append(self._decoded(self.outputs(inputs).cpu().double()).numpy())
        for layer in layers:
            layer.sampling = False
        return self.target.mix(samples)

    def _decoded(self, outputs: Tensor) -> Tensor:
        if self.target.classes:
            return outputs.softmax(1)
        mean = outputs[:, 0] * self.unit + self.offset
        variance = _variance(outputs) * self.unit**2 if self.experiment.gaussian else torch.zeros_like(mean)
        return torch.stack([mean, variance], 1)


def _variance(outputs: Tensor) -> Tensor:
    return functional.softplus(outputs[:, 1]) + LEAST_VARIANCE


class Supervised(nn.Module):
    """Cross-entropy, absolute error or, with a Gaussian head, the negative log-likelihood."""

    def __init__(self, network: Network, y: np.ndarray, training_scans: int, voxel_mm: float) -> None:
        super().__init__()
        self.network, self.module = network, network.module
        self.training_scans, self.voxel_mm = training_scans, voxel_mm
        self.y = torch.tensor(
            (y - network.offset) / network.unit, dtype=torch.float32, device=network.machine.device
        )
        self.concrete = concrete_layers(network.module)

    def forward(self, inputs: Tensor, rows: Tensor) -> Tensor:
        if not self.training:
            return self._misfit(self.network.outputs(inputs), self.y[rows])
        settings = self.network.experiment.training
        inputs = augment(
            inputs.view(-1, *self.network.shape),
            settings.augment,
            self.voxel_mm,
            settings.augment_probability,
        )
        divergence = sum(layer.divergence() for layer in self.concrete) / self.training_scans
        return self._misfit(self.network.outputs(inputs), self.y[rows]) + divergence

    def _misfit(self, outputs: Tensor, y: Tensor) -> Tensor:
        if self.network.target.classes:
            return functional.cross_entropy(outputs, y.long())
        if self.network.experiment.gaussian:
            return functional.gaussian_nll_loss(outputs[:, 0], y, _variance(outputs))
        return functional.l1_loss(outputs[:, 0], y)


def fit_network(
    study: Study, run: Run, roles: np.ndarray, read: Reader, checkpoint: Path
) -> tuple[Network, History]:
    experiment, data = study.experiment, study.data
    train, validation = np.flatnonzero(roles == "train"), np.flatnonzero(roles == "validation")
    seed = int(np.random.default_rng([run.fold, run.seed, run.member]).integers(2**62))
    torch.manual_seed(seed)
    offset, unit = (0, 1) if study.target.classes else (study.y[train].mean(), study.y[train].std())
    shape = (read(train[:1]).shape[1],) if experiment.model == "mlp" else data.shape
    network = Network(experiment, study.target, shape, float(offset), float(unit))
    objective = Supervised(network, study.y, len(train), float(data.grid.spacing_mm[0]) if data.grid else 1)
    trainer = Trainer(objective, read, experiment.training, network.machine, seed)
    return network, trainer.fit(train, validation, checkpoint, experiment.resources.checkpoint_seconds)
