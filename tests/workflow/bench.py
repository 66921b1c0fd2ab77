"""Plans and jobs in this process, with stand-ins for the engines."""

import os
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest import mock

from brainprep.cohort.images import read_scan
from brainprep.config import parse_config
from brainprep.core.records import Result
from brainprep.engines import registry as engines
from brainprep.steps.gather import gather
from brainprep.steps.plan import SCANS, Plan
from brainprep.steps.records import read_records
from brainprep.steps.report import report
from brainprep.workflow.batches import Batch
from brainprep.workflow.cohort_steps import REPORT, STORE, write_stamp
from brainprep.workflow.run import Run
from brainprep.workflow.scheduling import LAST_ATTEMPT, make_batches
from featurestore import Feature, Store
from qc.measure import ScanImages, measure_scan


class Killed(BaseException):
    """No handler for errors sees it, as none sees SIGKILL."""


class Bench:
    """`faults` holds, for a call such as "native vbm sub-a", what its next tries raise."""

    def __init__(self, study):
        self.study, self.calls, self.faults, self.jobs, self.tool_version = study, [], {}, [], "1"
        self.stages = {
            engine: {name: self._quick(engine, name, stage) for name, stage in engines.STAGES[engine].items()}
            for engine in ("native", "reference")
        }

    @contextmanager
    def installed(self):
        """Within this block, the stand-ins take the place of the engines and of QC's measures."""
        with (
            mock.patch.dict(engines.STAGES, self.stages),
            mock.patch("brainprep.workflow.batches.measure", measure_nothing),
            mock.patch.dict(os.environ),
        ):
            yield self

    def _quick(self, engine, stream, stage):
        return replace(
            stage,
            run=partial(self._run, engine, stream),
            recipe=lambda _tools: {"engine": engine, "version": self.tool_version},
            prepare=lambda _tools, _shared: None,
            images=(),
            coarsest_mm=float("inf"),
        )

    def _run(self, engine, stream, job):
        self.calls.append(call := f"{engine} {stream} {job.source.name.split('_')[0]}")
        self.jobs.append((job.work, job.work.exists()))
        job.work.mkdir(parents=True, exist_ok=True)
        if self.faults.get(call):
            raise self.faults[call].pop()
        stage = self.stages[engine][stream]
        for need in stage.needs:
            assert job.earlier[need].notes == [engine]
            assert {job.path(role).read_text() for role in self.stages[engine][need].required} == {engine}
        for role in stage.required:
            job.path(role).parent.mkdir(parents=True, exist_ok=True)
            job.path(role).write_text(engine)
        return Result(notes=[engine])

    def session(self, **settings):
        places = {"input": self.study.input, "output": self.study.output, "scans_per_job": 5}
        session = Run(parse_config(places | settings))
        session.plan.batches = make_batches(session.plan, 1, None)
        return session

    def run(self, **settings):
        """As Snakemake would. Returns each scan's records, and the engines' calls."""
        session, self.calls = self.session(**settings), []
        session.start()
        plan = session.plan
        apart = [stream for stream in plan.config.streams if stream not in plan.steps_of(SCANS)]
        jobs = [(stream, scan_id) for stream in apart for scan_id in plan.scan_jobs[stream]]
        for rule, name in [*jobs, *((SCANS, name) for name in plan.batches)]:
            assert any(self._attempt(plan, rule, name, n) for n in range(1, LAST_ATTEMPT + 1))
        return {i: read_records(plan.layout, scan) for i, scan in plan.scans.items()}, self.calls

    @staticmethod
    def _attempt(plan, rule, name, attempt):
        try:
            return Batch(plan, rule, name, attempt, threads=1).run()
        except Killed:
            return False


ROLES = ("mask", "corrected", "quasiraw", "tissues", "atlas", "vbm", "xhemi")


class Cohort(Bench):
    """Whole runs. A scan's features are its brightest voxel, as one small array and one column."""

    def _quick(self, engine, stream, stage):
        array = Feature("quasiraw", "array", (1, 1), ("level",), ("",), stream="quasiraw")
        table = replace(Feature.table("vbm_roi", ["level"], ["ml"]), stream="vbm")
        return replace(
            super()._quick(engine, stream, stage),
            files={role: name for role, name in stage.files.items() if role in ROLES},
            features={"quasiraw": (array,), "vbm": (table,)}.get(stream, ()),
            resources=lambda _feature, _recipe, _shared: {},
        )

    def _run(self, engine, stream, job):
        result, level = super()._run(engine, stream, job), _brightest(job.source)
        for role in self.stages[engine][stream].required if stream == "vbm" else ():
            job.path(role).write_text(str(level))
        result.tables = {name: [level] for name in self.stages[engine][stream].feature_names}
        result.columns = {"tiv": 1500.0} if stream == "vbm" else {}
        return result

    def session(self, **settings):
        return super().session(**{"streams": "vbm", "experiments": []} | settings)

    def finish(self, **settings):
        """Returns the engines' calls."""
        _, calls = self.run(**settings)
        plan = Plan.load(self.study.output)
        for step, work in ((STORE, gather), (REPORT, report)):
            work(plan)
            write_stamp(plan.layout, step, plan.keys[step])
        self.session(**settings).tidy()
        return calls

    def selected(self):
        return Store(self.study.output).scans.index.tolist()


def _brightest(path):
    return float(read_scan(path).data.max())


def measure_nothing(layout, scan, **options):
    measure_scan(ScanImages(), layout.measures(scan.scan_id), **options)
