"""Finished runs of CAT12, FreeSurfer and FastSurfer as an engine. A job's source is a run, not a scan."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from brainprep.core.contract import Cost, Stage
from brainprep.core.layout import SPACE, Layout
from brainprep.core.scan import Scan
from brainprep.engines.imported import jobs
from brainprep.engines.imported.tools import CAT12, FREESURFER, FREESURFER_LONG, Tool
from brainprep.engines.reference import probes
from brainprep.engines.reference import stages as reference
from brainprep.engines.reference.recipes import CITATIONS
from brainprep.engines.reference.results import fastsurfer, freesurfer
from brainprep.engines.reference.stages import resources as reference_resources
from brainprep.templates.cache import template_folder
from featurestore.manifest import Recipe
from featurestore.schema import DKT_ROI, FEATURES, LONG, VBM_ROI_272, Feature, features_of

# Raise the version when the readers take more from a run, so that stored runs are read again.
RECIPE = {"engine": "imported", "version": 2}

_METHODS = {
    CAT12.name: "Grey matter maps and volumes, intracranial volume and quality ratings come from runs of "
    "CAT12 (Gaser et al., 2024)",
    FREESURFER.name: "Cortical measures in the Desikan (Desikan et al., 2006) and Destrieux (Destrieux et "
    "al., 2010) regions, subcortical volumes, eTIV and Euler numbers come from runs of FreeSurfer "
    "(Fischl, 2012)",
    fastsurfer.TOOL: "Regional measures come from runs of FastSurfer (Henschel et al., 2020)",
}
_FASTSURFER_CITATION = (
    "Henschel L et al. (2020). FastSurfer - A fast and accurate deep learning based neuroimaging pipeline. "
    "NeuroImage 219."
)


def _methods(recipe: Recipe) -> str:
    version = f"{recipe['version']} ({recipe['mode']})" if "mode" in recipe else recipe["version"]
    return f"{_METHODS[recipe['tool']]}, version {version}, made beforehand and imported unchanged."


def _xhemi_methods(recipe: Recipe) -> str:
    registered = "Both hemispheres were then registered to the left side of fsaverage_sym"
    return f"{_methods(recipe)} {registered} (Greve et al., 2013)."


def _resources(feature: Feature, recipe: Recipe, shared: Path) -> dict[str, Any]:
    """Atlases only serve to paint results on a brain, so they are not worth a download."""
    from brainprep.engines.imported.images import grey_matter_template
    from brainprep.templates.resources import GM_MASK_THRESHOLD

    if feature.kind == "volume":
        template = grey_matter_template()
        return {"template": template, "mask": np.asarray(template.dataobj) > GM_MASK_THRESHOLD}
    if feature.kind == "surface":
        return reference_resources(feature, recipe, shared) if any(shared.glob("*")) else {}
    in_cache = (feature == VBM_ROI_272 and recipe["template"] == SPACE) or (
        feature.name.removesuffix(LONG) in freesurfer.PARCELLATIONS
    )
    return reference_resources(feature, recipe, shared) if in_cache and template_folder().exists() else {}


def _finished_xhemi(layout: Layout, scan: Scan) -> dict[str, Path]:
    """What an import by version 0.1.0 had computed when it was stopped, by checksum and version."""
    found = layout.imports.glob(f"xhemi/{scan.scan_id}.*.npy")
    return {path.name.removeprefix(f"{scan.scan_id}."): path for path in found}


def _stage(tool: Tool, features: tuple[Feature, ...], **files: str) -> Stage:
    return Stage(
        stream=tool.stream,
        run=partial(jobs.read_run, tool),
        checksum=tool.checksum,
        recipe=lambda _tools: RECIPE,
        features=features,
        files=files,
        optional=frozenset(files),
        cost=Cost(core_seconds=0.3, megabytes=10, memory_mb=1000, minutes=0),
        methods=_methods,
        citations=(*CITATIONS[tool.stream], _FASTSURFER_CITATION),
        resources=_resources,
    )


_VBM = _stage(CAT12, (*features_of("vbm"), VBM_ROI_272), vbm="vbm.nii.gz")
_SURFACE = _stage(FREESURFER, (*features_of("surface"), DKT_ROI, FEATURES["structures"]), xhemi="xhemi.npy")
_SURFACE_LONG = replace(
    _stage(FREESURFER, reference.LONG_STAGE.features),
    stream=FREESURFER_LONG.stream,
    run=partial(jobs.read_run, FREESURFER_LONG),
    default=False,
    methods=lambda recipe: (
        f"The features that end in _long come from the longitudinal stream of FreeSurfer {recipe['version']} "
        "(Reuter et al., 2012), made beforehand and imported unchanged."
    ),
    citations=reference.LONG_STAGE.citations,
)
STAGES = (_VBM, _SURFACE, _SURFACE_LONG)
# It also computes xhemi, in FreeSurfer's image. The cost follows what users report, and was not measured.
XHEMI_STAGE = replace(
    _SURFACE,
    run=jobs.read_with_xhemi,
    recipe=lambda tools: RECIPE | {"xhemi": probes.freesurfer_version(tools.image("freesurfer"))},
    prepare=reference.prepare_freesurfer,
    inputs=_finished_xhemi,
    job="scan",
    images=("freesurfer",),
    cost=Cost(core_seconds=2 * 3600, megabytes=10, memory_mb=4000, minutes=6 * 60),
    methods=_xhemi_methods,
)
