"""Whether an encoder still tells scans apart."""

import numpy as np

# Features that vary by less than this share of their size differ by little more than float32's rounding.
LEAST_SPREAD = 1e-4
LEAST_SHARE_OF_RANDOM = 0.01
SCANS = 500


def spread(features: np.ndarray) -> float:
    """The features' variation between scans, over their size: 0 for a constant encoder, and at most 1."""
    size = np.square(features, dtype=float).mean()
    return float(np.sqrt(features.var(0, dtype=float).mean() / size)) if size else 0.0


def effective_rank(features: np.ndarray) -> float:
    """How many directions hold the variance: the exponential of its entropy over principal components."""
    variances = np.linalg.svd(features - features.mean(0, dtype=float), compute_uv=False) ** 2
    if spread(features) < LEAST_SPREAD:
        return 0.0
    shares = variances[variances > 0] / variances.sum()
    return float(np.exp(-shares @ np.log(shares)))


def diagnose(features: np.ndarray, random: np.ndarray) -> dict[str, float]:
    """Of an encoder's features, beside those of an untrained one on the same scans."""
    least = max(LEAST_SPREAD, LEAST_SHARE_OF_RANDOM * spread(random))
    return {
        "collapsed": spread(features) < least,
        "features": features.shape[1],
        "spread": spread(features),
        "effective_rank": effective_rank(features),
        "random_spread": spread(random),
        "random_effective_rank": effective_rank(random),
    }
