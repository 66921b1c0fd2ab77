import gzip
import re
import shutil

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from brainprep.cohort.find import find_scans, scan_files
from brainprep.cohort.images import read_header, read_scan
from brainprep.cohort.load import load_cohort
from brainprep.cohort.sequences import names_t1
from brainprep.cohort.series import series_files
from featurestore.errors import ScanError, UsageError


def canonical(image):
    return nib.as_closest_canonical(nib.Nifti1Image(image.data, image.affine))


@pytest.mark.parametrize("syntax", [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
def test_the_t1_series_of_a_mixed_folder_is_found_and_converted(head, series, tmp_path, syntax):
    files = series("é 'x' {y}", syntax=syntax)
    series("é 'x' {y}", number=2, SeriesDescription="T2 FLAIR")
    cohort = load_cohort(tmp_path)
    (scan,) = cohort.scans
    assert re.fullmatch("sub-p[a-z2-7]{10}_ses-d0000_run-3", scan.scan_id)
    assert scan_files(scan.path) == files
    assert "'T2 FLAIR' is not described as T1-weighted" in cohort.problems[0].message
    assert cohort.table["siteXacq"].tolist() == ["Acme | 3T TR=2.3"]
    assert (read_header(scan.path).shape, read_header(scan.path).voxel_size) == (head.data.shape, (4, 4, 4))
    image = canonical(read_scan(scan.path))
    np.testing.assert_array_equal(image.get_fdata(), head.data)
    np.testing.assert_allclose(image.affine, head.affine, atol=1e-4)


def test_a_missing_slice_is_refused(series):
    files = series("a")
    files[20].unlink()
    with pytest.raises(ScanError, match="Slices are missing"):
        read_scan(files[0])


def test_a_truncated_slice_is_refused(series):
    files = series("a")
    files[-1].write_bytes(files[-1].read_bytes()[:-1000])
    with pytest.raises(ScanError):
        read_scan(files[0])


def test_folders_name_people_whose_id_was_removed(series, tmp_path):
    series("ann/t1", PatientID="Anonymous")
    series("sub-bo/ses-1/t1")
    assert [scan.scan_id for scan in find_scans(tmp_path)] == [
        "sub-ann_ses-d0000_run-3",
        "sub-bo_ses-1_run-3",
    ]


def test_two_people_with_one_patient_id_are_an_error(series, tmp_path):
    series("a", PatientBirthDate="19700101")
    series("b", PatientBirthDate="19800101", StudyDate="20240201")
    with pytest.raises(UsageError, match="differ in birth date"):
        find_scans(tmp_path)


def test_a_table_of_paths_may_name_a_series_folder(series, tree):
    files = series("a", SeriesDescription="anatomy")
    (scan,) = find_scans(tree(content={"scans.tsv": "id\tpath\n5\ta\n"}) / "scans.tsv")
    assert (scan.scan_id, scan.path) == ("sub-5", files[0])


def test_a_real_series_equals_its_published_conversion(real_series, real_data):
    (scan,) = find_scans(real_series)
    ours = canonical(read_scan(scan.path))
    published = canonical(read_scan(real_data / "hard/thick-slices-supine_T1w.nii.gz"))
    np.testing.assert_array_equal(ours.get_fdata(), published.get_fdata())
    np.testing.assert_allclose(ours.affine, published.affine, atol=1e-3)


@pytest.mark.parametrize(
    "placeholder", ["***", "", "ANONYMIZED", "n/a", "0000", "No ID", "[removed]", "9999999"]
)
def test_a_placeholder_id_merges_nobody(series, tmp_path, placeholder):
    series("export/ann/00001", PatientID=placeholder, StudyInstanceUID="1.1")
    series("export/bo/00001", PatientID=placeholder, StudyInstanceUID="1.2", number=4)
    assert [scan.participant_id for scan in find_scans(tmp_path)] == ["sub-ann", "sub-bo"]


def test_with_no_id_and_no_folder_each_study_is_a_person(series, tmp_path):
    series(".", PatientID="***", StudyInstanceUID="1.1")
    series(".", PatientID="***", StudyInstanceUID="1.2", number=4)
    problems = []
    assert len({scan.participant_id for scan in find_scans(tmp_path, (), problems.append)}) == 2
    assert "each study is a person" in problems[0].message


def test_a_visit_in_the_patient_id_makes_no_second_person(series, tmp_path):
    series("a", PatientID="P07_V1")
    series("b", PatientID="P07_V2", StudyDate="20240301")
    first, second = find_scans(tmp_path)
    assert (first.participant_id, first.session, second.session) == (second.participant_id, "V1", "V2")


@pytest.mark.parametrize(
    "folder_of",
    [
        lambda k: f"a/{k // 19 + 9}",
        lambda k: f"a/{k % 3}",
        lambda k: f"a/{k}",
        lambda k: f"a/disc{k // 30}/DICOM/1",
        lambda k: "a/1" if k < 30 else "a/1/more",
    ],
)
def test_a_series_split_over_folders_is_read_whole(head, series, tree, tmp_path, folder_of):
    moved = []
    for k, path in enumerate(series("a")):
        (tmp_path / folder_of(k)).mkdir(parents=True, exist_ok=True)
        moved.append(path.rename(tmp_path / folder_of(k) / path.name))
    series("a/disc0/DICOM/2", number=4, SeriesDescription="T2")
    (scan,) = find_scans(tmp_path)
    np.testing.assert_array_equal(canonical(read_scan(scan.path)).get_fdata(), head.data)
    assert series_files(moved[-1]) == sorted(moved)
    table = f"id,path\n5,{moved[0].parent}\n5,{moved[-1]}\n"
    assert [found.path for found in find_scans(tree(content={"scans.csv": table}) / "scans.csv")] == [
        scan.path
    ]


def test_a_series_whose_parts_a_job_would_not_find_is_refused(series, tmp_path):
    (tmp_path / "c").mkdir()
    for path in series("a")[20:]:
        path.rename(tmp_path / "c" / path.name)
    series("b", PatientID="other")
    with pytest.raises(UsageError, match="folders far apart"):
        find_scans(tmp_path)


def test_a_copy_of_a_series_is_neither_joined_to_it_nor_a_second_scan(series, tmp_path):
    files = series("a")
    shutil.copytree(tmp_path / "a", tmp_path / "a2")
    assert [scan_files(scan.path) for scan in find_scans(tmp_path)] == [files]


@pytest.mark.parametrize("syntax", [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
@pytest.mark.parametrize("form", ["gzipped", "no preamble", "no meta information"])
def test_other_forms_of_file_give_the_same_image(head, series, tmp_path, syntax, form):
    for path in series("a", syntax=syntax):
        raw = path.read_bytes()
        start = {
            "gzipped": 0,
            "no preamble": 132,
            "no meta information": 144 + int.from_bytes(raw[140:144], "little"),
        }
        path.write_bytes(gzip.compress(raw, 1) if form == "gzipped" else raw[start[form] :])
    (scan,) = find_scans(tmp_path)
    np.testing.assert_array_equal(canonical(read_scan(scan.path)).get_fdata(), head.data)


def test_echoes_are_combined_by_root_mean_square(head, series, tmp_path):
    kinds = {"M": ["ORIGINAL", "PRIMARY", "M", "ND"], "P": ["ORIGINAL", "PRIMARY", "P", "ND"]}
    for start, (echo, gain, kind) in enumerate([(1, 9, "P"), (1, 4, "M"), (2, 3, "M"), (3, 1, "M")]):
        series(
            "a", gain=gain, start=100 * start, EchoNumbers=echo, EchoTime=1.8 * echo, ImageType=kinds[kind]
        )
    (scan,) = find_scans(tmp_path)
    assert read_header(scan.path).shape == head.data.shape
    image = read_scan(scan.path)
    np.testing.assert_allclose(canonical(image).get_fdata(), head.data * np.sqrt((16 + 9 + 1) / 3), rtol=1e-6)
    assert image.repairs == ["Combined 3 echoes by their root mean square."]


def test_the_scanners_own_combination_of_echoes_is_preferred(series, tmp_path):
    series("a", SeriesDescription="MEMPRAGE")
    files = series("a", number=4, SeriesDescription="MEMPRAGE RMS")
    assert [scan.path for scan in find_scans(tmp_path)] == [files[0]]


@pytest.mark.parametrize(
    "name",
    [
        *(
            "t1_mpr_ns_sag_pat2_iso",
            "MPRAGE_iPAT2",
            "MP-RAGE REPEAT",
            "MPRAGE GRAPPA2",
            "sT1W_3D_TFE",
            "SagT1",
        ),
        *("Accelerated Sag IR-FSPGR", "Ax BRAVO", "3DT1", "T13D", "MEMPR_4e_p4", "anat-T1w", "*tfl3d1_16ns"),
        *(
            "T1w_MPR_vNav_4e",
            "MPRAGE_test2",
            "t1_mp2rage_UNI_Images",
            "ADNI_Sag3D MPRAGE",
            "WIP sT1W_3D SENSE",
        ),
        *(
            "MPRAGE_visit2",
            "ABCD_T1w_MPR_vNav",
            "T1_MDEFT",
            "T1W_B1_corrected",
            "PD_study_MPRAGE",
            "T1_for_ASL",
        ),
    ],
)
def test_names_of_t1_series(name):
    assert names_t1(name)


@pytest.mark.parametrize(
    "name",
    [
        *(
            "B-TFE",
            "sBTFE_BH",
            "bTFE 3D",
            "T2 TFE",
            "T2W_TFE",
            "SagT2 SPGR",
            "t1_scout",
            "T1 map",
            "T1rho",
            "tfl_b1map",
        ),
        *(
            "3D TOF SPGR",
            "DCE SPGR",
            "t1_mp2rage_INV1",
            "T1w_MPR_vNav_setter",
            "PD SPGR",
            "T1 C-spine",
            "post1",
        ),
        *("rest1", "T10 level", "B1_TFE", "t2_space_sag", "FGATIR MPRAGE", "3-plane loc SPGR"),
    ],
)
def test_names_of_other_series(name):
    assert not names_t1(name)


def test_the_sequence_speaks_where_the_description_does_not(series, tmp_path):
    original = {"ImageType": ["ORIGINAL", "PRIMARY", "M"], "SequenceName": "*tfl3d1_16ns"}
    files = series("a", SeriesDescription="structural", **original)
    series("a", number=4, SeriesDescription="localizer", **original)
    assert [scan.path for scan in find_scans(tmp_path)] == [files[0]]


def test_reasons_hold_no_path_and_no_patient_id(series, tmp_path):
    files = series("Smith", PatientID="H8831002")
    for path in files:
        dataset = pydicom.dcmread(path)
        del dataset.PixelData
        dataset.save_as(path)
    (tmp_path / "link.nii").symlink_to(tmp_path / "Smith/gone.nii")
    for path in (files[0], tmp_path / "link.nii"):
        with pytest.raises(ScanError) as error:
            read_scan(path)
        assert not re.search("Smith|H8831002|20240131|/", str(error.value))


def test_real_untidy_exports_are_one_image(real_data):
    folder = real_data / "untidy/dicom"
    assert [scan.participant_id for scan in find_scans(folder / "placeholder-id")] == ["sub-alice", "sub-bob"]
    expected = read_scan(folder / "placeholder-id/alice/0001.dcm")
    assert 34 in expected.data.shape
    for name in ("gz", "no-preamble", "split"):
        (scan,) = find_scans(folder / name)
        image = read_scan(scan.path)
        np.testing.assert_array_equal(image.data, expected.data)
        np.testing.assert_array_equal(image.affine, expected.affine)


def test_a_birth_date_in_the_patient_id_is_no_visit(series, tmp_path):
    series("a", PatientID="19910423-1234")
    series("b", PatientID="19950101-1234")
    series("c", PatientID="19950101-1234", StudyDate="20240201")
    scans = sorted(find_scans(tmp_path), key=lambda scan: scan.path)
    assert [scan.session for scan in scans] == ["d0000", "d0000", "d0001"]
    assert scans[0].participant_id != scans[1].participant_id == scans[2].participant_id
