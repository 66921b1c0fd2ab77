import pytest

from brainprep.cohort.load import load_cohort
from featurestore.errors import UsageError

VISITS = [f"sub-01/ses-{visit}/anat/sub-01_ses-{visit}_T1w.nii" for visit in ("01", "02")]


def reported(cohort, severity="warning"):
    return {problem.scan: problem.message for problem in cohort.problems if problem.severity == severity}


def test_scans_and_rows_are_paired_and_strays_reported(tree):
    table = "subject,age,iq\n1,30,100\n3,50,90\n"
    cohort = load_cohort(tree("sub-001_T1w.nii", "sub-002_T1w.nii", content={"participants.csv": table}))
    assert list(cohort.table.columns[:6]) == ["participant_id", "session", "age", "sex", "site", "iq"]
    assert cohort.table[["age", "iq"]].dropna(how="all").to_dict("index") == {
        "sub-001": {"age": 30, "iq": 100}
    }
    assert reported(cohort) == {
        "sub-002": "It has no row in the participants table.",
        "sub-3": "This row of the participants table has no scan.",
    }


def test_rows_of_people_who_were_not_chosen_are_no_problem(tree):
    root = tree("1.nii", "2.nii", content={"participants.tsv": "id\tage\n1\t30\n2\t40\n"})
    cohort = load_cohort(root, labels=["2"])
    assert (cohort.table["age"].to_dict(), cohort.problems) == ({"sub-2": 40}, [])


def test_a_given_table_replaces_the_inputs_own(tree):
    root = tree("1.nii", content={"participants.tsv": "id\tage\n1\t30\n", "new.csv": "id,age\n1,31\n"})
    assert load_cohort(root, root / "new.csv").table["age"].item() == 31
    with pytest.raises(UsageError, match=r"absent\.csv"):
        load_cohort(root, root / "absent.csv")


@pytest.mark.parametrize(
    "content",
    [
        {"participants.tsv": "id\tvisit\tage\tsex\n1\t2\t32\tF\n1\t1\t30\tF\n"},
        {"participants.tsv": "id\tage\tsex\nsub-01_ses-01\t30\t\nsub-01_ses-02\t32\t\nsub-01\t\tF\n"},
        {"participants.tsv": "id\tsex\tage_ses-01\tage_ses-02\n01\tF\t30\t32\n"},
        {
            "participants.tsv": "id\tsex\tage\n01\tF\t30\n",
            "sub-01/sub-01_sessions.tsv": "session_id\tage\nses-01\tn/a\nses-02\t384\n",
            "sub-01/sub-01_sessions.json": {"age": {"Units": "months"}},
        },
        {"sessions.tsv": "id\tsession\tage\tsex\nsub-01\tses-01\t30\tF\nsub-01\tses-02\t32\tF\n"},
    ],
)
def test_age_per_session(tree, content):
    cohort = load_cohort(tree(*VISITS, content=content))
    assert cohort.table[["age", "sex"]].to_numpy().tolist() == [[30, "female"], [32, "female"]]
    assert cohort.problems == []


def test_one_age_for_several_sessions_is_pointed_out(tree):
    cohort = load_cohort(tree(*VISITS, content={"participants.tsv": "id\tage\n01\t30\n"}))
    assert "same age" in reported(cohort, "note")["sub-01"]


def test_a_session_never_takes_another_sessions_age(tree):
    cohort = load_cohort(tree(*VISITS, content={"participants.tsv": "id\tsession\tage\n01\t01\t30\n"}))
    assert cohort.table["age"].dropna().to_dict() == {"sub-01_ses-01": 30}
    assert list(reported(cohort)) == ["sub-01_ses-02"]


def test_a_table_of_paths_carries_its_own_columns(tree):
    root = tree("a.nii", content={"scans.csv": "path,id,Age,site\na.nii,7,30,X\ngone.nii,8,40,Y\n"})
    cohort = load_cohort(root / "scans.csv")
    assert cohort.table[["age", "site"]].to_numpy().tolist() == [[30, "X"], [40, "Y"]]
    assert reported(cohort, "error") == {"sub-8": "The file does not exist."}


