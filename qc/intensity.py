"""Faults in the intensities that leave a scan looking fine, and move tissue volumes by several per cent."""

import numpy as np
from scipy import ndimage

from qc.images import ArrayImage, transform

CEILING_QUANTILE, CEILING_TOLERANCE = 0.999, 0.005
WRAP_JUMP = 0.8  # Of the image's highest value. From WM to CSF in one voxel is 0.6 at most.

BIAS_BLOCK_MM = 30
TEMPLATE_WHITE_QUANTILE = 0.62
MIN_BLOCK_WHITE_ML = 1.2

# In the template: the internal cerebral veins, the start of the straight sinus and the choroid plexus of the
# atria. Arteries and fat, which are bright without any agent, lie lower or farther forward.
VEINS_BOX_MM = np.array([(-34, -64, -4), (34, -24, 28)])
BRIGHT_VEIN = 1.3  # Times white matter.


def range_faults(raw: ArrayImage, brain: ArrayImage) -> dict[str, float]:
    """The shares of the brain that lie at a ceiling, and at a jump from the top of the range to its foot."""
    coarse = brain.lattice(3)
    points = coarse.points(coarse.data > 0)
    if not len(points):
        return {}
    values = raw.at(points)
    ceiling = np.quantile(values, CEILING_QUANTILE)
    jumps = np.zeros(len(points), bool)
    least_jump = WRAP_JUMP * float(raw.data.max())
    for step in raw.affine[:3, :3].T:
        jumps |= (abs(raw.at(points + step) - values) > least_jump) & (brain.at(points + step) > 0)
    return {
        "clipped_fraction": float(np.mean(abs(values - ceiling) <= CEILING_TOLERANCE * ceiling)),
        "wrapped_fraction": float(jumps.mean()),
    }


def bias(
    raw: ArrayImage | None, to_template: np.ndarray | None, quasiraw: ArrayImage, template: ArrayImage
) -> dict[str, float]:
    """How uneven WM is after correction; and the geometric mean of that and of how uneven it was before.

    The second catches what the first alone cannot: some good scans are as uneven as one whose strong
    field was half removed. A strong field that was removed well passes both.
    """
    expected, corrected = template.lattice(2), quasiraw.lattice(2).data
    white = expected.data > np.quantile(expected.data[expected.data > 0], TEMPLATE_WHITE_QUANTILE)
    white = ndimage.binary_erosion(white) & (corrected > 0)
    blocks = (np.argwhere(white) * expected.grid.spacing_mm // BIAS_BLOCK_MM).astype(int) @ [10_000, 100, 1]
    numbers, sizes = np.unique(blocks, return_counts=True)
    large = [blocks == number for number in numbers[sizes * expected.grid.voxel_ml > MIN_BLOCK_WHITE_ML]]
    if not large:
        return {}
    metrics = {"residual_bias": _unevenness(corrected[white], expected.data[white], large)}
    if raw and to_template is not None:
        uncorrected = raw.at(transform(np.linalg.inv(to_template), expected.points(white)))
        before = _unevenness(uncorrected, expected.data[white], large)
        metrics["mean_bias"] = float(np.sqrt(before * metrics["residual_bias"]))
    return metrics


def _unevenness(scan: np.ndarray, template: np.ndarray, blocks: list[np.ndarray]) -> float:
    """The 95th over the 5th percentile, among the blocks, of the scan's intensity relative to the template's.

    A block's 80th percentile is taken, which lesions and wide ventricles hardly move.
    """
    ratios = [np.quantile(scan[block], 0.8) / np.quantile(template[block], 0.8) for block in blocks]
    low, high = np.quantile(ratios, [0.05, 0.95])
    return float(high / low) if low > 0 else np.nan


def bright_veins_ml(quasiraw: ArrayImage) -> float:
    """The volume, round the deep veins, that is far brighter than the white matter there."""
    box = quasiraw.cropped_to(VEINS_BOX_MM, 0)
    smooth = ndimage.uniform_filter(box.data, np.maximum(1, np.round(2 / box.grid.spacing_mm)).astype(int))
    return float(np.count_nonzero(smooth > BRIGHT_VEIN * np.quantile(smooth, 0.85)) * box.grid.voxel_ml)
