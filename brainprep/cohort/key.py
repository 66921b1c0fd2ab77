"""The ids that OUTPUT uses, and the private file that leads from them back to the input.

A DICOM patient id becomes a pseudonym, and a scan date the days since the person's first scan. Once
OUTPUT holds an id, the scan keeps it, however the input is read later.
"""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, Field, ValidationError

from brainprep.cohort import names
from brainprep.cohort.identity import Identity
from brainprep.cohort.names import scan_of
from brainprep.cohort.options import DEFAULTS, InputOptions
from brainprep.cohort.problems import Problem, Report, ignore
from brainprep.cohort.pseudonyms import Entry, give_ids
from brainprep.core.scan import Scan
from featurestore.errors import UsageError
from featurestore.files import atomic

KEY_FILE = ".brainprep/key.json"
_SCAN_TABLES = (".brainprep/participants.parquet", "store/tables/scans.parquet", "tables/scans.parquet")


class _Saved(BaseModel):
    layout: str | None = None
    scans: dict[str, Entry] = {}  # by `Identity.origin`
    salt: str = Field(default_factory=secrets.token_hex)
    removed: dict[str, str] = {}  # from a hash of a removed person's own id to their pseudonym, masked


class Alias(NamedTuple):
    """A participant and session under which a table may list a scan."""

    participant_id: str
    session: str | None


class Key:
    """Made with no OUTPUT, it gives the ids of a first run."""

    def __init__(self, output: Path | None = None) -> None:
        self._output, self._path = output, output and output / KEY_FILE
        self._saved, self.held = _Saved(), _held_ids(output) if output else set()
        if self._path and self._path.exists():
            try:
                self._saved = _Saved.model_validate_json(self._path.read_bytes())
            except (OSError, ValidationError) as error:
                cause = error.strerror if isinstance(error, OSError) else "it is damaged"
                hint = "It alone links pseudonyms to people: restore it, or ask its owner to run this."
                raise UsageError(f"Cannot read {self._path}: {cause}.", hint) from None
        self.identities: dict[str, Identity] = {}  # of the scans named so far, by scan id

    @property
    def layout(self) -> str | None:
        """The --layout of earlier runs, which still applies."""
        return self._saved.layout

    def name(
        self,
        identities: Sequence[Identity],
        options: InputOptions = DEFAULTS,
        report: Report = ignore,
    ) -> list[Scan]:
        """A scan for each identity, in their order. With `change_ids`, only pseudonyms are kept."""
        layout, change_ids = options.layout, options.change_ids
        for identity in identities if not options.pseudonyms else ():
            identity.private_person = identity.private_session = False
        held, entries = self._held_by_origin(identities), self._saved.scans
        _refuse_ambiguities([i for i in identities if change_ids or i.origin not in held], identities, report)
        if change_ids or layout not in (None, self.layout):
            readings = {i.origin: (i.entities["sub"], i.entities.get("ses")) for i in identities}
            entries = {
                origin: entry
                for origin, entry in entries.items()
                if entry.is_private
                and options.pseudonyms
                and readings.get(origin) in (None, (entry.participant, entry.session))
            }
            ids = give_ids(identities, entries, {}, self._removed_label)
        else:
            ids = give_ids(identities, entries, held, self._removed_label, self.held)
        scans = [
            scan_of(names.id_entities(scan_id), i.path) for scan_id, i in zip(ids, identities, strict=True)
        ]
        before = (held.get(i.origin, scan_id) for scan_id, i in zip(ids, identities, strict=True))
        changes = [(old, new) for old, new in zip(before, ids, strict=True) if old != new]
        if changes and not change_ids:
            raise UsageError(
                f"This layout would change {len(changes):,} id(s) that OUTPUT holds, such as "
                f"{changes[0][0]} to {changes[0][1]}.",
                "Choose another OUTPUT; or, for a run, confirm with --change-ids.",
            )
        _report_outdated_ids(identities, scans, report)
        self._saved.layout = layout or self.layout
        for identity, scan in zip(identities, scans, strict=True):
            self._record(identity, scan)
        return scans

    def _held_by_origin(self, identities: Sequence[Identity]) -> dict[str, str]:
        """By origin, the ids of earlier runs: those in the key, and those that a path gives on its own."""
        entries = self._saved.scans
        held = {i.origin: entries[i.origin].scan_id for i in identities if i.origin in entries}
        free = self.held - {entry.scan_id for entry in entries.values()}
        claims: dict[str, list[Identity]] = defaultdict(list)
        for identity in identities if free else ():
            if identity.origin not in held and (own := names.scan_id(identity.own)) in free:
                claims[own].append(identity)
        return held | {found[0].origin: scan_id for scan_id, found in claims.items() if len(found) == 1}

    def _record(self, identity: Identity, scan: Scan) -> None:
        self.identities[scan.scan_id] = identity
        self._saved.scans.pop(identity.origin, None)
        if identity.entities != identity.own or scan.scan_id != identity.scan_id:
            given = names.id_entities(scan.scan_id)
            self._saved.scans[identity.origin] = Entry(
                scan_id=scan.scan_id,
                participant=identity.entities["sub"],
                session=identity.entities.get("ses"),
                is_private=_hides(identity, given),
            )

    def aliases(self) -> dict[str, list[Alias]]:
        """By scan id, what the input calls each scan that OUTPUT calls otherwise, the likeliest first."""
        found = {e.scan_id: [Alias(f"sub-{e.participant}", e.session)] for e in self._saved.scans.values()}
        for scan_id, identity in self.identities.items():
            person, session = identity.entities["sub"], identity.entities.get("ses")
            whole = [*identity.aliases, *([person + session] if session and session[0].isalpha() else [])]
            if others := [Alias(f"sub-{label}", None) for label in dict.fromkeys(whole) if label != person]:
                found[scan_id] = [Alias(f"sub-{person}", session), *others]
        return found

    def sites(self) -> dict[str, str]:
        """By scan id, the site that the layout gives."""
        return {scan_id: identity.site for scan_id, identity in self.identities.items() if identity.site}

    def output_ids(self, text: str) -> list[str]:
        """The participants in OUTPUT whom the input calls `text`; or else `text`, as for a scan's id."""
        entities = names.typed_entities(text)
        if len(entities) > 1 or any(scan_id.partition("_")[0] == text for scan_id in self.held):
            return [text]
        entries = (entry for entry in self._saved.scans.values() if entry.participant == entities["sub"])
        labels = {names.id_entities(entry.scan_id)["sub"] for entry in entries}
        labels = labels or set(filter(None, [self._removed_label(entities["sub"])]))
        return [f"sub-{label}" for label in sorted(labels)] or [text]

    def forget(self, scan_ids: Collection[str]) -> None:
        """Delete these scans' entries. Their person's own id, and nothing else, still gives the pseudonym."""
        for origin, entry in list(self._saved.scans.items()):
            if entry.scan_id in scan_ids:
                del self._saved.scans[origin]
                label = names.id_entities(entry.scan_id)["sub"].encode()
                digest, mask = self._hash_and_mask(entry.participant, len(label))
                self._saved.removed[digest] = _xor(label, mask).hex()

    def _removed_label(self, participant: str) -> str | None:
        if not self._saved.removed:
            return None
        masked = bytes.fromhex(self._saved.removed.get(self._hash_and_mask(participant, 0)[0], ""))
        return _xor(masked, self._hash_and_mask(participant, len(masked))[1]).decode() or None

    def _hash_and_mask(self, participant: str, length: int) -> tuple[str, bytes]:
        stream = hashlib.shake_256(f"{self._saved.salt} {participant}".encode()).digest(32 + length)
        return stream[:32].hex(), stream[32:]

    def save(self, scan_ids: Iterable[str] = ()) -> None:
        """Keep the entries of these scans and of those that OUTPUT holds. Only the owner may read it."""
        kept = {*scan_ids, *(_held_ids(self._output) if self._output else ())}
        entries = {origin: entry for origin, entry in self._saved.scans.items() if entry.scan_id in kept}
        saved = self._saved.model_copy(update={"scans": entries})
        if self._path and (saved.scans or saved.layout or saved.removed or self._path.exists()):
            with atomic(self._path) as partial:
                partial.touch(mode=0o600)
                partial.write_text(saved.model_dump_json(indent=1) + "\n", encoding="utf-8")


