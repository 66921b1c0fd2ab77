"""Scans whose image quality is far worse than is usual at their own site."""

import numpy as np
import pandas as pd

from qc.images import MAD_TO_SD

MIN_SITE_SCANS = 10  # Fewer good scans than this give no usable median and spread.

# The lower bound on a site's spread. Edge clarity can be lower by 0.6 in its logarithm in
# an old brain; these keep one old person among the young below a score of 4.
LEAST_NCR_SPREAD, LEAST_LOG_CLARITY_SPREAD = 0.25, 0.16


def site_scores(metrics: pd.DataFrame, sites: pd.Series, reference: pd.Series) -> pd.Series:
    """Each scan's worse robust z-score, for noise or blur, against its site's `reference` scans.

    No volume is used, so that atrophy makes no outlier. A small site gets NaN.
    """
    sites = sites.astype("string").fillna("")
    quality = metrics.reindex(columns=["ncr", "edge_clarity"])
    noise = _robust_z(quality["ncr"], sites, reference, LEAST_NCR_SPREAD)
    blur = _robust_z(-np.log(quality["edge_clarity"].clip(0.1)), sites, reference, LEAST_LOG_CLARITY_SPREAD)
    return np.fmax(noise, blur)


def _robust_z(values: pd.Series, sites: pd.Series, reference: pd.Series, least_spread: float) -> pd.Series:
    usual = values.where(reference)
    centre = usual.groupby(sites).transform("median")
    spread = MAD_TO_SD * (usual - centre).abs().groupby(sites).transform("median")
    enough = usual.groupby(sites).transform("count") >= MIN_SITE_SCANS
    return ((values - centre) / spread.clip(lower=least_spread)).where(enough)
