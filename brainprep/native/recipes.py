"""How the native engine makes each stream's numbers. Raise a version whenever its numbers change."""

from typing import Any

from brainprep.templates.cache import SPACE

_QUASIRAW = {"mask": "deepbet 1.0.2", "bias": "N4", "dof": 9, "interpolation": "cubic B-spline"}
_VBM = {"quasiraw": 1, "modulation": "affine and non-linear", "atlas": "Neuromorphometrics", "voxel_mm": 1.5}

RECIPES: dict[str, dict[str, Any]] = {
    stream: {"engine": "native", "version": version, "template": SPACE, "parameters": parameters}
    for stream, version, parameters in (("quasiraw", _VBM["quasiraw"], _QUASIRAW), ("vbm", 1, _VBM))
}

METHODS = {
    "quasiraw": (
        "Brains were extracted with the deepbet networks (Fisch et al., 2024), corrected for bias with the "
        f"N4 algorithm (Tustison et al., 2010), registered to the {SPACE} template (Fonov et al., 2011) with "
        "nine degrees of freedom, resampled once to 1 mm with cubic B-splines, and masked."
    ),
    "vbm": (
        "Grey matter, white matter and CSF fractions were estimated from locally normalised intensities. "
        "Tissue maps were registered to the template by compositive diffeomorphic demons (Vercauteren et "
        "al., 2009), and grey matter was resampled to 1.5 mm and modulated by the Jacobian determinant of the "
        "whole transform. Regional volumes were summed in each scan's own space with the Neuromorphometrics "
        "atlas (labels provided by Neuromorphometrics, Inc. under academic subscription, on OASIS scans). "
        "Intracranial volume was measured from the skull or, in skull-stripped scans, from the affine's scale."
    ),
}

CITATIONS = {
    "quasiraw": (
        "Fisch L et al. (2024). deepbet: fast brain extraction of T1-weighted MRI using convolutional neural "
        "networks. Computers in Biology and Medicine 179.",
        "Tustison NJ et al. (2010). N4ITK: improved N3 bias correction. IEEE Transactions on Medical Imaging 29.",
        "Fonov V et al. (2011). Unbiased average age-appropriate atlases for pediatric studies. NeuroImage 54.",
    ),
    "vbm": (
        "Vercauteren T et al. (2009). Diffeomorphic demons: efficient non-parametric image registration. "
        "NeuroImage 45.",
    ),
}
