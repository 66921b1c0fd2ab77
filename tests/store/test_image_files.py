"""Files that ISA-L compresses are, to nibabel, the same as its own."""

import gzip

import nibabel as nib
import numpy as np
import pytest

from featurestore.image_files import gifti_bytes, load_nifti, nifti_gz_bytes, save_nifti
from featurestore.resources import is_same


def mesh(seed):
    rng = np.random.default_rng(seed)
    points = nib.gifti.GiftiDataArray(rng.random((3, 500)).T, "pointset", "float32", meta={"Name": "<Data>x"})
    faces = nib.gifti.GiftiDataArray(rng.integers(500, size=(900, 3))[:, ::-1], "triangle", "int32")
    return nib.GiftiImage(darrays=[points, faces])


def volume(seed):
    return nib.Nifti1Image(np.random.default_rng(seed).random((9, 8, 7), np.float32), np.diag([-2, 1, 3, 1]))


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("dtype", [None, np.uint8])
def test_a_volume_is_as_nibabel_writes_it(tmp_path, name, dtype):
    save_nifti(volume(0), tmp_path / name, dtype)
    volume(0).to_filename(theirs := tmp_path / f"theirs-{name}", dtype=dtype)
    assert nib.load(tmp_path / name).to_bytes() == nib.load(theirs).to_bytes()
    assert np.array_equal(load_nifti(theirs).get_fdata(), nib.load(theirs).get_fdata())


def test_a_mesh_is_as_nibabel_writes_it():
    assert nib.GiftiImage.from_bytes(gifti_bytes(mesh(0))).to_bytes() == mesh(0).to_bytes()


def test_resources_are_compared_by_their_content():
    for seed in (0, 1):
        assert is_same("mesh.gii", mesh(0).to_bytes(), gifti_bytes(mesh(seed))) == (seed == 0)
        zipped = gzip.compress(volume(0).to_bytes())
        assert is_same("mask.nii.gz", zipped, nifti_gz_bytes(volume(seed))) == (seed == 0)
