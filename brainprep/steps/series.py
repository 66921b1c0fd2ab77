"""Which scans share a person's template, once QC has judged them."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy.sparse.csgraph import connected_components

from brainprep.core.layout import Layout
from brainprep.core.records import Record
from brainprep.engines.registry import STREAMS, person_streams, stage_of
from brainprep.steps.plan import Plan, key_of
from brainprep.steps.records import read_record, read_records
from brainprep.steps.results import mark_outdated, publish
from featurestore import Store
from featurestore.change import NOT_JOINED, template_column
from qc.files import read_measures, read_vector
from qc.people import SAME_PERSON_R

VISITS = "visits"  # the key in `Record.inputs` that holds `Series.checksum`
LONG_COLUMNS = ("tiv_long", "gmv_long", "wmv_long", NOT_JOINED, *map(template_column, person_streams()))
_EXCLUDED = "QC excludes this scan, so it has no part in the person's template."


class Series(BaseModel):
    """The visits of one template in one stream. Their order follows their content, never their names."""

    stream: str
    participant_id: str
    scan_ids: list[str]
    checksum: str  # of all that the template and its columns are made from
    tiv_ml: dict[str, float]  # by scan, where it is known
    not_joined: str = ""  # why other visits of the participant are not among these

    def work(self, layout: Layout) -> Path:
        """Where a template that takes hours waits for the visits' jobs."""
        return template_work(layout, self.participant_id, self.stream) / self.checksum[:16]


def template_work(layout: Layout, participant_id: str, stream: str) -> Path:
    return layout.work(participant_id, f"{stream}.template")


def waiting_series(plan: Plan) -> list[Series]:
    """Bring the records in line with the verdicts of QC in the store, and list what is left to compute."""
    return [series for person in _people(plan) for series in person.settle()]


def withdraw_stale_series(plan: Plan) -> bool:
    """Outdate the results of a template whose visits have changed. Returns whether there were any."""
    return sum(person.withdraw_stale() for person in _people(plan)) > 0


def _people(plan: Plan) -> Iterator["_Person"]:
    scans = Store(plan.layout.store, include="all").scans
    streams = [s for s in person_streams() if s in plan.config.streams or f"status_{s}" in scans]
    if not streams or plan.config.is_import:
        return
    verdicts = scans.filter([f"qc_pass_{s}" for s in STREAMS if s not in streams]).astype("boolean")
    columns = ["participant_id", "tiv", "etiv", "tiv_method", *map(template_column, streams)]
    scans = scans.reindex(columns=columns).assign(
        passed=verdicts.any(axis="columns") & verdicts.all(axis="columns")
    )
    for participant_id, rows in scans.groupby("participant_id"):
        records = {i: read_records(plan.layout, plan.scans[i]) for i in rows.index if i in plan.scans}
        for stream in streams:
            yield _Person(plan, stream, str(participant_id), rows, records)


