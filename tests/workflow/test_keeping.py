"""Finished work is replaced only by a whole new result, and only from what is present now."""

import json
import shutil
from dataclasses import replace
from itertools import product

import pytest

from brainprep.learn.transfer.inheritance import EMBEDDING_ENGINE
from featurestore import Feature, Writer
from featurestore.errors import ScanError, UsageError
from tests.cases import mostly_full
from tests.folders import bytes_in
from tests.workflow.bench import Killed

TABLE = "participant_id\tage\tsex\tsite\tdiagnosis\na\t31\tF\tnorth\tAD\nb\t52\tM\tsouth\tCN\n"
LABELS = ["age", "sex", "site", "diagnosis"]


def derivatives(study, name):
    return {k: v for k, v in bytes_in(study.output / f"sub-{name}").items() if not k.endswith("_status.json")}


def dangle(path):
    path.unlink()
    path.symlink_to(path.parent / "unmounted" / path.name)


def empty(path):
    path.write_bytes(b"")


def annex_pointer(path):
    path.write_text("/annex/objects/SHA256E-s1")


@pytest.mark.parametrize(
    ("fault", "label"),
    mostly_full(
        product([dangle, empty, annex_pointer], ["", "b"]),
        quick=[(dangle, ""), (empty, "b"), (annex_pointer, "")],
    ),
)
def test_an_unreadable_scan_is_not_a_changed_one(cohort, fault, label):
    study = cohort.study
    cohort.finish()
    content, before = study.scan("a").read_bytes(), bytes_in(study.output / "sub-a")
    fault(study.scan("a"))
    study.add("b", 55)
    assert cohort.finish(participant_label=label) == ["native quasiraw sub-b", "native vbm sub-b"]
    assert bytes_in(study.output / "sub-a") == before
    assert study.levels() == {"sub-a": 40, "sub-b": 55} and cohort.selected() == ["sub-a", "sub-b"]
    study.scan("a").unlink()
    study.scan("a").write_bytes(content)
    assert cohort.finish() == []


def test_a_changed_scan_that_was_not_chosen_keeps_its_results_and_is_named(cohort):
    cohort.finish()
    cohort.study.add("a", 70)
    assert cohort.finish(participant_label="b") == [] and cohort.study.levels()["sub-a"] == 40
    assert "sub-a" in [problem.scan for problem in cohort.session(participant_label="b").problems]
    cohort.finish()
    assert cohort.study.levels()["sub-a"] == 70


@pytest.mark.parametrize(
    "faults", [[ScanError("No brain.")], [Killed(), Killed()], [OSError(28, "Full")] * 2]
)
def test_a_redo_that_fails_replaces_nothing_and_the_earlier_file_brings_all_back(cohort, faults):
    study = cohort.study
    cohort.finish()
    before = derivatives(study, "a")
    study.add("a", 70)
    cohort.faults["native quasiraw sub-a"] = faults
    cohort.finish()
    assert derivatives(study, "a") == before and cohort.selected() == ["sub-b"]
    assert study.store().table("vbm_roi").iloc[0, 0] == 40  # scaled, so its TIV has stayed too
    study.add("a", 40)
    assert cohort.finish() == [] and cohort.selected() == ["sub-a", "sub-b"]


def test_a_run_that_is_stopped_before_its_jobs_has_deleted_nothing(cohort):
    cohort.finish()
    before = derivatives(cohort.study, "a")
    cohort.tool_version = "2"
    cohort.session(change_recipe=True).start()
    assert derivatives(cohort.study, "a") == before and len(before) > 5


def test_values_outlive_their_derivatives_and_their_input_together(cohort):
    cohort.finish()
    shutil.rmtree(cohort.study.output / "sub-a")
    dangle(cohort.study.scan("a"))
    cohort.finish()
    assert cohort.study.levels() == {"sub-a": 40, "sub-b": 50}


def test_a_stream_that_was_made_from_an_earlier_file_leaves_the_store(cohort):
    cohort.finish()
    cohort.study.add("a", 70)
    cohort.finish(streams="quasiraw")
    assert cohort.study.levels() == {"sub-b": 50}
    assert cohort.finish() == ["native vbm sub-a"]


@pytest.mark.parametrize("fault", [dangle, lambda path: path.unlink()], ids=["unreadable", "gone"])
def test_another_recipe_is_refused_at_once_if_a_scan_cannot_be_redone(cohort, fault):
    cohort.finish()
    fault(cohort.study.scan("a"))
    cohort.tool_version = "2"
    with pytest.raises(UsageError, match="cannot be redone: sub-a"):
        cohort.session(change_recipe=True)


