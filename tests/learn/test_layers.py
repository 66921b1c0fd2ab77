import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.learn_speed import plain
from brainprep.learn.networks.encoders import ENCODERS, build_encoder
from brainprep.learn.networks.layers import Conv3d, Norm, NormPool, PlainConv2d, PlainConv3d
from brainprep.learn.networks.winograd import convolve
from featurestore.errors import UsageError


def assert_close(ours, stock, tolerance=1e-4):
    for a, b in zip(ours, stock, strict=True):
        assert (a - b).norm() <= tolerance * b.norm()


def with_gradients(function, x, parameters):
    x = x.clone().requires_grad_()
    y = function(x * 1)
    weights = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    return [y.detach().clone(), *torch.autograd.grad(y, [x, *parameters], weights)]


@given(st.tuples(*[st.integers(3, 11)] * 3), st.sampled_from([0, 1]), st.sampled_from([(16, 32), (48, 16)]))
def test_winograd_is_a_convolution_in_value_and_gradient(shape, padding, channels):
    torch.manual_seed(0)
    x, weight = torch.randn(2, channels[0], *shape), torch.randn(*channels[::-1], 3, 3, 3, requires_grad=True)
    assert_close(
        with_gradients(lambda x: convolve(x, weight, padding), x, [weight]),
        with_gradients(lambda x: torch.conv3d(x, weight, padding=padding), x, [weight]),
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: Conv3d(16, 8, 1),
        lambda: Conv3d(16, 8, 1, 2),
        lambda: Conv3d(16, 16, 3, 1, 1),
        lambda: NormPool(16, 3, 2, 1),
        lambda: NormPool(16, 3, 3),
    ],
)
def test_each_layer_equals_the_stock_one(make):
    torch.manual_seed(0)
    ours, x = make(), torch.randn(3, 16, 19, 21, 17) + 1
    torch.nn.init.normal_(ours.weight)  # gains of both signs
    stock = plain(ours)
    assert_close(with_gradients(ours, x, ours.parameters()), with_gradients(stock, x, stock.parameters()))
    assert_close([ours.eval()(x)], [stock.eval()(x)])


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_of_few_voxels_equals_the_stock_one(stride):
    ours, x = Conv3d(128, 8, 3, stride, 1), torch.randn(2, 128, 3, 4, 5)
    stock = plain(ours)
    assert_close(with_gradients(ours, x, ours.parameters()), with_gradients(stock, x, stock.parameters()))


@pytest.mark.parametrize(
    ("layer", "sizes", "grid"),
    [
        (Conv3d, (128, 32, 3, 1, 1), (2, 2, 2)),
        (Conv3d, (32, 64, 3, 2, 1), (5, 1, 5)),
        (Conv3d, (1, 64, 7, 2, 3), (6, 14, 15)),
        (PlainConv3d, (16, 8, 3, 1, 1), (2, 3, 2)),
        (PlainConv2d, (32, 64, 3, 2, 1), (3, 1)),
        (Conv3d, (32, 64, 3, 2, 1), (5, 6, 5)),
    ],
)
def test_mixed_precision_has_the_gradients_of_float32_on_thin_grids(layer, sizes, grid):
    torch.manual_seed(0)
    convolution, x = layer(*sizes), torch.randn(32, sizes[0], *grid)
    mixed = torch.autocast("cpu", torch.bfloat16)(lambda x: convolution(x).float())
    weights = [convolution.weight]
    assert_close(with_gradients(mixed, x, weights), with_gradients(convolution, x, weights), tolerance=0.02)


@pytest.mark.parametrize("model", ["alexnet", "resnet18", "tiny-densenet", "sfcn"])
def test_a_whole_network_equals_the_stock_one(model):
    torch.manual_seed(0)
    ours, x = ENCODERS[model](()), torch.randn(4, 1, 40, 36, 36)
    stock, results = plain(ours), []
    for network in (ours, stock):
        torch.manual_seed(0)
        results.append(with_gradients(network, x, [next(network.parameters())]))
    assert_close(*results, tolerance=3e-2)  # rounding flips a few ReLUs and maxima


@pytest.mark.parametrize(
    ("model", "millions"),
    [("alexnet", 2.55), ("resnet18", 33.2), ("densenet121", 11.2), ("tiny-densenet", 1.46), ("sfcn", 2.95)],
)
def test_sizes(model, millions):
    with torch.device("meta"):
        count = sum(p.numel() for p in ENCODERS[model](()).parameters())
    assert np.isclose(count / 1e6, millions, rtol=0.005)


def test_a_volume_too_small_for_the_network_is_refused():
    with pytest.raises(UsageError, match="voxel_mm"):
        build_encoder("alexnet", (1, 16, 16, 16))


@pytest.mark.parametrize("shape", [(6, 3), (2, 3, 4, 5, 4)])
def test_normalising_by_sums_over_processes_equals_the_stock_layer(shape):
    x, results = torch.randn(shape, dtype=torch.float64, requires_grad=True), []
    for total in (None, lambda alone: alone):
        layer = Norm(3).double()
        layer.total = total
        y = layer(x)
        gradients = torch.autograd.grad(y.exp().sum(), [x, *layer.parameters()])
        results.append([y, *gradients, layer.running_mean, layer.running_var])
    torch.testing.assert_close(*results)
