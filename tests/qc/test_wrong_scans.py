"""Scans that look fine and are not; and old brains, which are."""

from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy import ndimage

from benchmarks.quality_faults import biased, clipped, overflowed, thick_slices, turned
from brainprep.cohort.images import read_scan
from qc import alignment
from qc.cohort import assess_cohort
from qc.image_quality import image_quality
from qc.images import ArrayImage, load
from qc.measure import measure_scan
from qc.resolution import real_resolution_mm, resolution_metrics
from tests.qc import phantom
from tests.qc.phantom import AFFINE, BRAIN, POINTS, fine_cube, head, image, results, scans_table

HEAD, MASK = ArrayImage(head(noise=3).astype("f4"), AFFINE), ArrayImage(BRAIN, AFFINE)
VEIN = np.hypot(POINTS[..., 0], POINTS[..., 2] - 10) < 4


def with_raw(damaged):
    return replace(results(HEAD.data), raw=image(*damaged))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: results(HEAD.data), ""),
        (lambda: with_raw(clipped(HEAD, MASK, 1.0)), "The intensities are clipped"),
        (lambda: with_raw(overflowed(HEAD, MASK, 1.05, np.uint8)), "The intensities have overflowed"),
        (lambda: with_raw((HEAD.data, np.diag([2.0, 2, 2, 1]))), "The header has no real geometry"),
        (lambda: results(biased(HEAD, MASK, 5).data), "The bias field is too strong"),
        (lambda: results(HEAD.data + 120 * VEIN), "The veins are bright, as after gadolinium"),
        (lambda: results(HEAD.data, flags={"contrast_agent": True}), "The scan was made with a contrast"),
        (lambda: results(HEAD.data, to_template=np.eye(4)), "The input is already in a template's space"),
        (lambda: with_raw(thick_slices(HEAD, 5, 2)), "The scan was interpolated from thick slices"),
    ],
)
def test_a_wrong_scan_is_excluded_for_its_cause(tmp_path, make, cause):
    measure_scan(make(), tmp_path)
    verdict = assess_cohort(scans_table(["a"]), folders={"a": tmp_path}).scans.loc["a"]
    assert verdict["qc_pass"] == (not cause)
    assert verdict["reason"].startswith(cause)


def test_a_scan_is_in_template_space_only_with_both_its_place_and_its_size():
    assert alignment.in_template_space(from_matvec(np.diag([0.98, 0.98, 0.96]), [1, 0, 0]))
    assert not alignment.in_template_space(np.diag([1.0, 1.0, 1.06, 1]))
    assert not alignment.in_template_space(from_matvec(np.eye(3), [0, 9, 0]))


@pytest.mark.parametrize(("thickness", "degrees"), [(3, 20), (4, 5), (5, 15)])
def test_slice_thickness_is_found_after_a_rigid_alignment(thickness, degrees):
    assert real_resolution_mm(turned(fine_cube(), degrees)).tolist() == [1, 1, 1]
    found = real_resolution_mm(turned(thick_slices(fine_cube(), thickness, 2), degrees))
    assert found == pytest.approx([1, 1, thickness], rel=0.05)


def test_resolution_is_named_by_the_world_s_axes():
    assert resolution_metrics(fine_cube()) == dict.fromkeys(
        ["resolution_x_mm", "resolution_y_mm", "resolution_z_mm", "resolution_mm"], 1
    )
    metrics = resolution_metrics(ArrayImage(thick_slices(fine_cube(), 4, 0).data, np.eye(4)[[1, 2, 0, 3]]))
    assert metrics["resolution_z_mm"] == metrics["original_slice_mm"] == pytest.approx(4, abs=0.2)


def test_real_scans_give_the_thickness_at_which_they_were_acquired(real_data):
    def resolution(name):
        scan = read_scan(real_data / name)
        return real_resolution_mm(ArrayImage(scan.data, scan.affine))

    assert resolution("freesurfer/aomic-0001/mri/orig.mgz") == pytest.approx([1, 1, 1])
    assert resolution("miccai2012/1119_T1w.nii.gz").max() < 1.5
    assert resolution("patients/tumour_T1w.nii.gz")[2] > 4


def test_an_old_brain_has_the_marks_of_a_young_one_and_noise_does_not():
    def quality(data):
        return image_quality(None, load(image(data)), load(image(BRAIN)))

    ventricles = ndimage.gaussian_filter(1.0 * (phantom.RADIUS < 0.3), 0.6)
    texture = 4 * phantom.folds(99) * (phantom.tissues(1) == 2)
    faint = head(noise=0, levels=(phantom.GREY + 8, phantom.WHITE, phantom.CSF)) + texture
    noise = np.random.default_rng(0).normal(0, 2, phantom.SHAPE)
    young, old = quality(head(noise=0) + noise), quality(faint + (phantom.CSF - faint) * ventricles + noise)
    assert old["ncr"] == pytest.approx(young["ncr"], abs=0.2)
    assert quality(head(noise=0) + 2 * noise)["ncr"] > young["ncr"] + 0.8


def test_wide_ventricles_keep_the_match_with_the_template_and_a_shift_does_not():
    def match(data):
        template = load(results(HEAD.data).quasiraw_template)
        return alignment.quasiraw_agreement(load(image(data)), template)["quasiraw_template_corr"]

    brain = HEAD.data * BRAIN
    assert match(np.where(phantom.RADIUS < 0.45, phantom.CSF, brain)) > match(brain) - 0.05
    assert match(np.roll(brain, 5, axis=0)) < match(brain) - 0.2