def _xor(text: bytes, mask: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(text, mask, strict=True))


def _hides(identity: Identity, given: dict[str, str]) -> bool:
    """Whether an id stands for a patient id or a date, and shows neither."""
    private = [
        key
        for key, is_private in (("sub", identity.private_person), ("ses", identity.private_session))
        if is_private
    ]
    shown = names.scan_id(given)
    return (
        bool(private)
        and given != identity.own
        and all(f"{key}-{identity.entities[key]}_" not in f"{shown}_" for key in private)
    )


def _held_ids(output: Path) -> set[str]:
    import pyarrow.parquet as pq

    paths = [path for name in _SCAN_TABLES if (path := output / name).is_file()]
    return {i for path in paths for i in pq.read_table(path, columns=["scan_id"])["scan_id"].to_pylist()}


def _refuse_ambiguities(new: Sequence[Identity], identities: Sequence[Identity], report: Report) -> None:
    message = "Who is who can be read in more than one way, as in {}."
    if ambiguous := next((identity for identity in new if identity.ambiguity), None):
        raise UsageError(message.format(ambiguous.origin), offered(ambiguous))
    if ambiguous := next((identity for identity in identities if identity.ambiguity), None):
        report(
            Problem(
                "warning", None, f"{message.format(ambiguous.origin)} OUTPUT's ids stay.", offered(ambiguous)
            )
        )


def offered(identity: Identity) -> str:
    """The hint for a scan that can be read in more than one way."""
    return "\n  ".join(["Say which:", *identity.ambiguity.splitlines()])


def _report_outdated_ids(identities: Sequence[Identity], scans: Sequence[Scan], report: Report) -> None:
    fix = "`run --change-ids` renames them and keeps their results; an import needs a new OUTPUT."
    as_given: dict[str, set[str]] = defaultdict(set)
    as_read: dict[str, set[str]] = defaultdict(set)
    for identity, scan in zip(identities, scans, strict=True):
        as_given[identity.entities["sub"]].add(scan.participant_id)
        as_read[scan.participant_id].add(identity.entities["sub"])
    for identity, scan in zip(identities, scans, strict=True):
        if len(as_given[identity.entities["sub"]]) > 1:
            message = "It keeps its id in OUTPUT, though the input shows one person under several such ids."
        elif len(as_read[scan.participant_id]) > 1:
            message = (
                "It keeps its id in OUTPUT, though the input shows several people under this participant."
            )
        elif (identity.private_person or identity.private_session) and not _hides(
            identity, names.id_entities(scan.scan_id)
        ):
            message = "It keeps its id in OUTPUT, which shows a patient id or a date."
        else:
            continue
        report(Problem("warning", scan.scan_id, message, fix))
