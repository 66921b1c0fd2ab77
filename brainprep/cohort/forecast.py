"""What a run will cost, from the headers of its scans."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from brainprep.cohort.header import ScanHeader
from brainprep.cohort.problems import Problem, Report
from brainprep.pipeline.streams import STREAMS, memory_mb, too_coarse


class Forecast(NamedTuple):
    core_hours: float
    gigabytes: float
    files: int
    job_memory_gb: float

    def __str__(self) -> str:
        hours = f"{self.core_hours:,.0f}" if self.core_hours >= 10 else f"{self.core_hours:.2g}"
        disk = f"{self.gigabytes:,.1f} GB" if self.gigabytes >= 1 else f"{1000 * self.gigabytes:.0f} MB"
        memory = f"{self.job_memory_gb:.1f} GB of memory a job"
        return f"{hours} core-hours, {disk} in {self.files:,} files, and {memory}"


def _streams_for(header: ScanHeader, streams: Sequence[str]) -> list[str]:
    return list(takewhile(lambda name: not too_coarse(name, header.voxel_size), streams))


def forecast(headers: Mapping[str, ScanHeader], streams: Sequence[str], report: Report) -> Forecast:
    """The native engine's cost for `streams`, in running order. Skipped streams are reported."""
    jobs = []
    for scan_id, header in headers.items():
        runs = _streams_for(header, streams)
        jobs += [(name, header.shape) for name in runs]
        if skipped := streams[len(runs) :]:
            message = (
                f"It skips {', '.join(skipped)}: its voxels are over {STREAMS[skipped[0]].coarsest_mm:g} mm."
            )
            report(Problem("note", scan_id, message))
    costs = [STREAMS[name] for name, _ in jobs]
    return Forecast(
        core_hours=sum(cost.core_seconds for cost in costs) / 3600,
        gigabytes=sum(cost.megabytes for cost in costs) / 1000,
        files=sum(cost.files for cost in costs),
        job_memory_gb=max((memory_mb(name, shape) for name, shape in jobs), default=0) / 1000,
    )
