"""The native longitudinal streams, as the workflow sees them."""

from functools import partial
from typing import Any

from brainprep.core.contract import Cost, Job, PersonJob, Stage
from brainprep.core.edits import edits_for
from brainprep.core.layout import CHANGE_SLICES, LONG_SURFACES, SPACE
from brainprep.core.records import Result
from brainprep.engines.native.recipes import RECIPES
from brainprep.engines.native.stages import resources
from featurestore.schema import FEATURES, LONG, features_of, longitudinal

VERSION = 1  # raise it whenever the numbers change

_METHODS = {
    "vbm": (
        "For longitudinal measures, each person's scans that passed quality control were rigidly registered "
        "to their mid-space (Reuter et al., 2012), interpolated once, and non-linearly registered to their "
        "mean (after Ashburner and Ridgway, 2013), with differences in bias field, contrast and sharpness "
        "removed. The mean was segmented as a single scan is, and each visit's volumes were integrated from "
        "the Jacobian determinant of its deformation."
    ),
    "surface": (
        "Longitudinal surfaces were reconstructed once, on each person's mean, and carried to each visit by "
        "its deformation, so that their vertices correspond."
    ),
}
_CITATIONS = (
    "Reuter M et al. (2012). Within-subject template estimation for unbiased longitudinal image analysis. "
    "NeuroImage 61.",
    "Ashburner J, Ridgway GR (2013). Symmetric diffeomorphic modeling of longitudinal structural MRI. "
    "Frontiers in Neuroscience 6.",
)


def _join(stream: str, job: PersonJob) -> Any:
    from brainprep.engines.native.device import computing_on
    from brainprep.engines.native.longitudinal.jobs import JOINS

    with computing_on(job.visits[0].device):
        return JOINS[stream](job)


def _run(stream: str, job: Job) -> Result:
    from brainprep.engines.native.device import computing_on
    from brainprep.engines.native.longitudinal.jobs import JOBS

    with computing_on(job.device):
        return JOBS[stream](job)


def _stage(stream: str, **fields: Any) -> Stage:
    continues = RECIPES[stream]["continues"] | {stream: RECIPES[stream]["version"]}
    return Stage(
        stream=stream + LONG,
        job="person",
        default=False,
        join=partial(_join, stream),
        run=partial(_run, stream),
        needs=tuple(continues),
        recipe=lambda _tools: RECIPES[stream] | {"version": VERSION, "continues": continues},
        inputs=partial(edits_for, stream),
        methods=lambda _recipe: _METHODS[stream],
        citations=_CITATIONS,
        resources=resources,
        uses_device=True,
        libraries=("torch", "numpy", "scipy", "numba", "nibabel"),
        **fields,
    )


STAGES = (
    _stage(
        "vbm",
        features=tuple(map(longitudinal, features_of("vbm"))),
        files={
            "vbm_long": f"space-{SPACE}_label-GM_desc-longModulated_probseg.nii.gz",
            "person_template": "space-individual_desc-longTemplate_T1w.nii.gz",
            "volume_ratio": "space-individual_desc-long_jacobian.nii.gz",
            **CHANGE_SLICES,
        },
        cost=Cost(core_seconds=11, megabytes=16, memory_mb=2000, minutes=2, bytes_per_voxel=20),
    ),
    _stage(
        "surface",
        features=(longitudinal(FEATURES["desikan_roi"]), longitudinal(FEATURES["destrieux_roi"])),
        files=LONG_SURFACES,
        coarsest_mm=1.5,
        cost=Cost(core_seconds=6, megabytes=30, memory_mb=2500, minutes=4, bytes_per_voxel=20),
    ),
)
