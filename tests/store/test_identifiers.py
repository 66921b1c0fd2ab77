import pandas as pd
import pytest

from featurestore.identifiers import without_identifiers
from featurestore.tabular import read_table

IDENTIFYING = """
    name; Name; first_name; LastName; SURNAME; Patient's Name; PatientName; full name; family_name; Vorname
    Prénom; initials; pt_initials; DOB; D.O.B.; PTDOB; birth_date; Date of Birth; birthday; PatientBirthDate
    Geburtsdatum; date de naissance; scan_date; EXAMDATE; StudyDate; date; MRI date (dd/mm/yyyy); address
    Address 2; home_address; street; ZIP; zip_code; postcode; city; phone; Phone Number; telephone; Tel.
    email; E-Mail; email_address; MRN; medical record number; NHS no; hospital_number; SSN; AccessionNumber
    mobile; PatientID; record #; mother_name; emergency contact name
"""
HARMLESS = """
    site_name; scanner name; study_name; group; diagnosis; family_id; birth_weight; sex_at_birth; birth_year
    initial_diagnosis; Boston naming; days_since_baseline; sedated; candidate; update; phonemic_fluency; SES
    cell_count; country; handedness; MMSE; patient; mobile_use; born_preterm; RID; hospital; record_id; dose
    lh_cuneus_thickness; Left-Lateral-Ventricle; ScannerSerialNumber; acquisition_setting; person
"""


def listed(text):
    return [name.strip() for line in text.strip().splitlines() for name in line.split(";")]


def test_columns_are_known_by_their_names():
    table = pd.DataFrame({name: ["1", "2"] for name in listed(IDENTIFYING) + listed(HARMLESS)})
    kept, left_out = without_identifiers(table)
    assert (left_out, list(kept)) == (listed(IDENTIFYING), listed(HARMLESS))


@pytest.mark.parametrize(
    "cell",
    [
        *(
            "1961-04-23",
            "2019-03-01T09:30:00",
            "23/04/1961",
            "4/23/61",
            "23.04.1961",
            "23-Apr-61",
            "19610423",
        ),
        *("April 23, 1961", "seen on 2019-03-01", 19610423.0, pd.Timestamp("1961-04-23"), "ada@example.org"),
        *("+44 20 7946 0000", "(555) 010-0000", "/home/ada/scan.nii", r"C:\Users\ada"),
    ],
)
def test_columns_are_known_by_their_cells(cell):
    assert without_identifiers(pd.DataFrame({"x": [cell, None]}))[1] == ["x"]


@pytest.mark.parametrize(
    "cell", ["20-25", "7.4.1", "1961", "120/80", "1x1x1.2", "n/a", 1534000.0, "-1.25", True]
)
def test_measures_stay(cell):
    assert without_identifiers(pd.DataFrame({"x": [cell]}))[1] == []


def test_a_column_called_patient_is_left_out_only_if_it_holds_names():
    assert without_identifiers(pd.DataFrame({"patient": ["Ada King", "Curie, Marie"]}))[1] == ["patient"]
    assert without_identifiers(pd.DataFrame({"patient": ["no", "yes"]}))[1] == []


def test_the_user_may_keep_a_column():
    table = pd.DataFrame({"participant_id": ["sub-19610423"], "Scan Date": ["2019-03-01"], "dob": ["x"]})
    assert without_identifiers(table, keep=["scan_date"])[1] == ["dob"]


def test_published_tables_lose_nothing(real_data):
    paths = [*real_data.glob("participants/*.tsv"), *real_data.glob("tables/*/participants.csv")]
    assert len(paths) >= 8
    assert [name for path in paths for name in without_identifiers(read_table(path))[1]] == []
