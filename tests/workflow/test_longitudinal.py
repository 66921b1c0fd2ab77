"""Who shares a template, and when it is made again. A stand-in's template is the mean of its visits."""

from dataclasses import replace

import numpy as np
import pytest

from brainprep.config import parse_config
from brainprep.core.layout import Layout
from brainprep.core.records import InputChecksum, Record, Result
from brainprep.core.scan import Scan
from brainprep.engines import registry as engines
from brainprep.steps import series
from brainprep.steps.gather import gather
from brainprep.steps.plan import PERSON, SCANS, Plan
from brainprep.steps.report import report
from brainprep.steps.results import publish
from brainprep.workflow.cohort_steps import STORE, write_stamp
from brainprep.workflow.people import PeoplePlan, VisitBatch
from brainprep.workflow.scheduling import LAST_ATTEMPT
from brainprep.workflow.status import read_status
from featurestore import Feature, Store
from featurestore.errors import BrainprepError, ScanError, UsageError
from featurestore.schema import longitudinal
from featurestore.verify import verify
from tests.traces import mentions
from tests.workflow.bench import Cohort, Killed


class People(Cohort):
    def _quick(self, engine, stream, stage):
        quick = super()._quick(engine, stream, stage)
        if stream != "vbm_long":
            return quick
        feature = longitudinal(Feature.table("vbm_roi", ["template"], ["ml"]), "vbm")
        return replace(quick, features=(feature,), join=self._join, run=self._visit)

    def _run(self, engine, stream, job):
        result = super()._run(engine, stream, job)
        if stream == "vbm":
            result.columns["tiv"] = 1400 + result.tables["vbm_roi"][0]
        return result

    def _join(self, job):
        levels = sorted(int(visit.earlier["vbm"].tables["vbm_roi"][0]) for visit in job.visits)
        self.calls.append(call := f"template {levels}")
        if self.faults.get(call):
            raise self.faults[call].pop()
        return np.mean(levels)

    @staticmethod
    def _visit(job):
        return Result(tables={"vbm_roi_long": [job.person]})

    def finish(self, **settings):
        """As the rules would. Returns the templates that were made."""
        run, self.calls = self.session(**{"longitudinal": True} | settings), []
        run.start()
        plan = run.plan
        for name in plan.batches:
            assert self._attempt(plan, SCANS, name, 1)
        if STORE in plan.cohort_jobs:
            gather(plan)
            (people := PeoplePlan.of(plan)).save(plan)
            for name in people.batches:
                assert any(self._visits(plan, name, attempt) for attempt in range(1, LAST_ATTEMPT + 1))
            gather(plan)
            if series.withdraw_stale_series(plan):
                gather(plan)
            write_stamp(plan.layout, STORE, plan.keys[STORE])
        run.tidy()
        return sorted(call for call in self.calls if call.startswith("template"))

    @staticmethod
    def _visits(plan, name, attempt):
        try:
            return VisitBatch(plan, PERSON, name, attempt, threads=1).run()
        except Killed:
            return False

    def templates(self):
        store = Store(self.study.output, features="vbm_roi_long")
        return store.table("vbm_roi_long", tiv="raw")["template"].rename(lambda i: i[4:]).to_dict()

    def rate(self, scan_id, rating):
        (self.study.output / "ratings.tsv").write_text(f"scan_id\trating\n{scan_id}\t{rating}\n")


@pytest.fixture
def people(study):
    study.scan("b").unlink()
    study.add("z_ses-1", 60)
    study.add("z_ses-2", 70)
    with People(study).installed() as people:
        yield people


def test_a_new_visit_redoes_that_person_only(people):
    assert people.finish() == ["template [40]", "template [60, 70]"]
    assert people.templates() == {"a": 40, "z_ses-1": 65, "z_ses-2": 65}
    scans = people.study.store().scans
    assert scans["tiv_long"].tolist() == [1440, 1465, 1465] and scans["tiv"].tolist() == [1440, 1460, 1470]
    assert people.session(longitudinal=True).plan.cohort_jobs == ["report"]

    people.study.add("z_ses-3", 110)
    assert people.finish() == ["template [60, 70, 110]"]
    assert people.templates() == {"a": 40, "z_ses-1": 80, "z_ses-2": 80, "z_ses-3": 80}


@pytest.mark.parametrize("stream", engines.person_streams())
def test_new_longitudinal_results_leave_the_measures_of_qc(tmp_path, stream):
    layout, scan = Layout(tmp_path), Scan("sub-a", "sub-a", None, tmp_path)
    layout.measures("sub-a").mkdir(parents=True)
    publish(layout, scan, stream, Record(status="ok", recipe={}, source=InputChecksum()))
    assert layout.measures("sub-a").exists()


def test_an_excluded_visit_shapes_no_template_even_after_a_run_without_the_flag(people):
    people.finish()
    people.rate("sub-z_ses-2", "bad")
    assert people.finish(longitudinal=False) == [] and people.templates() == {"a": 40}
    assert people.finish() == ["template [60]"] and people.templates() == {"a": 40, "z_ses-1": 60}
    assert "QC excludes this scan" in "\n".join(read_status(people.study.output).lines())
    people.rate("sub-z_ses-2", "good")
    assert people.finish() == ["template [60, 70]"]