@dataclass
class _Person:
    """One participant in one longitudinal stream."""

    plan: Plan
    stream: str
    participant_id: str
    rows: pd.DataFrame  # of the store, with the scans that have gone from INPUT
    records: Mapping[str, Mapping[str, Record]]  # of the scans in INPUT

    def settle(self) -> list[Series]:
        chosen = self.plan.chosen_people
        if self.stream not in self.plan.config.streams or (chosen and self.participant_id not in chosen):
            return []
        engine, recipe = self.plan.config.engine[self.stream], self.plan.recipes[self.stream]
        for scan_id, records in self.records.items():
            earlier = records.get(self.stream)
            if (reason := self._left_out(scan_id)) and records and not (earlier and earlier.reason == reason):
                source = next(iter(records.values())).source
                record = Record(status="skipped", reason=reason, engine=engine, recipe=recipe, source=source)
                publish(self.plan.layout, self.plan.scans[scan_id], self.stream, record)
        waiting = [series for series in self._series() if not self._is_done(series)]
        kept = [series.work(self.plan.layout) for series in waiting]
        for folder in template_work(self.plan.layout, self.participant_id, self.stream).glob("*"):
            if folder not in kept:
                shutil.rmtree(folder)
        for series in waiting:  # a template that is made again must serve all its visits
            has_template = series.work(self.plan.layout).exists()
            for scan_id in series.scan_ids:
                if not (has_template and self._checksum_of(scan_id) == series.checksum):
                    mark_outdated(self.plan.layout, self.plan.scans[scan_id], self.stream)
        return waiting

    def withdraw_stale(self) -> bool:
        made = [scan_id for scan_id in self.records if self._checksum_of(scan_id)]
        wanted = {i: series for series in self._series() for i in series.scan_ids} if made else {}
        stale = [
            scan_id
            for scan_id in made
            if scan_id not in wanted
            or not (self._checksum_of(scan_id) == wanted[scan_id].checksum or self._is_done(wanted[scan_id]))
        ]
        for scan_id in stale:
            mark_outdated(self.plan.layout, self.plan.scans[scan_id], self.stream)
        return bool(stale)

    @property
    def _made_by(self) -> tuple[str, Mapping[str, object]]:
        """The engine and the recipe: this run's, or else those of the results that are there."""
        if self.stream in self.plan.recipes:
            return self.plan.config.engine[self.stream], self.plan.recipes[self.stream]
        record = next(found[self.stream] for found in self.records.values() if self.stream in found)
        return record.engine, record.recipe

    @property
    def _needs(self) -> tuple[str, ...]:
        return stage_of(self._made_by[0], self.stream).needs

    def _checksum_of(self, scan_id: str) -> str | None:
        record = self.records[scan_id].get(self.stream)
        return record.inputs.get(VISITS) if record else None

    def _left_out(self, scan_id: str) -> str | None:
        for need in self._needs:
            record = self.records[scan_id].get(need)
            if not record or record.status != "ok" or record.engine != self._made_by[0]:
                return f"The scan has no {need} results, so it has no part in the person's template."
        return None if self.rows.at[scan_id, "passed"] else _EXCLUDED

    def _is_done(self, series: Series) -> bool:
        """Results also stand if all that has changed is that some of their visits have gone from INPUT."""
        if all(self._checksum_of(scan_id) == series.checksum for scan_id in series.scan_ids):
            return True
        templates = self.rows[template_column(self.stream)]
        members = self.rows[templates == templates[series.scan_ids[0]]]
        present = {scan_id for scan_id in members.index if scan_id in self.records}
        return (
            len(present) < len(members)
            and present == set(series.scan_ids)
            and bool(members["passed"].all())
            and all(map(self._checksum_of, present))
        )

    def _series(self) -> Iterator[Series]:
        passed = self.rows.index[self.rows["passed"]]
        groups = same_person_groups(self.plan.layout, [i for i in passed if i in self.records])
        for group in groups:
            results = {
                scan_id: [self.records[scan_id][need].result_sha256 for need in self._needs]
                for scan_id in group
                if not self._left_out(scan_id)
            }
            if not results:
                continue
            ordered = sorted(results, key=lambda scan_id: str(results[scan_id]))
            tiv_ml = _head_sizes(self.rows.loc[group], is_growing=self._made_by[1].get("tiv") == "visit")
            why = _not_joined(
                other_people=[scan_id for other in groups if other is not group for scan_id in other],
                gone=[scan_id for scan_id in passed if scan_id not in self.records],
            )
            content = [(results[scan_id], tiv_ml.get(scan_id)) for scan_id in ordered]
            yield Series(
                stream=self.stream,
                participant_id=self.participant_id,
                scan_ids=ordered,
                checksum=key_of(content, why, sorted(map(str, self._made_by[1].items()))),
                tiv_ml=tiv_ml,
                not_joined=why,
            )


def same_person_groups(layout: Layout, scan_ids: Sequence[str]) -> list[list[str]]:
    """The scans, split by their fingerprints. One that has none is taken to be who its name says."""
    measures = {i: read_measures(layout.measures(i)) for i in scan_ids} if len(scan_ids) > 1 else {}
    measured = [i for i, found in measures.items() if found and "fingerprint" in found["vectors"]]
    vectors = {scan_id: read_vector(layout.measures(scan_id), "fingerprint") for scan_id in measured}
    known = {scan_id: vector for scan_id, vector in vectors.items() if vector.any()}
    if len(known) < 2:
        return [list(scan_ids)]
    count, numbers = connected_components(np.corrcoef([*known.values()]) > SAME_PERSON_R, directed=False)
    number_of = dict(zip(known, numbers, strict=True))
    return [[i for i in scan_ids if number_of.get(i, 0) == number] for number in range(count)]


def _head_sizes(rows: pd.DataFrame, *, is_growing: bool) -> dict[str, float]:
    """The mean of the visits' TIVs. One from a brain's size counts only where no visit shows a skull."""
    own = rows["tiv"].fillna(rows["etiv"]).astype(float).dropna()
    if is_growing or own.empty:
        return {str(scan_id): ml for scan_id, ml in own.items()}
    measured = own[rows.loc[own.index, "tiv_method"] != "brain-scale"]
    return dict.fromkeys(rows.index, round(float((own if measured.empty else measured).mean()), 6))


def _not_joined(other_people: Sequence[str], gone: Sequence[str]) -> str:
    reasons = []
    if other_people:
        reasons.append(
            f"It is not joined with {', '.join(other_people)}: its cortical folding is another person's "
            f"(the fingerprints correlate by under {SAME_PERSON_R:g}). Check who was scanned."
        )
    if gone:
        reasons.append(f"It is not joined with {', '.join(gone)}, which must be put back into INPUT first.")
    return " ".join(reasons)


def forget_template(plan: Plan, series: Series) -> None:
    """Delete the template's work folder, once no visit will ask for it again."""
    records = (read_record(plan.layout, plan.scans[scan_id], series.stream) for scan_id in series.scan_ids)
    if all(record and not record.transient for record in records):
        shutil.rmtree(series.work(plan.layout), ignore_errors=True)
        with suppress(OSError):  # it is absent, or holds another template
            series.work(plan.layout).parent.rmdir()
