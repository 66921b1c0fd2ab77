"""The brain-age gap, and the removal of its dependence on age."""

from collections.abc import Sequence

import numpy as np

FEWEST_PEOPLE = 10


def age_bias(age: np.ndarray, predicted: np.ndarray, people: np.ndarray) -> list[float] | None:
    """The slope and intercept of the gap against age, or None if there are too few people to tell.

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
