import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from brainprep.engines.native import interpolate

shapes = st.tuples(*[st.integers(1, 6)] * 3)


@pytest.mark.parametrize(("read", "order"), [(interpolate.nearest, 0), (interpolate.linear, 1)])
@given(shapes, st.booleans(), st.integers(0, 10_000))
def test_values_inside_and_outside_are_scipys(read, order, shape, extend, seed):
    rng = np.random.default_rng(seed)
    channels, voxels = rng.random((2, *shape), np.float32), rng.uniform(-2, 8, (3, 10, 20)).astype(np.float32)
    mode = "nearest" if extend else "grid-constant"
    expected = [ndimage.map_coordinates(channel, voxels, order=order, mode=mode) for channel in channels]
    found = read(torch.tensor(channels), torch.tensor(voxels), extend=extend)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_last_voxels_of_a_large_image_are_told_apart():
    """Their positions in memory lie beyond 2 ** 24, where float32 skips whole numbers."""
    image = torch.zeros(257, 257, 257)
    image[-1, -1, -4:] = torch.tensor([1.0, 2, 3, 4])
    voxels = torch.tensor([[256.0] * 3, [256] * 3, [253.5, 254.5, 255.5]])
    assert interpolate.linear(image, voxels).tolist() == [1.5, 2.5, 3.5]


def test_far_outside_a_cubic_read_is_the_edge():
    image = torch.full((5, 6, 7), 3.0)
    voxels = torch.tensor([[-50.0, 50, 2], [2, 60, -0.7], [-9, 3, 6.9]])
    np.testing.assert_allclose(interpolate.cubic(image, voxels), 3, rtol=1e-5)


def test_no_points_give_no_values_and_an_unknown_point_an_unknown_value():
    image = torch.ones(2, 4, 4, 4)
    assert interpolate.linear(image, torch.zeros(3, 0)).shape == (2, 0)
    assert interpolate.linear(image, torch.full((3, 1), torch.nan), extend=True).isnan().all()
