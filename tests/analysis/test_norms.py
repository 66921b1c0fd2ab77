import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from brainprep.analysis import fit_norms
from brainprep.analysis.norms import regression
from featurestore.errors import UsageError
from tests.analysis.cohorts import people, write_store

pytestmark = pytest.mark.usefixtures("unrendered_figures")


@pytest.fixture(autouse=True)
def no_page(request, monkeypatch):
    if "brainprep" not in request.fixturenames:
        monkeypatch.setattr("brainprep.analysis.norms.page.write_page", lambda *_: None)


def cohort(count, seed=0, sites=("north", "south", "west"), repeats=4):
    """Simulated scans, their table, and the true z of each value: curved, skewed, and wider with age."""
    scans = people(count, seed, sites).assign(diagnosis="CN")
    truth = np.random.default_rng(seed + 1).normal(size=(count, 3, repeats))
    age, shift = (scans[["age"]].to_numpy() - 20) / 65, scans[["site"]].map(len).to_numpy() - 5
    kinds = {
        "thickness_mm": 2.6 - 0.6 * age**2 + 0.2 * shift + (0.08 + 0.1 * age) * truth[:, 0],
        "ventricle_ml": scans[["tiv"]].to_numpy() / 200 * np.exp(age + 0.45 * truth[:, 1]),
        "skewed_mm": 3 + 0.2 * (scans[["sex"]] == "male").to_numpy() - 0.1 * np.exp(0.4 * truth[:, 2]),
    }
    truth[:, 2] *= -1
    table = pd.DataFrame(
        {f"{n}{name}": v[:, n] for name, v in kinds.items() for n in range(repeats)}, scans.index
    )
    return scans, table, pd.DataFrame(truth.reshape(count, -1), scans.index, table.columns)


def assert_calibrated(z, truth, ages):
    assert z.corrwith(truth).min() > 0.97
    for part in (z[ages < 40], z[ages > 65], z.filter(like="skewed"), z.filter(like="ventricle")):
        assert 0.012 < (part < -1.96).mean(axis=None) < 0.04 and 0.012 < (part > 1.96).mean(axis=None) < 0.04


def test_z_scores_follow_the_truth_at_every_age_and_on_both_sides(tmp_path):
    scans, table, truth = cohort(900)
    result = fit_norms(write_store(tmp_path, scans, table), features="regions")
    z = pd.read_parquet(result.folder / "z.parquet")
    assert_calibrated(z, truth, scans["age"])
    np.testing.assert_allclose(pd.read_parquet(result.folder / "centiles.parquet"), 100 * stats.norm.cdf(z))


def test_a_controls_z_comes_from_a_fit_that_saw_no_scan_of_the_person(tmp_path):
    """If a person's first scan were in the fit that scores the second, moving it would move that score."""
    scans, table, _ = cohort(90, repeats=1)
    scans.loc[scans.index[:2], "age"] = 50.0, 51.0
    scans["person"] = ["twice", "twice", *scans.index[2:]]
    moved = table.copy()
    moved.iloc[0] *= 1.05
    first, second = (
        fit_norms(write_store(tmp_path / name, scans, values), features="regions").z
        for name, values in (("first", table), ("second", moved))
    )
    assert first.iloc[1].equals(second.iloc[1]) and (first.iloc[2:] != second.iloc[2:]).mean(axis=None) > 0.7


def test_saved_norms_are_calibrated_on_a_new_sites_controls_and_hold_no_person(tmp_path):
    scans, table, _ = cohort(900)
    saved = fit_norms(write_store(tmp_path / "reference", scans, table), features="regions").folder
    text = (saved / "model.json").read_text()
    assert "sub-" not in text and len(text) < 15_000

    scans, table, truth = cohort(500, 7, ("a distant site",))
    scans.loc[scans.index[:5], "site"] = "tiny"
    scans.loc[scans.index[5:8], "age"] = 19, 97, np.nan
    result = fit_norms(write_store(tmp_path / "new", scans, table), features="regions", model=saved)
    assert result.z.iloc[:8].isna().all(axis=None)
    reasons = result.scans["reason"].iloc[4:9].tolist()
    assert "fewer than 10 controls" in reasons[0] and "outside the 20 to 85" in reasons[1] == reasons[2]
    assert reasons[3:] == ["no age", ""]
    assert_calibrated(result.z.iloc[8:], truth.iloc[8:], scans["age"].iloc[8:])

    with pytest.raises(UsageError, match="version: 1 -> 2"):
        fit_norms(write_store(tmp_path / "other", scans, table, version=2), features="regions", model=saved)


def test_patients_stand_out_and_are_never_taken_for_controls(tmp_path, brainprep):
    scans, table, _ = cohort(240, repeats=1)
    scans.loc[scans.index[:30], "diagnosis"] = "AD"
    scans["qc_pass"] = scans.index != "sub-0100"
    table.iloc[:30, 0] -= 0.5
    table["same_mm"] = 1.0
    words = ["norms", write_store(tmp_path, scans, table), "--features", "regions", "--name", "n"]
    status, printed = brainprep(*words)
    assert status == 2 and "--controls \"diagnosis == 'CN'\"" in printed
    status, printed = brainprep(*words, "--controls", "diagnosis == 'CN'")
    assert status == 0 and "failed QC" in printed and "have no norms" in printed
    z = pd.read_parquet(tmp_path / "norms/n/z.parquet")
    assert z.iloc[:30, 0].mean() < -3 and abs(z.iloc[30:, 0].mean()) < 0.1 and z.loc["sub-0100"].isna().all()
    assert "For research only" in (tmp_path / "norms/n/report.html").read_text()
    assert brainprep("remove", tmp_path, "sub-0005")[0] == 0
    assert sorted(path.name for path in (tmp_path / "norms/n").iterdir()) == ["analysis.json", "model.json"]


def test_too_few_controls_are_refused(tmp_path):
    scans, table, _ = cohort(36, repeats=1)
    with pytest.raises(UsageError, match="there are 36"):
        fit_norms(write_store(tmp_path, scans, table), features="regions")


@given(st.floats(-0.6, 0.6), st.floats(-0.4, 0.3))
def test_a_known_shape_is_recovered(skew, log_tail):
    z, shape = (
        stats.norm.ppf(np.linspace(0, 1, 2002)[1:-1, None]),
        np.array([[0.1], [-0.1], [skew], [log_tail]]),
    )
    residuals = regression.from_z(z, shape)
    np.testing.assert_allclose(regression.to_z(residuals, shape), z, atol=1e-9)
    np.testing.assert_allclose(
        regression.to_z(residuals, regression.fit_shape(residuals))[40:-40], z[40:-40], atol=0.05
    )
