"""Who is who among the scans of a tree: by their BIDS labels, by --layout, or by inference."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from brainprep.cohort import names, parts
from brainprep.cohort.copies import DERIVED_ENTITIES, Version, copies_among, processing_of
from brainprep.cohort.dates import date_labels
from brainprep.cohort.identity import Found, Identity, clashes, grouped
from brainprep.cohort.inference import Route, infer, layout_of, person_label
from brainprep.cohort.parts import Part
from brainprep.cohort.pattern import PathPattern
from brainprep.cohort.problems import Problem, Report, ignore
from featurestore.errors import UsageError

BIDS = "BIDS labels"
_BIDS_NAME = re.compile(
    rf"sub-[^\W_]+(_(?!sess-)[a-z]+-[^_]+)*(_({'|'.join(names.T1_WORDS)}))?", re.IGNORECASE
)
_OTHER_ENTITY = re.compile(r"_(ce|rec|echo)-([A-Za-z0-9]+)")
_NOT_A_VISIT = re.compile(r"|repeat|e\d", re.IGNORECASE)  # a repeat or an echo is a run of the same visit
_RUN = re.compile(r"(?:run|rep)(\d+)", re.IGNORECASE)
_UNNAMED = 10  # the processing of an image whose name says neither whose it is nor that it is T1-weighted


@dataclass(frozen=True)
class Hints:
    """What the user has said about who is who."""

    layout: PathPattern | None = None
    listed: Collection[str] = ()  # the labels of the participants table's people


def read_tree(
    found: Sequence[Found], hints: Hints, report: Report = ignore, *, drop_copies: bool = False
) -> list[Identity]:
    """With `drop_copies`, a processed image is left out where the scan that it was made from is there."""
    if hints.layout:
        read = _by_layout(found, hints.layout, report)
    else:
        labelled, others = _split_labelled(found)
        read = [(Identity.plain(item, BIDS), item, ()) for item in labelled] + _by_inference(others, hints)
    identities = _without_copies(read, report) if drop_copies else [identity for identity, _, _ in read]
    _read_dates(identities)
    for same in grouped(identities).values():
        is_told_apart = len({names.scan_id(identity.own).lower() for identity in same}) == len(same)
        if len(same) > 1 and (is_told_apart or hints.layout) and not any(i.ambiguity for i in same):
            for identity in same:
                identity.is_repeat = len({i.origin for i in same}) == len(same)
    if not hints.layout:
        _prefer_own_ids(identities, hints.listed)
    return identities


# An identity, its file, and the names of the site or group that it lies under
_Read = tuple[Identity, Found, tuple[str, ...]]


def _split_labelled(found: Sequence[Found]) -> tuple[list[Found], list[Found]]:
    """Those whose BIDS labels say all that is needed, and the others."""

    def is_labelled(item: Found) -> bool:
        name = item.parts[-1]
        if name.startswith("sub-"):
            return bool(_BIDS_NAME.fullmatch(name))
        if not any(folder.startswith("sub-") for folder in item.parts):
            return False
        read = [parts.read_part(text) for text in item.parts if not text.startswith(("sub-", "ses-"))]
        is_plain = all("_" not in text for text in item.parts if text.startswith("sub-"))
        return is_plain and not any(part.is_date or processing_of([part.text], {}) > 0 for part in read)

    labelled = [is_labelled(item) for item in found]
    plain = (Identity.plain(item) for item, is_plain in zip(found, labelled, strict=True) if is_plain)
    unsettled = {first.entities["sub"].lower() for first, _ in clashes(plain)}
    unsettled |= {
        item.own["sub"].lower() for item, is_plain in zip(found, labelled, strict=True) if not is_plain
    }
    split: tuple[list[Found], list[Found]] = [], []
    for item in found:
        split[item.own["sub"].lower() in unsettled].append(item)
    return split


def _by_layout(found: Sequence[Found], layout: PathPattern, report: Report) -> list[_Read]:
    read: list[_Read] = []
    for item in found:
        if (fields := layout.match(item.parts)) is None:
            report(Problem("warning", "/".join(item.parts), "Left out: it does not fit --layout."))
            continue
        entities = _kept_entities(item) | names.typed_entities(fields["sub"])
        labels = {key: fields[key].removeprefix(f"{key}-") for key in ("ses", "acq", "run") if key in fields}
        entities |= {key: names.session_label(text) or "x" for key, text in labels.items()}
        identity = Identity(
            item.path, "/".join(item.parts), entities, item.own, layout.text, fields.get("site")
        )
        if (session := parts.read_part(fields.get("ses", ""))).is_date and not session.text.startswith(
            "ses-"
        ):
            identity.entities["ses"], identity.private_session = session.visit, True
        identity.aliases = [person_label(text) for text in item.parts if fields["sub"] in text]
        read.append((identity, item, (identity.site or "",)))
    if found and not read:
        example = "/".join(found[0].parts)
        raise UsageError(
            f"No scan fits the layout '{layout.text}'.", f"It starts at the top of paths like {example}."
        )
    identities = [identity for identity, _, _ in read]
    if shared := next((first for first, other in clashes(identities) if first.site != other.site), None):
        message = (
            f"Several sites have a participant '{shared.entities['sub']}', so each id starts with its site."
        )
        report(Problem("note", None, message))
        for identity in identities:
            identity.entities["sub"] = names.label(identity.site or "") + identity.entities["sub"]
            identity.aliases = []
    return read


def _kept_entities(item: Found) -> dict[str, str]:
    """Those that the path spells out as in BIDS, other than the participant."""
    text = "_" + "_".join(item.parts)
    spelt = {key: value for key, value in item.own.items() if key != "sub" and f"_{key}-" in text}
    if "sess" in spelt:  # as some files of OASIS-3 have it
        spelt["ses"] = spelt.pop("sess")
    return spelt | dict(_OTHER_ENTITY.findall(item.parts[-1]))


def _by_inference(found: Sequence[Found], hints: Hints) -> list[_Read]:
    read: list[_Read] = []
    for item, route in zip(found, infer([item.parts for item in found], hints.listed), strict=True):
        if route.person is None:
            read.append((Identity.plain(item, "{participant}"), item, ()))
            continue
        person = route.parts[route.person]
        identity = Identity(item.path, "/".join(item.parts), {"sub": route.label}, item.own)
        identity.private_person = not person.head.isdigit() and parts.has_date(person.head)
        identity.aliases = [
            person_label(text)
            for part in route.parts
            for text in (part.text, part.cohort_id)
            if person.head in text
        ]
        identity.ambiguity = "\n".join(route.ambiguity)
        position, visit = _visit(route)
        if visit and (run := _RUN.fullmatch(visit.visit)):
            identity.entities["run"] = run[1]
        elif visit:
            identity.entities["ses"] = visit.visit if visit.is_date else names.session_label(visit.visit)
            identity.private_session = visit.is_date
        if "ses" in (spelt := _kept_entities(item)):
            identity.private_session = False
        identity.entities |= spelt
        identity.reading = _described(route, position)
        read.append((identity, item, () if route.is_settled else route.above(route.person)))
    return read


def _visit(route: Route) -> tuple[int | None, Part | None]:
    """The visit nearest the person, and its position. A named one goes before a date."""
    person = route.person or 0
    visits = [(i, part) for i, part in enumerate(route.parts) if not _NOT_A_VISIT.fullmatch(part.visit)]
    if visits:
        return min(visits, key=lambda found: (found[0] < person, found[1].is_date, abs(found[0] - person)))
    if route.parts[person].cohort_id:
        image = parts.loni_image(route.parts[-1].text)
        return (len(route.parts) - 1, Part(image, "", image)) if image else (None, None)
    # Any other folder below the person is a visit, unless it is named like a series.
    for i in sorted(route.series):
        part = route.parts[i]
        rest = part.head.replace(route.parts[person].head, "")
        is_named_visit = i < len(route.parts) - 1 or route.is_listed
        if (
            is_named_visit
            and names.label(rest)
            and not (parts.is_series(rest) or parts.has_t1_word(part.text))
        ):
            return i, Part(part.text, "", rest)
    return None, None


def _described(route: Route, session: int | None) -> str:
    """The reading as a pattern like --layout's, with `*` for all else."""
    fields: dict[int, str] = {}
    for i, part in enumerate(route.parts):
        text = part.text.replace(part.visit, "\1", 1) if i == session and part.visit else part.text
        is_first = "{participant}" not in "".join(fields.values())
        if part.head and is_first and (i == route.person or person_label(part.head) == route.label):
            text = text.replace(part.head, "\0", 1)
        elif i == session and "\1" not in text:
            text = "\1"
        text = re.sub(r"[^\0\1]*[^\W_][^\0\1]*", lambda found: _wildcard(found[0]), text)
        if "\0" in text or "\1" in text:
            fields[i] = text.replace("\0", "{participant}").replace("\1", "{session}")
    return layout_of(route, fields)


