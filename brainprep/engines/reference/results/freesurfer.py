"""A subject's folder, as recon-all of FreeSurfer 5 to 8 leaves it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from brainprep.engines.reference.results.run import ToolRun, first_present
from brainprep.engines.reference.results.stats import first_absent, log_tail, read_statistics
from featurestore.cortex import DESIKAN, DESTRIEUX, HEMISPHERES
from featurestore.errors import ScanError

TOOL = "FreeSurfer"
UNKNOWN_VERSION = "unknown"
PARCELLATIONS = {"desikan_roi": ("aparc", DESIKAN), "destrieux_roi": ("aparc.a2009s", DESTRIEUX)}

_LOCKS = ("scripts/IsRunning.lh+rh", "scripts/IsRunning.lh", "scripts/IsRunning.rh")
# Every file whose presence or content decides what `read_subject` returns.
FILES = (
    *(f"stats/{side}.{stem}.stats" for stem, _ in PARCELLATIONS.values() for side in HEMISPHERES),
    *(f"surf/{side}.orig.nofix" for side in HEMISPHERES),
    *("stats/aseg.stats", "scripts/build-stamp.txt", "scripts/recon-all.log", "scripts/recon-all.error"),
    *_LOCKS,
)
# Before 7, a stats file names only the revision of mri_segstats.c, which patch releases share.
_SEGSTATS_REVISIONS = {"1.75.2.2": "5.1", "1.121": "6.0"}


def recipe(version: str) -> dict[str, Any]:
    """The recipe of the surface stream, for a version such as "7.4.1"."""
    return {
        "engine": "reference",
        "tool": TOOL,
        "version": version,
        "template": "fsaverage",
        "mesh": "fsaverage_sym",
    }


def version_of(build_stamp: str) -> str | None:
    """The version in a `build-stamp.txt`, such as "7.4.1" or, for a development build, "dev-20200101"."""
    found = re.search(r"(?:^|-)v?(\d+\.\d+\.\d+(?:-(?:HCP|beta\w*))?|dev-\d{8})", build_stamp.strip())
    return found[1] if found else None


def read_subject(folder: Path) -> ToolRun:
    """Regions, structures, eTIV and the Euler number. A failed or unfinished run raises `ScanError`."""
    check_finished(folder)
    if absent := first_absent(folder, "aparc"):
        raise ScanError(f"recon-all has not finished: there is no {absent}.")
    found, versions = read_statistics(folder, "aseg", PARCELLATIONS)
    return replace(found, recipe=recipe(_version(folder, versions)))


def check_finished(folder: Path) -> None:
    """Raise `ScanError` unless the last call of recon-all ended well. Without `scripts/`, it passes.

    `recon-all.done` is no evidence, as a failed run writes it too.
    """
    log = log_tail(folder / "scripts/recon-all.log")
    since_success = (log or "").rpartition("finished without error")[2]
    steps = re.findall(r"^#@# (.+?)(?: +\w{3} \w{3} +\d+ [\d:]{8}.*)?$", since_success, re.MULTILINE)
    where = f" in the step '{steps[-1].strip()}'" if steps else ""
    if (folder / "scripts/recon-all.error").exists() or "exited with ERRORS" in since_success:
        errors = re.findall(r"^error:? *(\S.{0,200})", since_success, re.MULTILINE | re.IGNORECASE)
        raise ScanError(f"recon-all failed{where}" + (f": {errors[-1].strip()}" if errors else "."))
    if lock := first_present(folder, _LOCKS):
        raise ScanError(f"recon-all is still running or was killed{where}: scripts/{lock.name} exists.")
    started_again = steps or "build-stamp.txt:" in since_success
    if log and (started_again or since_success == log):
        raise ScanError(f"recon-all has not finished: its log is incomplete{where}.")


def _version(folder: Path, in_stats: list[str]) -> str:
    """The version that built the subject and, if another one wrote its stats, that too: "6.0.0+7.4.1"."""
    stamp = folder / "scripts/build-stamp.txt"
    built = version_of(stamp.read_text(encoding="utf-8", errors="replace")) if stamp.exists() else None
    if named := [version for version in (built, *map(version_of, in_stats)) if version]:
        return "+".join(dict.fromkeys(named))
    if revision := re.search(r"mri_segstats\.c,v ([\d.]+)", " ".join(in_stats)):
        return _SEGSTATS_REVISIONS.get(revision[1], f"cvs-{revision[1]}")
    return UNKNOWN_VERSION
