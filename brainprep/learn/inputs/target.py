"""What is predicted, and the layout of predictions.

A prediction is one row a scan: `[mean, variance]` for regression, where a variance of 0 stands for a model
that gives none, and the probability of each class for classification.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from brainprep.learn.experiment import Experiment
from brainprep.learn.inputs.labels import as_labels
from featurestore.errors import UsageError

MOST_CLASSES = 500
_IMPLIED_TASKS = {"ridge": "regression", "logistic": "classification"}


@dataclass(frozen=True)
class Target:
    """`classes` is empty for regression."""

    name: str
    classes: tuple[str, ...] = ()

    @classmethod
    def of(cls, column: pd.Series, experiment: Experiment) -> Self:
        """Numbers with more than two values are regressed, unless the task or the model says otherwise."""
        name, known = str(column.name), column[as_labels(column) != ""]
        numbers = pd.to_numeric(known, errors="coerce").astype(float)
        implied = _IMPLIED_TASKS.get(experiment.model)
        continuous = numbers.nunique() > 2 and name.lower() != experiment.site_column.lower()
        task = experiment.task or implied or ("regression" if continuous else "classification")
        if implied not in (None, task):
            raise UsageError(f"{experiment.model} is a model for {implied}, not for {task}.")
        if task == "regression":
            if len(wrong := known[~np.isfinite(numbers)]):
                raise UsageError(
                    f"The {name} of {wrong.index[0]} is '{wrong.iloc[0]}', which is not a number.",
                    "Correct it or, if these are classes, use logistic or `task: classification`.",
                )
            return cls(name)
        classes = np.unique(as_labels(known)).tolist()
        if experiment.gaussian:
            raise UsageError(f"A Gaussian head is for regression, and '{name}' holds classes.")
        if len(classes) > min(MOST_CLASSES, max(len(known) // 2, 4)):
            raise UsageError(
                f"'{name}' has {len(classes)} values in {len(known)} scans: too many for classes."
            )
        if len({label.casefold() for label in classes}) < len(classes):
            raise UsageError(f"Some classes of '{name}' differ only in letter case: {', '.join(classes)}.")
        return cls(name, tuple(classes))

    @property
    def is_age(self) -> bool:
        return self.name.lower() == "age" and not self.classes

    def encode(self, column: pd.Series) -> np.ndarray:
        """Numbers, or positions in `classes`; NaN where there is no label."""
        if not self.classes:
            return np.asarray(pd.to_numeric(column, errors="coerce").astype(float))
        codes = pd.Index(self.classes).get_indexer(as_labels(column))
        return np.where(codes < 0, np.nan, codes)

    def decode(self, values: np.ndarray) -> np.ndarray:
        return np.array(self.classes)[values.astype(int)] if self.classes else values

    def mean_baseline(self, training: np.ndarray, count: int) -> np.ndarray:
        """The training mean, or the share of each class, for `count` scans."""
        if not self.classes:
            return np.tile([training.mean(), 0], (count, 1))
        return np.tile(
            np.bincount(training.astype(int), minlength=len(self.classes)) / len(training), (count, 1)
        )

    def site_baseline(
        self, training: np.ndarray, training_sites: np.ndarray, sites: np.ndarray
    ) -> np.ndarray:
        """The same from the training scans of each scan's own site, where there are any."""
        prediction = self.mean_baseline(training, len(sites))
        for site in set(sites) & set(training_sites) - {""}:
            prediction[sites == site] = self.mean_baseline(training[training_sites == site], 1)
        return prediction

    def mix(self, predictions: list[np.ndarray]) -> np.ndarray:
        """The equal mixture of several predictions. Its variance adds their disagreement to their own."""
        stack = np.stack(predictions)
        mixed: np.ndarray = stack.mean(0)
        if not self.classes:
            mixed[:, 1] += stack[..., 0].var(0)
        return mixed

    def to_columns(self, prediction: np.ndarray, prefix: str = "") -> dict[str, np.ndarray]:
        if not self.classes:
            mean, variance = prediction.T
            return {
                f"{prefix}predicted": mean,
                f"{prefix}sd": np.sqrt(np.where(variance > 0, variance, np.nan)),
            }
        probabilities = {f"{prefix}p_{label}": p for label, p in zip(self.classes, prediction.T, strict=True)}
        return {f"{prefix}predicted": self.decode(prediction.argmax(1))} | probabilities

    def from_columns(self, frame: pd.DataFrame, prefix: str = "") -> np.ndarray:
        if not self.classes:
            variance = frame[f"{prefix}sd"].fillna(0) ** 2 if f"{prefix}sd" in frame else np.zeros(len(frame))
            return np.column_stack([frame[f"{prefix}predicted"], variance])
        return np.asarray(frame[[f"{prefix}p_{label}" for label in self.classes]], float)