def _wildcard(text: str) -> str:
    return re.sub(r"[^\W_](.*[^\W_])?", "*", text, flags=re.DOTALL)


def _without_copies(read: list[_Read], report: Report) -> list[Identity]:
    people: dict[tuple[object, ...], list[tuple[Identity, Found]]] = defaultdict(list)
    for identity, item, place in read:
        people[identity.entities["sub"], *place].append((identity, item))
    kept = []
    for files in people.values():
        copies = set(copies_among([_version(*file) for file in files])) if len(files) > 1 else set()
        for position, (identity, _) in enumerate(files):
            if position in copies:
                message = (
                    "Left out: it is a processed image, and the scan that it was made from is there too."
                )
                report(
                    Problem("note", identity.origin, message, "If it is a scan, list it in a table of paths.")
                )
            else:
                kept.append(identity)
    return kept


def _version(identity: Identity, item: Found) -> Version:
    person = identity.entities["sub"]
    marks = {(key, value) for key, value in identity.entities.items() if key not in DERIVED_ENTITIES}
    entities = dict(re.findall(r"_([a-z]+)-([^_]+)", item.parts[-1]))
    if identity.reading == BIDS:
        return Version(processing_of((), entities), frozenset(marks))
    processing = processing_of(item.parts, entities)
    name = item.parts[-1]
    if not (
        parts.has_t1_word(name)
        or parts.is_generic(name)
        or parts.is_series(name)
        or person in names.label(name)
    ):
        return Version(processing + _UNNAMED * len(item.parts), frozenset(marks))
    numbers = re.findall(
        r"(?:(?<![^\W_])|mpr|anat)(\d{1,2})(?![^\W_])", " ".join(item.parts[-2:]), re.IGNORECASE
    )
    return Version(processing, frozenset({*marks, *numbers}))


def _read_dates(identities: Sequence[Identity]) -> None:
    dated = [identity for identity in identities if identity.private_session]
    labels = date_labels(identity.entities["ses"] for identity in dated)
    for identity in dated:
        text = identity.entities["ses"]
        identity.entities["ses"] = labels.get(text) or names.label(text)


def _prefer_own_ids(identities: Iterable[Identity], listed: Collection[str]) -> None:
    """A person with one scan keeps the id of its own name, where that only says more: `P01_brain`."""
    people: dict[str, list[Identity]] = defaultdict(list)
    for identity in identities:
        people[identity.entities["sub"]].append(identity)
    for person, (identity, *others) in people.items():
        own = identity.own
        if others or person in listed or own["sub"] in people or parts.has_date(identity.origin):
            continue
        if own.get("ses") == identity.entities.get("ses") and person in own["sub"]:
            identity.aliases.append(person)
            identity.entities = own
