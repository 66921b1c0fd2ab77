"""A subject's folder, as recon-all of FreeSurfer 5 to 8 leaves it."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from brainprep.reference.results.run import Run
from featurestore.cortex import DESIKAN, DESTRIEUX, HEMISPHERES
from featurestore.errors import ScanError

TOOL = "FreeSurfer"
UNKNOWN_VERSION = "unknown"
PARCELLATIONS = {"desikan_roi": ("aparc", DESIKAN), "destrieux_roi": ("aparc.a2009s", DESTRIEUX)}
CHANNELS = ("SurfArea", "GrayVol", "ThickAvg", "ThickStd", "MeanCurv", "GausCurv", "CurvInd")

_LOCKS = ("scripts/IsRunning.lh+rh", "scripts/IsRunning.lh", "scripts/IsRunning.rh")
# Every file whose presence or content decides what `read_subject` returns.
FILES = (
    *(f"stats/{side}.{stem}.stats" for stem, _ in PARCELLATIONS.values() for side in HEMISPHERES),
    *(f"surf/{side}.orig.nofix" for side in HEMISPHERES),
    *("stats/aseg.stats", "scripts/build-stamp.txt", "scripts/recon-all.log", "scripts/recon-all.error"),
    *_LOCKS,
)
_LOG_TAIL_BYTES = 32_768
# Before 7, a stats file names only the revision of mri_segstats.c, which patch releases share.
_SEGSTATS_REVISIONS = {"1.75.2.2": "5.1", "1.121": "6.0"}


class Stats(NamedTuple):
    """A `.stats` file: the `# Measure` lines by their short name, and the table as text."""

    version: str
    measures: dict[str, float]
    header: list[str]
    rows: list[list[str]]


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


def read_subject(folder: Path) -> Run:
    """Regions, eTIV and the Euler number. A run that failed or has not finished raises `ScanError`."""
    check_finished(folder)
    aseg = _read_stats(folder / "stats/aseg.stats")
    tables, notes = {}, []
    measures = aseg.measures if aseg else {}
    versions = [aseg.version] if aseg else []
    for feature, (stem, regions) in PARCELLATIONS.items():
        sides = []
        for side in HEMISPHERES:
            name = f"stats/{side}.{stem}.stats"
            stats = _read_stats(folder / name)
            if stats is None and feature == "desikan_roi":
                raise ScanError(f"recon-all has not finished: there is no {name}.")
            if stats is None:
                notes.append(f"There is no {name}.")
                sides.append(np.full((len(CHANNELS), len(regions)), np.nan))
                continue
            sides.append(_regions(stats, regions, name))
            measures = stats.measures | measures
            versions.append(stats.version)
            if empty := [r for r, area in zip(regions, sides[-1][0], strict=True) if np.isnan(area)]:
                notes.append(f"{name} has no row for {', '.join(empty)}.")
        if not np.isnan(sides).all():
            tables[feature] = np.hstack(sides).ravel()
    columns, metrics = _head_size(measures)
    if (euler := _euler(folder, measures)) is not None:
        metrics["euler"] = euler
    notes += ["It gives no eTIV."] * (not columns) + ["It gives no Euler number."] * (euler is None)
    return Run(recipe(_version(folder, versions)), tables, columns, metrics, notes)


def check_finished(folder: Path) -> None:
    """Raise `ScanError` unless the last call of recon-all ended well. Without `scripts/`, nothing objects.

    `recon-all.done` is no evidence, as a failed run writes it too.
    """
    log = _log_tail(folder / "scripts/recon-all.log")
    since_success = (log or "").rpartition("finished without error")[2]
    steps = re.findall(r"^#@# (.+?)(?: +\w{3} \w{3} +\d+ [\d:]{8}.*)?$", since_success, re.MULTILINE)
    where = f" in the step '{steps[-1].strip()}'" if steps else ""
    if (folder / "scripts/recon-all.error").exists() or "exited with ERRORS" in since_success:
        errors = re.findall(r"^error:? *(\S.{0,200})", since_success, re.MULTILINE | re.IGNORECASE)
        raise ScanError(f"recon-all failed{where}" + (f": {errors[-1].strip()}" if errors else "."))
    if lock := next((name for name in _LOCKS if (folder / name).exists()), None):
        raise ScanError(f"recon-all is still running or was killed{where}: {lock} exists.")
    started_again = steps or "build-stamp.txt:" in since_success
    if log and (started_again or since_success == log):
        raise ScanError(f"recon-all has not finished: its log breaks off{where}.")


def _log_tail(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return None


def _read_stats(path: Path) -> Stats | None:
    try:
        text = path.read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return None
    preamble, _, table = text.partition("# ColHeaders")
    header, *rows = [line.split() for line in table.splitlines() if line.strip()] or [[]]
    if not rows or not table.endswith("\n") or any(len(row) != len(header) for row in rows):
        raise ScanError(f"stats/{path.name} is cut short or damaged.")
    found = re.findall(r"\n# Measure [^,]+, ([\w-]+).*, ([\d.]+), ", preamble)
    version = re.search(r"\n# cvs_version (.*)", preamble)
    return Stats(version[1] if version else "", {name: float(value) for name, value in found}, header, rows)


def _regions(stats: Stats, regions: tuple[str, ...], name: str) -> np.ndarray:
    """(channels, regions). A region with no vertices has no row, and is NaN."""
    rows = {row[0].replace("&", "_and_"): row for row in stats.rows}  # version 6 writes G&S for G_and_S
    if rows.keys().isdisjoint(regions):
        raise ScanError(f"{name} holds the regions of another atlas, such as '{stats.rows[0][0]}'.")
    absent = ["nan"] * len(stats.header)
    try:
        wanted = [stats.header.index(channel) for channel in CHANNELS]
        return np.array([[float(rows.get(region, absent)[i]) for region in regions] for i in wanted])
    except ValueError as error:
        raise ScanError(f"{name} cannot be read: {error}.") from None


def _head_size(measures: dict[str, float]) -> tuple[dict[str, float | str], dict[str, float]]:
    """eTIV in ml, and the share of it that the brain fills. Version 5.1 gives only the supratentorial."""
    etiv_mm3 = measures.get("eTIV") or measures.get("ICV")
    brain_mm3 = measures.get("BrainSegVol") or measures.get("SupraTentorialVol")
    if not etiv_mm3:
        return {}, {}
    return {"etiv": etiv_mm3 / 1000}, {"brain_to_etiv": brain_mm3 / etiv_mm3} if brain_mm3 else {}


def _euler(folder: Path, measures: dict[str, float]) -> float | None:
    """The mean of both hemispheres before repair. Version 5.1 counts no holes, so its surfaces are read."""
    if all(f"{side}SurfaceHoles" in measures for side in HEMISPHERES):
        return 2 - measures["lhSurfaceHoles"] - measures["rhSurfaceHoles"]
    from nibabel.freesurfer import read_geometry

    try:
        meshes = [read_geometry(folder / f"surf/{side}.orig.nofix") for side in HEMISPHERES]
    except (OSError, ValueError, IndexError):
        return None
    return sum(len(vertices) - len(faces) / 2 for vertices, faces in meshes) / 2  # each edge has two faces


def _version(folder: Path, in_stats: list[str]) -> str:
    """The version that built the subject and, if another one wrote its stats, that too: "6.0.0+7.4.1"."""
    stamp = folder / "scripts/build-stamp.txt"
    built = version_of(stamp.read_text(encoding="utf-8", errors="replace")) if stamp.exists() else None
    if named := [version for version in (built, *map(version_of, in_stats)) if version]:
        return "+".join(dict.fromkeys(named))
    if revision := re.search(r"mri_segstats\.c,v ([\d.]+)", " ".join(in_stats)):
        return _SEGSTATS_REVISIONS.get(revision[1], f"cvs-{revision[1]}")
    return UNKNOWN_VERSION
