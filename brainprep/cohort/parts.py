"""What one folder's or file's name can say on its own: a person, a visit, a group, or a kind of image."""

import re
from functools import lru_cache
from typing import NamedTuple

from brainprep.cohort.dates import DATE, date_readings
from brainprep.cohort.names import GENERIC_WORDS, T1_WORDS, words

# Words that mark a processed image, and how far each takes it from the scan as it was acquired.
PROCESSED = {
    **dict.fromkeys(("defaced", "deface", "refaced", "anon", "anonymized", "anonymised"), 1),
    **dict.fromkeys(("acpc", "dc", "restore", "unbiased", "n3", "n4", "bias", "biascorr", "corrected"), 2),
    **dict.fromkeys(("preproc", "processed", "preprocessed", "denoised", "gradwarp", "scaled", "norm"), 2),
    **dict.fromkeys(("crop", "cropped", "reoriented", "resampled", "conformed", "reg", "coreg", "nu"), 2),
    **dict.fromkeys(("brain", "bet", "stripped", "skullstripped", "noskull", "masked"), 20),
    **dict.fromkeys(("mni", "mni152", "mninonlinear", "warped", "template", "std", "talairach", "tal"), 100),
}
_CONTAINERS = {
    *(
        "mr",
        "mpr",
        "tfe",
        "bravo",
        "ir",
        "3t",
        "7t",
        "iso",
        "1mm",
        "2mm",
        "sagittal",
        "cor",
        "tra",
        "ax",
        "to",
    ),
    *(
        "data",
        "files",
        "resources",
        "unprocessed",
        "rawdata",
        "original",
        "export",
        "dcm",
        "niftis",
        "dicoms",
    ),
}
_GENERIC = GENERIC_WORDS | _CONTAINERS | PROCESSED.keys()
TOOL_FOLDER = re.compile(
    r"(freesurfer|fastsurfer|fs|recon|recon-all|cat12)([-_ v]*\d+\.[\d.]+)?", re.IGNORECASE
)
_SEQUENCE_OPTION = re.compile(
    r"(i?pat|p|grappa|sense|arc)[2-4]?|ns|nd|tfl|wip|accelerated|rms", re.IGNORECASE
)
_GROUP = re.compile(
    r"(?:site|cent(?:re|er)|scanner|batch|dis[ck]|part|group|cohort|study|project|release|phase|data(?:set)?|ds)"
    r"(?:[-_ ]?\w*)|(?:19|20)\d\d|train(?:ing)?|val(?:idation)?|patients?|subjects?|participants?|subj?"
    r"|controls?|ctrl|cases?|healthy|hc|cn|nc|ad|mci|pd|ms|sz|asd|adhd|mdd|(?:fe)?males?|young|old",
    re.IGNORECASE,
)
_ID = re.compile(r".*\d\d.*|(?:p|s|pt|pat|sub|subj|subject|patient|participant)[-_ ]?\d", re.IGNORECASE)
_PERIOD = r"(?:month|year|week|day)"
_SURE_VISIT = (
    r"ses-[^\W_]+|baseline|follow[-_ ]?up(?:[-_ ]?\d{1,2})?|screening|retest|rescan"
    rf"|(?:sess?|session|visit|tp|timepoint|time|wave|fu|{_PERIOD})[-_ ]?\d{{1,3}}|\d{{1,2}}[-_ ]?{_PERIOD}s?"
)
# These are visits in one tree and people in another: V1 may be a volunteer, and M06 a man.
_POSSIBLE_VISIT = (
    r"(?:v|m|y|w|d|mri?|scan|exam|run|rep)\d{1,4}(?!\.\d)|t[02-9]|e\d|\d{1,2}(?:m|mo|y|yr|wk)"
    r"|bl|sc|fu|(?:pre|post)(?:op)?|before|after|first|second|third|test|repeat"
)
_SURE, _DATE, _POSSIBLE = (
    re.compile(rf"(?<![^\W_])(?:{pattern})(?![^\W_])", re.IGNORECASE)
    for pattern in (_SURE_VISIT, DATE, _POSSIBLE_VISIT)
)
_SERIES_ENDING = re.compile(rf"[-_ ]+(?:{'|'.join(T1_WORDS)})[-_ ].*", re.IGNORECASE)
_FIRST_SCAN_YEAR = 1985
_ENTITIES = re.compile(r"_(?:ce|rec|echo|desc|space|run|acq)-.*")

