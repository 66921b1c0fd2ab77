"""OpenBHB's names for files and columns."""

from featurestore.schema import FEATURES, Feature

SPLITS = ("train", "internal_test", "external_test")
PARTICIPANT_COLUMNS = [
    "participant_id", "study", "sex", "age", "site", "diagnosis", "tiv", "csfv", "gmv", "wmv",
    "magnetic_field_strength", "acquisition_setting", "siteXacq", "split",
]  # fmt: skip
QC_COLUMNS = {
    "euler": "reconall-euler",
    "ncr": "cat12vbm-ncr",
    "iqr": "cat12vbm-iqr",
    "quasiraw_corr": "quasiraw-corr",
}
PARTICIPANTS, QC, SITE_LABELS = "participants.tsv", "qc.tsv", "official_site_class_labels.tsv"
TEMPLATES = {
    "vbm": "resource/cat12vbm_space-MNI152_desc-gm_TPM.nii.gz",
    "quasiraw": "resource/quasiraw_space-MNI152_desc-brain_T1w.nii.gz",
}
MASK_THRESHOLDS = {"vbm": 0.05, "quasiraw": 0.0}  # the challenge keeps voxels where the template is higher
ATLAS = "resource/neuromorphometrics.nii"

# What OpenBHB has no place for: recipes, provenance, and the values that were turned into codes.
OWN_FOLDER = "brainprep"
DESCRIPTION = f"{OWN_FOLDER}/export.json"
EXPORT_VERSION = 1
ORIGINAL_PREFIX = "brainprep_"

_SUFFIXES = {
    "vbm": "cat12vbm_desc-gm_T1w",
    "quasiraw": "quasiraw_T1w",
    "xhemi": "freesurfer_desc-xhemi_T1w",
    "vbm_roi": "cat12vbm_desc-gm_ROI",
    "desikan_roi": "freesurfer_desc-desikan_ROI",
    "destrieux_roi": "freesurfer_desc-destrieux_ROI",
}
_TABLES = {
    "vbm_roi": "cat12vbm_roi/cat12vbm_roi_features.csv",
    "desikan_roi": "freesurfer_roi/desikan_roi_features.csv",
    "destrieux_roi": "freesurfer_roi/destrieux_roi_features.csv",
}


def is_standard(feature: Feature) -> bool:
    """Only a feature with OpenBHB's very shape, grid and order may take one of its file names."""
    standard = FEATURES[feature.name] if feature.name in _SUFFIXES else None
    return standard is not None and all(
        getattr(feature, field) == getattr(standard, field)
        for field in ("shape", "channels", "columns", "affine")
    )


def label(feature: Feature) -> str:
    """A feature's name in the export. A variant of a standard one shows its size: "vbm_roi-272"."""
    if feature.name in _SUFFIXES and not is_standard(feature):
        return f"{feature.name}-{'x'.join(map(str, feature.shape[1:]))}"
    return feature.name


def array_name(feature: Feature, participant: str) -> str:
    suffix = _SUFFIXES[feature.name] if is_standard(feature) else f"brainprep_desc-{label(feature)}"
    return f"sub-{participant}_preproc-{suffix}.npy"


def table_name(feature: Feature) -> str:
    """The path of a table's CSV under `derivatives/`."""
    return _TABLES[feature.name] if is_standard(feature) else f"brainprep_roi/{label(feature)}_features.csv"
