"""Whether a scan's name, sidecar or DICOM header says that it was made with a contrast agent."""

import re
from pathlib import Path
from typing import Any

from brainprep.cohort.companions import read_json
from brainprep.cohort.names import SCAN_EXTENSION, stem
from featurestore.errors import ScanError

_ENTITY = re.compile(r"(?:^|_)ce-([a-z0-9]+)")
# Only after the word for the sequence: GAD_012_T1.nii is a patient with an anxiety disorder.
_WORDS = re.compile(
    r"(t1w?|mprage|spgr)[-_ +]*(post[-_ ]?)?(ce|gd|gad|gado|gadolinium|contrast)(?![a-z0-9])"
    r"|(?<![a-z])t1c(?![a-z0-9])|post[-_ ]?(gd|gad|contrast)"
)
_NO_AGENT = re.compile(r"(no|pre|un|without|native|plain|false|off|n/?a|0+$|n$|$)")
_FIELDS = ("ContrastBolusIngredient", "ContrastBolusAgent")  # in BIDS and in DICOM


def names_contrast_agent(path: Path) -> bool:
    """A BIDS `ce-` entity decides. Without one, the usual words in the name and the fields for agents do."""
    if SCAN_EXTENSION.search(path.name):
        name, fields = stem(path.name).lower(), read_json(path.with_name(f"{stem(path.name)}.json"))
    else:
        fields = _dicom_attributes(path)
        name = str(fields.get("SeriesDescription", "")).lower()
    if entity := _ENTITY.search(name):
        return not _NO_AGENT.match(entity[1])
    agents = (str(fields.get(field) or "").strip().lower() for field in _FIELDS)
    return bool(_WORDS.search(name)) or not all(map(_NO_AGENT.match, agents))


def _dicom_attributes(path: Path) -> dict[str, Any]:
    from brainprep.cohort.series import attributes

    try:
        return attributes(path)
    except ScanError:  # The scan's own job reports it.
        return {}
