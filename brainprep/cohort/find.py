"""Find the T1-weighted scans in a BIDS data set, a plain folder, DICOM folders or a table of paths."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter
from pathlib import Path

from brainprep.cohort import names
from brainprep.cohort.companions import par_protocol, read_json, second_inversion, voxel_file
from brainprep.cohort.copies import is_spm_result
from brainprep.cohort.identity import Found, Identity, clashes
from brainprep.cohort.key import Key, offered
from brainprep.cohort.names import CONVERTED_EXTENSION, IMAGE_EXTENSION, SCAN_EXTENSION
from brainprep.cohort.options import DEFAULTS, InputOptions
from brainprep.cohort.pattern import PathPattern
from brainprep.cohort.problems import Problem, Report, ignore
from brainprep.cohort.sequences import names_t1
from brainprep.cohort.tree import BIDS, Hints, read_tree
from brainprep.core.scan import Scan
from featurestore.errors import UsageError, suggest

__all__ = ["TABLE_SUFFIXES", "Scan", "chosen_scans", "find_scans", "is_table", "scan_files"]

TABLE_SUFFIXES = (".tsv", ".csv", ".xlsx", ".xls", ".ods", ".txt")

_SKIPPED_FOLDERS = {
    "derivatives",
    "sourcedata",
    "__MACOSX",
    "func",
    "dwi",
    "fmap",
    "perf",
    "pet",
    "eeg",
    "meg",
}
_NOT_DICOM = (*TABLE_SUFFIXES, ".json", ".bval", ".bvec", ".md", ".pdf", ".png", ".jpg", ".html", ".xml")
_UNREAD_FORMATS = (".zip", ".tar", ".tar.gz", ".tgz", ".nrrd", ".mha")
_NOT_T1_ENTITY = re.compile(r"_(part-(phase|real|imag)|acq-inv[12])_", re.IGNORECASE)
_LIST_THEM = "If it is a T1-weighted scan, give brainprep a table of paths that lists it."
_MAX_ID_LENGTH = 150  # File names, which add to it, end at 255 bytes.


def is_table(input: Path) -> bool:
    """Whether INPUT is a table of paths."""
    return input.suffix.lower() in TABLE_SUFFIXES and input.is_file()


def find_scans(
    input: Path,
    labels: Sequence[str] = (),
    report: Report = ignore,
    *,
    options: InputOptions = DEFAULTS,
    key: Key | None = None,
    listed: Collection[str] = (),
) -> list[Scan]:
    """Every scan under `input`, or those of the participants in `labels`, sorted by id.

    No image is opened. Files that look like scans but are left out go to `report`. `key` gives the ids, and
    `listed` are the labels of a participants table's people.
    """
    input, key = Path(os.path.normpath(input.absolute())), key or Key()
    left_out: list[Problem] = []
    identities = _identities(
        input, Hints(PathPattern.of(options.layout or key.layout), listed), left_out.append
    )
    if not identities:
        expected = (
            "brainprep reads BIDS, folders of NIfTI, MGH, MINC, PAR/REC or DICOM files, and tables of paths."
        )
        raise UsageError(f"No T1-weighted scan in {input}.", "\n".join([expected, *map(str, left_out[:5])]))
    for problem in left_out:
        report(problem)
    _refuse_unusable_ids(identities)
    scans = sorted(key.name(identities, options, report), key=attrgetter("scan_id"))
    if len({SCAN_EXTENSION.search(scan.path.name) is None for scan in scans}) == 2:
        message = "The input has both DICOM series and image files. One that copies the other counts twice."
        report(Problem("warning", None, message, "Keep one form of each scan."))
    return chosen_scans(scans, labels, key)


def _identities(input: Path, hints: Hints, report: Report) -> list[Identity]:
    if os.path.isdir(input):  # noqa: PTH112 - unlike Path.is_dir, it never raises
        return _folder_identities(input, hints, report)
    if not os.path.lexists(input):
        raise UsageError(f"The input {input} does not exist.")
    if SCAN_EXTENSION.search(input.name):
        return read_tree([_found(input.parent.parts[1:][-3:], input)], hints, report)
    if is_table(input):
        from brainprep.cohort.listing import listed_identities

        return listed_identities(input, hints, report)
    raise UsageError(f"{input} is not a folder, a scan or a table of paths.", "Unpack an archive first.")


def scan_files(path: Path) -> list[Path]:
    """Every file whose bytes decide what `read_scan(path)` returns."""
    if IMAGE_EXTENSION.search(path.name):
        return [path, *filter(None, [second_inversion(path)])]
    if CONVERTED_EXTENSION.search(path.name):
        return [path, *filter(None, [voxel_file(path)])]
    from brainprep.cohort.series import series_files

    return series_files(path) or [path]


def _folder_identities(root: Path, hints: Hints, report: Report) -> list[Identity]:
    is_bids = os.path.lexists(root / "dataset_description.json") and any(root.glob("sub-*/"))
    people, found, others = set(), [], []
    for folder, parts, files in _walk(root, is_bids, report):
        if parts and parts[-1].startswith("sub-"):
            people.add(parts[-1])
        images = [name for name in files if SCAN_EXTENSION.search(name)]
        found += [
            _found(parts, Path(f"{folder}/{name}")) for name in _t1_images(folder, parts, images, report)
        ]
        if not is_bids and (rest := _possible_dicom(parts, set(files) - set(images), report)):
            others.append((parts, [Path(folder, name) for name in rest]))
    identities = read_tree(sorted(_without_spm_results(found, report)), hints, report, drop_copies=True)
    for identity in identities:
        folders = identity.origin.split("/")[:-1]
        if identity.reading == BIDS and not names.folder_entities(folders).items() <= identity.own.items():
            message = f"It lies in {'/'.join(folders)}, which disagrees with its name. The name is used."
            report(Problem("warning", identity.scan_id, message, "Rename or move the file."))
    scanned = {part for item in found for part in item.parts}
    if others:
        from brainprep.cohort.dicom import dicom_identities

        series = dicom_identities(others, hints, report)
        scanned.update(part for identity in series for part in identity.path.parts)
        identities += series
    for person in sorted(people - scanned):
        report(Problem("warning", person, "This folder holds no T1-weighted scan.", "Name it *_T1w.nii.gz."))
    return identities


def _found(folders: tuple[str, ...], path: Path) -> Found:
    return Found(path, (*folders, names.stem(path.name)), names.path_entities(folders, path.name))


def _walk(root: Path, is_bids: bool, report: Report) -> Iterator[tuple[str, tuple[str, ...], list[str]]]:
    """Each folder to search, with its path from `root` and its files. Links are followed, but no loop."""
    pending: list[tuple[str, tuple[str, ...]]] = [(str(root), ())]
    while pending:
        folder, parts = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = [entry for entry in listing if entry.name[0] != "."]
        except OSError as error:
            report(Problem("warning", folder, f"Cannot list this folder: {error.strerror}."))
            continue
        folders = list(filter(_is_folder, entries))
        files = sorted({entry.name for entry in entries} - {entry.name for entry in folders})
        if parts and "dataset_description.json" in files and _is_derivative(Path(folder)):
            continue
        if parts[-1:] == ("mri",) and "orig.mgz" in files:  # FreeSurfer made all else here from it
            folders, files = [], ["orig.mgz"]
        if parts or not is_bids:
            yield folder, parts, files
        for entry in folders:
            wanted = entry.name.startswith("sub-") if is_bids and not parts else True
            if wanted and entry.name not in _SKIPPED_FOLDERS and not _leads_back(entry, len(parts)):
                pending.append((entry.path, (*parts, entry.name)))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    if entry.is_symlink():  # Avoids reading the target of each link in a DataLad data set.
        return not SCAN_EXTENSION.search(entry.name) and Path(entry.path).is_dir()
    return entry.is_dir()


def _leads_back(entry: os.DirEntry[str], depth: int) -> bool:
    if not entry.is_symlink():
        return False
    link = Path(entry.path)
    return any(above.resolve().is_relative_to(link.resolve()) for above in link.parents[: depth + 1])


def _is_derivative(folder: Path) -> bool:
    return read_json(folder / "dataset_description.json").get("DatasetType") == "derivative"


def _t1_images(folder: str, parts: tuple[str, ...], images: list[str], report: Report) -> Iterator[str]:
    for name in images:
        if not _is_t1(parts, name, images, report):
            continue
        if not CONVERTED_EXTENSION.search(name):
            yield name
        elif any(IMAGE_EXTENSION.sub("", other) == names.stem(name) for other in images):
            report(Problem("note", "/".join((*parts, name)), "Left out: it is there as NIfTI or MGH too."))
        elif (protocol := par_protocol(Path(folder, name))) and not (names_t1(protocol) or names_t1(name)):
            message = f"Left out: its protocol, '{protocol}', is not described as T1-weighted."
            report(Problem("note", "/".join((*parts, name)), message, _LIST_THEM))
        else:
            yield name


def _is_t1(parts: tuple[str, ...], name: str, beside: list[str], report: Report) -> bool:
    if name.startswith("sub-") and (name.endswith("_T1w.nii.gz") or parts[-1:] == ("anat",)):
        prefix, _, suffix = names.stem(name).rpartition("_")
        if suffix == "UNIT1" and any(names.stem(other) == f"{prefix}_T1w" for other in beside):
            return False
        return suffix.lower() in names.T1_WORDS - {"mp2rage"} and not _NOT_T1_ENTITY.search(name)
    if names.names_other_image(name):
        message = "Left out: its name says that it is not a T1-weighted scan."
        report(Problem("note", "/".join((*parts, name)), message, _LIST_THEM))
        return False
    return True


def _without_spm_results(found: list[Found], report: Report) -> Iterator[Found]:
    """SPM writes its results beside the scan, and CAT12 in a folder `mri` there."""
    beside: dict[tuple[str, ...], set[str]] = {}
    for item in found:
        beside.setdefault(item.parts[:-1], set()).add(item.parts[-1])
    for item in found:
        *folders, name = item.parts
        sources = beside.get(tuple(folders[:-1] if folders[-1:] == ["mri"] else folders), set())
        if not name.startswith("sub-") and is_spm_result(name, sources):
            report(
                Problem(
                    "note",
                    "/".join(item.parts),
                    "Left out: SPM or CAT12 made it from a scan that is there too.",
                    _LIST_THEM,
                )
            )
        else:
            yield item


def _possible_dicom(parts: tuple[str, ...], files: set[str], report: Report) -> list[str]:
    unread = {name for name in files if name.lower().endswith(_UNREAD_FORMATS)}
    for name in sorted(unread):
        message = "Left out: brainprep does not read this format."
        report(Problem("warning", "/".join((*parts, name)), message, "Unpack it, or convert it to NIfTI."))
    return sorted(name for name in files - unread if not name.lower().endswith(_NOT_DICOM))


def chosen_scans(scans: list[Scan], labels: Sequence[str], key: Key) -> list[Scan]:
    """Those of the participants in `labels`, which may be OUTPUT's ids or the input's. With no label, all."""
    if not labels:
        return scans
    known: dict[str, set[str]] = {}
    for scan in scans:
        for name in (scan.participant_id, f"sub-{key.identities[scan.scan_id].entities['sub']}"):
            known.setdefault(name, set()).add(scan.scan_id)
    wanted = [f"sub-{names.typed_entities(text)['sub']}" for text in labels]
    found = names.match_labels(wanted, known)
    if unknown := [person for person in wanted if person not in found]:
        raise UsageError(f"No scan belongs to {', '.join(unknown)}.", suggest(unknown[0], sorted(known)))
    chosen = {scan_id for person in found.values() for scan_id in known[person]}
    return [scan for scan in scans if scan.scan_id in chosen]


def _refuse_unusable_ids(identities: list[Identity]) -> None:
    for identity in identities:
        if len(identity.scan_id) > _MAX_ID_LENGTH:
            raise UsageError(
                f"The id of {identity.path} is over {_MAX_ID_LENGTH} characters.", "Shorten its name."
            )
    if pairs := list(clashes(identities)):
        lines = [f"{first.path} and {other.path} would both be {other.scan_id}." for first, other in pairs]
        more = [f"So would {len(pairs) - 5} more pairs."] if len(pairs) > 5 else []
        fix = "Remove or rename one, give --layout, or list them in a table of paths."
        raise UsageError(
            "\n".join([*lines[:5], *more]), offered(pairs[0][1]) if pairs[0][1].ambiguity else fix
        )
