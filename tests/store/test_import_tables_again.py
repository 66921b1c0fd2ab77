"""A second table adds to the first. It changes or removes a stored value only with --replace."""

import numpy as np
import pytest

from featurestore import Store

LEFT = """\
id,age,lh_cuneus_thickness,lh_insula_thickness,BrainSegVolNotVent
1,30,2.1,3.1,1100000
2,40,2.2,3.2,1200000
"""
RIGHT = (
    "id,rh_cuneus_thickness,rh_insula_thickness,BrainSegVolNotVent\n2,1.2,1.7,1200000\n1,1.1,1.6,1100000\n"
)
ASEG = "id,Left-Hippocampus,Left-Caudate,eTIV\n1,4000,3000,1500000\n2,3000,3600,1800000\n"


@pytest.fixture
def load(tmp_path, brainprep):
    def run(name, text, *options):
        (tmp_path / name).write_text(text)
        return brainprep("import", tmp_path / name, tmp_path / "out", *options)

    return run


@pytest.fixture
def store(tmp_path):
    return lambda: Store(tmp_path / "out", include="all")


def test_labels_stay_when_no_participants_table_is_given(load, store, tmp_path):
    people = tmp_path / "people.csv"
    people.write_text("id,age,sex,site,FIQ,tiv\n1,31,F,Guys,110,1400\n2,41,M,HH,90,1600\n")
    load("lh.csv", LEFT, "--participants", people)
    digest = store().digest
    assert load("lh.csv", LEFT)[0] == load("lh.csv", LEFT, "--replace")[0] == 0
    assert store().digest == digest
    assert load("rh.csv", RIGHT)[0] == 0
    labels = ["age", "sex", "site", "FIQ", "tiv"]
    assert store().scans.loc["sub-1", labels].tolist() == [31, "female", "Guys", 110, 1400]
    people.write_text("id,sex,FIQ\n1,M,n/a\n2,M,95\n")
    load("lh.csv", LEFT, "--participants", people)
    assert store().scans.loc["sub-1", labels].dropna().tolist() == [31, "male", "Guys", 1400]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_tables_join_by_id_in_any_order(load, store, order):
    tables = [("lh.csv", LEFT), ("rh.csv", RIGHT), ("aseg.csv", ASEG)]
    assert [load(*tables[i])[0] for i in order] == [0, 0, 0]
    assert store().table("regions").loc["sub-2"].to_dict() == pytest.approx(
        {
            "lh_cuneus_thickness": 2.2,
            "lh_insula_thickness": 3.2,
            "BrainSegVolNotVent": 1e6,
            "rh_cuneus_thickness": 1.2,
            "rh_insula_thickness": 1.7,
            "Left-Hippocampus": 2500,
            "Left-Caudate": 3000,
        }
    )
    assert store().table("structures")["left_hippocampus"].tolist() == pytest.approx([4, 2.5])
    digest = store().digest
    assert [load(*table)[0] for table in tables] == [0, 0, 0]
    assert store().digest == digest


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LEFT.replace("2.1,", "2.6,"), "'lh_cuneus_thickness' of sub-1 is 2.6, and the store has 2.1"),
        (LEFT.replace("2.1,", "n/a,"), "'lh_cuneus_thickness' of sub-1"),
        (RIGHT.replace("1100000", "1150000"), "'BrainSegVolNotVent' of sub-1"),
        ("id,age,rh_cuneus_thickness\n1,71,2.0\n", "'age' of sub-1 is 71"),
        ("id,lh_cuneus_thickness\n1,2.1\n2,2.2\n", "out of the store's regions"),
        ("id,lh_cuneus_area\n8,1500\n", "lacks 2 of the store's scans"),
    ],
)
def test_other_people_or_fewer_values_are_refused(load, store, text, cause):
    load("first.csv", LEFT)
    digest = store().digest
    status, said = load("first.csv", text)
    assert status == 2
    assert cause in said
    assert store().digest == digest


def test_identifiers_stay_out_and_leave_a_store_that_has_them(load, store):
    text = "id,Surname,DOB,Left-Caudate\n1,Curie,1967-11-07,3500\n"
    load("aseg.csv", text, "--keep-columns", "Surname")
    assert store().scans.filter(["Surname", "DOB"]).to_numpy().tolist() == [["Curie"]]
    load("lh.csv", LEFT)
    assert "Surname" not in store().scans


def test_ids_that_lost_their_zeros_are_the_same_people(load, store):
    load("lh.csv", LEFT.replace("\n1,", "\n001,").replace("\n2,", "\n002,"))
    assert load("rh.csv", RIGHT)[0] == 0
    assert store().table("regions")["rh_cuneus_thickness"].to_dict() == {"sub-001": 1.1, "sub-002": 1.2}


def test_a_correction_replaces_only_its_own_table(load, store):
    load("lh.csv", LEFT)
    load("rh.csv", RIGHT)
    corrected = "id,lh_cuneus_thickness\n1,2.6\n2,2.2\n"
    assert "(lh_insula_thickness): no longer" in load("corrected.csv", corrected, "--replace")[1]
    assert store().table("regions").loc["sub-1"].tolist() == [2.6, 1100000, 1.1, 1.6]
    assert store().scans["age"].tolist() == [30, 40]
    assert store().provenance("regions")["provenance"].iloc[0]["source"] == "corrected.csv, rh.csv"


def test_replace_never_takes_values_from_scans_that_the_table_lacks(load, store):
    load("lh.csv", LEFT)
    assert load("lh.csv", "id,lh_cuneus_thickness\n1,2.6\n", "--replace")[0] == 2
    assert store().table("regions").notna().all(axis=None)


def test_rows_are_added_and_only_an_edition_marks_scans_as_gone(load, store):
    header, _, second = ASEG.splitlines()
    load("aseg.csv", ASEG)
    assert load("site2.csv", f"{header}\n7,3500,3300,1400000\n")[0] == 0
    assert store().scans["in_input"].all()
    assert load("aseg.csv", f"{header}\n{second}\n3,3800,3100,1450000\n")[0] == 0
    assert store().scans["in_input"].tolist() == [False, True, True, True]
    assert store().table("structures", tiv="raw")["left_hippocampus"].tolist() == pytest.approx(
        [4, 3, 3.8, 3.5]
    )
    assert "is in mm^3 in the store, and in ml" in load("site3.csv", f"{header}\n9,3.5,3.3,1400\n")[1]


def test_structures_never_mix_tools(load, store):
    load("aseg.csv", ASEG)
    said = load("enigma.csv", "SubjID,Lhippo,Lthal\n1,4400,7000\n2,3300,7100\n")[1]
    assert "volumes of FreeSurfer alone" in said
    row = store().table("structures", tiv="raw").loc["sub-1"]
    assert row["left_hippocampus"] == 4 and np.isnan(row["left_thalamus"])
