"""The native engine, as the workflow sees it."""

from functools import partial
from pathlib import Path
from typing import Any

from brainprep.core.contract import Cost, Job, Stage
from brainprep.core.edits import EDIT_KINDS, edits_for
from brainprep.core.layout import derivatives
from brainprep.core.records import Result
from brainprep.engines.native.recipes import CITATIONS, METHODS, RECIPES
from featurestore.manifest import Recipe
from featurestore.schema import LONG, Feature, features_of


def _run(stream: str, job: Job) -> Result:
    from brainprep.engines.native.device import computing_on
    from brainprep.engines.native.jobs import JOBS

    with computing_on(job.device):
        return JOBS[stream](job.source, job.path, job.earlier, job.inputs)


def resources(feature: Feature, _recipe: Recipe, _shared: Path) -> dict[str, Any]:
    from brainprep.templates.resources import resources_of

    return resources_of(feature.name.removesuffix(LONG))


def _methods(stream: str, recipe: Recipe) -> str:
    """`recipe` is the stream's own, or that of a later stream which continues from it."""
    version = recipe.get("continues", {}).get(stream, recipe["version"])
    if version == RECIPES[stream]["version"]:
        return METHODS[stream]
    return f"The {stream} stream followed version {version} of the native recipe: see that release's manual."


def _stage(stream: str, *roles: str, modules: tuple[str, ...] = (), **fields: Any) -> Stage:
    return Stage(
        stream=stream,
        run=partial(_run, stream),
        recipe=lambda _tools: RECIPES[stream],
        files=derivatives(*roles),
        inputs=partial(edits_for, stream),
        edits=tuple(EDIT_KINDS),
        features=features_of(stream),
        methods=partial(_methods, stream),
        citations=CITATIONS[stream],
        resources=resources,
        uses_device=True,
        libraries=("torch", "numpy", "scipy", "numba", "nibabel"),
        modules=("brainprep.engines.native.jobs", *modules),
        **fields,
    )


STAGES = (
    _stage(
        "quasiraw",
        *("mask", "corrected", "quasiraw", "lesion"),
        optional=frozenset({"lesion"}),
        cost=Cost(core_seconds=8, megabytes=44, memory_mb=2000, minutes=1),
    ),
    _stage(
        "vbm",
        *("tissues", "atlas", "structures", "scale", "warp", "vbm", "lesion_vbm"),
        optional=frozenset({"structures", "lesion_vbm"}),  # VBM recipes before version 3 gave no structures
        needs=("quasiraw",),
        cost=Cost(core_seconds=9, megabytes=16, memory_mb=2000, minutes=1),
    ),
    _stage(
        "surface",
        *("white_L", "white_R", "pial_L", "pial_R", "maps_L", "maps_R", "xhemi"),
        needs=("quasiraw", "vbm"),
        coarsest_mm=1.5,
        modules=("brainprep.engines.native.surface.stream",),
        cost=Cost(core_seconds=10, megabytes=40, memory_mb=1500, minutes=3),
    ),
)
