"""Overlap and repeatability measures, applied alike to our results and to the peer's."""

from pathlib import Path

import numpy as np
import pandas as pd

from featurestore.neuromorphometrics import FIRST_CORTICAL_ID

LABELLED = ("1003", "1004", "1005", "1023", "1024", "1025", "1119")
HELD_OUT = ("1101", "1110", "1125")
RESCANS = (("1003", "1023"), ("1004", "1024"), ("1005", "1025"))
GM, WM = 1, 2

# FreeSurferColorLUT ids
_DEEP_GM = (10, 11, 12, 13, 17, 18, 26, 49, 50, 51, 52, 53, 54, 58)
_WM = (2, 41, 77, 251, 252, 253, 254, 255)
_LEFT_OUT = (7, 8, 46, 47, 16, 28, 60)  # cerebellum, brainstem, ventral diencephalon


def grey_ids(data: Path) -> list[int]:
    names = pd.read_csv(data / "miccai2012/label_names.csv")
    ids = names["Label Number"]
    return ids[(names["Class"] == "GM") | (ids >= FIRST_CORTICAL_ID)].tolist()


def dice(one: np.ndarray, other: np.ndarray) -> float:
    return 2 * np.count_nonzero(one & other) / (np.count_nonzero(one) + np.count_nonzero(other))


def atlas_dice(atlas: np.ndarray, tissues: np.ndarray, manual: np.ndarray, ids: list[int]) -> float:
    """Unweighted mean over grey structures of more than 100 voxels; cortical labels count only on GM."""
    atlas = np.where((atlas >= FIRST_CORTICAL_ID) & (tissues != GM), 0, atlas)
    ours, theirs, both = (
        np.bincount(labels.ravel(), minlength=max(ids) + 1)[ids]
        for labels in (atlas, manual, manual[atlas == manual])
    )
    large = theirs > 100
    return float(np.mean(2 * both[large] / (ours + theirs)[large]))


def freesurfer_dice(tissues: np.ndarray, aseg: np.ndarray) -> tuple[float, float]:
    """GM and WM Dice in the cerebrum."""
    kept = ~np.isin(aseg, _LEFT_OUT)
    grey = np.isin(aseg, _DEEP_GM) | (aseg >= 1000)
    return dice((tissues == GM) & kept, grey), dice((tissues == WM) & kept, np.isin(aseg, _WM))


def median_difference(one: np.ndarray, other: np.ndarray) -> float:
    """Median over regions of the absolute difference, in per cent of the pair's mean."""
    mean = (one + other) / 2
    return float(np.median(100 * np.abs(one - other)[mean > 0] / mean[mean > 0]))
