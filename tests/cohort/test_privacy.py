"""Pseudonyms, the key, ids that OUTPUT holds, and the columns that stay out of it."""

import re
import shutil
import stat

import pandas as pd
import pytest

from brainprep.cohort.key import KEY_FILE, Key
from brainprep.cohort.load import load_cohort
from brainprep.cohort.options import InputOptions
from featurestore.errors import UsageError


@pytest.fixture
def run(tmp_path):
    """Load tmp_path/in as a run does, and leave in OUTPUT what a run leaves of the ids."""

    def load(table=None, labels=(), **options):
        output = tmp_path / "out"
        if table:
            (tmp_path / "table.csv").write_text(table)
        participants = tmp_path / "table.csv" if table else None
        cohort = load_cohort(
            tmp_path / "in", participants, labels, options=InputOptions(**options), output=output
        )
        cohort.key.save(cohort.table.index)
        hold(output, *cohort.table.index)
        return cohort

    return load


def hold(output, *scan_ids):
    (output / ".brainprep").mkdir(parents=True, exist_ok=True)
    pd.DataFrame(index=pd.Index(scan_ids, name="scan_id")).to_parquet(
        output / ".brainprep/participants.parquet"
    )


def warnings(cohort):
    return " ".join(problem.message for problem in cohort.problems if problem.severity == "warning")


def test_pseudonyms_stay_as_visits_come_and_go(series, run, tmp_path):
    series("in/b", PatientID="H8831002")
    foreseen = load_cohort(tmp_path / "in", output=tmp_path / "out").scans
    assert not (tmp_path / "out").exists()
    (first,) = run().scans
    assert [first] == foreseen and not re.search("8831002|2024", first.scan_id)
    assert stat.S_IMODE((tmp_path / "out" / KEY_FILE).stat().st_mode) == 0o600
    series("in/a", PatientID="H8831002", StudyDate="20240101")
    assert [scan.scan_id for scan in run().scans] == [
        first.scan_id,
        f"{first.participant_id}_ses-dm0030_run-3",
    ]
    series("in/c", PatientID="H8831002", StudyDate="20240301")
    for name in "ab":
        shutil.rmtree(tmp_path / "in" / name)
    assert [scan.scan_id for scan in run().scans] == [f"{first.participant_id}_ses-d0030_run-3"]


def test_the_patient_id_alone_does_not_give_the_pseudonym(series, tmp_path):
    series("a"), series("b")
    assert len({load_cohort(tmp_path / name).scans[0].participant_id for name in "ab"}) == 2


@pytest.mark.parametrize(
    "table",
    [
        "participant_id,session,age\nH8831002,20240131,40\nH8831002,20240301,41\nH77,20240131,50\n",
        "MRN,scan date,age\nH8831002,01/03/2024,41\nH8831002,31/01/2024,40\nH77,31/01/2024,50\n",
        "id,code,visit,when,age\n1,H8831002,1,1/31/2024,40\n1,H8831002,2,3/1/2024,41\n2,H77,1,1/31/2024,50\n",
        "PatientID,pid,age,date\nH8831002,H8831002,40,2024-01-31\nH8831002,H8831002,41,2024-03-01\nH77,H77,50,2024-01-31\n",
    ],
)
def test_a_table_with_dicom_ids_joins_and_passes_none_on(series, run, table):
    visits = {40: ("H8831002", "20240131"), 41: ("H8831002", "20240301"), 50: ("H77", "20240131")}
    firsts = {series(f"in/{age}", PatientID=i, StudyDate=day)[0]: age for age, (i, day) in visits.items()}
    cohort = run(table)
    assert cohort.table["age"].to_dict() == {scan.scan_id: firsts[scan.path] for scan in cohort.scans}
    assert not re.search("H8831002|H77|2024", cohort.table.to_csv())
    assert "no row" not in warnings(cohort)


def test_either_id_chooses_a_participant_and_joins_a_table(series, run):
    series("in/a", PatientID="H8831002"), series("in/b", PatientID="H77")
    cohort = run()
    (scan,) = cohort.chosen(["H77"])
    assert (scan.path.parent.name, cohort.chosen([scan.participant_id])) == ("b", [scan])
    assert run(f"id,age\n{scan.participant_id},50\n").table["age"].dropna().to_dict() == {scan.scan_id: 50}


def test_the_user_may_ask_for_the_dicom_ids(series, run):
    series("in/a")
    assert run(pseudonyms=False).scans[0].scan_id == "sub-P07_ses-20240131_run-3"


def test_ids_from_before_pseudonyms_stay_until_the_user_confirms(series, run, tmp_path):
    series("in/a"), series("in/b", StudyDate="20240301")
    hold(tmp_path / "out", "sub-P07_ses-20240131_run-3")
    for _ in range(2):
        cohort = run("id,age\nP07,40\n")
        assert cohort.table["age"].to_dict() == {
            "sub-P07_ses-20240131_run-3": 40,
            "sub-P07_ses-d0030_run-3": 40,
        }
        assert "shows a patient id or a date" in warnings(cohort)
    changed = run(change_ids=True)
    assert not re.search("P07|2024", changed.table.to_csv()) and not warnings(changed)
    assert run().scans == changed.scans


