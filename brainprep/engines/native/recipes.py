"""How the native engine makes each stream's numbers. Raise a version whenever its numbers change."""

from typing import Any

from brainprep.core.layout import SPACE

_VERSIONS = {"quasiraw": 1, "vbm": 4, "surface": 4}
_PARAMETERS: dict[str, dict[str, Any]] = {
    "quasiraw": {"mask": "deepbet 1.0.2", "bias": "N4", "dof": 9, "interpolation": "cubic B-spline"},
    "vbm": {"modulation": "affine and non-linear", "atlas": "Neuromorphometrics", "voxel_mm": 1.5},
    "surface": {
        "mesh": "fsaverage, 163,842 left vertices; right matched through fs_LR 32k",
        "folds": "fsaverage5",
        "labels": "fsaverage's, on 32k vertices",
    },
}

RECIPES: dict[str, dict[str, Any]] = {
    stream: {
        "engine": "native",
        "version": version,
        "template": SPACE,
        "parameters": _PARAMETERS[stream],
        "continues": {earlier: _VERSIONS[earlier] for earlier in list(_VERSIONS)[:index]},
    }
    for index, (stream, version) in enumerate(_VERSIONS.items())
}

METHODS = {
    "quasiraw": (
        "Brains were extracted with the deepbet networks (Fisch et al., 2024), corrected for bias with the"
        f" N4 algorithm (Tustison et al., 2010), registered to the {SPACE} template (Fonov et al., 2011) "
        "with nine degrees of freedom, resampled once to 1 mm with cubic B-splines, and masked."
    ),
    "vbm": (
        "Grey matter, white matter and CSF fractions were estimated from locally normalised intensities. "
        "Tissue maps were registered to the template by compositive diffeomorphic demons (Vercauteren et "
        "al., 2009), and grey matter was resampled to 1.5 mm and modulated by the Jacobian determinant of "
        "the whole transform. Regional volumes were summed in each scan's own space with the "
        "Neuromorphometrics atlas (labels provided by Neuromorphometrics, Inc. under academic "
        "subscription, on OASIS scans). Deep structures were segmented by registering a symmetric version "
        "of that atlas to the scan by local correlation, and then classifying partial volumes with the "
        "atlas as the prior and intensities fitted to each structure. White-matter hypointensities were "
        "counted as white matter. "
        "Intracranial volume was measured from the skull or, in "
        "skull-stripped scans, from the affine's scale."
    ),
    "surface": (
        "White and pial surfaces of spherical topology were reconstructed from the white matter of each "
        "hemisphere, and thickness was measured as the mean of the shortest distances between them (Fischl"
        " and Dale, 2000). Surfaces were registered to fsaverage by sulcal depth and curvature, and took "
        "its Desikan (Desikan et al., 2006) and Destrieux (Destrieux et al., 2010) labels."
    ),
}

CITATIONS = {
    "quasiraw": (
        "Fisch L et al. (2024). deepbet: fast brain extraction of T1-weighted MRI using convolutional "
        "neural networks. Computers in Biology and Medicine 179.",
        "Tustison NJ et al. (2010). N4ITK: improved N3 bias correction. IEEE Transactions on Medical "
        "Imaging 29.",
        "Fonov V et al. (2011). Unbiased average age-appropriate atlases for pediatric studies. NeuroImage"
        " 54.",
    ),
    "vbm": (
        "Vercauteren T et al. (2009). Diffeomorphic demons: efficient non-parametric image registration. "
        "NeuroImage 45.",
    ),
    "surface": (
        "Fischl B, Dale AM (2000). Measuring the thickness of the human cerebral cortex from magnetic "
        "resonance images. PNAS 97.",
        "Desikan RS et al. (2006). An automated labeling system for subdividing the human cerebral cortex "
        "on MRI scans into gyral based regions of interest. NeuroImage 31.",
        "Destrieux C et al. (2010). Automatic parcellation of human cortical gyri and sulci using standard"
        " anatomical nomenclature. NeuroImage 53.",
    ),
}
