"""Whose scan a file is, as the input says it. `key.Key` turns this into the id that OUTPUT uses."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from brainprep.cohort import names


class Found(NamedTuple):
    """A scan before it has a name."""

    path: Path
    parts: tuple[str, ...]  # the folders from the top of the input, then its name with no extension
    own: dict[str, str]  # the entities that its own path gives, with no look at the rest of the tree


@dataclass(slots=True)
class Identity:
    path: Path
    origin: str  # tells this scan from every other in the input, in every run
    entities: dict[str, str]
    own: dict[str, str]  # as in `Found`
    reading: str = ""  # how the entities were found, for `check`
    site: str | None = None
    private_person: bool = False  # `sub` identifies the person, as a DICOM patient id does
    private_session: bool = False  # `ses` is a date
    is_repeat: bool = False  # it shares its entities with another scan, and needs a run number
    ambiguity: str = ""  # the other readings that are possible, if there are any
    aliases: list[str] = field(default_factory=list)  # other ids under which a table may list this scan

    @classmethod
    def plain(cls, found: Found, reading: str = "") -> "Identity":
        return cls(found.path, "/".join(found.parts), found.own, found.own, reading)

    @property
    def scan_id(self) -> str:
        return names.scan_id(self.entities)


def grouped(identities: Iterable[Identity]) -> Mapping[str, list[Identity]]:
    """By scan id. Letter case does not tell ids apart, as it does not on every file system."""
    groups: dict[str, list[Identity]] = {}
    for identity in identities:
        groups.setdefault(identity.scan_id.lower(), []).append(identity)
    return groups


def clashes(identities: Iterable[Identity]) -> Iterator[tuple[Identity, Identity]]:
    """Pairs of scans that would get one id."""
    for first, *others in grouped(identities).values():
        yield from ((first, other) for other in others if not (first.is_repeat and other.is_repeat))
