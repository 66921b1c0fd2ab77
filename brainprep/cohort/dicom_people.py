"""Whose each DICOM series is, and of which visit."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from brainprep.cohort import names, parts
from brainprep.cohort.dates import from_compact
from brainprep.cohort.identity import Found, Identity, grouped
from brainprep.cohort.problems import Problem, Report
from brainprep.cohort.tree import Hints, read_tree
from featurestore.errors import UsageError

# What anonymisers and scanners write where there is no id, with all but letters and digits taken out
_PLACEHOLDER = re.compile(
    r"|anon[a-z]*|unknown|none|null|na|n?o?(?:patient|subject|pat)?(?:id|name)?|removed|redacted|hidden|empty"
    r"|deid[a-z]*|dummy|default|test|(?:not|un)(?:available|specified|known|set)|0+|9{4,}|x+|123456?7?8?9?",
    re.IGNORECASE,
)
TAGS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyDate", "StudyInstanceUID"),
    *("SeriesInstanceUID", "SeriesNumber"),
)
_SORT_THEM = "Put each person's files under a folder called sub-LABEL."


class DicomSeries(NamedTuple):
    folders: tuple[str, ...]  # from INPUT
    files: list[Path]
    description: str
    tags: dict[str, str]


def identify(found: list[DicomSeries], hints: Hints, report: Report) -> list[Identity]:
    """Series that --layout does not fit are left out."""
    identities = list(_identities(found, hints, report))
    _refuse_shared_ids(identities)
    for same in grouped(identity for identity, _ in identities).values():
        for identity in same:
            identity.is_repeat = len(same) > 1 and not identity.ambiguity
    return [identity for identity, _ in identities]


def patient_id(series: DicomSeries) -> str | None:
    return None if _PLACEHOLDER.fullmatch(names.label(series.tags["PatientID"])) else series.tags["PatientID"]


def _identities(
    found: list[DicomSeries], hints: Hints, report: Report
) -> Iterator[tuple[Identity, DicomSeries]]:
    """A `sub-` folder or --layout names the person; else the patient id does; else the folders do."""
    unlabelled = [series for series in found if "sub" not in names.folder_entities(series.folders)]
    if hints.layout:
        places = {series.files[0]: (*series.folders, series.files[0].name) for series in found}
    else:
        places = _study_folders([series for series in unlabelled if patient_id(series) is None])
    by_folder = _read_places(places, hints, report)
    with_id = {series.files[0]: (text,) for series in unlabelled if (text := patient_id(series))}
    by_id = {} if hints.layout else _read_places(with_id, Hints(), report)
    for series in found:
        first, labels = series.files[0], names.folder_entities(series.folders)
        if first in by_folder:
            source = by_folder[first]
            reading = f"DICOM under {source.reading}"
        elif hints.layout:
            continue
        elif "sub" in labels:
            source, reading = Identity(first, "", labels, {}), "DICOM under BIDS labels"
        elif first in by_id:
            source, reading = _by_patient_id(series, by_id[first], report), "DICOM's PatientID and StudyDate"
        else:
            source, reading = Identity(first, "", {"sub": _nameless(series, report)}, {}), "DICOM studies"
        yield _identity(series, source, reading, is_named=first in by_folder or "sub" in labels), series


def _by_patient_id(series: DicomSeries, read: Identity, report: Report) -> Identity:
    """`read` may have cut a visit off the id. A date in an id is more often a birth date than the study's."""
    if read.ambiguity:
        message = "Some patient ids differ only in their ending. Each counts as a person."
        report(Problem("warning", None, message, f"If they are one person's visits: {_SORT_THEM}"))
    entities = {key: value for key, value in read.entities.items() if key != "run"}
    if read.private_session and entities["ses"] != series.tags["StudyDate"]:
        return Identity(read.path, "", {"sub": read.own["sub"]}, {})
    return replace(read, entities=entities, ambiguity="")


def _read_places(
    places: Mapping[Path, tuple[str, ...]], hints: Hints, report: Report
) -> dict[Path, Identity]:
    """By each series' first file, who is meant by its folders or its id. Series may share those."""
    firsts = {place: first for first, place in places.items()}
    found = [
        Found(first, place, names.path_entities(place[:-1], place[-1])) for place, first in firsts.items()
    ]
    read = {identity.path: identity for identity in read_tree(found, hints, report)}
    return {first: read[firsts[place]] for first, place in places.items() if firsts[place] in read}


