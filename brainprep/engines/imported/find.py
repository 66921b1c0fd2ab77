"""Finding the runs under a folder, at any depth, and naming their scans."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from brainprep.cohort import names
from brainprep.cohort.identity import Found, clashes
from brainprep.cohort.inference import infer
from brainprep.cohort.key import offered
from brainprep.cohort.parts import TOOL_FOLDER
from brainprep.cohort.problems import Problem, Report, ignore
from brainprep.cohort.tree import read_tree
from brainprep.core.scan import Scan
from brainprep.engines.imported.request import ImportOptions
from brainprep.engines.imported.time_points import MARK, longitudinal_runs, one_base_each
from brainprep.engines.imported.tools import FREESURFER_LONG
from brainprep.engines.reference.results import cat12, fastsurfer, freesurfer
from brainprep.engines.reference.results.stats import EXPORT_MARK, IS_AN_EXPORT
from featurestore.errors import UsageError

_SUBJECT_SIGNS = (
    *("stats/aseg.stats", "stats/lh.aparc.stats", "stats/rh.aparc.stats", "mri/orig", "mri/orig.mgz"),
    *("scripts/recon-all.log", "scripts/build-stamp.txt"),
    *fastsurfer.FILES,
)
_TEMPLATE = re.compile(r"fsaverage.*|cvs_avg35.*|[lr]h\.EC_average|V1_average|xhemi")
_CAT12_FILE = re.compile(r"cat(?:ROI)?_(.+)\.xml|catlog_(.+)\.txt|mwp1(.+)\.nii(?:\.gz)?")
_CAT12_SUBFOLDERS = ("report", "label", "mri")
_CAT12_ERROR_FOLDER = re.compile(r"\w+\.line\d+\..*")
_NOT_A_PERSON = "This is a template or a mirror image, not a person, so it is left out."
_LONGITUDINAL = "This is a result of a longitudinal stream, so it is left out."


class _Place(NamedTuple):
    """Signs of a run. Of several places for one scan, the one with the most `evidence` is the run."""

    tool: str
    path: Path
    evidence: int = 2  # 2: a report or a log; 1: those of a failed attempt; 0: a map or regions alone


def holds_runs(source: Path, output: Path) -> bool:
    return any(_walk(source.resolve(), {_identity(output)}, ignore))


def find_runs(
    source: Path, output: Path, report: Report, request: ImportOptions | None = None
) -> dict[str, list[Scan]]:
    """Each tool's runs, by its name. The path of a CAT12 run is that of its input, less the ending.

    `request` brings the layout, the participants table and the ids that OUTPUT holds.
    """
    source, request = source.resolve(), request or ImportOptions(source)
    places = sorted({*_walk(source, {_identity(output)}, report)}, key=lambda p: (-p.evidence, p.path))
    runs, hints = {}, request.hints()
    # A longitudinal folder is named as its time point is, whether or not that has a folder too.
    folders = one_base_each([place.path for place in places if place.tool == FREESURFER_LONG.name], report)
    places = [place for place in places if place.tool != FREESURFER_LONG.name]
    unseen = folders.keys() - {place.path for place in places}
    places += [_Place(freesurfer.TOOL, path) for path in sorted(unseen)]
    for tool in sorted({place.tool for place in places}):
        identities = read_tree(
            _best([place for place in places if place.tool == tool], source), hints, report
        )
        for first, other in clashes(identities):
            fix = "Give a folder that holds only one of them, or put a session in their names (_ses-2)."
            raise UsageError(
                f"Two runs of {tool} are both {other.scan_id}: {first.path} and {other.path}.",
                offered(other) if other.ambiguity else fix,
            )
        runs[tool] = sorted(request.key.name(identities, request.options, report))
    if folders:
        runs[FREESURFER_LONG.name] = longitudinal_runs(runs[freesurfer.TOOL], folders, report)
        runs[freesurfer.TOOL] = [scan for scan in runs[freesurfer.TOOL] if scan.path not in unseen]
    return {tool: scans for tool, scans in runs.items() if scans}


def _best(places: list[_Place], source: Path) -> list[Found]:
    """`places` come with the most evidence first. A copied map or a failed attempt is not a second run."""
    found: dict[Path, Found] = {}
    scans: set[tuple[str, ...]] = set()
    for place in places:
        item = _found(place.path, source)
        (route,) = infer([item.parts])
        scan = (route.label, *(part.visit for part in route.parts if part.visit), names.scan_id(item.own))
        if place.evidence == 2 or scan not in scans:
            found.setdefault(place.path, item)
        scans.add(scan)
    return list(found.values())


def _identity(folder: Path) -> tuple[int, int] | None:
    found = folder.stat() if folder.exists() else None
    return found and (found.st_dev, found.st_ino)


def _walk(folder: Path, seen: set[tuple[int, int] | None], report: Report) -> Iterator[_Place]:
    """Links are followed, but no folder is entered twice, and none below a subject's."""
    if _TEMPLATE.fullmatch(folder.name):
        report(Problem("note", folder.name, _NOT_A_PERSON))
        return
    try:
        if (identity := _identity(folder)) in seen:
            return
        seen.add(identity)
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not entry.name.startswith(".")]
        below = [e.name for e in sorted(entries, key=lambda e: (e.is_symlink(), e.name)) if e.is_dir()]
        is_subject = any(
            sign.partition("/")[0] in below and (folder / sign).exists() for sign in _SUBJECT_SIGNS
        )
    except OSError as error:
        report(Problem("warning", str(folder), f"This folder cannot be read: {error.strerror}."))
        return
    if is_subject:
        yield from _subject(folder, [entry.name for entry in entries], report)
        return
    for entry in entries:
        if entry.is_symlink() and not (Path(entry).exists() or _TEMPLATE.fullmatch(entry.name)):
            report(Problem("warning", entry.path, "This link is broken."))
    yield from _cat12_places(folder, [entry.name for entry in entries], report)
    for name in below:
        yield from _walk(folder / name, seen, report)


