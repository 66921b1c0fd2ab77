import nibabel as nib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from brainprep.engines.native import files
from brainprep.engines.native.filters import along_axes, dilate, gaussian
from brainprep.engines.native.volume import (
    Volume,
    grid_points,
    resample,
    resample_above,
    resample_aligned,
    respace,
    sample,
    sample_cubic,
)
from featurestore.grids import Grid

seeds = st.integers(0, 10_000)


def oblique_noise(seed, shape=(14, 17, 12)):
    rng = np.random.default_rng(seed)
    axes = Rotation.random(rng=rng).as_matrix() * rng.uniform(0.6, 2.5, 3) * rng.choice([-1, 1], 3)
    return Volume(torch.tensor(rng.random(shape, np.float32)), from_matvec(axes, rng.normal(0, 50, 3)))


@given(seeds)
def test_reading_at_voxel_centres_returns_the_voxels(seed):
    volume = oblique_noise(seed)
    for read in (sample, sample_cubic):
        np.testing.assert_allclose(read(volume, grid_points(volume.grid)), volume.data, atol=2e-4)


@given(seeds)
def test_cubic_reads_agree_with_scipy(seed):
    volume = oblique_noise(seed, (22, 22, 22))
    index = np.random.default_rng(seed).uniform(7, 14, (50, 3))
    ours = sample_cubic(volume, torch.tensor(apply_affine(volume.affine, index)).float())
    np.testing.assert_allclose(
        ours, ndimage.map_coordinates(volume.data.numpy(), index.T, order=3), atol=1e-3
    )


@given(seeds, st.floats(0.5, 3))
def test_the_quick_resampling_agrees_with_the_general_one(seed, spacing):
    volume = oblique_noise(seed)
    grid = respace(volume.grid, spacing)
    quick, general = resample_aligned(volume, grid).data, sample(volume, grid_points(grid), extend=True)
    np.testing.assert_allclose(quick, general, atol=2e-4)


@given(seeds, st.floats(-20, 20))
def test_a_threshold_within_a_box_agrees_with_one_on_the_whole_grid(seed, shift_mm):
    blob = oblique_noise(seed)
    blob.data[:4] = blob.data[:, 11:] = 0
    grid = Grid((30, 30, 30), from_matvec(np.eye(3), apply_affine(blob.affine, [7, 8, 6]) - 15 + shift_mm))
    whole = resample(blob, grid).data
    clear = (whole - 0.5).abs() > 1e-3
    assert torch.equal(resample_above(blob, 0.5, grid).data[clear], whole[clear] > 0.5)


def test_large_images_are_filtered_like_small_ones():
    data = torch.rand(2, 70, 81, 66)
    matrices = [torch.rand(new, old).triu(-9).tril(3) for new, old in ((75, 70), (40, 81), (100, 66))]
    expected = np.einsum("cxyz,ix,jy,kz->cijk", data, *matrices, optimize=True)
    np.testing.assert_allclose(along_axes(data, matrices), expected, rtol=1e-4, atol=1e-4)


def test_shrinking_keeps_a_blob_in_its_place():
    volume = oblique_noise(0, (40, 40, 40))
    volume.data.zero_()[17:22, 18:21, 19:25] = 1
    small = volume.shrink(4.0)
    centres = [apply_affine(v.affine, ndimage.center_of_mass(v.data.numpy())) for v in (volume, small)]
    np.testing.assert_allclose(*centres, atol=0.15)


def test_filters_agree_with_scipy():
    data = oblique_noise(1, (30, 30, 30)).data
    inner = (slice(8, -8),) * 3
    np.testing.assert_allclose(
        gaussian(data, 1.5)[inner], ndimage.gaussian_filter(data.numpy(), 1.5)[inner], atol=1e-4
    )
    assert np.array_equal(dilate(data > 0.99), ndimage.binary_dilation(data > 0.99))


@given(seeds)
def test_labels_return_to_the_file_voxel_for_voxel(tmp_path_factory, seed):
    noise = oblique_noise(seed)
    labels = (noise.data * 200).byte().numpy()
    upright = files.to_ras(labels, noise.affine)
    assert np.linalg.det(upright.affine) > 0
    assert np.array_equal(resample(upright, noise.grid, nearest=True).data, labels)
    path = tmp_path_factory.mktemp("labels") / "labels.nii.gz"
    files.save_on_scan_grid(upright, Grid(labels.shape, noise.affine), path)
    assert np.array_equal(nib.load(path).dataobj, labels)
    assert nib.load(path).affine == pytest.approx(noise.affine, abs=1e-4)
