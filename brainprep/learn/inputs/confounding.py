"""Whether a scan's site predicts its label."""

import numpy as np
import pandas as pd
import scipy

SIGNIFICANCE = 0.05


def site_predicts(labels: np.ndarray, sites: np.ndarray, groups: np.ndarray, *, classes: bool) -> bool:
    """By analysis of variance, or by chi-square for `classes`. `labels` are numbers, with NaN for none.

    Each person or family counts once at each site.
    """
    frame = pd.DataFrame({"label": labels, "site": sites, "group": groups}).dropna()
    frame = frame[frame["site"] != ""].drop_duplicates(["site", "group"])
    count = frame["site"].nunique()
    if count < 2 or frame["label"].nunique() < 2:
        return False
    if classes:
        return bool(
            scipy.stats.chi2_contingency(pd.crosstab(frame["site"], frame["label"])).pvalue < SIGNIFICANCE
        )
    within = (frame["label"] - frame.groupby("site")["label"].transform("mean")).pow(2).sum()
    if not within:
        return True
    between, left = frame["label"].var(ddof=0) * len(frame) - within, len(frame) - count
    return bool(scipy.stats.f.sf(between / (count - 1) / (within / left), count - 1, left) < SIGNIFICANCE)
