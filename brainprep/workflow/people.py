"""The jobs of the longitudinal streams. They are planned in the middle of a run, once QC has judged it.

A job of the rule `person` takes some people through the native streams. A tool that takes hours has a job for
each template, and then one for each visit.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from brainprep.core.contract import Cost
from brainprep.steps.plan import PERSON, Plan
from brainprep.steps.series import Series, waiting_series
from brainprep.steps.visit_jobs import Templates, VisitWork
from brainprep.workflow.batches import Batch
from brainprep.workflow.scheduling import LAST_ATTEMPT, JobResources, cost_of, marker, share_out
from featurestore.errors import ScanError
from featurestore.files import write_text

MOST_PEOPLE_A_JOB = 10
MEMORY_A_VISIT_MB = 350  # a native template holds all its visits at once


class PeoplePlan(BaseModel):
    series: list[Series]
    batches: dict[str, list[str]]  # the scans of each PERSON job, by the first of them

    @classmethod
    def of(cls, plan: Plan) -> Self:
        series, people = waiting_series(plan), dict[str, list[str]]()
        for one in series:
            if one.stream in plan.steps_of(PERSON):
                people.setdefault(one.participant_id, []).extend(one.scan_ids)
        visits = [list(dict.fromkeys(scan_ids)) for scan_ids in people.values()]
        batches = (list(chain(*some)) for some in share_out(visits, plan.job_slots, MOST_PEOPLE_A_JOB))
        return cls(series=series, batches={batch[0]: batch for batch in batches})

    @classmethod
    def load(cls, plan: Plan) -> Self:
        return cls.model_validate_json(_path(plan).read_bytes())

    def save(self, plan: Plan) -> None:
        write_text(_path(plan), self.model_dump_json())

    @cached_property
    def by_visit(self) -> dict[tuple[str, str], Series]:
        return {(scan_id, one.stream): one for one in self.series for scan_id in one.scan_ids}

    def scans_of(self, rule: str, name: str) -> list[str]:
        return self.batches[name] if rule == PERSON else [name]

    def markers(self, plan: Plan) -> list[str]:
        """Of the jobs that end each series."""
        separate = [(stream, i) for i, stream in self.by_visit if stream not in plan.steps_of(PERSON)]
        return [marker(plan.token, *job) for job in (*((PERSON, name) for name in self.batches), *separate)]


def _path(plan: Plan) -> Path:
    return plan.layout.root / marker(plan.token, "people", "plan.json")


class VisitBatch(Batch):
    def __init__(self, plan: Plan, rule: str, name: str, attempt: int, threads: int) -> None:
        super().__init__(plan, rule, name, attempt, threads)
        self.people, self.templates = PeoplePlan.load(plan), Templates()
        self.scan_ids = self.people.scans_of(rule, name)
        self.waiting = {
            stream: {scan_id for scan_id in self.scan_ids if (scan_id, stream) in self.people.by_visit}
            for stream in plan.steps_of(rule)
        }

    def make_template(self, stream: str) -> None:
        """Of the only scan's series. What is wrong with a scan is left for the visits' jobs to record."""
        (scan_id,) = self.scan_ids
        if self.attempt < LAST_ATTEMPT:
            with self.work_on(scan_id) as work, self.started(scan_id, f"{stream}_base"):
                assert isinstance(work, VisitWork)
                try:
                    work.template(stream)
                except ScanError as error:
                    print(error)

    def _new_work(self, scan_id: str, scratch: Path) -> VisitWork:
        scan, series = self.plan.scans[scan_id], self.people.by_visit
        return VisitWork(
            scan, scratch, self.threads, setup=self.plan, series=series, templates=self.templates
        )

    def _delayed(self, started: Iterable[str]) -> set[str]:
        """A template that killed the job would do so again for each of its visits."""
        people = {self.plan.scans[scan_id].participant_id for scan_id in started}
        return {scan_id for scan_id in self.scan_ids if self.plan.scans[scan_id].participant_id in people}


@dataclass(frozen=True)
class VisitResources(JobResources):
    @cached_property
    def people(self) -> PeoplePlan:
        return PeoplePlan.load(self.plan)

    def memory_mb(self, name: str, attempt: int) -> int:
        keys = (
            (scan_id, stream) for scan_id in self._scans(name) for stream in self.plan.steps_of(self.rule)
        )
        visits = max(len(self.people.by_visit[key].scan_ids) for key in keys if key in self.people.by_visit)
        return super().memory_mb(name, attempt) + (visits * MEMORY_A_VISIT_MB if self.rule == PERSON else 0)

    def waits_for(self, name: str) -> str:
        """The marker of the job before: the plan, or that which makes the template."""
        if self.rule == PERSON:
            return marker(self.plan.token, "people", "planned")
        return marker(self.plan.token, f"{self.rule}_base", self.people.by_visit[name, self.rule].scan_ids[0])

    @cached_property
    def _costs(self) -> list[Cost]:
        return [cost_of(self.plan, stream) for stream in self.plan.steps_of(self.rule)]

    def _scans(self, name: str) -> list[str]:
        return self.people.scans_of(self.rule, name)
