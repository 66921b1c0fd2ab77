import numpy as np
import pandas as pd
import pytest
from neuroCombat import neuroCombat

from brainprep.learn.inputs.harmonise import fit_site_effects
from featurestore.errors import UsageError

ROWS = np.arange(150)


@pytest.fixture
def cohort():
    """Site is confounded with age, and changes both level and spread."""
    rng = np.random.default_rng(0)
    site = np.repeat([0, 1, 2], [70, 50, 30])
    covariates = pd.DataFrame(
        {"age": rng.uniform(20, 50, 150) + 15 * site, "sex": rng.choice(["F", "M"], 150)}
    )
    shifts = rng.normal(0, 3, (3, 40))
    noise = rng.normal(size=(150, 40)) * rng.uniform(0.5, 2, (3, 40))[site]
    values = covariates[["age"]].to_numpy() * rng.normal(0, 0.2, 40) + shifts[site] + noise
    return values, np.array([*"ABC"])[site], covariates, shifts


def test_combat_has_neurocombats_estimates(cohort):
    values, sites, covariates, _ = cohort
    design = covariates.assign(site=sites, square=covariates["age"] ** 2)
    theirs = neuroCombat(values.T, design, "site", ["sex"], ["age", "square"])["estimates"]
    ours = fit_site_effects(values.__getitem__, ROWS, sites, covariates, combat=True)
    np.testing.assert_allclose(ours.shift, theirs["gamma.star"] * np.sqrt(theirs["var.pooled"].T), atol=1e-3)
    np.testing.assert_allclose(ours.spread**2, theirs["delta.star"], rtol=1e-3)


def test_without_covariates_combat_gives_neurocombats_data(cohort):
    values, sites, covariates, _ = cohort
    theirs = neuroCombat(values.T, pd.DataFrame({"site": sites}), "site")["data"].T
    fit_site_effects(values.__getitem__, ROWS, sites, covariates[[]], combat=True).remove(values, sites)
    np.testing.assert_allclose(values, theirs, atol=1e-3)


def test_linear_finds_the_site_effect_and_not_the_age_effect(cohort):
    values, sites, covariates, shifts = cohort
    found = fit_site_effects(values.__getitem__, ROWS, sites, covariates, combat=False).shift
    blind = fit_site_effects(values.__getitem__, ROWS, sites, covariates[[]], combat=False).shift
    errors = [np.abs(np.diff(shift - shifts, axis=0)).mean() for shift in (found, blind)]
    assert errors[0] < 0.4 < 2 < errors[1]


def test_an_unseen_site_is_unchanged_and_a_site_of_one_scan_is_finite(cohort):
    values, sites, covariates, _ = cohort
    sites[0], harmonised = "D", values.copy()
    fit_site_effects(values.__getitem__, ROWS[:120], sites, covariates, combat=True).remove(harmonised, sites)
    assert np.isfinite(harmonised).all()
    assert ((harmonised == values).all(1) == (sites == "C")).all()


def test_a_covariate_that_is_the_site_is_refused(cohort):
    values, sites, covariates, _ = cohort
    with pytest.raises(UsageError, match="told apart"):
        fit_site_effects(values.__getitem__, ROWS, sites, covariates.assign(ill=sites == "A"), combat=True)