def _subject(folder: Path, content: list[str], report: Report) -> Iterator[_Place]:
    if MARK in folder.name and not fastsurfer.made(folder):
        yield _Place(FREESURFER_LONG.name, folder)
    elif (
        MARK in folder.name
        or any(name.startswith("base-tps") for name in content)
        or (folder / "scripts/long.base").exists()
    ):
        report(Problem("note", folder.name, _LONGITUDINAL))
    elif (folder / "scripts/make_average_surface.log").exists():
        report(Problem("note", folder.name, _NOT_A_PERSON))
    elif (folder / "scripts" / EXPORT_MARK).exists():
        raise UsageError(f"{folder}: {IS_AN_EXPORT}")
    else:
        yield _Place(freesurfer.TOOL, folder)


def _cat12_places(folder: Path, content: list[str], report: Report) -> Iterator[_Place]:
    files = {name: found[found.lastindex or 0] for name in content if (found := _CAT12_FILE.fullmatch(name))}
    has_average = any(stem.startswith("avg_") for stem in files.values())
    base = folder.parent if folder.name in _CAT12_SUBFOLDERS else folder
    for name, stem in files.items():
        # The longitudinal stream segments a person's average, avg_NAME, then each realigned scan, rNAME.
        if stem.startswith(("avg_", "rsub-")) or (has_average and stem.startswith("r")):
            if name.startswith("cat_"):
                report(Problem("note", stem, _LONGITUDINAL))
        elif _CAT12_ERROR_FOLDER.fullmatch(folder.name):
            yield _Place(cat12.TOOL, base / stem, 1)
        else:
            yield _Place(cat12.TOOL, base / stem, 2 if name.startswith(("cat_", "catlog_")) else 0)


def _found(run: Path, source: Path) -> Found:
    """Named as a scan's file is. In `1001/FreeSurfer` or `sub-01/ses-2`, the folder above is the person."""
    parts = run.relative_to(source).parts if source in run.parents else (run.parent.name, run.name)
    parts = tuple(part for part in parts if not (_CAT12_ERROR_FOLDER.fullmatch(part) or part == "err"))
    *folders, name = [part for part in parts if not TOOL_FOLDER.fullmatch(part)] or [source.name]
    if source.name.startswith("sub-") and source.name not in parts:
        folders.insert(0, source.name)
        parts = (source.name, *parts)
    if "ses" in names.path_entities([name], "T1") and not name.startswith("sub-") and folders:
        folders, name = [*folders, name], "T1"
    return Found(run, parts, names.path_entities(folders, name))
