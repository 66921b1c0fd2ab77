"""Whether a scan's name or sidecar says that it was made with a contrast agent."""

import re
from pathlib import Path

from brainprep.cohort.companions import read_json
from brainprep.cohort.names import IMAGE_EXTENSION, stem

_ENTITY = re.compile(r"(?:^|_)ce-([a-z0-9]+)")
# Only after the word for the sequence: GAD_012_T1.nii is a patient with an anxiety disorder.
_WORDS = re.compile(
    r"(t1w?|mprage|spgr)[-_ +]*(post[-_ ]?)?(ce|gd|gad|gado|gadolinium|contrast)(?![a-z0-9])"
    r"|(?<![a-z])t1c(?![a-z0-9])|post[-_ ]?(gd|gad|contrast)"
)
_NO_AGENT = re.compile(r"(no|pre|un|without|native|plain|false|off|n/?a|0+$|n$|$)")
_SIDECAR_FIELDS = ("ContrastBolusIngredient", "ContrastBolusAgent")


def names_contrast_agent(path: Path) -> bool:
    """A BIDS `ce-` entity decides. Without one, the usual words in the name and the sidecar's fields do."""
    if not IMAGE_EXTENSION.search(path.name):
        return False
    name = stem(path.name).lower()
    if entity := _ENTITY.search(name):
        return not _NO_AGENT.match(entity[1])
    sidecar = read_json(path.with_name(f"{stem(path.name)}.json"))
    agents = (str(sidecar.get(field) or "").strip().lower() for field in _SIDECAR_FIELDS)
    return bool(_WORDS.search(name)) or not all(map(_NO_AGENT.match, agents))
