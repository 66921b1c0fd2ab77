"""A subject's folder, as FastSurfer leaves it. Its `recon_surf/recon-surf.sh` shows the files and the log."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from brainprep.engines.reference.results import freesurfer
from brainprep.engines.reference.results.run import ToolRun, first_present
from brainprep.engines.reference.results.stats import both_sides, first_absent, log_tail, read_statistics
from featurestore.cortex import DKT
from featurestore.errors import ScanError

TOOL = "FastSurfer"
_MAPPED = "aparc.DKTatlas.mapped"  # the network's labels; recon-all's own DKT is called aparc.DKTatlas
_SEGMENTATION = "aseg+DKT"  # the network's volumes, before the surfaces refine them
LOG, _DONE = "scripts/recon-surf.log", "scripts/recon-surf.done"
_SURFACE_FILES = (LOG, _DONE, *both_sides(_MAPPED))
# Any of these shows that a folder is FastSurfer's.
FILES = (*_SURFACE_FILES, f"stats/{_SEGMENTATION}.stats", "scripts/deep-seg.log")


def made(folder: Path) -> bool:
    return bool(first_present(folder, FILES))


def result_files(folder: Path) -> list[Path]:
    """Those whose checksum tells one run from another."""
    if not _has_surfaces(folder):
        return [folder / f"stats/{_SEGMENTATION}.stats"]
    return [folder / name for name in both_sides(_MAPPED if first_absent(folder, "aparc") else "aparc")]


def read_subject(folder: Path) -> ToolRun:
    """DKT regions and structures; with --fsaparc also FreeSurfer's atlases, and with --seg_only no cortex."""
    if not _has_surfaces(folder):
        found, versions = read_statistics(folder, _SEGMENTATION, {})
        if not found.tables:
            raise ScanError(f"FastSurfer has not finished: there is no stats/{_SEGMENTATION}.stats.")
        return replace(found, recipe=_recipe(versions, "seg_only"))
    _check_finished(folder)
    also = {} if first_absent(folder, "aparc") else freesurfer.PARCELLATIONS
    found, versions = read_statistics(folder, "aseg", {"dkt_roi": (_MAPPED, DKT), **also})
    done = log_tail(folder / _DONE) or ""
    is_longitudinal = re.search(r"^CMDARGS .*--long\b", done, re.MULTILINE)
    return replace(found, recipe=_recipe([*versions, done], "long" if is_longitudinal else None))


def _has_surfaces(folder: Path) -> bool:
    return bool(first_present(folder, _SURFACE_FILES))


def _check_finished(folder: Path) -> None:
    """The log also holds the closing line of each call of recon-all, which say nothing of the whole."""
    if log := log_tail(folder / LOG):
        *finished, rest = re.split(r"recon-surf\.sh .* finished without error", log)
        if not finished or "Log file for recon-surf.sh" in rest:
            errors = re.findall(r"^error:? *(\S.{0,200})", rest, re.MULTILINE | re.IGNORECASE)
            cause = f"failed: {errors[-1].strip()}" if errors else "has not finished: its log is incomplete."
            raise ScanError(f"FastSurfer's recon-surf {cause}")
    if absent := first_absent(folder, _MAPPED):
        raise ScanError(f"FastSurfer has not finished: there is no {absent}.")


def _recipe(texts: list[str], mode: str | None) -> dict[str, Any]:
    """Its version is in the stats of recent releases, and in recon-surf.done."""
    named = re.search(r"^(?:FastSurfer_version|VERSION) v?(\d+\.\d+\.\d+(?:-\w+)?)", "\n".join(texts), re.M)
    version = named[1] if named else freesurfer.UNKNOWN_VERSION
    recipe = {"engine": "fastsurfer", "tool": TOOL, "version": version, "template": "fsaverage"}
    return recipe | ({"mode": mode} if mode else {})
