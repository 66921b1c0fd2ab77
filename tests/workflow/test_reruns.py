"""What is redone, and what is not. The planner decides it, so only one test needs Snakemake."""

import json
import shutil

import pytest

from brainprep.workflow import launch


def jobs_of(name):
    return [f"quasiraw sub-{name}", f"vbm sub-{name}"]


def lose_a_map(study, name):
    next(study.output.glob(f"sub-{name}/anat/*modulated*")).unlink()


@pytest.fixture
def run(study, cohort, brainprep, monkeypatch):
    """`brainprep run` with its jobs in this process. `study.calls()` tells what they were."""

    def execute(planned, _call):
        launch.execute_here(planned)
        planned.close()
        return True

    def call(*options, status=0):
        found, said = brainprep("run", study.input, study.output, "--config", study.settings, *options)
        assert found == status, said
        return said

    def calls():
        made, cohort.calls = cohort.calls, []
        return sorted(call.removeprefix("native ") for call in made)

    monkeypatch.setattr(launch, "execute", execute)
    monkeypatch.setattr(study, "calls", calls)
    return call


def test_snakemake_does_what_was_planned_and_no_more(study):
    assert study.run().startswith("quasiraw  2 done")
    assert len(study.calls()) == 4
    assert "Nothing to do" in study.run()

    study.add("a", 70)
    lose_a_map(study, "b")
    study.scan("c").write_bytes(study.scan("a").read_bytes()[:500])
    assert "sub-c: quasiraw: The file is truncated" in study.run(status=3, QUICK_ENGINE_ADDS="1")
    assert study.calls() == sorted([*jobs_of("a"), "vbm sub-b", "quasiraw sub-c"])
    assert study.levels() == {"sub-a": 71, "sub-b": 51}
    assert study.store().array("vbm")["sub-a"].mean() == 71


def test_only_new_and_changed_scans_are_processed(study, run):
    run()
    assert len(study.calls()) == 4
    assert "Nothing to do" in run()

    study.add("c", 60)
    run()
    assert study.calls() == jobs_of("c")

    study.add("a", 70)
    run()
    assert study.calls() == jobs_of("a")
    assert study.levels() == {"sub-a": 70, "sub-b": 50, "sub-c": 60}
    assert study.store().array("quasiraw")["sub-a"].item() == 70

    lose_a_map(study, "b")
    run()
    assert study.calls() == ["vbm sub-b"]


def test_touching_moving_and_commenting_redo_nothing(study, run):
    run()
    study.calls()
    study.scan("a").touch()
    study.settings.write_text("# a comment\n" + study.settings.read_text())
    study.input = shutil.copytree(study.input, study.folder / "copied", copy_function=shutil.copy)
    study.output = study.output.rename(study.folder / "moved")
    assert "Nothing to do" in run()

    (study.input / "participants.tsv").write_text("participant_id\tage\ttiv\na\t31\t7\nb\t52\t8\n")
    run()
    scans = study.store().scans
    assert scans["age"].tolist() == [31, 52]
    assert scans["tiv"].tolist() == [1500, 1500] and scans["participants_tiv"].tolist() == [7, 8]
    assert study.calls() == []


def test_a_scan_that_turns_bad_is_not_selected_and_one_that_goes_is(study, run, brainprep):
    run()
    study.scan("a").write_bytes(study.scan("a").read_bytes()[:500])
    study.scan("b").unlink()
    assert "sub-a: quasiraw: The file is truncated" in run(status=3)
    assert study.levels() == {"sub-a": 40, "sub-b": 50}
    assert study.store().scans[["status", "in_input"]].to_numpy().tolist() == [
        ["failed", True],
        ["ok", False],
    ]
    assert "Nothing to do" in run(status=3)
    assert "Nothing to do" not in run("--retry-failed", status=3)
    _, said = brainprep("status", study.output)
    assert "1 failed" in said and "truncated" in said


def test_another_recipe_needs_confirming(study, run):
    run()
    study.calls()
    path = next(study.output.glob("sub-a/anat/*vbm_status.json"))
    record = json.loads(path.read_text())
    record["recipe"]["version"] = 0
    path.write_text(json.dumps(record))
    said = run(status=2)
    assert "vbm of 1 scans" in said and "version: 0 -> " in said
    run("--change-recipe")
    assert study.calls() == ["vbm sub-a"]


def test_chosen_participants_and_streams_leave_the_rest_alone(study, run):
    run("--participant-label", "b")
    assert study.calls() == jobs_of("b")
    run("--participant-label", "a", "--streams", "quasiraw")
    assert study.calls() == ["quasiraw sub-a"]
    assert study.levels() == {"sub-b": 50}
    run("--participant-label", "b")
    assert study.calls() == []
    run()
    assert study.calls() == ["vbm sub-a"]
