import gzip
import subprocess
import sys
import tracemalloc
from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from brainprep.cohort.find import scan_files
from brainprep.cohort.images import read_header, read_scan
from featurestore.errors import ScanError


def spot(image):
    return nib.affines.apply_affine(image.affine, np.unravel_index(image.data.argmax(), image.data.shape))


def moved(affine, degrees=(20, -10, 90), shift=(30, 0, -5), scale=1.0):
    rotation = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return nib.affines.from_matvec(rotation * scale, shift) @ affine


def assert_clean(image, head, repair=None):
    assert image.data.dtype == np.float32
    np.testing.assert_allclose(image.data, head.data, atol=0.02)
    np.testing.assert_allclose(image.affine, head.affine, atol=1e-4)
    assert [repair in text for text in image.repairs] == ([True] if repair else [])


def test_left_stays_left_in_every_axis_order(head, save):
    clean = nib.Nifti1Image(head.data, head.affine)
    for order, flips in product(permutations(range(3)), product([1, -1], repeat=3)):
        stored = clean.as_reoriented(np.column_stack([order, flips]))
        image = read_scan(save(data=stored.get_fdata(dtype=np.float32), affine=stored.affine))
        np.testing.assert_allclose(spot(image), head.spot, atol=1e-3)
        assert image.repairs == []


@pytest.mark.parametrize("sizes", [(1, 1, 1), (0.22, 0.25, 0.24), (0.25, 0.25, 1.5)])
def test_oblique_anisotropic_and_fine_grids_keep_their_geometry(head, save, sizes):
    affine = moved(head.affine @ np.diag([*sizes, 1]))
    path = save(affine=affine)
    np.testing.assert_allclose(read_scan(path).affine, affine, atol=1e-4)
    assert read_header(path).voxel_size == pytest.approx(4 * np.array(sizes))
    assert read_header(path).repairs == []


@pytest.mark.parametrize(
    ("kind", "name", "dtype"),
    [
        (nib.Nifti1Image, "a.nii.gz", "u2"),
        (nib.Nifti1Image, "a.nii", ">i2"),
        (nib.Nifti1Image, "A.NII", ">f8"),
        (nib.Nifti2Image, "a.nii.gz", "f4"),
        (nib.MGHImage, "a.mgz", "f4"),
        (nib.MGHImage, "é 'a' {b} $c.mgh", "f4"),
    ],
)
def test_every_container_gives_the_same_scan(head, tmp_path, kind, name, dtype):
    header = None if kind is nib.MGHImage else kind.header_class(endianness=">" if ">" in dtype else "<")
    image = kind(head.data, head.affine, header)
    image.set_data_dtype(
        np.dtype(dtype)
    )  # nibabel stores floats in an integer type with a slope and an intercept
    image.to_filename(tmp_path / name)
    assert_clean(read_scan(tmp_path / name), head)
    assert read_header(tmp_path / name).shape == head.data.shape


def test_scaled_integers(head, save):
    assert_clean(read_scan(save(data=(head.data * 2 - 100).astype("i2"), scl_slope=0.5, scl_inter=50)), head)


def test_the_extension_may_lie_about_compression(head, save):
    assert_clean(read_scan(save("a.nii.gz").rename(save("b.nii"))), head)


def test_a_fourth_axis_of_length_one_is_dropped(head, save):
    assert_clean(read_scan(save(data=head.data[..., None])), head, "fourth axis")


@pytest.mark.parametrize(
    ("code", "mm", "repair"), [(1, 1000, "from metres"), (3, 0.001, "from micro"), (1, 1, "as mm")]
)
def test_units(head, save, code, mm, repair):
    affine = np.diag([1 / mm] * 3 + [1]) @ head.affine
    assert_clean(read_scan(save(affine=affine, xyzt_units=code + 8)), head, repair)


def test_one_form_is_enough(head, save):
    assert_clean(read_scan(save(sform_code=0, srow_x=[9, 9, 9, 9])), head)
    assert_clean(read_scan(save(qform_code=0, qoffset_x=50)), head)
    assert_clean(read_scan(save(srow_x=[0, 0, 0, 0])), head, "Used the qform")
    assert_clean(read_scan(save(quatern_b=np.nan)), head, "Used the sform")


