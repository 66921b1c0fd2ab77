import tarfile

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec

from brainprep.cohort.images import ScanImage, read_scan
from brainprep.engines.reference.reconall import within_256_mm
from brainprep.engines.reference.results.freesurfer import read_subject
from brainprep.engines.reference.surface import surface_to_world
from brainprep.engines.reference.xhemi import read_labels, xhemi
from featurestore.cortex import DESIKAN
from featurestore.errors import BrainprepError, ScanError
from tests.folders import bytes_in


def recon_all_stages(engine):
    return [call.split()[1] for call in engine.calls() if call.startswith("recon-all")]


def test_a_killed_run_starts_again_from_its_last_whole_stage(engine, phantom, monkeypatch):
    """The kill leaves a lock and half a surface, on either of which the stand-in would stop."""
    for fault, stages in (
        ("-autorecon2 is killed", ["-autorecon1", "-autorecon2"]),
        ("-autorecon3 runs out of memory", ["-autorecon2", "-autorecon3"]),
        ("surfreg is killed", ["-autorecon3"]),
    ):
        monkeypatch.setenv("STAND_IN_FAULT", fault)
        with pytest.raises(BrainprepError, match=r"[Kk]illed") as raised:
            engine.run("surface", phantom.path)
        assert raised.type is not ScanError
        assert recon_all_stages(engine) == stages
        assert len(list(engine.folder.glob("work*/*"))) == 1


@pytest.mark.full
def test_a_stripped_scan_is_not_stripped_again(engine, phantom, tmp_path, monkeypatch):
    brain = np.tensordot([620, 1000, 250], phantom.tissues, 1).astype(np.float32)
    nib.Nifti1Image(brain, phantom.affine).to_filename(tmp_path / "brain.nii")
    monkeypatch.setenv("STAND_IN_FAULT", "-autorecon3 is killed")
    with pytest.raises(BrainprepError, match="killed"):
        engine.run("surface", tmp_path / "brain.nii")
    first, _, third = engine.calls()
    assert "-noskullstrip" in first
    assert "-autorecon3" in third


@pytest.mark.full
def test_xhemi_alone_only_reads_a_finished_subject(engine, reference_run, tmp_path):
    with tarfile.open(reference_run.path("freesurfer")) as archive:
        archive.extractall(tmp_path / "my subjects", filter="data")
    subject = tmp_path / "my subjects/sub-good"

    before = bytes_in(subject)
    image, licence = engine.tools.image("freesurfer"), engine.tools.licence()
    assert np.array_equal(
        xhemi(image, licence, subject, tmp_path / "one"), np.load(reference_run.path("xhemi"))
    )
    assert bytes_in(subject) == before
    (subject / "surf/rh.sphere").unlink()
    with pytest.raises(ScanError, match=r"lacks surf/rh\.sphere"):
        xhemi(image, licence, subject, tmp_path / "two")


def test_a_scan_with_shoulders_is_cropped_below_the_head():
    data = np.zeros((160, 100, 200), np.float32)
    data[45:115, 10:90, 110:195] = 1  # the head
    data[5:155, 20:80, :110] = 1
    scan = ScanImage(data, from_matvec(np.diag([-2.0, 2, 2]), [160, -100, -300]), [])
    cropped, affine = within_256_mm(scan)
    assert cropped.shape == (128, 100, 128)
    head = (
        apply_affine(np.linalg.inv(affine) @ scan.affine, [[45, 10, 110], [114, 89, 194]]).round().astype(int)
    )
    assert (head >= 0).all()
    assert cropped[tuple(head.T)].all()


def test_a_real_256_mm_scan_is_left_whole(real_data):
    scan = read_scan(real_data / "freesurfer/aomic-0001/mri/orig.mgz")
    cropped, affine = within_256_mm(scan)
    assert np.array_equal(cropped, scan.data)
    assert np.array_equal(affine, scan.affine)


def test_the_origin_of_real_surfaces_is_the_centre_of_orig(real_data):
    subject = real_data / "freesurfer/aomic-0001"
    c_ras = nib.load(subject / "mri/orig.mgz").header["Pxyz_c"]
    assert np.linalg.norm(c_ras) > 5
    assert surface_to_world(subject) == pytest.approx(from_matvec(np.eye(3), c_ras), abs=1e-3)


def test_real_labels_give_freesurfers_own_regional_thickness(real_data):
    subject = real_data / "freesurfer/bert-v6"
    table = read_subject(subject).tables["desikan_roi"].reshape(7, 2, -1)
    for side, expected in zip(("lh", "rh"), table[2], strict=True):
        labels = read_labels(subject / f"label/{side}.aparc.annot", DESIKAN)
        thickness = nib.freesurfer.read_morph_data(subject / f"surf/{side}.thickness")
        assert [thickness[labels == n].mean() for n in range(1, 35)] == pytest.approx(expected, abs=0.02)