def test_a_person_of_each_visit_stays_so_but_not_silently(tree, run, tmp_path):
    tree("in/P01/2019-03-01/T1.nii", "in/P01/2020-04-11/T1.nii")
    hold(tmp_path / "out", "sub-20190301", "sub-20200411")
    cohort = run("id,sex\nP01,F\n")
    assert cohort.table["sex"].to_dict() == {"sub-20190301": "female", "sub-20200411": "female"}
    assert "one person under several" in warnings(cohort)
    assert Key(tmp_path / "out").output_ids("P01") == ["sub-20190301", "sub-20200411"]
    assert Key(tmp_path / "out").output_ids("sub-P01_ses-x") == ["sub-P01_ses-x"]
    with pytest.raises(UsageError, match=r"would change 2 id.*sub-20190301 to sub-P01_ses-d0000"):
        run(layout="{participant}/{session}/*")
    assert list(run(change_ids=True).table.index) == ["sub-P01_ses-d0000", "sub-P01_ses-d0407"]


def test_a_growing_tree_changes_no_id(tree, run):
    tree("in/P01_V1.nii", "in/P02/anat_2/T1.nii")
    assert list(run().table.index) == ["sub-P01V1", "sub-P02"]
    tree("in/P01_V2.nii", "in/P02/anat_1/T1.nii")
    assert list(run().table.index) == ["sub-P01V1", "sub-P01V1_ses-V2", "sub-P02", "sub-P02_run-2"]


def test_a_layout_stays_in_force_and_held_ids_need_none(tree, run, tmp_path):
    tree("in/P01_1.nii", "in/P01_2.nii")
    hold(tmp_path / "out", "sub-P011", "sub-P012")
    assert "more than one way" in warnings(run())
    run(layout="{participant}_{session}", change_ids=True)
    tree("in/P02_1.nii")
    assert list(run().table.index) == ["sub-P01_ses-1", "sub-P01_ses-2", "sub-P02_ses-1"]


def test_a_forgotten_person_leaves_no_trace_and_is_still_recognised(series, run, tmp_path):
    series("in/a", PatientID="H8831002")
    (scan,) = run().scans
    key = Key(tmp_path / "out")
    key.forget([scan.scan_id])
    key.save()
    assert not re.search(
        f"8831002|20240131|{scan.participant_id[4:]}", (tmp_path / "out" / KEY_FILE).read_text()
    )
    shutil.rmtree(tmp_path / "in/a")
    series("in/b", PatientID="H8831002", StudyDate="20250101")
    assert Key(tmp_path / "out").output_ids("H8831002") == [scan.participant_id]
    assert run().scans[0].participant_id == scan.participant_id


def test_bids_needs_no_key_and_a_damaged_key_stops_the_run(tree, run, tmp_path):
    tree("in/sub-01/ses-20190301/anat/sub-01_ses-20190301_T1w.nii")
    assert run().scans[0].session == "20190301"
    assert not (tmp_path / "out" / KEY_FILE).exists()
    tree(content={f"out/{KEY_FILE}": "{"})
    with pytest.raises(UsageError, match="it is damaged"):
        run()


def test_identifying_columns_are_left_out_and_named(tree, run):
    tree("in/1.nii")
    table = "id,Surname,DOB,Scan date,iq\n1,Curie,1980-01-15,2020-07-15,100\n"
    cohort = run(table)
    assert cohort.table[["age", "iq"]].to_numpy().tolist() == [[40.5, 100]]
    assert not re.search("Curie|1980|2020|7228", cohort.table.to_csv() + cohort.known_labels.values.to_csv())
    assert "left out: Surname, DOB, Scan date." in warnings(cohort)
    assert run(table, keep_columns=["scan_date"]).table["Scan date"].item() == "2020-07-15"


@pytest.mark.parametrize(
    ("birth", "scan", "age"),
    [
        ("15.01.1980", "01.07.2020", 40.46),
        ("1/15/1980", "7/1/2020 9:30", 40.46),
        ("15-Jan-1980", "July 1, 2020", 40.46),
        ("19800115", "2020-07-01T09:30:00", 40.46),
        ("01/02/1980", "03/04/2020", None),
        ("1/15/80", "7/1/20", None),
        ("2021-01-01", "2020-07-01", None),
    ],
)
def test_age_from_dates_is_right_or_missing_with_a_warning(tree, run, birth, scan, age):
    tree("in/1.nii")
    cohort = run(f"id;birth_date;scan_date\n1;{birth};{scan}\n")
    assert cohort.table["age"].dropna().tolist() == ([age] if age else [])
    assert bool(re.search(r"day first|cannot be read|no possible age", warnings(cohort))) == (age is None)


def test_each_dated_scan_gets_its_own_age(tree, run):
    tree("in/P01/2019-03-01/T1.nii", "in/P01/2020-03-01/T1.nii")
    assert run("id,dob\nP01,1979-03-01\n").table["age"].tolist() == [40, 41]


def test_dates_in_a_table_of_paths_become_days(tree):
    rows = "path,id,visit,name,age\na.nii,7,2019-03-01,Ann,30\nb.nii,7,2019-03-31,Ann,31\n"
    cohort = load_cohort(tree("a.nii", "b.nii", content={"scans.csv": rows}) / "scans.csv")
    assert cohort.table["age"].to_dict() == {"sub-7_ses-d0000": 30, "sub-7_ses-d0030": 31}
    assert not re.search("Ann|2019", cohort.table.to_csv())


def test_a_birth_date_in_a_file_name_is_hidden_and_merges_nobody(tree, run):
    tree("in/Smith_19610423.nii", "in/Smith_19750101.nii")
    cohort = run("id,age\nSmith_19610423,60\nSmith_19750101,46\n")
    assert cohort.table["participant_id"].nunique() == 2 and set(cohort.table["age"]) == {60, 46}
    assert not re.search("Smith|1961|1975", cohort.table.to_csv())
