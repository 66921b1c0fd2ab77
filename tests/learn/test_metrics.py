import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from brainprep.learn.evaluation import metrics
from brainprep.learn.evaluation.probes import openbhb_score
from brainprep.learn.evaluation.sites import site_scores
from brainprep.learn.inputs.target import Target
from qc.pages import number


@given(st.integers(0, 999), st.integers(2, 4))
def test_auc_and_balanced_accuracy_are_scikit_learns(seed, classes):
    rng = np.random.default_rng(seed)
    y, counts = (
        np.append(np.arange(classes), rng.integers(classes, size=30)),
        rng.integers(1, 4, (30 + classes, classes)),
    )
    probabilities = counts / counts.sum(1, keepdims=True)
    expected = roc_auc_score(y, probabilities if classes > 2 else probabilities[:, 1], multi_class="ovr")
    assert metrics.auc(y, probabilities) == pytest.approx(expected)
    assert metrics.balanced_accuracy(y, probabilities) == pytest.approx(
        balanced_accuracy_score(y, probabilities.argmax(1))
    )


def test_over_and_under_confidence_do_not_cancel_in_ece():
    probabilities = np.repeat([[0.1, 0.9], [0.4, 0.6]], 10, axis=0)
    y = np.array([1] * 7 + [0] * 3 + [1] * 8 + [0] * 2)
    assert metrics.ece(y, probabilities) == pytest.approx(0.2)


@pytest.mark.parametrize(("variance", "expected"), [(4, 0), (1e-9, 0.5), (1e9, 0.5)])
def test_auce(variance, expected):
    y = np.random.default_rng(0).normal(0, 2, 20_000)
    assert metrics.auce(y, np.tile([0, variance], (len(y), 1))) == pytest.approx(expected, abs=0.01)


def test_a_mixture_adds_disagreement_to_variance():
    assert Target("age").mix([np.array([[10.0, 1]]), np.array([[14.0, 3]])]).tolist() == [[12, 6]]


@pytest.mark.usefixtures("all_resamples")
def test_repeating_a_persons_scans_does_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=100)
    for times in (1, 9):
        scans = values.repeat(times)
        samples = metrics.bootstrap(
            lambda rows, scans=scans: {"mean": scans[rows].mean()}, np.arange(100).repeat(times)
        )
        assert np.ptp(metrics.interval(samples["mean"])) == pytest.approx(3.92 * values.std() / 10, rel=0.1)


def test_the_score_matches_an_entry_of_openbhbs_leaderboard():
    assert openbhb_score(3.564, 0.052) == pytest.approx(1.468, abs=1e-3)


@given(st.integers(0, 999), st.integers(2, 3))
@pytest.mark.usefixtures("all_resamples")
def test_a_sites_auc_pools_its_folds(seed, classes):
    rng, target = np.random.default_rng(seed), Target("group", tuple("abc"[:classes]))
    y, counts = np.arange(18) % classes, rng.integers(1, 4, (18, classes))
    probabilities = counts / counts.sum(1, keepdims=True)
    about = {
        "scan_id": range(18),
        "person": range(18),
        "fold": range(18),
        "seed": 0,
        "true": target.decode(y),
    }
    frame = pd.DataFrame(about | target.to_columns(probabilities))
    found = site_scores(target, frame)
    expected = roc_auc_score(y, probabilities if classes > 2 else probabilities[:, 1], multi_class="ovr")
    assert found["auc"] == pytest.approx(expected) and found["classes"]["a"] == 18 // classes
    assert found["interval"][0] <= expected <= found["interval"][1]
    assert site_scores(target, frame[y == 0])["reason"] == "one class only (a)"


def test_one_class_has_no_balanced_accuracy():
    scores = metrics.classification_scores(np.ones(4), np.tile([0.2, 0.8], (4, 1)), np.zeros(4))
    assert np.isnan(scores["balanced_accuracy"]) and np.isnan(scores["auc"])


def test_numbers_have_three_digits_and_no_exponent():
    values = [6.67e-16, 0.5, -3.0, 9.996, 12345.6, 0.0000123, np.nan]
    assert [number(v) for v in values] == ["0", "0.500", "-3.00", "10.0", "12346", "0.0000123", "n/a"]
