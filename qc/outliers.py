"""Scans whose image quality is far worse than is usual at their own site."""

import pandas as pd

MIN_SITE_SCANS = 10  # Fewer sound scans than this give no usable median and spread.
MAD_TO_SD = 1.4826

# Metrics that describe the image and not the anatomy, so that old or ill brains are not outliers. Each has
# the least spread that a site is credited with; it is negative where lower values are worse.
LEAST_SPREADS = {"ncr": 0.2}


def site_scores(metrics: pd.DataFrame, sites: pd.Series, reference: pd.Series) -> pd.Series:
    """Each scan's worst robust z-score against the `reference` scans of its site; NaN at a small site."""
    sites = sites.astype("string").fillna("")
    scores = pd.DataFrame(index=metrics.index)
    for name, least in LEAST_SPREADS.items():
        if name in metrics:
            usual = metrics[name].where(reference)
            centre = usual.groupby(sites).transform("median")
            spread = MAD_TO_SD * (usual - centre).abs().groupby(sites).transform("median")
            enough = usual.groupby(sites).transform("count") >= MIN_SITE_SCANS
            worse = (metrics[name] - centre) * (1 if least > 0 else -1)
            scores[name] = (worse / spread.clip(lower=abs(least))).where(enough)
    return scores.max(axis=1).astype(float)
