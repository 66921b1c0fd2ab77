"""Undo the overflow of signed integers, by which the brightest voxels have become the most negative."""

import numpy as np
import scipy

from brainprep.cohort.intensities import Voxels

UNWRAPPED = "Unwrapped voxels that had overflowed to negative values."
_MIN_BORDER_VOXELS = 20


def unwrap(data: Voxels, repairs: list[str]) -> None:
    """Repair `data` in place, which holds a file's numbers before any scaling, in whichever type."""
    lowest, highest = data.min(), data.max()
    for limit in (2**7, 2**15):
        if -limit <= lowest < -limit / 2 and limit / 2 < highest < limit and _has_wrapped(data, limit):
            # Noise in the air may be slightly negative too, but does not touch what has clearly wrapped.
            wrapped = data < -limit / 8
            data[(data < 0) & scipy.ndimage.binary_dilation(wrapped, np.ones((3, 3, 3)))] += 2 * limit
            repairs.append(UNWRAPPED)


def _has_wrapped(data: Voxels, limit: int) -> bool:
    """Whether very negative voxels border on very bright ones, and are neither the air nor padding."""
    very_negative = data < -limit / 2
    values = data[very_negative]
    if np.mean(values == np.median(values)) > 0.5:
        return False
    before, after = very_negative[:-1], very_negative[1:]
    border = np.concatenate([data[1:][before & ~after], data[:-1][after & ~before]])
    return border.size >= _MIN_BORDER_VOXELS and bool(np.mean(border > limit / 2) > 0.4)
