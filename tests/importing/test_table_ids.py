"""Who is who in a table of regions."""

import pytest

from featurestore import Store


@pytest.fixture
def imported(brainprep, tmp_path):
    def scans(text, *options, status=0):
        (tmp_path / "regions.csv").write_text(text)
        found, printed = brainprep("import", tmp_path / "regions.csv", tmp_path / "out", *options)
        assert found == status, printed
        return printed if status else Store(tmp_path / "out").scans

    return scans


def test_oasis_has_413_people_and_its_ses_is_no_session(real_data, brainprep, tmp_path):
    folder = real_data / "tables/oasis1"
    options = ["--participants", folder / "participants.csv", "--regions", "^(left|right)"]
    assert brainprep("import", folder / "thickness.csv", tmp_path, *options)[0] == 0
    scans = Store(tmp_path).scans
    assert (len(scans), scans["participant_id"].nunique(), scans["age"].count()) == (433, 413, 433)
    assert scans.loc["sub-OAS10001_ses-MR1", ["age", "SES"]].tolist() == [74, 3]
    assert scans.loc[["sub-OAS10061_ses-MR1", "sub-OAS10061_ses-MR2"], "eTIV"].tolist() == [1749, 1757]


def test_two_readings_stop_an_import_until_a_layout_settles_it(imported):
    text = "id,lh_cuneus_thickness\nP01_1,2.1\nP01_2,2.2\n"
    assert '--layout "{participant}_{session}"' in imported(text, status=2)
    assert list(imported(text, "--layout", "{participant}_{session}").index) == [
        "sub-P01_ses-1",
        "sub-P01_ses-2",
    ]
    assert list(imported(text).index) == ["sub-P01_ses-1", "sub-P01_ses-2"]
    assert "would change 2 id(s)" in imported(text, "--layout", "{participant}", status=2)


def test_dates_and_names_stay_out_of_the_store(imported):
    text = "id,visit,name,SES,age,lh_cuneus_thickness\n7,2019-03-01,Ann,2,30,2.1\n7,2019-03-31,Ann,1,31,2.2\n"
    scans = imported(text, "--regions", "^lh")
    assert scans["age"].to_dict() == {"sub-7_ses-d0000": 30, "sub-7_ses-d0030": 31}
    assert "name" not in scans and scans["SES"].tolist() == [2, 1]


def test_a_layout_gives_the_site(imported):
    scans = imported("id,lh_cuneus_thickness\nUM_1_07,2.1\nPitt_08,2.2\n", "--layout", "{site}_{participant}")
    assert scans["site"].to_dict() == {"sub-07": "UM_1", "sub-08": "Pitt"}
