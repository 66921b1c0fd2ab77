"""The `.stats` files and logs of a subject's folder, which FreeSurfer and FastSurfer write alike."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from brainprep.engines.reference.results.run import ToolRun
from featurestore.cortex import HEMISPHERES
from featurestore.errors import ScanError
from featurestore.structures import STRUCTURES

CHANNELS = ("SurfArea", "GrayVol", "ThickAvg", "ThickStd", "MeanCurv", "GausCurv", "CurvInd")
MAY_BE_EMPTY = ("inferior_lateral_ventricle", "wm_hypointensities")  # Any other structure of 0 ml was missed.
_LOG_TAIL_BYTES = 32_768
EXPORTED = "# generating_program brainprep"  # a line of the files that `brainprep export` writes
EXPORT_MARK = "brainprep-export.txt"  # in the `scripts` folder of a subject that it writes
IS_AN_EXPORT = (
    "brainprep exported this, and it is not a FreeSurfer run. To move its values, use `brainprep merge`."
)

Parcellations = Mapping[str, tuple[str, tuple[str, ...]]]  # by feature: its files' stem, and its regions


class _Stats(NamedTuple):
    """A `.stats` file: the `# Measure` lines by their short name, and the table as text."""

    name: str
    version: str
    measures: dict[str, float]
    header: list[str]
    rows: list[list[str]]


def both_sides(stem: str) -> list[str]:
    return [f"stats/{side}.{stem}.stats" for side in HEMISPHERES]


def first_absent(folder: Path, stem: str) -> str | None:
    return next((name for name in both_sides(stem) if not (folder / name).exists()), None)


def log_tail(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return None


def read_statistics(
    folder: Path, segmentation: str, parcellations: Parcellations
) -> tuple[ToolRun, list[str]]:
    """The run without its recipe, and the version that each file names.

    `segmentation` is the stem of the file of volumes. What is absent is missing, with a note.
    """
    found, measures, versions = ToolRun(), {}, []
    if aseg := _read_stats(folder, f"stats/{segmentation}.stats"):
        measures, versions = aseg.measures, [aseg.version]
        if "Volume_mm3" in aseg.header:
            found.tables["structures"] = _structures(aseg)
    for feature, (stem, regions) in parcellations.items():
        sides = np.full((len(HEMISPHERES), len(CHANNELS), len(regions)), np.nan)
        for side, name in zip(sides, both_sides(stem), strict=True):
            if (stats := _read_stats(folder, name)) is None:
                found.notes.append(f"There is no {name}.")
                continue
            side[:] = _regions(stats, regions)
            measures = stats.measures | measures
            versions.append(stats.version)
            if empty := [region for region, area in zip(regions, side[0], strict=True) if np.isnan(area)]:
                found.notes.append(f"{name} has no row for {', '.join(empty)}.")
        if not np.isnan(sides).all():
            found.tables[feature] = np.hstack(list(sides)).ravel()
    found.columns, found.metrics = _head_size(measures)
    if not found.columns:
        found.notes.append("It gives no eTIV.")
    if (euler := _euler(folder, measures)) is not None:
        found.metrics["euler"] = euler
    elif parcellations:
        found.notes.append("It gives no Euler number.")
    return found, versions


def _read_stats(folder: Path, name: str) -> _Stats | None:
    try:
        text = (folder / name).read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return None
    preamble, _, table = text.partition("# ColHeaders")
    if EXPORTED in preamble:
        raise ScanError(IS_AN_EXPORT)
    header, *rows = [line.split() for line in table.splitlines() if line.strip()] or [[]]
    if not rows or not table.endswith("\n") or any(len(row) != len(header) for row in rows):
        raise ScanError(f"{name} is cut short or damaged.")
    found = re.findall(r"\n# Measure [^,]+, ([\w-]+).*, ([\d.]+), ", preamble)
    version = re.search(r"\n# (?:cvs_version |(?=FastSurfer_version ))(.*)", preamble)
    measures = {measure: float(value) for measure, value in found}
    return _Stats(name, version[1] if version else "", measures, header, rows)


def _regions(stats: _Stats, regions: tuple[str, ...]) -> np.ndarray:
    """(channels, regions). A region with no vertices has no row, and is NaN."""
    rows = {row[0].replace("&", "_and_"): row for row in stats.rows}  # version 6 writes G&S for G_and_S
    if rows.keys().isdisjoint(regions):
        raise ScanError(f"{stats.name} holds the regions of another atlas, such as '{stats.rows[0][0]}'.")
    absent = ["nan"] * len(stats.header)
    columns = list(zip(*(rows.get(region, absent) for region in regions), strict=True))
    try:
        wanted = [stats.header.index(channel) for channel in CHANNELS]
        return np.array([list(map(float, columns[i])) for i in wanted])
    except ValueError as error:
        raise ScanError(f"{stats.name} cannot be read: {error}.") from None


def _structures(aseg: _Stats) -> np.ndarray:
    """In ml. Rows are matched by label, as names change between versions (Thalamus-Proper, Thalamus)."""
    try:
        label, volume = aseg.header.index("SegId"), aseg.header.index("Volume_mm3")
        ml = {int(row[label]): float(row[volume]) / 1000 for row in aseg.rows}
    except ValueError as error:
        raise ScanError(f"{aseg.name} cannot be read: {error}.") from None
    volumes = np.array([ml.get(structure.label, np.nan) for structure in STRUCTURES])
    may_be_empty = np.array([structure.name.endswith(MAY_BE_EMPTY) for structure in STRUCTURES])
    return np.where((volumes > 0) | may_be_empty, volumes, np.nan)


def _head_size(measures: dict[str, float]) -> tuple[dict[str, float | str], dict[str, float]]:
    """eTIV in ml, and the share of it that the brain's tissue fills.

    BrainSegVol counts fluid, which can be a quarter of it in version 8. 5.1 gives only the supratentorial.
    """
    etiv_mm3 = measures.get("eTIV") or measures.get("ICV")
    brains = (measures.get(name) for name in ("BrainSegVolNotVent", "BrainSegVol", "SupraTentorialVol"))
    brain_mm3 = next(filter(None, brains), None)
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
