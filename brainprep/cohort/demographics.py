"""Age in years and sex, from the ways in which people write them."""

import re
from typing import NamedTuple

MAX_AGE_YEARS = 125.0

_YEARS_PER_UNIT = {"y": 1.0, "m": 1 / 12, "w": 7 / 365.25, "d": 1 / 365.25}
_UNIT = r"y|yo|yrs?|years?(?: old)?|m|mos?|months?|w|wks?|weeks?|d|days?"
_NUMBER = r"\d+(?:[.,]\d*)?(?:e[+-]?\d+)?"
_AGE = re.compile(
    rf"(?P<over>>=?|≥)? ?(?P<low>{_NUMBER}) ?(?:(?P<plus>\+)|(?:[-\u2013]|to) ?(?P<high>{_NUMBER}))?"
    rf" ?(?P<unit>{_UNIT})?"
)
_AGE_COLUMN = re.compile(rf"age(?:(?:at)?(?:scan|mri|visit|session))?(?:in)?(?:{_UNIT})?|(?:scan|mri)age")
_SEXES = {
    **dict.fromkeys(("m", "male", "man", "men", "boy", "homme", "masculin", "männlich"), "male"),
    **dict.fromkeys(("f", "female", "woman", "women", "girl", "femme", "féminin", "w", "weiblich"), "female"),
}


class Age(NamedTuple):
    years: float
    exact: bool


def parse_age(text: str, years_per_unit: float = 1.0) -> Age | None:
    """`34,5`, `051Y`, `18 months`; the middle of `20-25`; the bound of `89+`. None if it is not an age."""
    found = _AGE.fullmatch(" ".join(text.lower().split()))
    if not found:
        return None
    low, high = (float(number.replace(",", ".")) for number in (found["low"], found["high"] or found["low"]))
    years = (low + high) / 2 * (_YEARS_PER_UNIT[found["unit"][0]] if found["unit"] else years_per_unit)
    if low > high or years > MAX_AGE_YEARS:
        return None
    return Age(years, exact=not (found["over"] or found["plus"] or found["high"]))


def is_age_column(name: str) -> bool:
    """`Age`, `age_at_scan` and `age (5-year bins)` are; `AgeGroup` and `age (onset)` are not."""
    remark = r"[(\[].*(?:year|yr|month|week|day|bin|scan|\by\b).*[)\]]"
    return bool(_AGE_COLUMN.fullmatch(re.sub(rf"{remark}|[\W_]", "", name.lower().replace("â", "a"))))


def years_per_unit(description: str) -> float:
    """The unit that a column's name or its sidecar gives; years if it gives none."""
    found = re.search(r"year|month|week|day|(?<![a-z])(?:mos?|wks?|m|d)(?![a-z])", description.lower())
    return _YEARS_PER_UNIT[found[0][0]] if found else 1.0


def parse_sex(text: str) -> str | None:
    """`male`, `female`, or None for anything else, numeric codes included."""
    text = text.casefold().strip(" .")
    words = {_SEXES[word] for word in re.findall(r"[\w-]{3,}", text) if word in _SEXES}
    is_plain = len(words) == 1 and not re.search(r"trans|\bno[nt]\b", text)
    return words.pop() if is_plain else _SEXES.get(text)
