import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec

from brainprep.cohort.images import ScanImage, read_scan
from brainprep.engines.reference.quasiraw import flirt_to_world
from brainprep.engines.reference.volumes import is_stripped, on_scan_grid
from featurestore.errors import BrainprepError, ScanError, SetupError
from featurestore.grids import QUASIRAW_GRID, Grid

ORDERS = st.tuples(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3)).map(np.transpose)


def test_flirts_identity_lays_the_rightmost_voxels_on_each_other():
    """FSL counts from the right in a LAS and in a RAS image alike."""
    las = Grid((50, 60, 70), from_matvec(np.diag([-2.0, 2, 2]), [40, 0, 0]))
    ras = Grid((50, 60, 70), from_matvec(np.diag([2.0, 2, 2]), [-58, 0, 0]))
    for grid in (las, ras):
        to_template = flirt_to_world(np.eye(4), grid, QUASIRAW_GRID)
        assert to_template == pytest.approx(from_matvec(np.eye(3), [90 - 40, -126, -72]))


def test_flirts_x_runs_to_the_left():
    shift = from_matvec(np.eye(3), [5, 6, 7])
    assert apply_affine(flirt_to_world(shift, QUASIRAW_GRID, QUASIRAW_GRID), [0, 0, 0]).tolist() == [-5, 6, 7]


@given(ORDERS, st.integers(0, 4))
def test_reordered_and_cropped_labels_return_to_their_voxels(order, cut):
    labels = np.random.default_rng(0).integers(1, 200, (6, 7, 8), np.uint8)
    affine = from_matvec(nib.eulerangles.euler2mat(0.3, 0.1, 0.2) * [0.9, 1.1, 3], [5, -80, 33])
    changed = nib.Nifti1Image(labels, affine).as_reoriented(order).slicer[:, :, cut:]
    back = on_scan_grid(np.asarray(changed.dataobj), changed.affine, ScanImage(labels, affine, []))
    assert np.count_nonzero(back) == np.prod(changed.shape)
    assert np.array_equal(back[back > 0], labels[back > 0])


def test_labels_that_a_tool_has_shifted_are_refused():
    labels = np.ones((5, 5, 5))
    with pytest.raises(ScanError, match="moved or resampled"):
        on_scan_grid(labels, from_matvec(np.eye(3), [0, 0.4, 0]), ScanImage(labels, np.eye(4), []))


@pytest.mark.parametrize(
    ("name", "stripped"),
    [
        ("miccai2012/1101_T1w.nii.gz", True),
        ("freesurfer/bert-v6/mri/norm.mgz", True),
        ("freesurfer/aomic-0001/mri/orig.mgz", False),
        ("hard/top-of-brain-cut-off_T1w.nii.gz", False),
        ("hard/thick-slices-supine_T1w.nii.gz", False),
    ],
)
def test_real_stripped_scans_are_told_from_heads(real_data, name, stripped):
    assert is_stripped(read_scan(real_data / name)) == stripped


@pytest.mark.full
def test_a_stripped_left_handed_scan_keeps_all_its_voxels(engine, phantom, tmp_path):
    brain = np.tensordot([620, 1000, 250], phantom.tissues, 1).astype(np.float32)
    image = nib.Nifti1Image(brain, phantom.affine).slicer[::-2, ::2, ::2]
    image.to_filename(tmp_path / "brain.nii")
    result = engine.run("quasiraw", tmp_path / "brain.nii")
    assert result.columns == {"stripped": True}
    assert [call.split()[0] for call in engine.calls()] == [
        "fslreorient2std",
        "N4BiasFieldCorrection",
        "flirt",
        "flirt",
    ]
    assert nib.load(engine.path("mask")).get_fdata()[image.get_fdata() > 0].all()
    assert apply_affine(np.array(result.to_template), phantom.lesion)[0] == pytest.approx(
        phantom.lesion_in_template[0], abs=4
    )


@pytest.mark.full
def test_an_edited_mask_takes_the_place_of_bet(engine, phantom, tmp_path):
    scan = nib.load(phantom.path)
    points = apply_affine(scan.affine, np.moveaxis(np.indices(scan.shape), 0, -1)).reshape(-1, 3)
    mask = (phantom.true_at(points).sum(0) > 0.5).reshape(scan.shape).astype(np.uint8)
    nib.as_closest_canonical(nib.Nifti1Image(mask, scan.affine)).to_filename(tmp_path / "edit.nii")
    result = engine.run("quasiraw", phantom.path, brain_mask=tmp_path / "edit.nii")
    assert not {"bet", "robustfov"} & {call.split()[0] for call in engine.calls()}
    assert np.array_equal(nib.load(engine.path("mask")).dataobj, mask)
    assert apply_affine(np.array(result.to_template), phantom.lesion)[0] == pytest.approx(
        phantom.lesion_in_template[0], abs=4
    )


@pytest.mark.parametrize(
    ("stream", "kind"), [("quasiraw", "lesion"), ("vbm", "brain_mask"), ("surface", "white_matter")]
)
def test_an_edit_that_the_tools_cannot_use_is_refused(engine, tmp_path, stream, kind):
    with pytest.raises(ScanError, match=r"cannot use the .* edit\.nii"):
        engine.run(stream, tmp_path / "scan.nii", **{kind: tmp_path / "edit.nii"})


@pytest.mark.parametrize(
    ("fault", "error", "reason"),
    [
        ("fslreorient2std is killed", BrainprepError, "was killed"),
        pytest.param("bet only complains", ScanError, "unexpected operator", marks=pytest.mark.full),
        pytest.param("robustfov moves the scan", ScanError, "moved or resampled", marks=pytest.mark.full),
        pytest.param("flirt has another convention", SetupError, "FLIRT's image", marks=pytest.mark.full),
    ],
)
def test_faults_give_no_image(engine, phantom, monkeypatch, fault, error, reason):
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    with pytest.raises(error, match=reason) as raised:
        engine.run("quasiraw", phantom.path)
    assert raised.type is error
    assert not engine.path("quasiraw").exists()
