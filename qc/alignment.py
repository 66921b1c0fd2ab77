"""How a registered scan agrees with the template: position, extent and contrast."""

import numpy as np
from scipy import ndimage

from qc.images import Volume, pearson

STEP_MM = 3.0  # Template voxels are sampled this far apart: about 70,000 of them.
GREY_PRIOR = 0.05  # OpenBHB's mask for VBM.


def pose(to_template: np.ndarray) -> dict[str, float]:
    """The rotation of the affine, and the ratio of its largest stretch to its smallest."""
    left, stretches, right = np.linalg.svd(to_template[:3, :3])
    rotation = left @ right
    cosine = (np.trace(rotation) - 1) / 2 if np.linalg.det(rotation) > 0 else -1
    return {
        "rotation_degrees": float(np.degrees(np.arccos(np.clip(cosine, -1, 1)))),
        "stretch_ratio": float(stretches[0] / max(stretches[2], 1e-6)),
    }


def quasiraw_agreement(quasiraw: Volume, template: Volume) -> dict[str, float]:
    """Correlation with the template, brain that is missing or in excess, and T1 contrast."""
    scan, expected = quasiraw.lattice(STEP_MM).data, template.lattice(STEP_MM).data
    brain, found = expected > 0, scan != 0
    inner = ndimage.binary_erosion(brain, iterations=3)
    with_sulci = ndimage.binary_closing(np.pad(found, 2), iterations=2)[2:-2, 2:-2, 2:-2]
    return {
        "quasiraw_template_corr": pearson(scan[brain], expected[brain]),
        "missing_brain": float(np.mean(~with_sulci[inner])),
        "excess_brain": float((found & ~ndimage.binary_dilation(brain, iterations=2)).sum() / brain.sum()),
        "t1_contrast": _t1_contrast(scan[inner & found], expected[inner & found]),
    }


def _t1_contrast(scan: np.ndarray, expected: np.ndarray) -> float:
    """(WM - GM) / the brighter of the two, with the tissues placed by the template's intensities."""
    if not scan.size:
        return 0.0
    low, middle, high = np.quantile(expected, [0.2, 0.5, 0.8])
    grey = np.median(scan[(expected >= low) & (expected <= middle)])
    white = np.median(scan[expected >= high])
    return float((white - grey) / (max(abs(white), abs(grey)) or 1))


def vbm_agreement(vbm: Volume, template: Volume) -> dict[str, float]:
    """Correlation of the modulated grey matter with the template's, where that exceeds 0.05."""
    grey = template.data > GREY_PRIOR
    return {"vbm_template_corr": pearson(vbm.data[grey], template.data[grey])}