@pytest.fixture
def embedded(cohort):
    """A finished cohort with an embedding of `vbm_roi`, and a feature of the user's own under the same QC."""
    cohort.finish()
    recipes = {"embedding": {"engine": EMBEDDING_ENGINE, "computed_from": {"vbm_roi": {}}}, "own": {"v": 1}}
    with Writer(cohort.study.output / "store") as writer:
        for name, recipe in recipes.items():
            writer.define(replace(Feature.table(name, ["z"]), stream="vbm"), recipe)
            for scan_id, checksum in writer.stored("vbm_roi").items():
                writer.put(name, scan_id, [1.0], input_sha256=checksum)
    return cohort


def holders(cohort, name):
    return cohort.study.store().table(name).dropna().index.tolist()


def test_an_embedding_is_not_taken_for_another_recipe_of_its_stream(embedded):
    embedded.study.add("c", 60)
    assert embedded.finish() == ["native quasiraw sub-c", "native vbm sub-c"]
    assert holders(embedded, "embedding") == holders(embedded, "own") == ["sub-a", "sub-b"]


def test_a_redone_scan_loses_its_embedding_and_keeps_the_users_own_feature(embedded):
    embedded.study.add("a", 70)
    embedded.finish()
    assert holders(embedded, "embedding") == ["sub-b"]
    embedded.tool_version = "2"
    embedded.finish(change_recipe=True)
    assert holders(embedded, "embedding") == [] and holders(embedded, "own") == ["sub-a", "sub-b"]


def test_labels_stay_without_their_table_and_follow_its_corrections(cohort):
    study, table = cohort.study, cohort.study.folder / "people.tsv"
    table.write_text(TABLE)
    cohort.finish(participants=table)
    labels = study.store().scans[LABELS]
    assert not cohort.session().plan.cohort_jobs
    study.add("c", 60)
    cohort.finish()
    assert study.store().scans[LABELS].iloc[:2].equals(labels)
    table.write_text("participant_id\tage\tsex\tsite\na\tn/a\tF\twest\nb\t53\tM\tsouth\n")
    cohort.finish(participants=table)
    scans = study.store().scans
    assert scans["age"].fillna(0).tolist() == [0, 53, 0] and "diagnosis" not in scans
    assert scans.loc["sub-a", ["site", "siteXacq"]].tolist() == ["west", "west"]


def test_a_second_table_adds_to_the_first_and_inputs_own_does_not_overrule_it(cohort):
    study, first, second = cohort.study, cohort.study.folder / "1.tsv", cohort.study.folder / "2.tsv"
    first.write_text(TABLE)
    second.write_text("participant_id\tscore\nb\t7\n")
    (study.input / "participants.tsv").write_text("participant_id\tage\tiq\na\t99\t101\n")
    for table in (first, second, second, None, None):
        cohort.finish(participants=table)
    scans = study.store().scans.fillna({"score": 0, "iq": 0})
    assert scans[["age", "score", "iq"]].to_numpy().tolist() == [[31, 0, 101], [52, 7, 0]]
    assert any("differ on 'age'" in problem.message for problem in cohort.session().problems)


def test_other_people_under_the_same_ids_replace_nobody_unasked(cohort):
    study, table = cohort.study, cohort.study.folder / "people.tsv"
    table.write_text(TABLE)
    cohort.finish(participants=table)
    before = bytes_in(study.output)
    study.input = study.folder / "another cohort"
    study.input.mkdir()
    study.add("a", 70)
    study.add("z", 90)
    for label in ("", "z"):
        with pytest.raises(UsageError, match="--replace"):
            cohort.session(participant_label=label)
    assert bytes_in(study.output) == before
    cohort.finish(replace=True)
    assert study.levels() == {"sub-a": 70, "sub-b": 50, "sub-z": 90}
    assert study.store().scans["age"].dropna().to_dict() == {"sub-b": 52}


def test_a_whole_new_set_of_files_in_the_same_place_needs_confirming_too(cohort):
    cohort.finish()
    cohort.study.add("a", 70)
    cohort.study.add("b", 80)
    with pytest.raises(UsageError, match="2 scan"):
        cohort.session()


@pytest.mark.parametrize("was_copied_first", [False, True])
def test_a_renamed_scan_is_stored_once_and_not_processed_again(cohort, was_copied_first):
    study, table = cohort.study, cohort.study.folder / "people.tsv"
    table.write_text(TABLE)
    cohort.finish(participants=table)
    (study.output / "ratings.tsv").write_text("scan_id\trating\nsub-a\tbad\n")
    shutil.copy(study.scan("a"), study.scan("z"))
    if was_copied_first:
        cohort.finish()
    study.scan("a").unlink()
    assert cohort.finish() == [] and not cohort.session().plan.cohort_jobs
    assert study.levels() == {"sub-b": 50, "sub-z": 40} and not (study.output / "sub-a").exists()
    assert len(derivatives(study, "z")) == len(derivatives(study, "b"))
    # A copy that was a scan of its own may have been rated bad just for being a copy.
    assert cohort.selected() == (["sub-b", "sub-z"] if was_copied_first else ["sub-b"])
    assert was_copied_first or study.store().scans.loc["sub-z", "age"] == 31


