"""The numerical core, against statsmodels, nilearn and the definitions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nilearn.mass_univariate._utils import calculate_tfce
from scipy import ndimage, stats

from brainprep.analysis.stats.enhancement import Neighbours
from brainprep.analysis.stats.linear import LinearModel, reported
from brainprep.analysis.stats.permutation import PermutationTest, blocks_of, corrected_p

SEEDS = st.integers(0, 10**6)


def smooth_map(seed):
    random = np.random.default_rng(seed)
    mask = random.random((9, 8, 7)) < 0.85
    return 8 * ndimage.gaussian_filter(random.normal(size=mask.shape), 1) * mask, mask


@settings(max_examples=8)
@given(SEEDS)
def test_tfce_is_nilearns(seed):
    values, mask = smooth_map(seed)
    theirs = calculate_tfce(values[..., None], ndimage.generate_binary_structure(3, 1))[..., 0]
    np.testing.assert_allclose(Neighbours.of_voxels(mask).tfce(values[mask]), theirs[mask], atol=1e-7)


@given(SEEDS, st.floats(0.2, 2))
def test_extents_are_the_sizes_of_connected_places_of_one_sign(seed, threshold):
    values, mask = smooth_map(seed)
    expected = np.zeros(mask.shape)
    for sign in (1, -1):
        labels, _ = ndimage.label(sign * values >= threshold)
        expected += np.bincount(labels.ravel())[labels] * (labels > 0)
    neighbours = Neighbours.of_voxels(mask)
    np.testing.assert_allclose(neighbours.extents(values[mask], threshold), expected[mask], atol=1e-9)
    numbers = neighbours.clusters(values[mask], threshold)
    np.testing.assert_array_equal(np.bincount(numbers)[numbers] * (numbers > 0), expected[mask])


@given(SEEDS, st.integers(1, 2))
def test_a_permutation_is_freedman_and_lanes_within_groups_and_with_missing_values(seed, parameters):
    random, groups = np.random.default_rng(seed), np.arange(30) % 3
    effect, outcomes = random.normal(size=(30, parameters)), 50 + random.normal(size=(30, 3))
    nuisance = np.column_stack([np.ones(30), groups == 1, random.normal(size=30)])
    outcomes[:5, 2], keys = np.nan, random.random((1, 30))
    found = PermutationTest(effect, nuisance, groups, blocks_of(outcomes), 3).permuted(keys)[0]
    for column, values in enumerate(outcomes.T):
        rows = np.flatnonzero(~np.isnan(values))
        fitted = nuisance[rows] @ np.linalg.lstsq(nuisance[rows], values[rows])[0]
        shuffled = np.empty(len(rows))
        for members in (np.flatnonzero(groups[rows] == group) for group in range(3)):
            shuffled[members[np.argsort(keys[0, rows][members])]] = (values[rows] - fitted)[members]
        expected = LinearModel(effect[rows], nuisance[rows]).fit((fitted + shuffled)[:, None])
        assert found[column] == pytest.approx(expected["statistic"].item(), abs=1e-3)


@pytest.mark.parametrize(("within_site", "low", "high"), [(True, 0, 0.09), (False, 0.5, 1)])
def test_site_effects_give_no_false_positives_when_permutations_stay_within_site(within_site, low, high):
    random, sites, found = np.random.default_rng(0), np.arange(60) % 4, []
    for _ in range(100):
        effect = (sites + random.normal(size=60))[:, None]
        outcomes = random.normal(size=(60, 20)) + random.normal(size=(4, 20))[sites]
        test = PermutationTest(effect, np.ones((60, 1)), sites * within_site, blocks_of(outcomes), 20)
        null = test.null_maxima({"t": np.asarray}, 99, 0)["t"]
        found.append(corrected_p(test.observed()["statistic"].to_numpy(), null).min() <= 0.05)
    assert low <= np.mean(found) <= high


@pytest.mark.parametrize("kind", ["cohen_d", "partial_r", "partial_eta2"])
def test_intervals_hold_the_true_effect_size_95_times_in_100(kind):
    random, count, repeats = np.random.default_rng(0), 90, 1500
    groups = np.arange(count) % (3 if kind == "partial_eta2" else 2)
    effect = pd.get_dummies(groups, drop_first=True).to_numpy(float)
    signal = 0.6 * effect[:, 0]
    truth = {"cohen_d": 0.6, "partial_r": np.sqrt(signal.var() / (1 + signal.var()))}.get(kind)
    fits = LinearModel(effect, np.ones((count, 1))).fit(
        signal[:, None] + random.normal(size=(count, repeats))
    )
    table = reported(fits, effect.shape[1], two_groups=kind == "cohen_d")
    truth = truth or signal.var() / (1 + signal.var())
    covered = ((table[f"{kind}_low"] <= truth) & (truth <= table[f"{kind}_high"])).sum()
    assert abs(covered / repeats - 0.95) < 0.02


def test_a_constant_outcome_has_no_test():
    outcomes = np.column_stack([np.full(20, 0.1), np.zeros(20), stats.norm.rvs(size=20, random_state=0)])
    fits = LinearModel(np.arange(20.0)[:, None], np.ones((20, 1))).fit(outcomes)
    assert fits["p"].isna().tolist() == [True, True, False]
