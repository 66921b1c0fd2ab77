"""Processed copies of a scan, which must not count as further scans beside it."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from brainprep.cohort.names import words
from brainprep.cohort.parts import PROCESSED

DERIVED_ENTITIES = ("space", "desc", "res", "den", "label", "seg", "from", "to", "mode", "cohort")

_OWN_SPACES = ("t1w", "orig", "native", "scanner", "individual")
_SPM_PREFIX = re.compile(r"(?:s\d*)?(?:m?w?r?[pc][0-7]|w?m|w|r|i?y_)", re.IGNORECASE)


class Version(NamedTuple):
    """One file of a person."""

    processing: int  # 0 for a scan as it was acquired
    marks: frozenset[object]  # its session, run and so on: a copy has none that its source lacks


def processing_of(texts: Sequence[str], entities: dict[str, str]) -> int:
    """How far from the acquired scan a file is, by the words in its path and by its BIDS entities."""
    found = {word.lower() for text in texts for word in words(text)}
    level = sum(PROCESSED.get(word, 0) for word in found)
    level += 2 * sum(key in entities for key in DERIVED_ENTITIES)
    level += 100 * (entities.get("space", "orig").lower() not in _OWN_SPACES)
    return level - 2 * bool(found & {"orig", "original", "raw", "unprocessed"})


def copies_among(versions: Sequence[Version]) -> Iterator[int]:
    """The positions of those for which a less processed file with the same marks is there."""
    for position, version in enumerate(versions):
        if any(other.processing < version.processing and other.marks >= version.marks for other in versions):
            yield position


def is_spm_result(name: str, beside: set[str]) -> bool:
    """`mwp1bert` or `c2bert` where there is a `bert`. A name such as `p101` beside `01` is not one."""
    return any(
        name[length:] in beside
        and _SPM_PREFIX.fullmatch(name[:length])
        and (length > 3 or (len(name) - length > 1 and not name[length].isdigit()))
        for length in range(1, min(len(name), 7))
    )
