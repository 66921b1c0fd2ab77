"""Noise, bias and blur inside the brain, measured on the scan's own axes and with no segmentation."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qc.images import Volume
from qc.marks import ICR_ANCHORS, NCR_ANCHORS, WORST_MARK, image_quality_rating, mark

# CAT12 measures noise in blocks of two voxels a side, after a mean over neighbours. We keep the scale that
# this has at 1 mm for every scan: in blocks of 4 mm, anatomy alone earns the best scan a mark of 4.
BLOCK_MM = 2.0
SMOOTHING_BLOCKS = 0.45  # The Gaussian that damps white noise as much as that mean does.
NOISE_FACTOR = 1.25 * 8**0.4

MIN_DEEP_BLOCKS = 200  # 1.6 ml: with less deep white matter than this there is nothing to measure.
_FACES = ndimage.generate_binary_structure(3, 1)


class Brain(NamedTuple):
    """The bias-corrected brain in 2 mm blocks, with its tissue intensities and its deep white matter."""

    blocks: Volume
    smooth: np.ndarray
    inside: np.ndarray
    deep: np.ndarray
    grey: float
    white: float


def image_quality(raw: Volume | None, corrected: Volume, mask: Volume) -> dict[str, float]:
    """NCR, ICR and IQR as CAT12 marks, and edge clarity. With no white matter, NCR is the worst mark."""
    resolution_mm = float(np.sqrt(np.mean((raw or corrected).grid.spacing_mm ** 2)))
    brain = find_tissues(corrected, mask)
    ncr = mark(noise_to_contrast(brain), NCR_ANCHORS) if brain else WORST_MARK
    metrics = {"resolution_mm": resolution_mm, "ncr": ncr, "iqr": image_quality_rating(ncr, resolution_mm)}
    if brain:
        metrics["edge_clarity"] = edge_clarity(brain)
    if brain and raw:
        metrics["icr"] = mark(bias_to_contrast(raw, brain), ICR_ANCHORS)
    return metrics


def find_tissues(corrected: Volume, mask: Volume) -> Brain | None:
    """Split the brain into three intensity classes by k-means; None if it has no such structure."""
    coarse = mask.lattice(4)
    if not coarse.data.any():
        return None
    blocks = corrected.cropped_to(coarse.points(coarse.data > 0), margin_mm=6).averaged(BLOCK_MM)
    inside = blocks.data != 0
    inside[inside] = mask.at(blocks.points(inside)) > 0
    inside = ndimage.binary_erosion(inside, _FACES)
    if inside.sum() < MIN_DEEP_BLOCKS:
        return None
    smooth = ndimage.gaussian_filter(blocks.data, SMOOTHING_BLOCKS)
    _, grey, white = _three_means(smooth[inside])
    deep = ndimage.binary_erosion(inside & (smooth > (grey + white) / 2), _FACES, iterations=2)
    if not white > max(grey, 0) or deep.sum() < MIN_DEEP_BLOCKS:
        return None
    return Brain(blocks, smooth, inside, deep, grey, float(np.median(smooth[deep])))


def _three_means(values: np.ndarray) -> list[float]:
    ordered = np.sort(values).astype(float)
    ordered = np.minimum(ordered, ordered[int(0.995 * len(ordered))])  # Vessels and fat get no class.
    totals = np.concatenate([[0], np.cumsum(ordered)])
    means = np.quantile(ordered, [0.05, 0.45, 0.85])
    for _ in range(30):
        cuts = np.concatenate([[0], np.searchsorted(ordered, (means[1:] + means[:-1]) / 2), [len(ordered)]])
        counts = np.diff(cuts)
        means = np.where(counts > 0, np.diff(totals[cuts]) / np.maximum(counts, 1), means)
    return means.tolist()


def noise_to_contrast(brain: Brain) -> float:
    """Raw NCR: the median SD among a block and its six neighbours in deep WM, over the GM-WM gap."""
    centres = np.argwhere(brain.deep)
    neighbours = [brain.smooth[tuple((centres + step).T)] for step in np.argwhere(_FACES) - 1]
    noise = np.median(np.std(neighbours, axis=0, ddof=1))
    return float(NOISE_FACTOR * noise / (brain.white - brain.grey))


def bias_to_contrast(raw: Volume, brain: Brain) -> float:
    """Raw ICR: the SD of smoothed, uncorrected WM over its mean, divided by the relative GM-WM gap."""
    white = np.zeros_like(brain.smooth)
    white[brain.deep] = raw.at(brain.blocks.points(brain.deep))
    total, weight = (ndimage.uniform_filter(part, 5)[brain.deep] for part in (white, brain.deep.astype("f4")))
    smooth = total / weight
    return float(smooth.std() / abs(smooth.mean()) / (1 - brain.grey / brain.white))


def edge_clarity(brain: Brain) -> float:
    """The median slope at the grey-white boundary over that in deep WM.

    Motion lowers the first by blur and raises the second by ringing.
    """
    slope = np.linalg.norm(np.gradient(brain.blocks.data, *brain.blocks.grid.spacing_mm), axis=0)
    gap = brain.white - brain.grey
    boundary = brain.inside & (abs(brain.smooth - (brain.grey + gap / 2)) < 0.15 * gap)
    floor = gap * 1e-3  # A drawn image may have white matter that is quite flat.
    return (
        float(np.median(slope[boundary]) / max(np.median(slope[brain.deep]), floor)) if boundary.any() else 0
    )
