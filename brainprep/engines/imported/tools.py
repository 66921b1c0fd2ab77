"""What differs between the two tools. A run's path is a subject's folder, or CAT12's input less .nii."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from brainprep.core.records import InputChecksum
from brainprep.engines.imported import time_points
from brainprep.engines.reference.results import cat12, fastsurfer, freesurfer
from brainprep.engines.reference.results.run import ToolRun
from brainprep.engines.reference.results.stats import both_sides


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    stream: str
    columns: tuple[str, ...]  # the numbers that it gives to the scans table
    metrics: tuple[str, ...]  # and those that it gives to QC
    read: Callable[[Path], ToolRun]
    result_files: Callable[[Path], list[Path]]  # their checksum tells one run from another
    watched_files: Callable[[Path], list[str]]  # if none of these changes, the run is not read again
    log: Callable[[Path], Path]

    def checksum(self, run: Path, known: InputChecksum | None = None) -> InputChecksum:
        """`known` is an earlier one, which is reused if no file has appeared, gone or been written."""
        facts = []
        for path in self.watched_files(run):
            with suppress(OSError):
                found = os.stat(path)  # noqa: PTH116
                facts.append((path, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
        signature = hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
        if known and known.signature == signature:
            return known
        try:
            content = b"".join(path.read_bytes() for path in self.result_files(run))
        except OSError:  # `read` says what is wrong
            return InputChecksum(signature=signature)
        return InputChecksum(sha256=hashlib.sha256(content).hexdigest(), signature=signature)


def cat12_files(run: Path) -> cat12.Files:
    return cat12.locate(run.parent, run.name)


CAT12 = Tool(
    cat12.TOOL,
    "vbm",
    columns=("tiv", "gmv", "wmv", "csfv", "tiv_method"),
    metrics=("ncr", "iqr", "icr", "siqr", "resolution_mm"),
    read=lambda run: cat12.read_run(cat12_files(run)),
    result_files=lambda run: [cat12_files(run).report],
    watched_files=lambda run: list(map(str, cat12_files(run))),
    log=lambda run: cat12_files(run).log,
)


def _read_subject(folder: Path) -> ToolRun:
    return fastsurfer.read_subject(folder) if fastsurfer.made(folder) else freesurfer.read_subject(folder)


def _subject_results(folder: Path) -> list[Path]:
    if fastsurfer.made(folder):
        return fastsurfer.result_files(folder)
    return [folder / name for name in both_sides("aparc")]


# FastSurfer's subjects take FreeSurfer's place in a store, under their own recipe.
FREESURFER = Tool(
    freesurfer.TOOL,
    "surface",
    columns=("etiv",),
    metrics=("euler", "brain_to_etiv"),
    read=_read_subject,
    result_files=_subject_results,
    watched_files=lambda run: [f"{run}/{name}" for name in (*freesurfer.FILES, *fastsurfer.FILES)],
    log=lambda run: run / (fastsurfer.LOG if fastsurfer.made(run) else "scripts/recon-all.log"),
)
FREESURFER_LONG = replace(
    FREESURFER,
    name="longitudinal FreeSurfer",
    stream=time_points.STREAM,
    columns=("tiv_long", time_points.TEMPLATE),
    metrics=(),
    read=time_points.read_time_point,
)
TOOLS = {tool.stream: tool for tool in (CAT12, FREESURFER, FREESURFER_LONG)}


def source_key(run: Path) -> str:
    """What the store keeps of a run's path, whose folders may be named after people.

    Where there is only the store, this key stands in for the path.
    """
    return hashlib.sha256(str(run).encode()).hexdigest()[:16] if run.is_absolute() else str(run)