def test_datalad_links_without_content_are_named(tree):
    root = tree("sub-01/anat/sub-01_run-1_T1w.nii.gz")
    (root / "sub-01/anat/sub-01_run-2_T1w.nii.gz").symlink_to(
        "../../.git/annex/objects/a/b/MD5E-s1--0.nii.gz"
    )
    cohort = load_cohort(root)
    assert len(cohort.scans) == 2
    assert reported(cohort, "error") == {"sub-01_run-2": "It is a DataLad link whose content is absent."}


def test_site_and_setting_come_from_inherited_sidecars_where_the_table_has_none(tree):
    root = tree(
        *(f"sub-{n}/anat/sub-{n}{acq}_T1w.nii" for n, acq in enumerate(["", "", "_acq-fast", ""])),
        content={
            "participants.tsv": "id\tsite\n0\tParis\n1\tn/a\n2\tn/a\n3\tn/a\n",
            "T1w.json": {"Manufacturer": "Siemens", "MagneticFieldStrength": 3, "EchoTime": 0.00298},
            "acq-fast_T1w.json": {"EchoTime": 0.002},
            "sub-1/anat/sub-1_T1w.json": {"DeviceSerialNumber": "42", "EchoTime": 0.00301},
            "sub-3/anat/sub-3_T1w.json": "{broken",
        },
    )
    cohort = load_cohort(root)
    assert cohort.table["site"].tolist() == ["Paris", "Siemens 42", "Siemens", "Siemens"]
    assert cohort.table["siteXacq"].tolist() == [
        "Paris | 3T TE=0.003",
        "Siemens 42 | 3T TE=0.003",
        "Siemens | 3T TE=0.002",
        "Siemens | 3T TE=0.003",
    ]
    assert "Cannot read this sidecar" in reported(cohort)[str(root / "sub-3/anat/sub-3_T1w.json")]


def test_the_tables_own_acquisition_setting_wins(tree):
    content = {"participants.tsv": "id\tsite\tacquisition_setting\n1\t5\t2\n", "1.json": {"FlipAngle": 9}}
    assert load_cohort(tree("1.nii", content=content)).table["siteXacq"].item() == "5 | 2"


def test_the_real_cohort_loads_without_a_problem(real_data):
    cohort = load_cohort(real_data / "ixi-2mm")
    assert (len(cohort.scans), cohort.problems) == (91, [])
    assert cohort.table.loc["sub-IXI012", ["age", "sex", "site"]].tolist() == [38.78, "male", "HH"]


@pytest.mark.parametrize(
    "table",
    [
        "id,visit,age,SES\n01,1,70,2\n01,2,74,1\n",
        "id,SES,visit,age\n01,2,V1,70\n01,1,V2,74\n",
        "id,SES,wave,age\n01,3,1,70\n01,3,2,74\n",
        "id,SES,visit,scan,age\n01,2,bl,01,70\n01,1,m48,02,74\n",
    ],
)
def test_the_session_column_is_the_one_that_matches_the_scans(tree, table):
    cohort = load_cohort(tree(*VISITS, content={"participants.csv": table}))
    assert cohort.table["age"].tolist() == [70, 74]
    assert cohort.table["SES"].notna().all() and cohort.problems == []


@pytest.mark.parametrize("name", ["ses", "SES"])
def test_ses_is_the_session_where_its_values_show_it(tree, name):
    table = f"id,{name},age\n01,2,74\n01,1,70\n"
    assert load_cohort(tree(*VISITS, content={"participants.csv": table})).table["age"].tolist() == [70, 74]


def test_socio_economic_status_is_a_fact_about_the_person(real_data, tree):
    root = tree(*(f"sub-0{person}_ses-{visit}_T1w.nii" for person in (1, 2, 3) for visit in (1, 2)))
    visits, people = (real_data / "untidy/ses-column" / name for name in ("visits.csv", "participants.tsv"))
    assert load_cohort(root, visits).table["age"].tolist() == [70, 74, 60, 63, 80, 82]
    assert load_cohort(root, people).table["SES"].tolist() == [1, 1, 2, 2, 4, 4]
