"""Find the T1-weighted scans in a BIDS data set, a plain folder, DICOM folders or a table of paths."""

import os
import re
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path

from brainprep.cohort import names
from brainprep.cohort.companions import read_json, second_inversion
from brainprep.cohort.names import IMAGE_EXTENSION, Scan
from brainprep.cohort.problems import Problem, Report, ignore
from featurestore.errors import UsageError, suggest

__all__ = ["TABLE_SUFFIXES", "Scan", "find_scans", "is_table", "scan_files"]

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
_UNREAD_FORMATS = (".zip", ".tar", ".tar.gz", ".tgz", ".hdr", ".mnc", ".nrrd", ".mha", ".par")
_NOT_T1_ENTITY = re.compile(r"_(part-(phase|real|imag)|acq-inv[12])_", re.IGNORECASE)
_LIST_THEM = "If it is a T1-weighted scan, give brainprep a table of paths that lists it."
_MAX_ID_LENGTH = 150  # File names, which add to it, end at 255 bytes.


def is_table(input: Path) -> bool:
    """Whether INPUT is a table of paths."""
    return input.suffix.lower() in TABLE_SUFFIXES and input.is_file()


def find_scans(input: Path, labels: Sequence[str] = (), report: Report = ignore) -> list[Scan]:
    """Every scan under `input`, or those of the participants in `labels`, sorted by id.

    No image is opened. Files that look like scans but are left out go to `report`.
    """
    input = Path(os.path.normpath(input.absolute()))
    left_out: list[Problem] = []
    if os.path.isdir(input):  # noqa: PTH112 - unlike Path.is_dir, it never raises
        scans = list(_folder_scans(input, left_out.append))
    elif not os.path.lexists(input):
        raise UsageError(f"The input {input} does not exist.")
    elif IMAGE_EXTENSION.search(input.name):
        scans = [Scan.of(names.path_entities(input.parent.parts[-3:], input.name), input)]
    elif is_table(input):
        from brainprep.cohort.listing import listed_scans

        scans = listed_scans(input, left_out.append)
    else:
        raise UsageError(f"{input} is not a folder, a scan or a table of paths.", "Unpack an archive first.")
    if not scans:
        expected = "brainprep reads BIDS, folders of .nii, .nii.gz, .mgz or DICOM files, and tables of paths."
        raise UsageError(f"No T1-weighted scan in {input}.", "\n".join([expected, *map(str, left_out[:5])]))
    for problem in left_out:
        report(problem)
    scans = sorted(_select(scans, labels) if labels else scans, key=attrgetter("scan_id"))
    _refuse_unusable_ids(scans)
    if len({IMAGE_EXTENSION.search(str(scan.path)) is None for scan in scans}) == 2:
        message = "The input has both DICOM series and image files. One that copies the other counts twice."
        report(Problem("warning", None, message, "Keep one form of each scan."))
    return scans


def scan_files(path: Path) -> list[Path]:
    """Every file whose bytes decide what `read_scan(path)` returns."""
    if IMAGE_EXTENSION.search(path.name):
        return [path, *filter(None, [second_inversion(path)])]
    from brainprep.cohort.dicom import series_files

    return series_files(path) or [path]


def _folder_scans(root: Path, report: Report) -> Iterator[Scan]:
    is_bids = os.path.lexists(root / "dataset_description.json") and any(root.glob("sub-*/"))
    people, others = set(), []
    scanned: set[str] = set()
    for folder, parts, files in _walk(root, is_bids, report):
        if parts and parts[-1].startswith("sub-"):
            people.add(parts[-1])
        images = [name for name in files if IMAGE_EXTENSION.search(name)]
        for name in images:
            if _is_t1(parts, name, images, report):
                scanned.update(parts)
                yield _image_scan(folder, parts, name, report)
        if not is_bids and (rest := _possible_dicom(parts, set(files) - set(images), report)):
            others.append((parts, [Path(folder, name) for name in rest]))
    if others:
        from brainprep.cohort.dicom import dicom_scans

        for scan in dicom_scans(others, report):
            scanned.update(scan.path.parts)
            yield scan
    for person in sorted(people - scanned):
        report(Problem("warning", person, "This folder holds no T1-weighted scan.", "Name it *_T1w.nii.gz."))


def _walk(root: Path, is_bids: bool, report: Report) -> Iterator[tuple[str, tuple[str, ...], list[str]]]:
    """Each folder worth a look, with its path from `root` and its files. Links are followed, but no loop."""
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
        if parts or not is_bids:
            yield folder, parts, files
        for entry in folders:
            wanted = entry.name.startswith("sub-") if is_bids and not parts else True
            if wanted and entry.name not in _SKIPPED_FOLDERS and not _leads_back(entry, len(parts)):
                pending.append((entry.path, (*parts, entry.name)))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    if entry.is_symlink():  # Spares the links of a DataLad data set a look at their targets.
        return not IMAGE_EXTENSION.search(entry.name) and Path(entry.path).is_dir()
    return entry.is_dir()


def _leads_back(entry: os.DirEntry[str], depth: int) -> bool:
    if not entry.is_symlink():
        return False
    link = Path(entry.path)
    return any(above.resolve().is_relative_to(link.resolve()) for above in link.parents[: depth + 1])


def _is_derivative(folder: Path) -> bool:
    return read_json(folder / "dataset_description.json").get("DatasetType") == "derivative"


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


def _image_scan(folder: str, parts: tuple[str, ...], name: str, report: Report) -> Scan:
    entities = names.path_entities(parts, name)
    scan = Scan.of(entities, Path(f"{folder}/{name}"))
    if not names.folder_entities(parts).items() <= entities.items():
        message = f"It lies in {'/'.join(parts)}, which disagrees with its name. The name is used."
        report(Problem("warning", scan.scan_id, message, "Rename or move the file."))
    return scan


def _possible_dicom(parts: tuple[str, ...], files: set[str], report: Report) -> list[str]:
    unread = {name for name in files if name.lower().endswith(_UNREAD_FORMATS)}
    for name in sorted(unread):
        message = "Left out: brainprep does not read this format."
        report(Problem("warning", "/".join((*parts, name)), message, "Unpack it, or convert it to NIfTI."))
    return sorted(name for name in files - unread if not name.lower().endswith(_NOT_DICOM))


def _select(scans: list[Scan], labels: Sequence[str]) -> list[Scan]:
    people = sorted({scan.participant_id for scan in scans})
    wanted = [f"sub-{names.typed_entities(text)['sub']}" for text in labels]
    found = names.match_labels(wanted, people)
    if unknown := [person for person in wanted if person not in found]:
        raise UsageError(f"No scan belongs to {', '.join(unknown)}.", suggest(unknown[0], people))
    chosen = set(found.values())
    return [scan for scan in scans if scan.participant_id in chosen]


def _refuse_unusable_ids(scans: list[Scan]) -> None:
    """Letter case does not tell ids apart, as it does not on every file system."""
    first: dict[str, Scan] = {}
    clashes = []
    for scan in scans:
        if len(scan.scan_id) > _MAX_ID_LENGTH:
            raise UsageError(
                f"The id of {scan.path} is over {_MAX_ID_LENGTH} characters.", "Shorten its name."
            )
        if (other := first.setdefault(scan.scan_id.lower(), scan)) is not scan:
            clashes.append(f"{other.path} and {scan.path} would both be {scan.scan_id}.")
    if clashes:
        more = [f"So would {len(clashes) - 5} more pairs."] if clashes[5:] else []
        raise UsageError(
            "\n".join([*clashes[:5], *more]),
            "Remove or rename one, or list them in a table of path, participant_id, session and run.",
        )
