import pytest

from qc.marks import ICR_ANCHORS, NCR_ANCHORS, image_quality_rating, mark


def test_marks_reproduce_a_report_of_cat12():
    ncr = mark(0.104587, NCR_ANCHORS)
    assert ncr == pytest.approx(1.83243, abs=1e-4)
    assert mark(0.404009, ICR_ANCHORS) == pytest.approx(1.46183, abs=1e-4)
    assert image_quality_rating(ncr, 1.032441) == pytest.approx(1.97212, abs=1e-4)


def test_marks_are_clipped():
    assert (mark(-1, NCR_ANCHORS), mark(9, NCR_ANCHORS)) == (0.5, 10.5)


def test_voxels_of_2_mm_pass_exactly_when_their_noise_does():
    assert image_quality_rating(3.99, 2.0) < 4 < image_quality_rating(4.01, 2.0)