def test_ids_that_shift_by_one_leave_no_head_twice(cohort):
    study = cohort.study
    cohort.finish()
    study.scan("b").rename(study.scan("c"))
    study.scan("a").rename(study.scan("b"))
    cohort.finish()
    assert study.levels() == {"sub-b": 40, "sub-c": 50} and not (study.output / "sub-a").exists()


def test_a_scan_that_has_gone_is_still_judged_and_rated(cohort):
    study = cohort.study
    cohort.finish()
    study.scan("a").unlink()
    cohort.finish()
    assert cohort.selected() == ["sub-a", "sub-b"] and study.store().scans["in_input"].tolist() == [
        False,
        True,
    ]
    (study.output / "ratings.tsv").write_text("scan_id\trating\nsub-a\tbad\n")
    cohort.finish()
    assert cohort.selected() == ["sub-b"]
    (study.output / "ratings.tsv").unlink()
    cohort.finish(qc={"min_tiv": 1501})
    assert cohort.selected() == []
    cohort.finish()
    assert cohort.selected() == ["sub-a", "sub-b"] and study.levels() == {"sub-a": 40, "sub-b": 50}


@pytest.mark.parametrize(
    "theirs", ["reports/index.html", "reports/scans/sub-a.html", "sub-a/anat/mask.nii", "logs/vbm/sub-a.log"]
)
def test_a_folder_with_someone_elses_files_in_our_places_is_refused(cohort, theirs):
    (path := cohort.study.output / theirs).parent.mkdir(parents=True)
    path.write_text("mine")
    with pytest.raises(UsageError, match="did not make"):
        cohort.session()
    assert bytes_in(cohort.study.output) == {theirs: b"mine"}


def test_the_plan_is_as_private_as_the_key(cohort):
    for visit in ("2019-03-04", "2020-05-06"):
        (folder := cohort.study.input / f"P01/{visit}").mkdir(parents=True)
        cohort.study.scan("a" if "19" in visit else "b").rename(folder / "T1.nii.gz")
    cohort.session().start()
    private = cohort.study.output / ".brainprep"
    assert {(private / name).stat().st_mode & 0o777 for name in ("key.json", "plan.json")} == {0o600}


def test_what_a_user_adds_to_output_stays(cohort):
    output = cohort.study.output
    (output / "logs/mine").mkdir(parents=True)
    cohort.finish()
    theirs = [
        output / name for name in ("reports/scans/notes.html", "reports/scans/a.webp", "logs/mine/x.log")
    ]
    for path in theirs:
        path.touch()
    description = output / "dataset_description.json"
    description.write_text(
        json.dumps(json.loads(description.read_text()) | {"Name": "Ours", "License": "CC0"})
    )
    (output / ".bidsignore").write_text("notes.txt\n")
    cohort.study.add("c", 60)
    cohort.finish()
    assert (
        all(path.exists() for path in theirs) and "notes.txt\nstore\n" in (output / ".bidsignore").read_text()
    )
    assert json.loads(description.read_text()).items() >= {"Name": "Ours", "License": "CC0"}.items()


def test_nothing_is_merged_or_imported_into_a_runs_output(cohort, brainprep, tmp_path):
    cohort.finish()
    (tmp_path / "regions.csv").write_text("id,thalamus_ml\nq,7\n")
    assert brainprep("import", tmp_path / "regions.csv", tmp_path / "imported")[0] == 0
    output = cohort.study.output
    assert brainprep("merge", tmp_path / "imported", "--into", output)[0] == 2
    assert brainprep("import", tmp_path / "regions.csv", output / "store")[0] == 2
    assert not cohort.session().plan.cohort_jobs


def test_a_run_goes_on_where_an_imported_store_was_once_merged_in(cohort, brainprep, tmp_path):
    from featurestore.merge import merge

    cohort.finish()
    (tmp_path / "regions.csv").write_text("id,thalamus_ml\nq,7\n")
    brainprep("import", tmp_path / "regions.csv", tmp_path / "imported")
    merge([tmp_path / "imported"], cohort.study.output / "store")
    cohort.study.add("c", 60)
    cohort.finish()
    assert cohort.selected() == ["sub-a", "sub-b", "sub-c", "sub-q"]


def test_redo_processes_the_chosen_scans_again_from_that_stream(cohort):
    cohort.finish()
    assert cohort.finish(redo="VBM") == ["native vbm sub-a", "native vbm sub-b"]
    assert cohort.finish(redo="quasiraw", participant_label="b") == [
        "native quasiraw sub-b",
        "native vbm sub-b",
    ]
    assert cohort.finish() == []
    with pytest.raises(UsageError, match="surface cannot be redone"):
        cohort.finish(redo="surface")
