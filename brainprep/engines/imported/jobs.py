"""Reading one finished run. What the same run gave before fills the gaps left by files that have gone."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from brainprep.core.contract import Job
from brainprep.core.records import Result
from brainprep.engines.imported import versions
from brainprep.engines.imported.request import MAX_BRAIN_TO_TIV
from brainprep.engines.imported.tools import CAT12, FREESURFER, Tool, cat12_files
from brainprep.engines.reference.results import cat12
from featurestore.errors import BrainprepError, ScanError
from featurestore.files import atomic
from featurestore.grids import VBM_GRID
from featurestore.manifest import Recipe

NO_XHEMI = "It has no xhemi: "
_SMALL_ETIV = (
    f"Its brain fills {MAX_BRAIN_TO_TIV:.0%} or more of its eTIV, which is probably too small. "
    "Check its talairach.xfm. `max_brain_to_etiv: 0.9` under `qc` excludes such scans."
)


def read_tables(tool: Tool, path: Path, previous: Result | None) -> Result:
    """All of a run's result but its map. It takes milliseconds."""
    run, before = tool.read(path), previous or Result()
    result = Result(
        tables=before.tables,
        origins=before.origins,
        columns=before.columns | run.columns | {f"version_{tool.stream}": versions.label(run.recipe)},
        metrics=before.metrics | run.metrics,
        notes=run.notes,
        recipe=run.recipe,
    )
    for name, values in run.tables.items():
        if name in before.tables:
            values = np.where(np.isnan(values), np.array(before.tables[name], float), values)
        result.tables[name], result.origins[name] = values.tolist(), _origin(values, run.recipe)
    if tool is CAT12 and "vbm" not in result.origins and not cat12_files(path).gm_map.exists():
        result.notes.append("It has no mwp1 map, so vbm is missing.")
    if result.metrics.get("brain_to_etiv", 0) >= MAX_BRAIN_TO_TIV:
        result.notes.append(_SMALL_ETIV)
    return result


def read_run(tool: Tool, job: Job) -> Result:
    result = read_tables(tool, job.source, job.previous)
    for role, path in job.previous_files.items():
        shutil.copyfile(path, job.path(role))
    if tool is CAT12 and (path := cat12_files(job.source).gm_map).exists():
        try:
            grey = cat12.read_gm_map(path)
        except ScanError as error:
            if "vbm" not in result.origins:
                result.notes.append(f"{error.message.replace(path.name, 'Its mwp1 map')} So vbm is missing.")
        else:
            save_array(grey.values, job.path("vbm"))
            result.origins["vbm"] = _origin(grey.values, result.recipe) | {"box": grey.box}
    return result


def read_with_xhemi(job: Job) -> Result:
    """A subject for which xhemi fails keeps its other features."""
    from brainprep.engines.reference.xhemi import xhemi

    result, image, version = read_run(FREESURFER, job), job.tools.image("freesurfer"), job.recipe["xhemi"]
    if "xhemi" in result.origins:
        return result
    finished = job.inputs.get(f"{str(FREESURFER.checksum(job.source).sha256)[:16]}.{version}.npy")
    try:
        licence = job.tools.licence()
        values = (
            np.load(finished) if finished else xhemi(image, licence, job.source, job.scratch, job.threads)
        )
    except (BrainprepError, OSError) as error:
        print(error)
        result.notes.append(f"{NO_XHEMI}{error}")
        return result
    save_array(values, job.path("xhemi"))
    recipe = result.recipe | ({"xhemi_version": version} if result.recipe["version"] != version else {})
    result.origins["xhemi"] = _origin(values, recipe) | {"image": image.digest}
    return result


def save_array(values: np.ndarray, path: Path) -> None:
    """A scan's `xhemi` or `vbm`, by the file's ending."""
    from featurestore.image_files import save_nifti
    from featurestore.resources import nifti

    if path.suffix == ".npy":
        with atomic(path) as partial:
            np.save(partial, values)
    else:
        save_nifti(nifti(values.reshape(VBM_GRID.shape), VBM_GRID), path)


def _origin(values: np.ndarray, recipe: Recipe) -> dict[str, Any]:
    return {"recipe": recipe, "values_sha256": hashlib.sha256(values.tobytes()).hexdigest()}
