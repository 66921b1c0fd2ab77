"""The id of each scan: the one that it had, or else one that fits those of the same person."""

import base64
import hashlib
import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date, timedelta
from itertools import count

from pydantic import BaseModel

from brainprep.cohort import names
from brainprep.cohort.dates import from_compact
from brainprep.cohort.identity import Identity

_PSEUDONYM_LETTERS = 10  # 50 bits: the chance that any two of 100,000 people share one is 1 in 200,000
_SEED_BYTES = 1 << 17


class Entry(BaseModel):
    """One scan whose id cannot be read off its path."""

    scan_id: str
    participant: str  # as the input has it: a DICOM patient id, or a folder's name
    session: str | None = None  # likewise: a date, or a visit
    is_private: bool = False  # the id stands for a patient id or a date, and shows neither


def give_ids(
    identities: Sequence[Identity],
    entries: Mapping[str, Entry],
    held: Mapping[str, str],
    removed: Callable[[str], str | None],
    taken: Collection[str] = (),
) -> list[str]:
    """`held` and `entries` have, by origin, the ids of earlier runs; `taken` are all that OUTPUT holds."""
    ids = {i.origin: entries[i.origin].scan_id for i in identities if i.origin in entries} | dict(held)
    known = [(i.entities["sub"], i.entities.get("ses"), ids[i.origin]) for i in identities if i.origin in ids]
    known += [(entry.participant, entry.session, entry.scan_id) for entry in entries.values()]
    people: dict[str, str] = {}
    visits: dict[str, dict[str, str]] = defaultdict(dict)
    for person, session, scan_id in known:
        given = names.id_entities(scan_id)
        if people.setdefault(person, given["sub"]) == given["sub"] and session and "ses" in given:
            visits[person].setdefault(session, given["ses"])
    shown = {names.id_entities(scan_id).get("sub") for scan_id in taken}
    shown |= {identity.entities["sub"] for identity in identities if not identity.private_person}
    used = set(ids.values())
    for identity in sorted((i for i in identities if i.origin not in ids), key=_earliest_first):
        given = dict(identity.entities)
        person, session = given["sub"], given.get("ses")
        if person not in people:
            people[person] = removed(person) or (person if person in shown else _pseudonym(identity))
        given["sub"] = people[person]
        if session and identity.private_session:
            if session not in visits[person]:
                visits[person][session] = _session_pseudonym(session, visits[person])
            given["ses"] = visits[person][session]
        if identity.is_repeat or names.scan_id(given) in used:
            given = _with_free_run(given, used)
        ids[identity.origin] = names.scan_id(given)
        used.add(ids[identity.origin])
    return [ids[identity.origin] for identity in identities]


def _earliest_first(identity: Identity) -> tuple[str, int, str]:
    return identity.entities.get("ses", ""), len(identity.origin), identity.origin


def _with_free_run(given: dict[str, str], used: set[str]) -> dict[str, str]:
    """A scan that had no run number counts as the first."""
    start = int(run) if (run := given.get("run", "")).isdigit() else 1 + (names.scan_id(given) in used)
    options = (given | {"run": str(number)} for number in count(start))
    return next(option for option in options if names.scan_id(option) not in used)


def _pseudonym(identity: Identity) -> str:
    """From the bytes of the person's first scan, so that the patient id alone does not give it.

    No secret is needed, and `check`, a dry run and a first run all give the same.
    """
    seed = hashlib.sha256(identity.entities["sub"].encode())
    try:
        with identity.path.open("rb") as file:
            seed.update(file.read(_SEED_BYTES))
    except OSError:  # a folder of results, or a file that cannot be read
        seed.update(secrets.token_bytes())
    return "p" + base64.b32encode(seed.digest()).decode().lower()[:_PSEUDONYM_LETTERS]


def _session_pseudonym(session: str, visits: Mapping[str, str]) -> str:
    """`d0407` is 407 days after the person's first scan; `dm0030` was added later, and is 30 days before."""
    if (day := from_compact(session)) is None:
        return next(label for number in count(1) if (label := f"x{number}") not in visits.values())
    days = (day - (_first_day(visits) or day)).days
    return f"d{'m' if days < 0 else ''}{abs(days):04}"


def _first_day(visits: Mapping[str, str]) -> date | None:
    for session, label in visits.items():
        if (day := from_compact(session)) and (found := re.fullmatch(r"d(m?)(\d+)", label)):
            return day - timedelta(-int(found[2]) if found[1] else int(found[2]))
    return min(filter(None, map(from_compact, visits)), default=None)
