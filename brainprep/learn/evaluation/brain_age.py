"""The brain-age gap, and the removal of its dependence on age."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from brainprep.learn.layout import PREDICTIONS, read_card
from featurestore.errors import UsageError

FEWEST_PEOPLE = 10


def age_bias(age: np.ndarray, predicted: np.ndarray, people: np.ndarray) -> list[float] | None:
    """The slope and intercept of the gap against age, or None if there are too few people.

    The predictions must be of scans that the weights were not fitted on: fitted scans show less bias.
    """
    if len(set(people)) < FEWEST_PEOPLE or not np.ptp(age):
        return None
    return [float(term) for term in np.polyfit(age, predicted - age, 1)]


def mean_bias(biases: Sequence[list[float] | None]) -> list[float] | None:
    """That of a mixture of models, if each has one."""
    return None if None in biases else list(np.mean(np.array(biases), axis=0).tolist())


def gaps(age: np.ndarray, predicted: np.ndarray, bias: list[float] | None) -> dict[str, np.ndarray]:
    """`gap` and, given the `age_bias`, `gap_corrected`."""
    gap = predicted - age
    return {"gap": gap} | ({"gap_corrected": gap - np.polyval(bias, age)} if bias else {})


def held_out_gaps(model: Path) -> pd.Series:
    """The corrected gap of each scan that the model in this folder was tested on, by `scan_id`.

    A scan that was tested under several seeds or folds has their mean.
    """
    card = read_card(model)
    predictions = pd.read_parquet(model / PREDICTIONS) if card["predicts"] else pd.DataFrame()
    if card["experiment"]["shuffle_labels"]:
        raise UsageError(f"{model.name} was trained on shuffled labels, so its gaps mean nothing.")
    if "gap_corrected" not in predictions:
        raise UsageError(
            f"{model.name} has no corrected brain-age gap.",
            f"That needs a model of age, with {FEWEST_PEOPLE} or more people in its inner folds or "
            "validation scans. If an earlier brainprep trained it, train it under another name.",
        )
    return predictions.groupby("scan_id")["gap_corrected"].mean().dropna()
