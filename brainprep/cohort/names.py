"""From one file's name, or one typed id, to BIDS entities. `tree` reads many names together."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from brainprep.core.scan import Scan

IMAGE_EXTENSION = re.compile(r"\.(nii|nii\.gz|mgz|mgh)$", re.IGNORECASE)
# Files of these formats are converted to NIfTI when they are read. An .img or .REC file goes with its header.
CONVERTED_EXTENSION = re.compile(r"\.(par|mnc|mnc\.gz|hdr|hdr\.gz)$", re.IGNORECASE)
SCAN_EXTENSION = re.compile(f"{IMAGE_EXTENSION.pattern}|{CONVERTED_EXTENSION.pattern}", re.IGNORECASE)
T1_WORDS = frozenset({"t1", "t1w", "mprage", "spgr", "fspgr", "mp2rage", "unit1", "uni"})

GENERIC_WORDS = T1_WORDS | {
    *("anat", "anatomy", "anatomical", "struct", "structural", "highres", "mri", "orig", "raw", "head"),
    *("nifti", "nii", "dicom", "image", "images", "img", "scan", "scans", "brain", "defaced", "anonymized"),
    *("3d", "sag"),
}
_OTHER_CONTRAST = re.compile(
    r"t2[wf]?|t2starw?|pdw?|flair|bold|sbref|epi|fmri|dwi|dti|adc|swi|asl|ct|pet|inv[12]|t1map|fieldmap|phasediff"
    r"|localizer|scout"
)
_LABEL_MAP = re.compile(
    r"(brain)?mask|labels?|[da]?seg|segmentation|probseg|aparc|ribbon|wmparc|pve(seg)?|xfm"
)
_SESSION_FOLDER = re.compile(
    r"(ses|session|visit|tp|timepoint|wave)[-_ ]?\d+|baseline|follow[-_ ]?up\d*", re.I
)
PERSON_PREFIX = r"^(sub-)?(subject|subj|sub)?"
SESSION_PREFIX = r"^(session|ses|(visit|timepoint|tp|wave|mr|v)(?=\d))?"
_WORD = re.compile(r"[^\W_]+")
_ENTITY = re.compile(r"([a-z]+)-(.+)")


def scan_of(entities: Mapping[str, str], path: Path) -> Scan:
    return Scan(scan_id(entities), f"sub-{entities['sub']}", entities.get("ses"), path)


def scan_id(entities: Mapping[str, str]) -> str:
    ordered = {key: entities[key] for key in ("sub", "ses") if key in entities} | dict(entities)
    return "_".join(f"{key}-{value}" for key, value in ordered.items())


def id_entities(scan_id: str) -> dict[str, str]:
    """The inverse of `scan_id`."""
    return dict(part.partition("-")[::2] for part in scan_id.split("_"))


def label(text: str) -> str:
    """ASCII letters and digits only. Accents go, and letters of other scripts become their code points."""
    if text.isascii() and text.isalnum():
        return text
    kept = filter(str.isalnum, unicodedata.normalize("NFKD", text))
    return "".join(letter if letter.isascii() else f"u{ord(letter):x}" for letter in kept)


def stem(name: str) -> str:
    return SCAN_EXTENSION.sub("", name)


def words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", text))


def name_entities(name: str) -> dict[str, str]:
    """`sub-01_run-2_T1w.nii` gives sub 01 and run 2; `Zoë 7_T1.nii` gives sub Zoe7."""
    first, *parts = re.sub(r"^sub[-_ ]", "", stem(name), flags=re.IGNORECASE).split("_")
    is_bids = name[:4].lower() == "sub-"
    key, found = "sub", {"sub": first}
    for part in parts:
        entity = _ENTITY.fullmatch(part)
        if entity and entity[1] not in found and (is_bids or entity[1] in ("ses", "run", "acq")):
            key, found[entity[1]] = entity[1], entity[2]
        elif part.lower() not in T1_WORDS:
            found[key] += f" {part}"
    if not is_bids:
        found["sub"] = "".join(w for w in words(found["sub"]) if w.lower() not in T1_WORDS) or first
    return {key: label(value) or "x" for key, value in found.items()}


def folder_entities(folders: Iterable[str]) -> dict[str, str]:
    """The participant and session that `sub-X` and `ses-Y` folders name."""
    return {f[:3]: value for f in folders if f.startswith(("sub-", "ses-")) and (value := label(f[4:]))}


def path_entities(folders: Sequence[str], name: str) -> dict[str, str]:
    """The entities of a file that lies under `folders`. For `T1.nii`, a folder names the person."""
    inherited, own = folder_entities(folders), name_entities(name)
    if name[:4].lower() == "sub-":
        return inherited | own
    visits = [folder for folder in folders if _SESSION_FOLDER.fullmatch(folder)]
    if visits:
        inherited.setdefault("ses", label(visits[-1]))
    if _is_generic(stem(name)):
        people = [f for f in folders if not (_is_generic(f) or f in visits or f.startswith("ses-"))]
        return (name_entities(people[-1]) if people else own) | inherited
    if inherited.get("sub", own["sub"]) != own["sub"]:
        return own | inherited | {"acq": own["sub"] + own.get("acq", "")}
    return inherited | own


def _is_generic(text: str) -> bool:
    return all(word.lower() in GENERIC_WORDS for word in words(text))


def names_other_image(name: str) -> bool:
    """Whether a free-form file name says that it is a mask, a label map or another contrast."""
    found = [word.lower() for word in words(stem(name))]
    first_t1 = next((i for i, word in enumerate(found) if word in T1_WORDS), 0)
    # Before the T1 word, or before a number, stands the person's id: PD_012_T1.nii is a patient.
    start = first_t1 or int(found[:1] in (["pd"], ["ct"]) and "".join(found[1:2]).isdigit())
    return any(map(_OTHER_CONTRAST.fullmatch, found[start:])) or any(map(_LABEL_MAP.fullmatch, found))


def typed_entities(text: str) -> dict[str, str]:
    """The entities of an id as it stands in a table or on a command line: `7`, `7.0`, `sub-07_ses-a`."""
    return name_entities(re.sub(r"^(\d+)[.,]0$", r"\1", text.strip()))


def session_label(text: str) -> str:
    return label(re.sub(r"^ses-|(?<=\d)[.,]0$", "", text.strip(), flags=re.IGNORECASE))


def match_labels(wanted: Iterable[str], known: Iterable[str], prefix: str = PERSON_PREFIX) -> dict[str, str]:
    """Pair each wanted id with a known one: the same, or the only one that differs just in spelling.

    Spelling is letter case, leading zeros, and a prefix such as `sub`. Where two ids on either side
    differ only in that (`sub-1` and `sub-01`), they pair with their exact match alone.
    """
    wanted, known = set(wanted), set(known)
    pairs = {name: name for name in wanted & known}
    if len(pairs) < len(wanted):
        ours, theirs = _by_spelling(wanted, prefix), _by_spelling(known, prefix)
        for key in ours.keys() & theirs.keys():
            if len(ours[key]) == len(theirs[key]) == 1:
                pairs[ours[key][0]] = theirs[key][0]
    return pairs


def _by_spelling(names: Iterable[str], prefix: str) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        bare = re.sub(prefix, "", name.lower())
        groups.setdefault(re.sub(r"(?<!\d)0+(?=\d)", "", bare), []).append(name)
    return groups
