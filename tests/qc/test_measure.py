import io
import subprocess
import sys
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec
from PIL import Image
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from qc import alignment, artefacts
from qc.files import read_measures, read_sheet
from qc.image_quality import find_tissues, image_quality, noise_to_contrast
from qc.images import ArrayImage, load
from qc.measure import FILES, CorticalMesh, ScanImages, measure_scan
from qc.outlines import CYAN, YELLOW
from qc.pictures import TILE
from qc.vectors import surface_vector
from tests.qc import phantom
from tests.qc.phantom import AFFINE, BRAIN, POINTS, head, image, outline_points, results

MASK = ArrayImage(BRAIN.astype("u1"), AFFINE)
TEMPLATE = load(results(head()).quasiraw_template)


def volume(data):
    return load(image(data))


def picture_rows(folder):
    sheet = np.asarray(Image.open(io.BytesIO(read_sheet(folder)))).astype(int)
    return dict(zip(read_measures(folder)["rows"], sheet.reshape(-1, TILE, *sheet.shape[1:]), strict=True))


def test_the_same_scan_gives_the_same_files(tmp_path, measured):
    measure_scan(results(head()), tmp_path, threads=3)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(FILES)
    for name in FILES:
        assert (tmp_path / name).read_bytes() == (measured["sub-1"] / name).read_bytes()


def test_measuring_loads_no_heavy_library():
    check = "import sys, qc.measure, qc.config; assert not {'pandas', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_axis_order_and_intensity_scale_change_no_metric(tmp_path, measured):
    images = results(head() * 7)
    reordered = {
        name: getattr(images, name).as_reoriented([[2, -1], [0, 1], [1, -1]])
        for name in ("raw", "mask", "corrected")
    }
    measure_scan(replace(images, **reordered), tmp_path)
    expected = read_measures(measured["sub-1"])["metrics"]
    assert read_measures(tmp_path)["metrics"] == pytest.approx(expected, rel=0.01, abs=0.01)