def test_forms_that_disagree(head, save):
    assert_clean(read_scan(save(qform=moved(head.affine))), head, "Used the sform")
    to_template = moved(head.affine, scale=1.1)
    rows = dict(zip(("srow_x", "srow_y", "srow_z"), to_template, strict=False))
    assert_clean(read_scan(save(**rows)), head, "rescales the head")


def test_non_finite_voxels_become_background(head, save):
    data = np.where(head.inside, head.data, np.nan)
    data[0, 0, :2] = np.inf, -np.inf
    image = read_scan(save(data=data))
    np.testing.assert_array_equal(image.data, head.data * head.inside)
    assert f"{(~head.inside).sum():,} voxels" in image.repairs[0]


@pytest.mark.parametrize(
    "air", [lambda noise: noise - 10, lambda noise: np.where(np.arange(44) < 20, -1000, noise)]
)
def test_negative_noise_and_padding_are_clipped(head, save, air):
    image = read_scan(save(data=np.where(head.inside, head.data, air(head.data)).astype("f4")))
    np.testing.assert_array_equal(image.data[head.inside], head.data[head.inside])
    assert image.data.min() == 0
    assert "negative voxels" in image.repairs[-1]


def test_an_offset_below_zero_is_undone(head, save):
    image = read_scan(save(data=(head.data - head.data.mean()) / head.data.std()))
    np.testing.assert_allclose(image.data * head.data.std(), head.data, atol=15)
    assert "background was negative" in image.repairs[0]


def test_a_brain_standardised_inside_its_mask_is_refused(head, save):
    brain = head.data[head.inside]
    with pytest.raises(ScanError, match="standardised"):
        read_scan(save(data=np.where(head.inside, (head.data - brain.mean()) / brain.std(), 0)))


@pytest.mark.parametrize("read", [read_header, read_scan])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"data": np.eye(64, dtype="f4")}, "2D"),
        ({"data": np.eye(64, dtype="f4")[:, None, :]}, "2D"),
        ({"data": np.ones((20, 20, 20, 2), "f4")}, "4D, with 2 volumes"),
        ({"data": np.ones((20, 20, 20), "c8")}, "complex"),
        ({"data": np.ones((64, 64, 3), "f4")}, "field of view is 256 x 256 x 12 mm"),
        ({"affine": np.diag([0.004, 0.004, 0.004, 1])}, "units"),
        ({"sform_code": 0, "qform_code": 0}, "no orientation"),
        ({"magic": b""}, "no orientation"),
        ({"srow_x": [-4, 0, 0, 96]}, "mirror images"),
        ({"dim": [3, -48, 52, 44, 1, 1, 1, 1]}, "damaged"),
        ({"datatype": 77}, "damaged"),
    ],
)
def test_header_faults_are_refused_by_name(save, read, fault, cause):
    with pytest.raises(ScanError, match=cause):
        read(save(**fault))


