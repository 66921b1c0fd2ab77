import nibabel as nib
import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian, MRImageStorage, generate_uid

from brainprep.cohort.find import find_scans, scan_files
from brainprep.cohort.images import read_header, read_scan
from brainprep.cohort.load import load_cohort
from featurestore.errors import ScanError, UsageError


@pytest.fixture
def series(head, tmp_path):
    """Write the head as axial DICOM slices, whose coordinates are LPS, into files with no extension."""

    def write(folder, number=3, syntax=ExplicitVRLittleEndian, **attributes):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        uid = generate_uid(entropy_srcs=[folder, str(number)])
        paths = [tmp_path / folder / f"IM{k:03}{number}" for k in range(head.data.shape[2])]
        for k, path in enumerate(paths):
            dataset = Dataset()
            dataset.file_meta = FileMetaDataset()
            dataset.file_meta.TransferSyntaxUID = syntax
            dataset.set_pixel_data(np.ascontiguousarray(head.data[:, :, k].T, "u2"), "MONOCHROME2", 16)
            dataset.update(
                {
                    "SOPClassUID": MRImageStorage,
                    "Modality": "MR",
                    "Manufacturer": "Acme",
                    "PatientID": "P 07",
                    "StudyDate": "20240131",
                    "SeriesDescription": "T1 MPRAGE",
                    "SeriesInstanceUID": uid,
                    "SeriesNumber": number,
                    "InstanceNumber": k + 1,
                    "ImageOrientationPatient": [-1, 0, 0, 0, -1, 0],
                    "PixelSpacing": [4, 4],
                    "ImagePositionPatient": [96, 104, 4 * k - 88],
                    "SliceThickness": 4,
                    "MagneticFieldStrength": 3,
                    "RepetitionTime": 2300,
                    **attributes,
                }
            )
            dataset.save_as(path, enforce_file_format=True)
        return paths

    return write


def canonical(image):
    return nib.as_closest_canonical(nib.Nifti1Image(image.data, image.affine))


@pytest.mark.parametrize("syntax", [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
def test_the_t1_series_of_a_mixed_folder_is_found_and_converted(head, series, tmp_path, syntax):
    files = series("é 'x' {y}", syntax=syntax)
    series("é 'x' {y}", number=2, SeriesDescription="T2 FLAIR")
    cohort = load_cohort(tmp_path)
    (scan,) = cohort.scans
    assert scan.scan_id == "sub-P07_ses-20240131_run-3"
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
        "sub-ann_ses-20240131_run-3",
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