# Ids of public cohorts, whose trees and file names bury them in other text.
_COHORT_IDS = [
    re.compile(rf"(?<![^\W_])(?:{pattern})(?![^\W_])")
    for pattern in (
        r"(?P<sub>\d{3}_S_\d{4,5})",  # ADNI, NIFD
        r"(?:PPMI|AIBL|ABIDE|ICBM)_(?P<sub>\w+?)_MR",  # other downloads from LONI's archive
        r"(?P<sub>\d{7})_(?:202\d\d_)?(?P<ses>[23])_0",  # UK Biobank: eid, field, instance, index
        r"(?P<sub>OAS[12]_\d{4})(?:_(?P<ses>MR\d+))?",
        r"(?P<sub>OAS[34]\d{4})(?:_(?:MR|Freesurfer\d*|sess?)[-_](?P<ses>d\d{4,5}))?",
        r"(?P<sub>miriad_\d{3})(?:_(?:AD|HC)_[MF](?:_(?P<ses>\d\d)_MR_\d)?)?",
        r"(?P<sub>HC[AD]\d{7})(?:_(?P<ses>V\d)(?:_MR)?)?",  # HCP Aging and Development
    )
]
_LONI_IMAGE = re.compile(r"(?<![^\W_])I\d{4,}$")


class Part(NamedTuple):
    """A name, cut where a visit stands in it: `P01_visit2_T1` has the head `P01` and the visit `visit2`."""

    text: str
    head: str  # empty if the name is only a visit or a kind of image
    visit: str = ""
    is_date: bool = False
    is_sure: bool = False  # that `visit` is one
    cohort_id: str = ""  # all that matched, if `head` is a public cohort's id


@lru_cache(maxsize=65_536)
def read_part(text: str) -> Part:
    """`Part.head` keeps what may name a person, without the words that describe the image."""
    sure, day, possible = _SURE.search(text), _scan_date(text), _POSSIBLE.search(text)
    if known := next(filter(None, (pattern.search(text) for pattern in _COHORT_IDS)), None):
        rest = text[known.end() :]
        day = None if loni_image(text) else _scan_date(rest)  # LONI's is the day of processing
        after = _SURE.search(rest) or day or _POSSIBLE.match(rest, 1)
        visit = known.groupdict().get("ses") or (after[0] if after else "")
        return Part(text, known["sub"], visit, bool(_DATE.fullmatch(visit)), True, known[0])
    if is_generic(text):
        return Part(text, "")
    marks = sorted(filter(None, (sure, day, possible)), key=re.Match.start)
    if not marks:
        return Part(text, _without_image_words(text))
    chosen = sure or day or marks[0]
    if marks[0] is possible and possible is not chosen and not is_id(text[: possible.start()]):
        marks.pop(0)  # M01_baseline
    head = _without_image_words(text[: marks[0].start()])
    head = _without_image_words(_SERIES_ENDING.sub("", head)) if is_id(_SERIES_ENDING.sub("", head)) else head
    if not head and is_id(ending := _without_image_words(text[chosen.end() :])):
        head = "" if chosen is day and is_series(text) else ending
    return Part(text, head, chosen[0], chosen is day, chosen is not possible)


def _scan_date(text: str) -> re.Match[str] | None:
    """An earlier date than any research scan's is a birth date, and part of the person's id."""
    for found in _DATE.finditer(text):
        if any(day.year >= _FIRST_SCAN_YEAR for dates in date_readings([found[0]]) for day in dates.values()):
            return found
    return None


def uncut(part: Part) -> Part:
    """The same name, where what may have been a visit turns out not to be one."""
    return Part(part.text, _without_image_words(part.text))


def loni_image(text: str) -> str:
    """The image's id that ends the name of a file from LONI's archive, or nothing."""
    return found[0] if (found := _LONI_IMAGE.search(text)) else ""


def _without_image_words(text: str) -> str:
    kept = list(re.finditer(r"[^\W_]+", _ENTITIES.sub("", text)))
    while kept and kept[-1][0].lower() in _GENERIC:
        kept.pop()
    return text[kept[0].start() : kept[-1].end()] if kept else ""


def is_generic(text: str) -> bool:
    """`anat`, `T1_orig_defaced`, `freesurfer-7.4`: it names nobody."""
    found = words(text)
    others = [word for word in found if word.lower() not in _GENERIC]
    if len(found) > 2 and has_t1_word(text):
        others = [word for word in others if not _SEQUENCE_OPTION.fullmatch(word)]
    return not others or bool(TOOL_FOLDER.fullmatch(text))


def is_group(text: str) -> bool:
    """`siteA`, `disc2`, `controls`: it names many people."""
    return bool(_GROUP.fullmatch(text))


def is_id(text: str) -> bool:
    """`P01`, `1003`, `p7`: it is shaped like a person's id."""
    text = text.strip("-_. ")
    return bool(_ID.fullmatch(text)) and not is_group(text)


def has_t1_word(text: str) -> bool:
    return any(word.lower() in T1_WORDS or word.lower() == "mpr" for word in words(text))


def is_series(text: str) -> bool:
    """`anat_1`, `T1w_MPR2`, `3-MPRAGE`: it is shaped like a series' name, though `T1_01` may be a person."""
    first, *others = [word.lower() for word in words(text)] or [""]
    if re.fullmatch(r"\d{1,2}", first):
        return has_t1_word(" ".join(others))
    return first.rstrip("0123456789") in _GENERIC | {"series", "se", "ser"} or first in _GENERIC


def has_date(text: str) -> bool:
    return bool(_DATE.search(text))