def test_an_mgz_with_no_orientation_is_refused(head, tmp_path):
    raw = bytearray(nib.MGHImage(head.data, head.affine).to_bytes())
    raw[28:30] = b"\0\0"  # goodRASFlag
    (tmp_path / "a.mgz").write_bytes(gzip.compress(raw))
    with pytest.raises(ScanError, match="no orientation"):
        read_scan(tmp_path / "a.mgz")


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("a.nii", lambda raw: b"", "empty"),
        ("a.nii", lambda raw: raw[:200], "truncated"),
        ("a.nii", lambda raw: raw[:-1], "truncated"),
        ("a.nii.gz", lambda raw: raw[: len(raw) // 2], "truncated"),
        ("a.nii.gz", lambda raw: raw[:-8] + b"\0\0\0\0" + raw[-4:], "corrupt"),
        ("a.nii.gz", lambda raw: b"<html>Not found</html>", "not a NIfTI"),
        ("a.nii.gz", lambda raw: b"/annex/objects/MD5E-s1--0.nii.gz\n", "datalad get"),
        ("a.nii.gz", lambda raw: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_damaged_files_are_refused_by_name(save, name, damage, cause):
    path = save(name)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ScanError, match=cause):
        read_scan(path)


@pytest.mark.parametrize("value", [0, 7, -7, np.nan])
def test_a_constant_image_is_refused(head, save, value):
    with pytest.raises(ScanError, match="constant"):
        read_scan(save(data=np.full_like(head.data, value)))


def test_an_enormous_header_is_refused_before_memory_is_taken(save):
    path = save(dim=[3, 30000, 30000, 30000, 1, 1, 1, 1])
    tracemalloc.start()
    with pytest.raises(ScanError, match="over the limit of 200,000,000"):
        read_scan(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1e6


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.integers(0, 351), st.integers(0, 255), min_size=1, max_size=12))
@example(changes={111: 85})  # the voxels start beyond any file
def test_any_damage_to_a_header_gives_a_sound_image_or_a_scan_error(save, changes):
    path = save()
    raw = bytearray(path.read_bytes())
    for position, value in changes.items():
        raw[position] = value
    path.write_bytes(raw)
    try:
        image = read_scan(path)
    except ScanError:
        return
    assert image.data.ndim == 3
    assert np.isfinite(image.data).all() and np.isfinite(image.affine).all()


@pytest.fixture
def mp2rage(head):
    """Simulated UNI, in Siemens' range of 0 to 4095, and INV2, from two noisy complex inversions."""
    rng = np.random.default_rng(1)
    signals = (head.data / 1000 - 0.55) * head.inside, 1.0 * head.inside
    inv1, inv2 = (signal + rng.normal(0, 0.02, (*signal.shape, 2)) @ [1, 1j] for signal in signals)
    ratio = (inv1.conj() * inv2).real / (abs(inv1) ** 2 + abs(inv2) ** 2)
    return ((ratio + 0.5) * 4095).astype("f4"), (abs(inv2) * 600).astype("f4")


@pytest.mark.parametrize(
    "names",
    [
        ("sub-1_UNIT1.nii", "sub-1_inv-2_MP2RAGE.nii.gz"),
        ("sub-1_acq-mp2rage_T1w.nii", "sub-1_inv-2_mp2rage.nii"),
        ("p1_UNI_Images.nii", "p1_INV2.nii"),
    ],
)
def test_mp2rage_noise_is_removed_with_inv2(head, save, mp2rage, names):
    paths = [save(name, data) for name, data in zip(names, mp2rage, strict=True)]
    image = read_scan(paths[0])
    np.testing.assert_allclose(image.data[head.inside], mp2rage[0][head.inside], rtol=0.02)
    assert image.data[~head.inside].mean() < 0.05 * image.data[head.inside].mean()
    assert image.repairs == ["Suppressed MP2RAGE background noise with INV2."]
    assert scan_files(paths[0]) == paths


@pytest.mark.parametrize("rescale", [lambda uni: uni, lambda uni: uni / 4095 - 0.5])
def test_mp2rage_noise_without_inv2_is_refused(save, mp2rage, rescale):
    with pytest.raises(ScanError, match=r"MP2RAGE.*inv-2"):
        read_scan(save(data=rescale(mp2rage[0])))


def test_an_inv2_on_another_grid_is_refused(head, save, mp2rage):
    save("sub-1_inv-2_MP2RAGE.nii", mp2rage[1], moved(head.affine))
    with pytest.raises(ScanError, match="another grid"):
        read_scan(save("sub-1_UNIT1.nii", mp2rage[0]))


def test_a_very_noisy_ordinary_scan_is_not_taken_for_mp2rage(head, save):
    noise = np.random.default_rng(2).normal(0, 200, (*head.data.shape, 2)) @ [1, 1j]
    assert read_scan(save(data=abs(head.data + noise).astype("f4"))).repairs == []


def test_real_scans_are_read_as_nibabel_reads_them(real_data):
    paths = [*real_data.glob("hard/*.nii.gz"), *real_data.glob("freesurfer/*/mri/[on][ro]*.mgz")]
    assert len(paths) == 7
    for path in paths:
        image, expected = read_scan(path), nib.squeeze_image(nib.load(path))
        np.testing.assert_allclose(image.affine, expected.affine, atol=1e-4)
        assert abs(image.data - expected.get_fdata(dtype=np.float32).clip(0)).max() < 1e-3


def test_a_scan_job_imports_no_pandas_and_finding_no_numpy(save):
    code = (
        "import sys, pathlib, brainprep.cohort.find as find; path = pathlib.Path(sys.argv[1]);"
        "find.find_scans(path.parent); print('numpy' in sys.modules);"
        "import brainprep.cohort.images as images; images.read_scan(path); print('pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, save()], text=True).split() == ["False"] * 2
