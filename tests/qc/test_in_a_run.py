"""What a run hands to QC: results of an earlier version, the setting for faces, and the real resolution."""

import nibabel as nib
import numpy as np
import pytest

from benchmarks.quality_faults import overflowed, thick_slices
from brainprep.cohort.names import scan_of
from brainprep.cohort.overflow import UNWRAPPED
from brainprep.config import parse_config
from brainprep.core.records import InputChecksum, Record, Result
from brainprep.steps.measure import measure
from brainprep.steps.plan import Setup
from brainprep.steps.records import is_measured
from brainprep.steps.scan_jobs import ScanWork
from qc.files import read_measures
from qc.images import ArrayImage
from tests.qc.phantom import AFFINE, BRAIN, FACE, fine_cube, head

HEAD = ArrayImage((head() + 100 * FACE).astype("f4"), AFFINE)


@pytest.fixture
def finished(tmp_path, templates):
    """Write a scan, and the quasi-raw results that a version from before defacing left of it."""
    setup = Setup.of(parse_config({"input": tmp_path, "output": tmp_path / "out"}))

    def write(volume, notes=(), name="sub-a_T1w.nii"):
        scan = scan_of({"sub": "a"}, tmp_path / name)
        nib.Nifti1Image(*volume).to_filename(scan.path)
        setup.layout.anat(scan).mkdir(parents=True, exist_ok=True)
        for role, data in (("mask", BRAIN), ("corrected", HEAD.data)):
            nib.Nifti1Image(data.astype("u2"), volume.affine).to_filename(setup.layout.derivative(scan, role))
        blank = nib.Nifti1Image(np.zeros((182, 218, 182), "u1"), np.eye(4))
        blank.to_filename(setup.layout.derivative(scan, "quasiraw"))
        record = Record(status="ok", recipe={}, source=InputChecksum(), result=Result(notes=list(notes)))
        record.write(setup.layout.record(scan, "quasiraw"))
        return setup, scan

    return write


def flag(name, setup, scan):
    measure(setup.layout, scan)
    return read_measures(setup.layout.measures("sub-a"))["metrics"][name]


def test_results_of_a_misread_file_are_flagged_until_they_are_redone(finished):
    wrapped = overflowed(HEAD, ArrayImage(BRAIN, AFFINE), 0.95)
    assert flag("misread", *finished(wrapped, ["Set 9 negative voxels to 0."])) == 1
    assert flag("misread", *finished(wrapped, [UNWRAPPED])) == 0
    assert flag("misread", *finished(ArrayImage(HEAD.data, np.eye(4)))) == 1


def test_measuring_defaces_reads_the_name_and_follows_the_setting(finished):
    setup, scan = finished(HEAD, name="sub-a_ce-gad_T1w.nii")
    assert flag("contrast_agent", setup, scan) == 1
    assert not nib.load(setup.layout.derivative(scan, "corrected")).get_fdata()[FACE].any()
    assert is_measured(setup.layout, "sub-a") and not is_measured(setup.layout, "sub-a", show_faces=True)


def test_interpolated_slices_skip_the_surfaces(finished, tmp_path):
    fine = ArrayImage(fine_cube().data, nib.affines.from_matvec(np.eye(3), [-50] * 3))
    setup, scan = finished(thick_slices(fine, 2, 1))
    Record(status="ok", recipe={}, source=InputChecksum()).write(setup.layout.record(scan, "vbm"))
    record = ScanWork(setup, scan, tmp_path).attempt("surface")
    assert record.status == "skipped"
    assert "interpolated from thicker slices. Voxels of 2 mm are too coarse" in record.reason
