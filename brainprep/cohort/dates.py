"""Calendar dates, as folders, file names and tables spell them."""

import re
from collections.abc import Iterable
from datetime import date

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_MONTH_NAME = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_TIME = r"(?:[-_ T]?\d\d[-_.:]?\d\d[-_.:]?\d\d(?:\.\d+)?Z?|[ T]\d\d?:\d\d)"

COMPACT_DATE = rf"{_YEAR}{_MONTH}{_DAY}"
# Dates in a name, where a run of digits is a date only if it cannot be anything else.
DATE = (
    rf"(?:{_YEAR}[-_.]{_MONTH}[-_.]{_DAY}|{_DAY}[-_.]{_DAY}[-_.]{_YEAR}|{COMPACT_DATE}"
    rf"|{_DAY}[-_ ]?{_MONTH_NAME}[-_ ]?{_YEAR}){_TIME}?"
)
_YEAR_FIRST = re.compile(rf"({_YEAR})(?:[-_./](\d\d?)[-_./](\d\d?)|(\d\d)(\d\d))(?:{_TIME}.*|\.0)?")
_YEAR_LAST = re.compile(
    rf"(\d\d?|{_MONTH_NAME})(?:st|nd|rd|th)?[-_./ ]*((?<!\d)\d\d?|{_MONTH_NAME})(?:st|nd|rd|th)?"
    rf"[-_./, ]*(?<!\d)({_YEAR})(?:{_TIME}.*)?",
    re.IGNORECASE,
)


def date_readings(texts: Iterable[str]) -> list[dict[str, date]]:
    """Each way to read the dates among `texts`: one, or two if nothing shows whether day or month is first.

    A year of two digits is not read, since a birth date does not show its century.
    """
    texts = set(texts)
    day_first, month_first = (
        {text: found for text in texts if (found := _parse(text, day_first=order))} for order in (True, False)
    )
    if day_first == month_first or day_first.keys() > month_first.keys():
        return [day_first]
    return [month_first] if month_first.keys() > day_first.keys() else [day_first, month_first]


def _parse(text: str, *, day_first: bool) -> date | None:
    if found := _YEAR_FIRST.fullmatch(text):
        year, month, day = filter(None, found.groups())
    elif found := _YEAR_LAST.fullmatch(text):
        day, month, year = found.groups()
        if day.isalpha() or (month.isdigit() and not day_first):
            day, month = month, day
    else:
        return None
    try:
        return date(
            int(year), int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1, int(day)
        )
    except ValueError:
        return None


def compact(day: date) -> str:
    """As DICOM writes a date: `20190301`."""
    return f"{day:%Y%m%d}"


def from_compact(text: str) -> date | None:
    return _parse(text, day_first=True) if re.fullmatch(COMPACT_DATE, text) else None


def date_labels(texts: Iterable[str]) -> dict[str, str]:
    """The dates among `texts` in compact form, or as their bare digits if their order is not known."""
    first, *others = date_readings(texts)
    if others:
        return {text: re.sub(r"[\W_]", "", text) for text in first | others[0]}
    return {text: compact(day) for text, day in first.items()}
