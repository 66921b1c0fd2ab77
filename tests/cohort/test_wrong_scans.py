"""Overflow, headers with no geometry, and names that tell of a contrast agent."""

import json

import nibabel as nib
import numpy as np
import pydicom
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from nibabel.affines import from_matvec

from brainprep.cohort.contrast_agent import names_contrast_agent
from brainprep.cohort.geometry import NoGeometryError
from brainprep.cohort.images import read_header, read_scan
from brainprep.cohort.overflow import UNWRAPPED


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(610, 780), st.sampled_from(["i2", "i1"]), st.sampled_from([None, "i4", "f4"]))
def test_an_overflow_is_undone_exactly(head, save, highest, dtype, saved_as):
    true = np.round(
        (head.data.clip(max=900) - 5) * np.iinfo(dtype).max / highest
    )  # some of the air is negative
    wrapped = true.astype("i4").astype(dtype)
    image = read_scan(save(data=wrapped.astype(saved_as or dtype), scl_slope=2))
    assert UNWRAPPED in image.repairs
    np.testing.assert_array_equal(image.data, 2 * true.clip(0))


def test_negative_numbers_that_are_no_overflow_stay(head, save):
    full_range = np.round(head.data * head.inside * 65535 / 1200 - 32768).astype("i2")
    padded = np.where(head.inside, head.data.clip(600, 800) * 40, -32768).astype("i2")
    for data, fields in ((full_range, {}), (full_range, {"scl_slope": 1, "scl_inter": 32768}), (padded, {})):
        image = read_scan(save(data=data, **fields))
        assert UNWRAPPED not in image.repairs
        assert image.data[~head.inside].max() == 0


@pytest.mark.parametrize("read", [read_header, read_scan])
@pytest.mark.parametrize(
    "header",
    [
        {"affine": np.eye(4)},
        {"affine": np.diag([-1.0, -1, 1, 1])},
        {"affine": np.eye(4), "qform_code": 0, "pixdim": [1, 1.2, 1.2, 1.2, 1, 1, 1, 1]},
        {"affine": from_matvec(np.eye(3), [-24] * 3), "qform_code": 0, "pixdim": [1, 1.2, 1, 1, 1, 1, 1, 1]},
    ],
)
def test_a_default_affine_is_refused(save, read, header):
    with pytest.raises(NoGeometryError, match="left cannot be told from right"):
        read(save(**header))


def test_an_mgz_with_the_identity_is_refused(head, tmp_path):
    nib.MGHImage(head.data, np.eye(4)).to_filename(tmp_path / "a.mgz")
    with pytest.raises(NoGeometryError):
        read_header(tmp_path / "a.mgz")


def test_a_real_transform_wins_over_a_default_beside_it(head, save):
    mirrored = np.diag([-1, 1, 1, 1]) @ head.affine
    image = read_scan(save(affine=mirrored, srow_x=[1, 0, 0, 0], srow_y=[0, 1, 0, 0], srow_z=[0, 0, 1, 0]))
    np.testing.assert_allclose(image.affine, mirrored, atol=1e-4)


def test_voxels_of_one_mm_with_an_origin_are_geometry(save):
    assert read_header(save(affine=from_matvec(np.eye(3), [-24, -26, -22]))).repairs == []


@pytest.mark.parametrize(
    ("name", "sidecar", "expected"),
    [
        *(
            (name, {}, True)
            for name in ("sub-1_ce-gad_T1w", "sub-1_ce-Dotarem_run-1_T1w", "p7_t1ce", "p7-t1c")
        ),
        *((name, {}, True) for name in ("p7_T1_Gd", "p7_T1_post_gad", "p7_postcontrast_MPRAGE")),
        *(
            (name, {}, False)
            for name in ("sub-1_T1w", "sub-1_ce-none_T1w", "sub-1_ce-preGad_T1w", "GAD_012_T1")
        ),
        *(
            (name, {}, False)
            for name in ("p7_T1_pre_gad", "p7_T1_center2", "sub-1_ses-post_T1w", "T1_GAD012")
        ),
        ("sub-1_T1w", {"ContrastBolusIngredient": "GADOLINIUM"}, True),
        ("sub-1_T1w", {"ContrastBolusAgent": "15 ml Gadovist"}, True),
        ("sub-1_T1w", {"ContrastBolusAgent": "None", "ContrastBolusIngredient": ""}, False),
    ],
)
def test_a_contrast_agent_is_read_from_the_name_or_sidecar(tmp_path, name, sidecar, expected):
    (tmp_path / f"{name}.json").write_text(json.dumps(sidecar))
    assert names_contrast_agent(tmp_path / f"{name}.nii.gz") == expected


@pytest.mark.parametrize(
    ("tags", "expected"),
    [({}, False), ({"ContrastBolusAgent": "Dotarem"}, True), ({"SeriesDescription": "T1 post gad"}, True)],
)
def test_a_contrast_agent_is_read_from_dicom(real_series, tmp_path, tags, expected):
    dataset = pydicom.dcmread(min(path for path in real_series.rglob("*") if path.is_file()))
    dataset.update(tags)
    dataset.save_as(tmp_path / "slice.dcm")
    assert names_contrast_agent(tmp_path / "slice.dcm") == expected