def test_a_lesion_on_the_left_is_drawn_on_the_left(tmp_path):
    raw = head() + 60 * (np.linalg.norm(POINTS - [-30, -18, 14], axis=-1) < 9)
    measure_scan(replace(results(raw), raw=nib.as_closest_canonical(image(raw))), tmp_path)
    for name in ("scan", "registration"):
        axial = picture_rows(tmp_path)[name][TILE // 2, :TILE].mean(axis=-1)
        assert axial[TILE // 2 - 30] > axial[TILE // 2 + 30] + 20


def test_surfaces_are_drawn_where_they_cut_the_slice(tmp_path):
    sphere = np.random.default_rng(0).normal(size=(3000, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    centre = [-30, -18, 14]
    left = CorticalMesh(
        15 * sphere + centre, 25 * sphere + centre, ConvexHull(sphere).simplices, sphere, sphere[:, 0] * 0 + 4
    )
    measure_scan(ScanImages(raw=image(BRAIN), mask=image(BRAIN), surfaces={"L": left}), tmp_path)
    rows = picture_rows(tmp_path)
    lines = outline_points(tmp_path, "surfaces")
    for colour, radius in ((YELLOW, 15), (CYAN, 25)):
        axial = lines[colour][lines[colour][:, 0] < TILE]
        assert np.linalg.norm(axial - [TILE / 2 - 30, TILE / 2], axis=1) == pytest.approx(radius, abs=1)
        assert np.ptp(axial, axis=0) == pytest.approx([2 * radius] * 2, abs=1)
    assert rows["thickness"][TILE // 2, TILE // 2] == pytest.approx([253, 231, 60], abs=20)
    assert rows["thickness"][TILE // 2, -TILE // 2].max() < 10


@pytest.mark.parametrize("to_template", [np.eye(4), None])
def test_close_views_find_each_hippocampus_on_its_own_side(tmp_path, to_template):
    centres = {17: [-30, -25, -10], 53: [23, -16, -13]}  # The left is a ball of 10 mm, and the right of 6.
    labels = sum(i * (np.linalg.norm(POINTS - centres[i], axis=-1) < r) for i, r in ((17, 10), (53, 6)))
    images = ScanImages(
        raw=image(head()), mask=image(BRAIN), structures=image(labels), to_template=to_template
    )
    measure_scan(images, tmp_path)
    points = outline_points(tmp_path, "hippocampi")[YELLOW]
    left, right = (points[points[:, 0] // TILE == tile] % TILE for tile in (0, 5))
    assert [np.ptp(side[:, 1]) * 0.3 for side in (left, right)] == pytest.approx([20, 12], abs=3)
    assert np.array([left.mean(axis=0), right.mean(axis=0)]) == pytest.approx(TILE / 2, abs=12)


@pytest.mark.parametrize("value", [0, 1, np.nan])
def test_a_blank_result_gets_the_worst_mark(tmp_path, value):
    blank = image(np.full(phantom.SHAPE, value))
    measure_scan(replace(results(head()), raw=blank, corrected=blank, quasiraw=blank, vbm=blank), tmp_path)
    metrics = read_measures(tmp_path)["metrics"]
    assert (metrics["ncr"], metrics["quasiraw_template_corr"], metrics["vbm_template_corr"]) == (10.5, 0, 0)


def test_absent_images_give_absent_metrics(tmp_path):
    measure_scan(ScanImages(), tmp_path)
    assert read_measures(tmp_path)["metrics"] == {}
    measure_scan(ScanImages(raw=image(head())), tmp_path)
    assert read_measures(tmp_path)["pictures"] == ["scan"]


def test_ncr_follows_the_noise_and_ignores_the_voxel_size():
    def ncr(data, affine=AFFINE):
        return noise_to_contrast(find_tissues(ArrayImage(data, affine), MASK))

    assert ncr(head(noise=4)) == pytest.approx(2 * ncr(head(noise=2)), rel=0.1)
    fine = np.kron(head(noise=2), np.ones((2, 2, 2), "f4"))
    assert ncr(fine, AFFINE @ from_matvec(np.eye(3) / 2, [-0.25] * 3)) == pytest.approx(
        ncr(head(noise=2)), rel=0.02
    )


def test_bias_raises_icr_and_not_iqr():
    corrected = volume(head())
    even, biased = (
        image_quality(volume(head() * np.exp(slope * POINTS[..., 1])), corrected, MASK) for slope in (0, 0.01)
    )
    assert even["icr"] < 1 and biased["icr"] > 2
    assert even["iqr"] == biased["iqr"]


def test_blur_lowers_edge_clarity():
    noise = np.random.default_rng(0).normal(0, 1, phantom.SHAPE)
    images = (volume(ndimage.gaussian_filter(head(noise=0), sigma) + noise) for sigma in (0, 1.5))
    sharp, blurred = (image_quality(None, scan, MASK)["edge_clarity"] for scan in images)
    assert blurred < sharp / 2


def test_a_ghost_is_measured_at_its_strength_and_noise_is_no_ghost():
    noisy, haunted = volume(head(noise=10)), volume(head() + 0.2 * np.roll(head(), 33, axis=1))
    assert artefacts.ghosting(noisy) < 0.05
    assert artefacts.ghosting(haunted) == pytest.approx(0.2, abs=0.04)


def test_signal_in_the_air_is_told_from_noise():
    def air(data):
        return artefacts.air_signal(volume(data), np.eye(4), TEMPLATE)

    real, imaginary = np.random.default_rng(0).normal(0, 10, (2, *phantom.SHAPE))
    assert air(np.hypot(head(noise=0) + real, imaginary)) < 0.03
    assert air(head() + 20 * (POINTS[..., 0] > 35) * ~BRAIN) == pytest.approx(0.18, abs=0.03)


def test_the_cut_area_is_that_of_the_section_whether_cropped_or_padded():
    section_cm2 = BRAIN[:, :, 61].sum() * 0.04
    assert artefacts.cut_area_cm2(volume(head()), MASK) == 0
    assert artefacts.cut_area_cm2(volume(head()[:, :, :62]), MASK) == pytest.approx(section_cm2)
    assert artefacts.cut_area_cm2(volume(head() * (np.arange(84) < 62)), MASK) == pytest.approx(section_cm2)


def test_pose_recovers_rotation_and_stretch():
    matrix = Rotation.from_rotvec([30, 0, 40], degrees=True).as_matrix() * [1, 1.2, 0.8]
    assert list(alignment.pose(from_matvec(matrix)).values()) == pytest.approx([50, 1.5])
    assert alignment.pose(np.diag([-1.0, 1, 1, 1]))["rotation_degrees"] == 180


def test_contrast_and_the_extent_of_the_mask_are_measured_against_the_template():
    def agreement(data):
        return alignment.quasiraw_agreement(volume(data), TEMPLATE)

    sound = agreement(head(0) * BRAIN)
    assert (sound["missing_brain"], sound["excess_brain"]) == (0, 0)
    assert sound["t1_contrast"] > 0.2 > -0.2 > agreement(head(0, levels=(100, 70, 25)) * BRAIN)["t1_contrast"]
    assert agreement(head(0) * BRAIN * (POINTS[..., 0] > 0))["missing_brain"] == pytest.approx(0.5, abs=0.03)
    assert agreement(head(0) * (phantom.RADIUS < 1.2))["excess_brain"] > 0.2


def test_surfaces_are_compared_by_sulcal_depth_alone():
    first, second = np.random.default_rng(0).normal(size=(2, 8, 163842))
    second[[2, 6]] = 3 * first[[2, 6]]
    np.testing.assert_array_equal(surface_vector(first), surface_vector(second))
