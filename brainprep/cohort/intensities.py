"""Bring voxel values to what the engines expect: finite, not negative, and dark in the air."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from featurestore.errors import ScanError

Voxels = NDArray[np.float32]

_ORIGINAL = "Give the scan as the scanner made it."
_INV2_NOISE_MULTIPLE = 3.0  # Air keeps about 2 % of its value; tissue at 10 times the noise keeps 99 %.


def _sample(data: Voxels) -> Voxels:
    return data[::3, ::3, ::3]


def _corners(data: Voxels) -> list[Voxels]:
    """The eight corners of the field of view, which a head leaves to the air."""
    sides = [(slice(None, max(n // 10, 2)), slice(-max(n // 10, 2), None)) for n in data.shape]
    return [data[corner] for corner in product(*sides)]


def zero_non_finite(data: Voxels, repairs: list[str]) -> None:
    finite = np.isfinite(data)
    if count := data.size - np.count_nonzero(finite):
        data[~finite] = data.min(where=finite, initial=0)
        repairs.append(f"Set {count:,} voxels that were NaN or infinite to the background.")


def require_contrast(data: Voxels) -> None:
    if data.min() == data.max():
        raise ScanError("The image is constant: no two voxels differ.", _ORIGINAL)


def has_mp2rage_background(data: Voxels) -> bool:
    """Whether the air is mid-grey noise, as it is in the ratio image (UNI) of an MP2RAGE sequence."""
    low, high = np.percentile(_sample(data), [0.1, 99.9])
    span = high - low
    noisy = [
        0.35 * span < np.median(corner) - low < 0.65 * span and np.diff(corner, axis=0).std() > 0.05 * span
        for corner in _corners(data)
    ]
    return sum(noisy) >= 3  # Distortion correction and defacing blank some corners.


def suppress_mp2rage_background(uniform: Voxels, inv2: Voxels) -> Voxels:
    """UNI, counted from its lowest value, times r^4 / (r^4 + 1), where r is INV2 over 3 times its noise.

    The weight is near 0 in air and near 1 in tissue.
    Unlike a product with INV2 itself, that brings little of INV2's bias field into the brain.
    """
    air = [corner[corner > 0] for corner in _corners(inv2)]
    levels = [float(corner.mean()) for corner in air if corner.size]
    noise = float(np.median(levels)) if levels else 0.01 * float(inv2.max())
    power = np.square(np.square(inv2 / np.float32(_INV2_NOISE_MULTIPLE * noise)))
    return (uniform - uniform.min()) * (power / (power + 1))


def _above_noise(sample: Voxels) -> float:
    """A value above the noise and below any tissue."""
    return 0.1 * float(np.percentile(sample, 99.5))


def remove_negatives(data: Voxels, repairs: list[str]) -> None:
    """Undo an offset that took the air below zero, and clip what noise or interpolation left there."""
    if data.min() >= 0:
        return
    sample = _sample(data)
    is_padding = len(np.unique(sample[sample < -_above_noise(sample)])) == 1  # one value marks "not scanned"
    air = float(np.median(sample[sample <= max(sample.mean(), sample.min())]))
    if air < 0 and not is_padding:
        data -= air
        sample = _sample(data)
        repairs.append(f"Added {-air:.4g} to every voxel, as the background was negative.")
    faint = _above_noise(sample)
    if not is_padding and np.count_nonzero(sample < -faint) > 0.1 * np.count_nonzero(sample > faint):
        raise ScanError(
            "Much of the head is negative, as in a standardised, phase or overflowed image.", _ORIGINAL
        )
    if count := np.count_nonzero(data < 0):
        np.maximum(data, 0, out=data)
        repairs.append(f"Set {count:,} negative voxels to 0.")
