"""What differs between the two tools. A run's path is a subject's folder, or CAT12's input less .nii."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from brainprep.reference.results import cat12, freesurfer
from brainprep.reference.results.run import Run


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    stream: str
    features: tuple[str, ...]
    columns: tuple[str, ...]  # the numbers that it gives to the scans table
    metrics: tuple[str, ...]  # and those that it gives to QC
    read: Callable[[Path], Run]
    result_files: Callable[[Path], list[Path]]  # their checksum tells one run from another
    watched_files: Callable[[Path], list[Path]]  # if none of these changes, the run is not read again


CAT12 = Tool(
    cat12.TOOL,
    "vbm",
    features=("vbm", "vbm_roi"),
    columns=("tiv", "gmv", "wmv", "csfv"),
    metrics=("ncr", "iqr", "icr", "siqr", "resolution_mm"),
    read=lambda run: cat12.read_run(cat12.locate(run.parent, run.name)),
    result_files=lambda run: [cat12.locate(run.parent, run.name).report],
    watched_files=lambda run: list(cat12.locate(run.parent, run.name)),
)
FREESURFER = Tool(
    freesurfer.TOOL,
    "surface",
    features=("desikan_roi", "destrieux_roi", "xhemi"),
    columns=("etiv",),
    metrics=("euler", "brain_to_etiv"),
    read=freesurfer.read_subject,
    result_files=lambda run: [run / "stats/lh.aparc.stats", run / "stats/rh.aparc.stats"],
    watched_files=lambda run: [run / name for name in freesurfer.FILES],
)
TOOLS = (CAT12, FREESURFER)
