"""CAT12's quality ratings, or marks (Gaser et al. 2024): 1 is best and 6 is worst."""

BEST_MARK, WORST_MARK = 0.5, 10.5

# The raw values that give marks 1 and 6 in CAT12 up to 12.7, the scale of OpenBHB's thresholds.
NCR_ANCHORS = (0.0466, 0.3949)
ICR_ANCHORS = (0.2178, 2.2338)
RESOLUTION_ANCHORS_MM = (0.5, 3.0)


def mark(value: float, anchors: tuple[float, float]) -> float:
    """1 + 5 (value - best) / (worst - best), clipped to CAT12's range."""
    best, worst = anchors
    return min(max(1 + 5 * (value - best) / (worst - best), BEST_MARK), WORST_MARK)


def image_quality_rating(ncr_mark: float, resolution_mm: float) -> float:
    """IQR: the eighth-power mean of the marks for noise and for root-mean-square voxel size."""
    return ((ncr_mark**8 + mark(resolution_mm, RESOLUTION_ANCHORS_MM) ** 8) / 2) ** (1 / 8)
