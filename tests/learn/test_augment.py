import pytest
import torch
from scipy import stats

from brainprep.learn.networks import augment as a

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.fixture
def blob():
    """Eight copies of a round blob in the middle of a box whose sides differ."""
    torch.manual_seed(0)
    x, y, z = torch.meshgrid(*(torch.arange(n) - (n - 1) / 2 for n in (25, 33, 29)), indexing="ij")
    return torch.exp(-(x**2 + y**2 + z**2) / 8).expand(8, 1, -1, -1, -1).clone()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", a.AUGMENTATIONS)
def test_each_draws_anew_for_each_scan_and_spares_its_input(blob, name, device):
    x = (blob + torch.rand(blob.shape[2:])).to(device)
    before, changed = x.clone(), a.augment(x, [name], 3, 1)
    assert changed.shape == x.shape and changed.device == x.device and changed.isfinite().all()
    assert len(changed.flatten(1).unique(dim=0)) >= 4
    assert torch.equal(x, before) and torch.equal(a.augment(x, [name], 3, 0), x)


@pytest.mark.parametrize("name", ["flip", "swap"])
def test_rearranging_keeps_every_value(blob, name):
    x = torch.rand_like(blob)
    assert torch.equal(a.augment(x, [name], 3, 1).flatten(1).sort().values, x.flatten(1).sort().values)


@pytest.mark.parametrize("name", ["blur", "affine", "ghosting", "motion"])
def test_total_signal_is_kept(blob, name):
    torch.testing.assert_close(
        a.AUGMENTATIONS[name](blob, 3).sum((1, 2, 3, 4)), blob.sum((1, 2, 3, 4)), rtol=0.02, atol=0
    )


def test_rotation_is_rigid_in_a_box_that_is_not_a_cube(blob, monkeypatch):
    monkeypatch.setattr(a, "SHIFT_MM", 0)
    assert (a.affine(blob, 3, degrees=90) - blob).abs().max() < 0.1  # the error of interpolating


def test_a_crop_magnifies_by_its_share(blob):
    assert (a.crop(blob, 3).sum() / blob.sum()).item() == pytest.approx(0.7**-3, rel=0.02)


def test_a_spike_changes_few_points_of_k_space(blob):
    changed = torch.fft.fftn((a.spike(blob, 3) - blob)[0, 0]).abs()
    assert a.SPIKES <= (changed > 1e-3 * changed.max()).sum() <= 2 * a.SPIKES


def test_the_bias_field_is_the_exponential_of_a_cubic(blob):
    field = a.bias_field(torch.ones_like(blob), 3).log()[..., ::4]
    assert field.diff(4).abs().max() < 1e-4 < field.diff(3).abs().max()


def test_cutout_blanks_one_box_of_a_quarter_of_each_side_or_a_quarter_of_a_table(blob):
    for scan in a.augment(blob + 1, ["cutout"], 3, 1):
        blank = (scan[0] == 0).nonzero()
        assert (blank.amax(0) - blank.amin(0) + 1).tolist() == [7, 9, 8] and len(blank) == 7 * 9 * 8
    assert a.augment(torch.ones(100, 100), ["cutout"], 1, 1).mean().item() == pytest.approx(0.75, abs=0.02)


def test_views_follow_each_other_and_differ(blob):
    x = blob * torch.arange(1, 9).view(-1, 1, 1, 1, 1)
    first, second = a.augment(x, ["shift"], 3, 1, views=2).chunk(2)
    assert not torch.equal(first, second)
    for view in (first, second):
        assert view.flatten(1).amax(1).tolist() == list(range(1, 9))


def test_noise_follows_each_scans_own_spread(blob):
    x = (blob - 1) * torch.logspace(0, 3, 8).view(-1, 1, 1, 1, 1)
    ratios = (a.augment(x, ["noise"], 3, 1) - x).flatten(1).std(1) / x.flatten(1).std(1)
    assert 0.95 * a.NOISE_SD[0] < ratios.min() < ratios.max() < 1.05 * a.NOISE_SD[1]


@pytest.mark.parametrize("name", ["blur", "crop", "flip"])
def test_the_compiled_steps_equal_torchs(name, monkeypatch):
    x, results = torch.rand(6, 1, 9, 14, 11), []
    for least in (0, 10**9):
        monkeypatch.setattr(a, "_LARGE_VALUES", least)
        torch.manual_seed(0)
        results.append(a.augment(x, [name], 1, 1))
    torch.testing.assert_close(*results)


def test_the_compiled_noise_is_normal_and_white(blob):
    added = (a.augment(blob, ["noise"], 3, 1) - blob).flatten(1)
    added = added / added.std(1, keepdim=True)
    assert stats.kstest(added.flatten(), "norm").pvalue > 0.01
    shifted = torch.cat([added, *(added[:1].roll(lag) for lag in (1, 2, 4))])
    assert (shifted.corrcoef() - torch.eye(11)).abs().max() < 0.03
