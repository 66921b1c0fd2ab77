from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qc import correlation
from qc.correlation import mean_fisher_z, similar_pairs
from qc.vectors import pack

RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=3000) * RNG.uniform(0.3, 2, (30, 1)) + RNG.normal(size=(30, 3000)) + 5
VECTORS = np.stack([pack(row) for row in VALUES])
KEYS = np.array([f"scan {number}" for number in range(30)])
EVERY = np.ones(30, bool)


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with mock.patch.object(correlation, "BLOCK", 7):
        yield


def test_mean_z_is_that_of_corrcoef_without_the_self_term():
    reference = np.arange(30) % 3 > 0
    r = np.corrcoef(VALUES)
    expected = [np.arctanh(r[i, reference & (np.arange(30) != i)]).mean() for i in range(30)]
    np.testing.assert_allclose(mean_fisher_z(VECTORS, KEYS, reference), expected, atol=5e-4)


def test_a_scan_with_no_others_has_no_correlation():
    assert np.isnan(mean_fisher_z(VECTORS[:1], KEYS[:1], EVERY[:1])).all()


def test_similar_pairs_are_those_of_corrcoef():
    expected = np.argwhere(np.triu(np.corrcoef(VECTORS), 1) > 0.7).tolist()
    assert 10 < len(expected) < 400
    assert [[i, j] for i, j, _ in similar_pairs(VECTORS, KEYS, 0.7)] == expected


@given(st.lists(st.dictionaries(st.integers(0, 29), st.booleans()), min_size=2, max_size=4), st.booleans())
def test_the_cache_never_changes_a_bit(cohorts, growing):
    members = {}
    with TemporaryDirectory() as folder:
        for cohort in cohorts:
            members = cohort | members | cohort if growing else cohort
            rows, reference = list(members), np.array(list(members.values()), bool)
            given = VECTORS[rows], KEYS[rows]
            cached = mean_fisher_z(*given, reference, Path(folder, "z.npz"))
            np.testing.assert_array_equal(cached, mean_fisher_z(*given, reference))
            assert similar_pairs(*given, 0.6, Path(folder, "pairs.npz")) == similar_pairs(*given, 0.6)


@pytest.mark.parametrize(("compare", "extra"), [(mean_fisher_z, EVERY), (similar_pairs, 0.6)])
def test_one_more_scan_costs_one_row_of_pairs(tmp_path, monkeypatch, compare, extra):
    compare(VECTORS[1:], KEYS[1:], extra[1:] if extra is EVERY else extra, tmp_path / "cache.npz")
    sizes, blocks = [], correlation._correlations

    def counting(*arguments):
        for block in blocks(*arguments):
            sizes.append(block[2].size)
            yield block

    monkeypatch.setattr(correlation, "_correlations", counting)
    compare(VECTORS, KEYS, extra, tmp_path / "cache.npz")
    assert 29 <= sum(sizes) <= 2 * 30
