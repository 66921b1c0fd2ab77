"""Simulated atrophy of a real head: the brain loses volume to CSF, and the skull stays as it is."""

import numpy as np
from scipy import ndimage


def shrunk(head: np.ndarray, brain: np.ndarray, csf: float, scale: float = 0.96) -> np.ndarray:
    """The brain scaled about its centre: 0.96 takes 12 % of its volume, and opens a gap of 3 mm."""
    centre = np.array(ndimage.center_of_mass(brain))
    vacated = ndimage.gaussian_filter(ndimage.binary_dilation(brain).astype(np.float32), 0.4)
    excess = np.maximum(head - csf, 0) * vacated
    smaller = ndimage.affine_transform(excess, np.full(3, 1 / scale), centre * (1 - 1 / scale), order=1)
    return head - excess + smaller


def peeled(head: np.ndarray, brain: np.ndarray, csf: float, spacing_mm: np.ndarray) -> np.ndarray:
    """About a millimetre taken from every face of the brain, in the sulci and ventricles too."""
    depth = ndimage.gaussian_filter(brain.astype(np.float32), 1.2 / spacing_mm)
    lost = np.clip((0.95 - depth) / 0.25, 0, 1) * ndimage.binary_dilation(brain)
    return head - lost * np.maximum(head - csf, 0)
