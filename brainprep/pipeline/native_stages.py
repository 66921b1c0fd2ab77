"""The native engine, as the workflow sees it."""

from functools import partial
from pathlib import Path
from typing import Any

from brainprep.native.recipes import CITATIONS, METHODS, RECIPES
from brainprep.pipeline.contract import Cost, Job, Stage
from brainprep.pipeline.layout import DERIVATIVES
from brainprep.pipeline.records import Result
from brainprep.pipeline.streams import STREAMS, before

SLOW_CORE = 6  # times the usual seconds, to reserve


def _run(stream: str, job: Job) -> Result:
    from brainprep.native.device import computing_on
    from brainprep.native.jobs import JOBS

    with computing_on(job.device):
        return JOBS[stream](job.source, job.path, job.earlier)


def _resources(feature: str, _shared: Path) -> dict[str, Any]:
    from brainprep.templates.resources import resources_of

    return resources_of(feature)


def _stage(name: str) -> Stage:
    stream = STREAMS[name]
    minutes = round(SLOW_CORE * stream.core_seconds / 60)
    return Stage(
        run=partial(_run, name),
        recipe=lambda _tools: RECIPES[name],
        files={role: DERIVATIVES[role] for role in stream.roles},
        cost=Cost(stream.core_seconds, stream.megabytes, stream.memory_mb, max(minutes, 1)),
        methods=lambda _recipe: METHODS[name],
        citations=CITATIONS[name],
        resources=_resources,
        needs=before(name),
        libraries=("torch", "numpy", "scipy", "numba", "nibabel"),
        coarsest_mm=stream.coarsest_mm,
    )


STAGES = {name: _stage(name) for name in STREAMS}
