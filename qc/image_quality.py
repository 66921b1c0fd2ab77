"""Noise, bias and blur inside the brain, measured on the scan's own axes and with no segmentation."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qc.images import MAD_TO_SD, ArrayImage
from qc.marks import ICR_ANCHORS, NCR_ANCHORS, WORST_MARK, image_quality_rating, mark

# CAT12 measures noise in blocks of two voxels a side, after a mean over neighbours. We keep the scale that
# this has at 1 mm for every scan: in blocks of 4 mm, anatomy alone gives the best scan a mark of 4.
BLOCK_MM = 2.0
SMOOTHING_BLOCKS = 0.45  # The Gaussian that damps white noise as much as that mean does.
NOISE_FACTOR = 1.68  # What CAT12's method gives for white noise whose SD in a block equals the contrast.
# CAT12 counts the texture of white matter as noise, and that grows with age. We give every scan a young
# brain's, so that the marks keep CAT12's scale.
YOUNG_TEXTURE = 0.1
CONTRAST_PER_SD = 1.35  # In a young brain, the GM-WM gap over the SD of all its intensities.
GREY_WHITE_SLOPE = 0.55  # About the slope at the GM-WM boundary over the brain's 90th percentile.

MIN_DEEP_BLOCKS = 200  # 1.6 ml: with less deep white matter than this there is nothing to measure.
_FACES = ndimage.generate_binary_structure(3, 1)


class Brain(NamedTuple):
    """The bias-corrected brain in 2 mm blocks, with its tissue intensities and its deep white matter."""

    blocks: ArrayImage
    smooth: np.ndarray
    inside: np.ndarray
    deep: np.ndarray
    grey: float
    white: float


def image_quality(
    raw: ArrayImage | None, corrected: ArrayImage, mask: ArrayImage, resolution_mm: float | None = None
) -> dict[str, float]:
    """NCR, ICR and IQR as CAT12 marks, and edge clarity. With no white matter, NCR is the worst mark.

    `resolution_mm` is the root mean square of the real resolution, by default that of the voxels.
    """
    resolution_mm = resolution_mm or float(np.sqrt(np.mean((raw or corrected).grid.spacing_mm ** 2)))
    brain = find_tissues(corrected, mask)
    ncr = mark(float(np.hypot(noise_to_contrast(brain), YOUNG_TEXTURE)), NCR_ANCHORS) if brain else WORST_MARK
    metrics = {"resolution_mm": resolution_mm, "ncr": ncr, "iqr": image_quality_rating(ncr, resolution_mm)}
    if brain:
        metrics["edge_clarity"] = edge_clarity(brain)
    if brain and raw:
        metrics["icr"] = mark(bias_to_contrast(raw, brain), ICR_ANCHORS)
    return metrics


def find_tissues(corrected: ArrayImage, mask: ArrayImage) -> Brain | None:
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
    """Noise in deep WM over the brain's contrast, on the scale of CAT12's raw NCR.

    A second difference along each axis in turn leaves noise, and little of lesions or other anatomy
    (Immerkaer, 1996). Contrast is the geometric mean of the GM-WM gap and the spread of the brain's
    intensities: against the first alone old brains are noisier, and against the second young ones are.
    """
    detail = brain.blocks.data
    for axis in range(3):
        detail = ndimage.correlate1d(detail, np.array([1, -2, 1]) / 6**0.5, axis)
    noise = MAD_TO_SD * np.median(abs(detail[brain.deep]))
    spread = CONTRAST_PER_SD * brain.smooth[brain.inside].std()
    return float(NOISE_FACTOR * noise / np.sqrt(spread * (brain.white - brain.grey)))


def bias_to_contrast(raw: ArrayImage, brain: Brain) -> float:
    """Raw ICR: the SD of smoothed, uncorrected WM over its mean, divided by the relative GM-WM gap."""
    white = np.zeros_like(brain.smooth)
    white[brain.deep] = raw.at(brain.blocks.points(brain.deep))
    total, weight = (ndimage.uniform_filter(part, 5)[brain.deep] for part in (white, brain.deep.astype("f4")))
    smooth = total / weight
    return float(smooth.std() / abs(smooth.mean()) / (1 - brain.grey / brain.white))


def edge_clarity(brain: Brain) -> float:
    """The slope of the brain's steeper edges over the median slope in deep WM.

    Motion lowers the first by blur and raises the second by ringing. Age makes WM less even too, but it
    adds edges between brain and CSF, which the GM-WM boundary alone would miss.
    """
    slope = np.linalg.norm(np.gradient(brain.blocks.data, *brain.blocks.grid.spacing_mm), axis=0)
    floor = (brain.white - brain.grey) * 1e-3  # A drawn image may have white matter that is quite flat.
    edges = GREY_WHITE_SLOPE * np.quantile(slope[brain.inside], 0.9)
    return float(edges / max(np.median(slope[brain.deep]), floor))
