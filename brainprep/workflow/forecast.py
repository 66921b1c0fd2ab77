"""What a run will cost, from the headers of its scans."""

from collections.abc import Mapping
from typing import NamedTuple

from brainprep.cohort.header import ScanHeader
from brainprep.cohort.problems import Problem, Report
from brainprep.core.contract import Stage, too_coarse
from brainprep.core.edits import LESION

FILES_A_STREAM = 2  # its record and its array in the store, beside its derivatives
FILES_A_SCAN = 5  # QC's measures, and the report's page with its pictures


class Forecast(NamedTuple):
    core_hours: float
    gigabytes: float
    files: int
    job_memory_gb: float

    def __str__(self) -> str:
        hours = f"{self.core_hours:,.0f}" if self.core_hours >= 10 else f"{self.core_hours:.2g}"
        disk = f"{self.gigabytes:,.1f} GB" if self.gigabytes >= 1 else f"{1000 * self.gigabytes:.0f} MB"
        memory = f"{self.job_memory_gb:.1f} GB per job"
        return f"{hours} core-hours, {disk} in {self.files:,} files, and {memory}"


def forecast(headers: Mapping[str, ScanHeader], stages: Mapping[str, Stage], report: Report) -> Forecast:
    """The cost of these stages, by stream. Skipped streams are reported."""
    jobs = []
    for scan_id, header in headers.items():
        for stream, stage in stages.items():
            if too_coarse(stream, header.voxel_size, stage.coarsest_mm):
                message = f"It skips {stream}: its voxels are over {stage.coarsest_mm:g} mm."
                report(Problem("note", scan_id, message))
            else:
                jobs.append((stage, header.shape))
    return Forecast(
        core_hours=sum(stage.cost.core_seconds for stage, _ in jobs) / 3600,
        gigabytes=sum(stage.cost.megabytes for stage, _ in jobs) / 1000,
        files=FILES_A_SCAN * len(headers) + sum(_file_count(stage) for stage, _ in jobs),
        job_memory_gb=max((stage.cost.memory_for(shape) for stage, shape in jobs), default=0) / 1000,
    )


def _file_count(stage: Stage) -> int:
    """Of a scan with no lesion mask."""
    return FILES_A_STREAM + sum(not role.startswith(LESION) for role in stage.files)
