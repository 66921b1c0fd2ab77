"""Saved models. They are JSON and plain arrays, so loading one runs no code of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from brainprep.learn.classical.models import Classical
from brainprep.learn.evaluation import brain_age
from brainprep.learn.experiment import Experiment, TrainingRun
from brainprep.learn.inputs.data import Data
from brainprep.learn.inputs.preparation import Preparation
from brainprep.learn.inputs.reading import batches, read_ahead
from brainprep.learn.inputs.target import Target
from brainprep.learn.layout import ModelFolder, caveats, read_card
from brainprep.learn.sections import is_own_code
from brainprep.learn.transfer import seen
from featurestore.errors import UsageError
from featurestore.files import atomic
from featurestore.manifest import Location, RecipeError, differences

MODEL, LINEAR, RANDOM = "model", "linear", "random"
SUPPORT = "support"
MIXED = "mixed"  # among a network's arrays if it predicts in mixed precision, as it was trained
IN_TRAINING = "id_in_training"
PREDICTION_VALUES = 2**26  # an SVM reads all its training scans for each batch, so batches are large


class Estimator(Protocol):
    """Each method takes prepared, flattened rows. `target.py` describes a prediction."""

    def predict(self, values: np.ndarray) -> np.ndarray: ...
    def embed(self, values: np.ndarray) -> np.ndarray: ...
    def gradient(self, values: np.ndarray) -> np.ndarray: ...
    def arrays(self) -> dict[str, np.ndarray]: ...


@dataclass(frozen=True)
class Fitted:
    """One run's estimator, with the preparation of its input."""

    preparation: Preparation
    estimator: Estimator

    def predict(self, data: Data, rows: np.ndarray) -> np.ndarray:
        return self.apply(self.estimator.predict, data, rows)

    def embed(self, data: Data, rows: np.ndarray, stride: int = 1) -> np.ndarray:
        """A network's last hidden features, or a classical model's prepared input; every `stride`th one."""
        return self.apply(lambda values: self.estimator.embed(values)[:, ::stride].copy(), data, rows)

    def apply(self, function: Callable[[np.ndarray], np.ndarray], data: Data, rows: np.ndarray) -> np.ndarray:
        """A function of the prepared rows, a batch at a time."""
        inputs = read_ahead(self.preparation.reader(data), batches(rows, data.width, PREDICTION_VALUES))
        return np.concatenate([function(values) for values in inputs])

    def save(self, folder: Path, kind: str) -> None:
        arrays: dict[str, Any] = {f"input/{name}": value for name, value in self.preparation.arrays().items()}
        with atomic(folder / f"{kind}.npz") as partial:
            np.savez(partial, allow_pickle=False, **arrays, **self.estimator.arrays())

    @classmethod
    def load(
        cls, folder: Path, kind: str, experiment: Experiment, target: Target, *, float32: bool = False
    ) -> Self:
        preparation, arrays = read_arrays(folder, kind)
        if float32:
            arrays.pop(MIXED, None)
        if kind == LINEAR or not experiment.is_network:
            return cls(preparation, Classical.from_arrays(arrays, folder / SUPPORT))
        from brainprep.learn.networks.supervised import Network

        return cls(preparation, Network.from_arrays(arrays, experiment, target))


def read_arrays(folder: Path, kind: str) -> tuple[Preparation, dict[str, np.ndarray]]:
    """What `Fitted.save` wrote: the preparation, and the estimator's arrays."""
    path = folder / f"{kind}.npz"
    try:
        with np.load(path, allow_pickle=False) as file:
            inputs = {name.removeprefix("input/"): file[name] for name in file if name.startswith("input/")}
            arrays = {name: file[name] for name in file if not name.startswith("input/")}
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise UsageError(f"{path} cannot be read ({error}).", "Copy the model's whole folder.") from error
    return Preparation.from_arrays(inputs), arrays


class Model:
    """A trained model. It predicts with the mixture of all its folds, seeds and members.

    A model built on a user's own module needs `module`, because a saved model is never trusted to name
    the code that will be imported.
    """

    def __init__(self, path: Location, *, module: str | None = None) -> None:
        self.folder = ModelFolder(Path(path))
        card = read_card(self.folder.path)
        self.experiment = Experiment.model_validate(card["experiment"])
        if "unusable" in card:
            raise UsageError(
                f"{self.experiment.name} no longer predicts. {card['unusable']}", "Train it again."
            )
        self.caveats = caveats(card)
        if is_own_code(self.experiment.model):
            if module is None:
                raise UsageError(
                    f"This model is built on the module '{self.experiment.model}'.",
                    "If you trust that code, name it with --module (for a prior, `objective.prior_module`).",
                )
            self.experiment = self.experiment.model_copy(update={"model": module})
        self.target = Target(card["target"], tuple(card["classes"]))
        self.recipes: dict[str, Any] = card["features"]
        self.simulated: bool = card["simulated"]
        self.predicts: bool = card["predicts"]
        self.age_bias: list[float] | None = card.get("age_bias")
        self.runs = [TrainingRun(**run) for run in card["runs"]]

    def predict(self, output: Location) -> pd.DataFrame:
        """One row for each scan of the store that passed QC for the model's features.

        `id_in_training` marks the people whom the model or its encoder saw, by id or by an identical scan,
        and their relatives. Their held-out predictions are those in the model's `predictions.parquet`.
        Only the others get a brain-age gap.
        """
        if not self.predicts:
            raise UsageError(
                f"{self.experiment.name} is an encoder without a probe, so it predicts nothing.",
                "Use it with `brainprep train --init` or `brainprep embed`.",
            )
        data = Data(output, self.experiment)
        if changes := list(differences(self.recipes, data.recipes)):
            raise RecipeError(
                f"These features were not made as the model's were (model -> store): {'; '.join(changes)}.",
                "Process the scans with the model's recipe, or train on this store.",
            )
        data.require_scans()
        rows = np.arange(len(data.scans))
        fits = (Fitted.load(self.folder.run(run), MODEL, self.experiment, self.target) for run in self.runs)
        prediction = self.target.mix([fitted.predict(data, rows) for fitted in fits])
        known = seen.recognised(data, seen.marks(data), seen.read_seen(self.folder.path))
        frame = pd.DataFrame(self.target.to_columns(prediction) | {IN_TRAINING: known}, data.scans.index)
        if self.target.is_age and (age := data.column("age")) is not None:
            frame = frame.assign(
                **brain_age.gaps(age.mask(known).to_numpy(float), prediction[:, 0], self.age_bias)
            )
        frame.attrs["notes"] = data.notes + self.caveats
        if self.simulated:
            frame.attrs["notes"].append("The model was trained on simulated scans.")
        return frame


def predict(model: Location, output: Location, *, module: str | None = None) -> pd.DataFrame:
    """Apply a saved model to a store. Return a row for each scan that passed QC, by `scan_id`.

    Parameters
    ----------
    model
        A model's folder.
    output
        A folder that holds a feature store.
    module
        The code of a model that is built on your own module.

    Examples
    --------
    >>> metrics = train("OUTPUT", Experiment(name="age", features="structures", split={"folds": 2}))
    >>> predict("OUTPUT/models/age", "OUTPUT")[["predicted", "id_in_training"]].shape
    (59, 2)
    """
    return Model(model, module=module).predict(output)


def holds_predictions(file: Path) -> bool:
    """Whether `brainprep predict` wrote the file."""
    try:
        return IN_TRAINING in pq.read_schema(file).names
    except (OSError, ValueError):
        return False
