"""The T1-weighted series among DICOM files, and whose they are."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from brainprep.cohort import names, parts
from brainprep.cohort.dates import from_compact
from brainprep.cohort.identity import Found, Identity, grouped
from brainprep.cohort.problems import Problem, Report
from brainprep.cohort.sequences import names_other, names_t1
from brainprep.cohort.series import attributes, by_series, joined, series_files
from brainprep.cohort.tree import Hints, read_tree
from featurestore.errors import ScanError, UsageError

# What anonymisers and scanners write where there is no id, with all but letters and digits taken out
_PLACEHOLDER = re.compile(
    r"|anon[a-z]*|unknown|none|null|na|n?o?(?:patient|subject|pat)?(?:id|name)?|removed|redacted|hidden|empty"
    r"|deid[a-z]*|dummy|default|test|(?:not|un)(?:available|specified|known|set)|0+|9{4,}|x+|123456?7?8?9?",
    re.IGNORECASE,
)
_NOT_STRUCTURAL = {
    *("LOCALIZER", "MPR", "REFORMATTED", "PROJECTION IMAGE", "MIP", "SCREEN SAVE", "T1 MAP"),
    *("P", "PHASE", "R", "REAL", "I", "IMAGINARY"),
}
_COMBINED_ECHOES = re.compile(r"[-_ ]*rms$", re.IGNORECASE)
_KEPT_TAGS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyDate", "StudyInstanceUID"),
    *("SeriesInstanceUID", "SeriesNumber"),
)
_SORT_THEM = "Put each person's files under a folder called sub-LABEL."


class _Series(NamedTuple):
    folders: tuple[str, ...]  # from INPUT
    files: list[Path]
    description: str
    tags: dict[str, str]


def only_series(folder: Path) -> Path:
    """The first file of the one series, or else the one T1-weighted series, in a folder or below it."""
    found = by_series(folder.glob("[!.]*"))
    found = found if found.keys() - {None} else by_series(folder.rglob("[!.]*"))
    firsts = [files[0] for uid, files in found.items() if uid]
    chosen = firsts if len(firsts) == 1 else [path for path in firsts if _is_t1(attributes(path))]
    if len(chosen) != 1:
        raise UsageError(
            f"{folder} holds {len(chosen)} T1-weighted DICOM series.", "List one file of the series you want."
        )
    return series_files(chosen[0])[0]


def _description(tags: dict[str, Any]) -> str:
    return str(tags.get("SeriesDescription") or tags.get("ProtocolName") or tags.get("SequenceName") or "")


def _is_t1(tags: dict[str, Any]) -> bool:
    """Where the description names no contrast, the protocol or the pulse sequence may."""
    kinds, description = set(tags.get("ImageType") or ()), _description(tags)
    if tags.get("Modality") != "MR" or ("UNI" not in kinds and kinds & _NOT_STRUCTURAL):
        return False
    others = [str(tags.get(key) or "") for key in ("ProtocolName", "SequenceName", "PulseSequenceName")]
    is_original = "ORIGINAL" in kinds and not any(map(names_other, [description, *others]))
    return names_t1(description) or (is_original and any(map(names_t1, others)))


def dicom_identities(
    folders: Iterable[tuple[tuple[str, ...], list[Path]]], hints: Hints, report: Report
) -> list[Identity]:
    """The T1-weighted series among the files of each folder, given with its path from INPUT."""
    pieces = [piece for place, files in sorted(folders) for piece in _t1_series(place, files, report)]
    found = _without_separate_echoes(list(_whole_series(pieces, report)), report)
    identities = list(_identities(found, hints, report))
    _refuse_shared_ids(identities)
    for same in grouped(identity for identity, _ in identities).values():
        for identity in same:
            identity.is_repeat = len(same) > 1 and not identity.doubt
    return [identity for identity, _ in identities]


def _t1_series(place: tuple[str, ...], files: list[Path], report: Report) -> Iterator[_Series]:
    folder, series = "/".join(place) or ".", by_series(files)
    if unread := [
        path for path in series.pop(None, []) if {".dcm", ".ima"} & {s.lower() for s in path.suffixes}
    ]:
        message = f"Left out: {len(unread)} DICOM files that cannot be read, such as {unread[0].name}."
        report(Problem("warning", folder, message, "Fetch or export them again."))
    for members in series.values():
        try:
            tags = attributes(members[0])
            if not _is_t1(tags) and len(members) > 1:  # phase images may come first in a series
                tags = max(tags, attributes(members[-1]), key=_is_t1)
        except ScanError as error:
            report(Problem("warning", str(members[0]), error.message, error.hint))
            continue
        if _is_t1(tags):
            texts = {key: str(tags.get(key) or "").strip() for key in _KEPT_TAGS}
            yield _Series(place, members, _description(tags), texts)
        else:
            message = f"Left out: the DICOM series '{_description(tags)}' is not described as T1-weighted."
            report(Problem("note", folder, message, "If it is, list one of its files in a table of paths."))


def _whole_series(pieces: list[_Series], report: Report) -> Iterator[_Series]:
    """One for each series, however many folders it lies in."""
    alike: dict[tuple[str, ...], list[_Series]] = defaultdict(list)
    for piece in pieces:
        alike[tuple(piece.tags.values())].append(piece)
    for same in alike.values():
        same.sort(key=lambda piece: -len(piece.files))
        is_first = True
        while same:
            files = joined([piece.files for piece in same])
            used = [piece for piece in same if piece.files[0] in set(files)]
            same = [piece for piece in same if piece not in used]
            first = min(used, key=lambda piece: piece.files[0])
            if len(used) > 1 and series_files(files[0]) != files:
                far = " and ".join("/".join(piece.folders) for piece in used[:2])
                raise UsageError(
                    f"One DICOM series lies in folders far apart: {far}.", "Move its files together."
                )
            if is_first or _patient_id(first) is None:  # with no id, a copy's folder may be another person
                yield first._replace(folders=_shared_start([piece.folders for piece in used]), files=files)
            else:
                message = "Left out: it is a copy of a DICOM series in another folder."
                report(Problem("warning", "/".join(first.folders), message))
            is_first = False


def _shared_start(paths: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    differing = (i for i, texts in enumerate(zip(*paths, strict=False)) if len(set(texts)) > 1)
    return paths[0][: next(differing, min(map(len, paths)))]


def _without_separate_echoes(found: list[_Series], report: Report) -> list[_Series]:
    """Siemens stores a multi-echo MPRAGE twice: as its echoes, and as a series that ends in RMS."""

    def acquisition(series: _Series) -> tuple[str, ...]:
        return (
            series.tags["PatientID"],
            series.tags["StudyInstanceUID"],
            _COMBINED_ECHOES.sub("", series.description),
        )

    combined = {acquisition(series) for series in found if _COMBINED_ECHOES.search(series.description)}
    kept = []
    for series in found:
        if acquisition(series) in combined and not _COMBINED_ECHOES.search(series.description):
            message = f"Left out: the echoes of '{series.description}', as the scanner has combined them."
            report(Problem("note", "/".join(series.folders) or ".", message))
        else:
            kept.append(series)
    return kept


def _patient_id(series: _Series) -> str | None:
    return None if _PLACEHOLDER.fullmatch(names.label(series.tags["PatientID"])) else series.tags["PatientID"]


def _identities(found: list[_Series], hints: Hints, report: Report) -> Iterator[tuple[Identity, _Series]]:
    """A `sub-` folder or --layout names the person; else the patient id does; else the folders do."""
    unlabelled = [series for series in found if "sub" not in names.folder_entities(series.folders)]
    if hints.layout:
        places = {series.files[0]: (*series.folders, series.files[0].name) for series in found}
    else:
        places = _study_folders([series for series in unlabelled if _patient_id(series) is None])
    by_folder = _read_places(places, hints, report)
    with_id = {series.files[0]: (text,) for series in unlabelled if (text := _patient_id(series))}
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
            source, reading = by_id[first], "DICOM's PatientID and StudyDate"
            source.entities.pop("run", None)
            source.doubt = ""
        else:
            source, reading = Identity(first, "", {"sub": _nameless(series, report)}, {}), "DICOM studies"
        yield _identity(series, source, reading, is_named=first in by_folder or "sub" in labels), series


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


def _study_folders(found: list[_Series]) -> dict[Path, tuple[str, ...]]:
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


def _nameless(series: _Series, report: Report) -> str:
    if not _PLACEHOLDER.fullmatch(name := names.label(series.tags["PatientName"])):
        return name
    message = "No patient id or folder says whose the DICOM files are, so each study is a person."
    report(Problem("warning", None, message, _SORT_THEM))
    return names.label(series.tags["StudyInstanceUID"]) or "unknown"


def _identity(series: _Series, source: Identity, reading: str, *, is_named: bool) -> Identity:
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
        doubt=source.doubt,
        aliases=[
            *source.aliases,
            *([names.typed_entities(text)["sub"]] if (text := _patient_id(series)) else []),
        ],
    )


def _own_entities(series: _Series) -> dict[str, str]:
    """The ids of an OUTPUT from before pseudonyms, by which its scans are recognised."""
    patient = series.tags["PatientID"]
    if re.fullmatch(r"anon[a-z]*|unknown|none|0*|x+", patient, re.IGNORECASE):
        patient = series.folders[0] if series.folders else "unknown"
    found = {"ses": series.tags["StudyDate"], "run": series.tags["SeriesNumber"]}
    entities = {key: names.label(value) for key, value in found.items() if value}
    return entities | names.typed_entities(patient) | names.folder_entities(series.folders)


def _refuse_shared_ids(identities: list[tuple[Identity, _Series]]) -> None:
    known: dict[tuple[str, str], tuple[str, Path]] = {}
    for identity, series in identities:
        for key in ("PatientBirthDate", "PatientSex") if not identity.doubt else ():
            value = series.tags[key].upper()
            if value not in ("F", "M") and not from_compact(value):
                continue
            first, path = known.setdefault((identity.entities["sub"], key), (value, identity.path))
            if first != value:
                raise UsageError(
                    f"{path} and {identity.path} are read as one person but differ in birth date or sex.",
                    _SORT_THEM,
                )


def sidecar_fields(path: Path) -> dict[str, Any]:
    """The scanner and sequence of a series, under the names and in the units of a BIDS sidecar."""
    tags = attributes(path)
    same = ("InstitutionName", "Manufacturer", "DeviceSerialNumber", "MagneticFieldStrength", "FlipAngle")
    times_ms = ("RepetitionTime", "EchoTime", "InversionTime")
    return (
        {key: tags.get(key) for key in same}
        | {key: tags[key] / 1000 for key in times_ms if isinstance(tags.get(key), float)}
        | {"ManufacturersModelName": tags.get("ManufacturerModelName")}
    )
