"""The reference engine, as the workflow sees it. No stream needs another, so each can choose its engine."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from brainprep.containers import Tools
from brainprep.core.contract import Cost, Job, PersonJob, Stage
from brainprep.core.edits import BRAIN_MASK, EDIT_KINDS, edits_for
from brainprep.core.layout import derivatives
from brainprep.core.records import Result
from brainprep.engines.reference import probes, recipes
from brainprep.engines.reference.batch import SETTINGS
from brainprep.engines.reference.results import cat12, freesurfer
from featurestore.errors import ScanError, SetupError
from featurestore.manifest import Recipe
from featurestore.schema import FEATURES, LONG, VBM_ROI_272, Feature, features_of, longitudinal

HOUR = 3600  # seconds
_EDITS = {"quasiraw": (BRAIN_MASK,), "vbm": (), "surface": ()}


def resources(feature: Feature, recipe: Recipe, shared: Path) -> dict[str, Any]:
    from brainprep.engines.reference.resources import reference_resources

    return reference_resources(feature, recipe, shared)


def _run(stream: str, job: Job) -> Result:
    from brainprep.engines.reference import quasiraw, surface, vbm

    for kind, path in job.inputs.items():
        if kind not in _EDITS[stream]:
            raise ScanError(
                f"The reference {stream} stream cannot use the {EDIT_KINDS[kind].title} {path.name}.",
                "Take the edit away, or run this stream with the native engine.",
            )
    try:
        return {"quasiraw": quasiraw.run, "vbm": vbm.run, "surface": surface.run}[stream](job)
    except FileNotFoundError as error:
        raise SetupError(f"A file that the {stream} stream expects is missing: {error}") from error


def prepare_freesurfer(tools: Tools, shared: Path) -> None:
    probes.prepare_freesurfer(tools.image("freesurfer"), tools.licence(), shared)


def _quasiraw_recipe(tools: Tools) -> Recipe:
    return recipes.quasiraw_recipe(
        probes.fsl_version(tools.image("fsl")), probes.ants_version(tools.image("ants"))
    )


def _extra_freesurfer_memory_mb(recipe: Recipe) -> int:
    """From version 8, recon-all's neural networks need about 24 GB in all."""
    return 16_000 if probes.is_at_least(recipe["version"], (8, 0)) else 0


def _stage(stream: str, **fields: Any) -> Stage:
    return Stage(
        stream=stream,
        run=partial(_run, stream),
        job="scan",
        inputs=partial(edits_for, stream),
        edits=_EDITS[stream],
        citations=recipes.CITATIONS[stream],
        resources=resources,
        libraries=("nipype", "nibabel"),
        **fields,
    )


# Costs follow what the tools' authors and users report; none was measured here.
STAGES = (
    _stage(
        "quasiraw",
        recipe=_quasiraw_recipe,
        prepare=lambda tools, shared: probes.prepare_fsl(tools.image("fsl"), shared),
        images=("fsl", "ants"),
        files=derivatives(
            "mask", "corrected", quasiraw=f"space-{recipes.FSL_SPACE}_desc-quasiraw_T1w.nii.gz"
        ),
        features=features_of("quasiraw"),
        cost=Cost(core_seconds=0.2 * HOUR, megabytes=55, memory_mb=3000, minutes=60, bytes_per_voxel=80),
        methods=recipes.quasiraw_methods,
    ),
    _stage(
        "vbm",
        recipe=lambda tools: cat12.recipe(probes.cat12_version(tools.image("cat12")), SETTINGS),
        images=("cat12",),
        files=derivatives("tissues", "atlas", "vbm", cat12="desc-cat12_reports.tar.gz"),
        optional=frozenset({"atlas"}),
        features=(FEATURES["vbm"], VBM_ROI_272, FEATURES["structures"]),
        cost=Cost(core_seconds=0.6 * HOUR, megabytes=12, memory_mb=6000, minutes=180, bytes_per_voxel=100),
        methods=recipes.vbm_methods,
    ),
    _stage(
        "surface",
        recipe=lambda tools: freesurfer.recipe(probes.freesurfer_version(tools.image("freesurfer"))),
        prepare=prepare_freesurfer,
        images=("freesurfer",),
        files=derivatives(
            *(f"{kind}_{side}" for kind in ("white", "pial", "maps") for side in "LR"),
            xhemi="space-fsaverageSym_desc-xhemi_morph.npy",
            freesurfer="desc-freesurfer_subject.tar.gz",
        ),
        coarsest_mm=1.5,
        features=(*features_of("surface"), FEATURES["structures"]),
        cost=Cost(core_seconds=9 * HOUR, megabytes=320, memory_mb=8000, minutes=24 * 60),
        extra_memory_mb=_extra_freesurfer_memory_mb,
        methods=recipes.surface_methods,
    ),
)


def _make_base(job: PersonJob) -> Any:
    from brainprep.engines.reference.longitudinal import make_base

    return make_base(job)


def _run_long(job: Job) -> Result:
    from brainprep.engines.reference.longitudinal import run

    return run(job)


LONG_STAGE = replace(
    STAGES[-1],
    stream=f"surface{LONG}",
    job="person",
    default=False,
    needs=("surface",),
    join=_make_base,
    run=_run_long,
    files={
        "freesurfer_long": "desc-long_subject.tar.gz",
        "freesurfer_base": "desc-longBase_subject.tar.gz",  # beside one of its visits
    },
    optional=frozenset({"freesurfer_base"}),
    features=tuple(
        longitudinal(FEATURES[name], "surface") for name in (*freesurfer.PARCELLATIONS, "structures")
    ),
    cost=Cost(core_seconds=8 * HOUR, megabytes=450, memory_mb=8000, minutes=24 * 60),
    methods=lambda recipe: (
        f"Each person's scans that passed quality control then went through the longitudinal stream of "
        f"FreeSurfer {recipe['version']} (Reuter et al., 2012)."
    ),
    citations=(
        "Reuter M et al. (2012). Within-subject template estimation for unbiased longitudinal image "
        "analysis. NeuroImage 61.",
    ),
)