def _study_folders(found: list[DicomSeries]) -> dict[Path, tuple[str, ...]]:
    """For each series, the folders down to the first that bears a name and holds only its study."""
    studies: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
    for series in found:
        for depth in range(len(series.folders) + 1):
            keys = ("StudyInstanceUID", "StudyDate", "PatientName", "PatientBirthDate", "PatientSex")
            studies[series.folders[:depth]].add(tuple(series.tags[key] for key in keys))
    places = {}
    for series in found:
        starts = [series.folders[: depth + 1] for depth in range(len(series.folders))]
        named = [start for start in starts if any(map(_may_name_person, start))]
        if place := next((start for start in named if len(studies[start]) == 1), None):
            places[series.files[0]] = place
        elif named:
            places[series.files[0]] = series.folders
    return places


def _may_name_person(folder: str) -> bool:
    return bool(parts.read_part(folder).head) and not parts.is_group(folder)


def _nameless(series: DicomSeries, report: Report) -> str:
    if not _PLACEHOLDER.fullmatch(name := names.label(series.tags["PatientName"])):
        return name
    message = "No patient id or folder says whose the DICOM files are, so each study is a person."
    report(Problem("warning", None, message, _SORT_THEM))
    return names.label(series.tags["StudyInstanceUID"]) or "unknown"


def _identity(series: DicomSeries, source: Identity, reading: str, *, is_named: bool) -> Identity:
    """`is_named` says that a folder gave the person. It is still private if it repeats the header."""
    tags, labels = series.tags, names.folder_entities(series.folders)
    entities, private_session = dict(source.entities), source.private_session
    if "ses" in labels:
        entities["ses"], private_session = labels["ses"], False
    elif "ses" not in entities and from_compact(day := names.label(tags["StudyDate"])):
        entities["ses"], private_session = day, True
    if number := names.label(tags["SeriesNumber"]):
        entities.setdefault("run", number)
    details = {names.label(text).lower() for text in (tags["PatientID"], *names.words(tags["PatientName"]))}
    person = entities["sub"].lower()
    shows_details = "sub" not in labels and any(
        person == text or (len(text) > 3 and text in person)
        for text in details
        if not _PLACEHOLDER.fullmatch(text)
    )
    return Identity(
        series.files[0],
        f"{names.scan_id(entities)} {tags['SeriesInstanceUID']}",
        entities,
        _own_entities(series),
        reading,
        source.site,
        private_person=not is_named or shows_details or source.private_person,
        private_session=private_session,
        ambiguity=source.ambiguity,
        aliases=[
            *source.aliases,
            *([names.typed_entities(text)["sub"]] if (text := patient_id(series)) else []),
        ],
    )


def _own_entities(series: DicomSeries) -> dict[str, str]:
    """The ids of an OUTPUT from before pseudonyms, by which its scans are recognised."""
    patient = series.tags["PatientID"]
    if re.fullmatch(r"anon[a-z]*|unknown|none|0*|x+", patient, re.IGNORECASE):
        patient = series.folders[0] if series.folders else "unknown"
    found = {"ses": series.tags["StudyDate"], "run": series.tags["SeriesNumber"]}
    entities = {key: names.label(value) for key, value in found.items() if value}
    return entities | names.typed_entities(patient) | names.folder_entities(series.folders)


def _refuse_shared_ids(identities: list[tuple[Identity, DicomSeries]]) -> None:
    known: dict[tuple[str, str], tuple[str, Path]] = {}
    for identity, series in identities:
        for key in ("PatientBirthDate", "PatientSex") if not identity.ambiguity else ():
            value = series.tags[key].upper()
            if value not in ("F", "M") and not from_compact(value):
                continue
            first, path = known.setdefault((identity.entities["sub"], key), (value, identity.path))
            if first != value:
                raise UsageError(
                    f"{path} and {identity.path} are read as one person but differ in birth date or sex.",
                    _SORT_THEM,
                )
