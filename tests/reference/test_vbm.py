import nibabel as nib
import numpy as np
import pytest

from brainprep.engines.reference.batch import unknown_fields
from brainprep.engines.reference.results.run import InvalidRunError
from featurestore.errors import BrainprepError, ScanError, SetupError
from featurestore.grids import VBM_GRID
from tests.reference.stand_ins.cat12 import output_grid


@pytest.fixture(scope="module")
def small_head(phantom, tmp_path_factory):
    path = tmp_path_factory.mktemp("sub-01") / "anat" / "it's small.nii"
    path.parent.mkdir()
    nib.load(phantom.path).slicer[::2, ::2, ::2].to_filename(path)
    return path


@pytest.mark.parametrize(
    ("fault", "error", "reason"),
    [
        ("CAT12 runs out of memory", BrainprepError, "on this machine: Out of memory"),
        ("CAT12 stops after its report", SetupError, "did not write mwp1T1.nii"),
        ("CAT12's Shooting fails", InvalidRunError, "regError"),
        pytest.param("CAT12 keeps its own voxels", SetupError, "not on a 1.5 mm", marks=pytest.mark.full),
        pytest.param("CAT12 lacks a field", SetupError, "fields bb", marks=pytest.mark.full),
        pytest.param("CAT12 has other defaults", SetupError, "regstr", marks=pytest.mark.full),
        pytest.param("CAT12 does not modulate", ScanError, "ml of grey matter", marks=pytest.mark.full),
        pytest.param("run_spm12.sh is killed", BrainprepError, "CAT12 was killed", marks=pytest.mark.full),
    ],
)
def test_cat12_is_judged_by_its_files(engine, small_head, monkeypatch, fault, error, reason):
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    with pytest.raises(error, match=reason) as raised:
        engine.run("vbm", small_head)
    assert raised.type is error
    assert not engine.path("vbm").exists()


@pytest.mark.full
def test_other_folders_and_another_box_give_the_same_map(engine, small_head, monkeypatch):
    usual = engine.run("vbm", small_head)
    expected = nib.load(engine.path("vbm")).get_fdata()
    for fault, box in (
        ("CAT12 drops its subfolders", "113x137x113"),
        ("CAT12 keeps its own box", "119x143x119"),
    ):
        monkeypatch.setenv("STAND_IN_FAULT", fault)
        result = engine.run("vbm", small_head)
        image = nib.load(engine.path("vbm"))
        assert result.tables == usual.tables
        assert result.columns["vbm_box"] == box
        assert np.array_equal(image.affine, VBM_GRID.affine)
        assert np.abs(image.get_fdata() - expected).sum() < 0.002 * expected.sum()


@pytest.mark.full
def test_an_absent_atlas_costs_only_a_picture(engine, small_head, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULT", "CAT12 writes no atlas")
    assert "no picture of the regions" in engine.run("vbm", small_head).notes[0]
    assert engine.path("tissues").exists()
    assert not engine.path("atlas").exists()


@pytest.mark.parametrize(
    ("margin_mm", "shape", "corner"),
    [
        (12, (113, 137, 113), [84, -120, -72]),
        (16, (119, 143, 119), [88.5, -124.5, -76.5]),
        (18, (121, 145, 121), [90, -126, -78]),
    ],
)
def test_the_stand_in_has_cat12s_boxes(margin_mm, shape, corner):
    found, affine = output_grid(margin_mm, 1.5)
    assert (found, affine[:3, 3].tolist()) == (shape, corner)


def test_spms_list_of_unknown_fields_ends_with_the_next_sentence():
    output = "Item extopts: No field(s) named\nvox\nAPP\nItem output: No field(s) named\nct\n\nRunning job #1"
    assert unknown_fields(output) == ["vox", "APP", "ct"]
