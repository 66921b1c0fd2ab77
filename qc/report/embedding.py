"""A map of the cohort in two dimensions."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from featurestore import Store

PREFERRED_FEATURES = ("vbm_roi", "desikan_roi", "dkt_roi", "regions", "structures")
MIN_SCANS = 3
CLIP_SD = 5  # So that one outlying region cannot put a scan far off the map.


class Embedding(NamedTuple):
    feature: str
    points: pd.DataFrame
    variance_shares: list[float]


def embed(store: Store) -> Embedding | None:
    """The first two principal components of the standardised, TIV-normalised regions.

    The axes are fitted to the scans that passed QC, and every scan that has the regions is placed on them.
    """
    feature = next((name for name in PREFERRED_FEATURES if name in store.features), None)
    if feature is None:
        return None
    regions = store.table(feature).astype(float).dropna(how="all")
    passed = store.scans["qc_pass"][regions.index].astype(bool)
    spread = regions[passed].std()
    if passed.sum() < MIN_SCANS or (spread > 0).sum() < 2:
        return None
    scores = (
        ((regions - regions[passed].mean()) / spread).loc[:, spread > 0].clip(-CLIP_SD, CLIP_SD).fillna(0)
    )
    fitted = scores[passed].to_numpy()
    variances, vectors = np.linalg.eigh(fitted.T @ fitted)
    axes = vectors[:, :-3:-1]
    axes = axes * np.where(axes.sum(axis=0) < 0, -1, 1)
    return Embedding(feature, scores @ axes, (variances[:-3:-1] / variances.sum()).tolist())
