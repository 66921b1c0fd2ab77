"""The one training loop. What is learnt is up to the objective.

An objective is a module whose `forward(inputs, rows)` returns the mean loss of a batch; `rows` are the
scans' positions in the cohort, by which it looks up whatever it needs besides the image.
"""

import copy
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from brainprep.learn.history import EpochRecords, write_history
from brainprep.learn.inputs.reading import Reader, read_ahead
from brainprep.learn.networks.devices import Machine
from brainprep.learn.sections import Training
from featurestore.errors import BrainprepError, UsageError
from featurestore.files import atomic

STEP_EPOCHS, STEP_FACTOR = 10, 0.9
WARM_UP_SHARE = 0.05
STATISTICS_SCANS = 64
_BATCHES_AHEAD = 2
EpochScorer = Callable[[EpochRecords], dict[str, float]]
log = logging.getLogger("brainprep.learn")


class Trainer:
    """Every random draw of an epoch follows from `seed` and its number, so a resumed fit is the same fit."""

    def __init__(
        self, objective: nn.Module, read: Reader, settings: Training, machine: Machine, seed: int
    ) -> None:
        self.objective = objective.to(machine.device)
        self.read, self.settings, self.machine, self.seed = read, settings, machine, seed
        self.optimiser = _optimiser(objective, settings)
        self.scaler = torch.amp.GradScaler(machine.device.type, enabled=machine.half == torch.float16)
        self.history: EpochRecords = []
        self._best: dict[str, Tensor] = {}
        self._seconds_waiting = 0.0

    def fit(
        self,
        train: np.ndarray,
        validation: np.ndarray,
        checkpoint: Path,
        every_seconds: float,
        history_file: Path | None = None,
        measure: EpochScorer | None = None,
    ) -> EpochRecords:
        """Leave the objective at its best epoch on `validation`, or at the last if that is empty.

        `measure` adds scores to each epoch's record. Where training could be continued, `checkpoint` is left
        at the last epoch.
        """
        shared, writes = self.machine.share(self.objective), self.machine.rank == 0
        if checkpoint.exists():  # only now, since the first process may have had to put it there
            self._resume(checkpoint)
        saved = time.monotonic()
        if writes and history_file:
            write_history(history_file, self.history)
        while not self._finished():
            self._epoch(shared, train, validation, measure)
            if writes and history_file:
                write_history(history_file, self.history)
            if writes and time.monotonic() - saved >= every_seconds:
                self._log_epoch()
                self._save(checkpoint)
                saved = time.monotonic()
        if writes and self.settings.can_continue:
            self._save(checkpoint)
        if self._best:
            self.objective.load_state_dict(self._best)
        self.objective.eval()
        return self.history

    def _epoch(
        self,
        shared: nn.Module,
        train: np.ndarray,
        validation: np.ndarray,
        measure: EpochScorer | None,
    ) -> None:
        """The recorded learning rate is that of the middle of the epoch."""
        started, self._seconds_waiting = time.monotonic(), 0.0
        rate = learning_rate(self.settings, len(self.history) + 0.5)
        record = {"train": self._train_epoch(shared, train), "learning_rate": rate}
        self.history.append(record)
        weights = l1_norm(self.objective).item()  # the last step shows in no loss
        if not math.isfinite(record["train"] + weights):
            raise BrainprepError(
                f"The loss diverged in epoch {len(self.history)}.", "Lower the learning rate."
            )
        self.objective.eval()
        if len(validation) and len(self.history) > self.settings.burn_in:
            record["validation"] = self._validate(validation)
            if not self._epochs_since_best():
                self._best = copy.deepcopy(self.objective.state_dict())
        if measure:
            record |= {name: float(value) for name, value in measure(self.history).items()}
        seconds = time.monotonic() - started
        record |= {"seconds": round(seconds, 3), "waiting_share": round(self._seconds_waiting / seconds, 3)}

    def _finished(self) -> bool:
        patience = self.settings.patience or math.inf
        return len(self.history) >= self.settings.epochs or self._epochs_since_best() >= patience

    def _epochs_since_best(self) -> int:
        losses = [epoch["validation"] for epoch in self.history if "validation" in epoch]
        return len(losses) - 1 - int(np.nan_to_num(losses, nan=np.inf).argmin()) if losses else 0

    def _train_epoch(self, shared: nn.Module, rows: np.ndarray) -> float:
        epoch, machine = len(self.history), self.machine
        rng = np.random.default_rng([self.seed, epoch])
        count = min(math.ceil(len(rows) / self.settings.batch_size), len(rows) // 2)  # normalising takes two
        steps = np.array_split(rng.permutation(rows), count)
        if len(steps[-1]) < machine.processes:
            raise UsageError(f"{machine.processes} processes cannot share a batch of {len(steps[-1])} scans.")
        torch.manual_seed(int(rng.integers(2**62)) + machine.rank)
        shared.train()
        total = torch.zeros((), device=machine.device)
        for number, (inputs, own) in enumerate(self._loaded(steps)):
            for group in self.optimiser.param_groups:
                group["lr"] = learning_rate(self.settings, epoch + (number + 0.5) / count)
            with machine.autocast():
                loss = shared(inputs, own)
            if self.settings.l1:
                loss = loss + self.settings.l1 * l1_norm(self.objective)
            self.scaler.scale(loss * (len(own) * machine.processes / len(steps[number]))).backward()
            self.scaler.step(self.optimiser)
            self.scaler.update()
            self.optimiser.zero_grad()
            total += loss.detach() * len(own)
        if self.settings.recomputes_batch_norm:
            with machine.autocast():
                first = steps[: math.ceil(STATISTICS_SCANS / self.settings.batch_size)]
                measure_statistics(self.objective, self._loaded(first))
        return machine.total(total) / len(rows)

    @torch.no_grad()
    def _validate(self, rows: np.ndarray) -> float:
        self.machine.broadcast_buffers(self.objective)
        total = torch.zeros((), device=self.machine.device)
        for inputs, own in self._loaded(
            np.array_split(rows, math.ceil(len(rows) / self.settings.batch_size))
        ):
            with self.machine.autocast():
                total += self.objective(inputs, own) * len(own)
        return self.machine.total(total) / len(rows)

    def _loaded(self, steps: list[np.ndarray]) -> Iterator[tuple[Tensor, Tensor]]:
        """This process's part of each batch, read ahead."""
        machine = self.machine
        parts = [part for rows in steps if len(part := rows[machine.rank :: machine.processes].copy())]

        def load(rows: np.ndarray) -> Tensor:
            inputs = torch.from_numpy(self.read(rows))
            return inputs.pin_memory() if machine.device.type == "cuda" else inputs

        asked = time.monotonic()
        for rows, loaded in zip(parts, read_ahead(load, parts, _BATCHES_AHEAD), strict=True):
            self._seconds_waiting += time.monotonic() - asked
            yield loaded.to(machine.device, non_blocking=True), torch.from_numpy(rows).to(machine.device)
            asked = time.monotonic()

    def _stateful(self) -> dict[str, Any]:
        return {"objective": self.objective, "optimiser": self.optimiser, "scaler": self.scaler}

    def _save(self, path: Path) -> None:
        state = {name: part.state_dict() for name, part in self._stateful().items()}
        with atomic(path) as partial, partial.open("wb") as file:  # given a path, torch would record it
            torch.save(state | {"history": self.history, "best": self._best}, file)

    def _log_epoch(self) -> None:
        record = self.history[-1]
        log.info(
            "Epoch %d of %d: loss %.4g; %.3g s, %.0f %% of it waiting for data",
            len(self.history),
            self.settings.epochs,
            record["train"],
            record["seconds"],
            100 * record["waiting_share"],
        )

    def _resume(self, checkpoint: Path) -> None:
        state = torch.load(checkpoint, self.machine.device, weights_only=True)
        for name, part in self._stateful().items():
            if state[name]:  # a scaler that was off saved nothing
                part.load_state_dict(state[name])
        self.history, self._best = state["history"], state["best"]
        log.info("Resuming after epoch %d", len(self.history))


@torch.no_grad()
def measure_statistics(module: nn.Module, batches: Iterable[tuple[Tensor, ...]]) -> None:
    """Measure batch normalisation's statistics anew (Wu and Johnson, 2021). `module` is in training mode.

    Running means lag behind the weights. Brains differ little relative to their mean, so that lag alone can
    put predictions decades off.
    """
    momenta = {layer: layer.momentum for layer in module.modules() if isinstance(layer, _BatchNorm)}
    if not momenta:
        return
    for number, batch in enumerate(batches, 1):
        for layer in momenta:
            layer.momentum = 1 / number
        module(*batch)
    for layer, momentum in momenta.items():
        layer.momentum = momentum


def l1_norm(module: nn.Module) -> Tensor:
    """Of every parameter that is learnt (Fedorov et al., 2019, equation 5)."""
    return torch.stack([p.abs().sum() for p in module.parameters() if p.requires_grad]).sum()


def learning_rate(settings: Training, epoch: float) -> float:
    """The rate at a point in training, counted in epochs."""
    done = epoch / settings.epochs
    factors = {
        "constant": 1,
        "step": STEP_FACTOR ** (epoch // STEP_EPOCHS),
        "cosine": min(1, done / WARM_UP_SHARE) * (1 + math.cos(math.pi * done)) / 2,
    }
    return float(settings.learning_rate * factors[settings.schedule])


def _optimiser(objective: nn.Module, settings: Training) -> torch.optim.Optimizer:
    """Weight decay does not apply to biases, normalisation and dropout rates."""
    parameters = [p for p in objective.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0},
    ]
    if settings.optimiser == "sgd":
        return torch.optim.SGD(groups, settings.learning_rate, momentum=0.9)
    adam = torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam
    return adam(groups, settings.learning_rate, amsgrad=settings.optimiser == "amsgrad", fused=True)