def test_strangers_are_not_joined_and_the_report_says_why(people, monkeypatch):
    monkeypatch.setattr(series, "read_measures", lambda _folder: {"vectors": ["fingerprint"]})
    folds = np.random.default_rng(0).normal(size=(3, 500))
    prints = {"sub-z_ses-1": folds[0], "sub-z_ses-2": folds[1], "sub-z_ses-3": folds[0] + folds[2]}
    monkeypatch.setattr(series, "read_vector", lambda folder, _name: prints[folder.name])
    people.study.add("z_ses-3", 110)
    assert people.finish() == ["template [40]", "template [60, 110]", "template [70]"]
    assert "Not joined: sub-z_ses-2" in "\n".join(read_status(people.study.output).lines())
    report(Plan.load(people.study.output))
    assert "cortical folding is another person" in (people.study.output / "reports/change.html").read_text()


@pytest.mark.full
def test_a_visit_that_has_gone_from_input_takes_nothing_away(people):
    people.finish()
    people.study.scan("z_ses-1").unlink()
    assert people.finish() == [] and people.templates() == {"a": 40, "z_ses-1": 65, "z_ses-2": 65}
    people.study.add("z_ses-3", 110)
    assert people.finish() == ["template [70, 110]"]
    assert "put back into INPUT" in people.study.store().scans.at["sub-z_ses-3", "not_joined"]


@pytest.mark.full
def test_a_removed_visit_leaves_no_trace_in_the_others(people, brainprep):
    people.finish()
    report(Plan.load(people.study.output))
    status, printed = brainprep("remove", people.study.output, "sub-z_ses-2")
    assert status == 0 and "has to redo the other visits: sub-z_ses-1" in printed
    assert people.templates() == {"a": 40} and not verify(people.study.output).problems
    assert mentions(people.study.output, "sub-z_ses-2") == []
    assert people.finish() == ["template [60]"]


@pytest.mark.full
def test_a_template_that_fails_or_kills_its_job_stops_no_other_person(people):
    people.study.add("m_ses-1", 30)
    people.study.add("m_ses-2", 35)
    people.faults = {
        "template [30, 35]": [Killed() for _ in range(4)],
        "template [60, 70]": [ScanError("It folds.")],
    }
    assert people.finish().count("template [60, 70]") == 1 and people.templates() == {"a": 40}
    failures = read_status(people.study.output).failures
    assert failures["sub-z_ses-2"] == "vbm_long: It folds." and "killed" in failures["sub-m_ses-1"]
    people.faults = {}
    assert people.finish() == ["template [30, 35]"]
    assert people.finish(retry_failed=True) == ["template [60, 70]"]


@pytest.mark.full
def test_growing_heads_are_another_recipe(people):
    people.finish()
    with pytest.raises(BrainprepError, match="change-recipe"):
        people.finish(growing_heads=True)
    people.finish(growing_heads=True, change_recipe=True)
    assert people.study.store().scans["tiv_long"].tolist() == [1440, 1460, 1470]


@pytest.mark.parametrize(
    ("settings", "streams"),
    [
        ({}, ["vbm_long", "surface_long"]),
        ({"streams": "vbm"}, ["vbm_long"]),
        ({"streams": "quasiraw"}, "None of these"),
        ({"streams": "vbm", "engine": "native,quasiraw=reference"}, "one engine"),
    ],
)
def test_the_flag_adds_the_streams_that_have_a_longitudinal_form(settings, streams):
    settings = {"input": "in", "output": "out", "longitudinal": True} | settings
    if isinstance(streams, str):
        with pytest.raises(UsageError, match=streams):
            parse_config(settings)
    else:
        assert [name for name in parse_config(settings).streams if "_long" in name] == streams


def test_check_names_what_would_spoil_a_yearly_change(study, brainprep):
    for name in ("y_ses-1", "y_ses-2", "z_ses-1", "z_ses-2"):
        study.add(name, 60)
    rows = "id,session,age,site\ny,1,70,A\ny,2,70,A\nz,1,70.2,A\nz,2,71.5,B\n"
    (study.input / "participants.csv").write_text(rows)
    printed = " ".join(brainprep("check", study.input, "--longitudinal", "--all")[1].split())
    assert "2 of 4 people have several visits" in printed and "vbm_long" in printed
    assert printed.count("No date or age tells") == printed.count("the site or scanner changed") == 1


@pytest.mark.full
def test_snakemake_plans_the_people_after_qc(study):
    study.scan("a").rename(study.scan("b_ses-1"))
    study.scan("b").rename(study.scan("b_ses-2"))
    assert "people" in study.run("--longitudinal", "--", "--dry-run") and not study.output.exists()
    study.run("--longitudinal")
    assert not [call for call in study.calls() if call.startswith("template")]  # QC excludes the stand-ins
    (study.output / "ratings.tsv").write_text("scan_id\trating\nsub-b_ses-1\tgood\nsub-b_ses-2\tgood\n")
    assert "vbm_long 2 done" in " ".join(study.run("--longitudinal").split())
    assert study.calls() == ["template 2"]
    assert study.store().table("structures_long", tiv="raw").iloc[:, 0].tolist() == [45, 45]
    assert "0 to process" in study.run("--longitudinal") and study.calls() == []
