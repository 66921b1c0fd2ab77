"""Yearly change in the store, and its test, on simulated series."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

from brainprep.analysis import fit_stats, write_table
from brainprep.cohort.participants import read_participants
from featurestore import Feature, Store
from featurestore.change import BY_AGE, BY_DATE, BY_WHOLE_YEARS, DAYS, visit_times
from featurestore.errors import UsageError
from featurestore.grids import Grid
from featurestore.schema import longitudinal
from tests.analysis.cohorts import people, write_store

pytestmark = pytest.mark.usefixtures("unrendered_figures")

LABELS = ("screening", "m12", "final")  # their spelling has the reverse order


def visits_of(count, *, regular=False):
    random, first = np.random.default_rng(2), people(count, sites=("north",))
    waves = [
        first.assign(
            participant_id=first.index,
            session=label,
            years=wave * (1 if regular else random.uniform(0.8, 1.2, count)),
            tiv_long=first["tiv"],
            tiv=first["tiv"] * random.normal(1, 0.02, count),
            template_vbm_long=first.index,
        ).set_axis(first.index + f"_ses-{label}")
        for wave, label in enumerate(LABELS)
    ]
    scans = pd.concat(waves).sort_index()
    return scans.assign(age=scans["age"] + scans["years"], **{DAYS: scans["years"] * 365.25})


def store_of(folder, scans, table):
    feature = longitudinal(Feature.table("regions", list(table), ["ml"] * table.shape[1]), "vbm")
    return write_store(folder, scans, feature=feature, values=table.to_numpy())


def volumes(scans, noise=0.02, columns=1):
    """The first column falls by 0.04 ml a year, and by 0.08 in AD. All differ by group at the first visit."""
    random, is_ill = np.random.default_rng(3), scans["diagnosis"] == "AD"
    person = pd.factorize(scans["participant_id"])[0]
    level = 4 - 0.5 * is_ill.to_numpy()[:, None] + random.normal(0, 0.3, (len(scans), columns))[person]
    rate = np.full((len(scans), columns), -0.04) + noise * random.normal(size=(len(scans), columns))[person]
    rate[:, 0] -= 0.04 * is_ill
    values = level + rate * scans[["years"]].to_numpy() + noise * random.normal(size=rate.shape)
    return pd.DataFrame(values, scans.index).add_prefix("r")


@pytest.mark.parametrize(
    ("columns", "years", "clock"),
    [
        ({"session": ["d0730", "dm0365"], "age": [70, 70]}, [3, 0], BY_DATE),
        ({"session": ["20200301", "20190301"]}, [1, 0], BY_DATE),
        ({"session": ["a", "b"], DAYS: [730, 0], "age": [70, 71]}, [2, 0], BY_DATE),
        ({"session": ["a", "b"], DAYS: [730, None], "age": [71.5, 70]}, [1.5, 0], BY_AGE),
        ({"session": ["a", "b", "c"], DAYS: [0, 365, 0], "age": [70, 71, 72]}, [0, 1, 2], BY_WHOLE_YEARS),
    ],
)
def test_time_comes_from_dates_or_else_ages(columns, years, clock):
    times = visit_times(pd.DataFrame(columns).assign(participant_id="sub-1"))
    assert times["years"].tolist() == pytest.approx(years, abs=0.01)
    assert set(times["clock"]) == {clock}


@pytest.mark.parametrize("sessions", [["1", "2"], ["m00", "m12"], ["d1", "d2"], [None, None]])
def test_a_label_tells_no_time(sessions):
    scans = pd.DataFrame({"participant_id": "sub-1", "session": sessions, "age": 70.5})
    assert visit_times(scans).isna().all(axis=None)


@pytest.mark.parametrize(
    ("late", "early"),
    [("2021-03-14", "2020-03-14T09:30:00"), ("14.03.2021", "14/3/2020"), ("14 Mar 2021", "20200314")],
)
def test_scan_dates_leave_only_the_days_between_them(tmp_path, late, early):
    path = tmp_path / "visits.csv"
    path.write_text(f"participant_id;session;Scan Date\n1;a;{late}\n1;b;{early}\n2;a;{early}\n")
    rows = read_participants(path, lambda _problem: None)
    assert rows[DAYS].tolist() == pytest.approx([365, 0, np.nan], nan_ok=True)
    assert "2020" not in rows.to_csv()


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.floats(-0.2, 0.2), st.integers(0, 8))
def test_the_store_gives_the_true_rate_whatever_value_is_missing(tmp_path_factory, rate, missing):
    scans = visits_of(3)
    table = (4 + rate * scans[["years"]]).set_axis(["r0"], axis="columns")
    table.iloc[missing] = np.nan
    store = Store(store_of(tmp_path_factory.mktemp("store"), scans, table))
    assert store.change("regions_long", percent=False)["r0"].tolist() == pytest.approx([rate] * 3, abs=1e-9)
    means = table["r0"].groupby(scans["participant_id"]).mean()
    assert store.change("regions_long")["r0"].tolist() == pytest.approx(list(100 * rate / means), abs=1e-7)
    assert store.visits("regions_long").index[:3].tolist() == [f"sub-0000_ses-{name}" for name in LABELS]


def test_a_person_has_one_tiv_and_other_templates_are_not_joined(tmp_path):
    scans = visits_of(2)
    table = pd.DataFrame({"r0": 4.0}, scans.index)
    scans.loc["sub-0001_ses-final", "template_vbm_long"], table.loc["sub-0001_ses-final"] = "a stranger", 9
    store = Store(store_of(tmp_path, scans, table))
    np.testing.assert_allclose(store.table("regions_long")["r0"], table["r0"] * 1500 / scans["tiv_long"])
    np.testing.assert_allclose(store.change("regions_long"), 0, atol=1e-9)
    assert write_table(tmp_path, tmp_path / "wide.csv").columns[-1] == "r0_long"


def test_the_test_of_change_equals_statsmodels(tmp_path):
    scans = visits_of(40)
    table = volumes(scans)
    options = {"features": "regions_long", "formula": "diagnosis + age", "test": "diagnosis", "change": True}
    found = fit_stats(store_of(tmp_path, scans, table), **options, permutations=0).results.iloc[0]

    data = scans.assign(volume=table["r0"] * 1500 / scans["tiv_long"])
    slopes = data.groupby("participant_id").apply(lambda own: np.polyfit(own["years"], own["volume"], 1)[0])
    first = data[data["years"] == 0].set_index("participant_id").assign(slope=slopes)
    fit, term = smf.ols("slope ~ diagnosis + age", first).fit(), "diagnosis[T.CN]"
    assert (found["n"], found["unit"]) == (40, "ml a year")
    expected = [fit.params[term], fit.tvalues[term], fit.pvalues[term]]
    assert found[["effect", "t", "p"]].tolist() == pytest.approx(expected)


def test_with_regular_visits_it_equals_a_mixed_model_and_groups_that_only_differ_do_not_count(tmp_path):
    scans = visits_of(40, regular=True)
    table = volumes(scans, columns=401)
    options = {"features": "regions_long", "formula": "diagnosis", "test": "diagnosis", "tiv": "raw"}
    results = fit_stats(store_of(tmp_path, scans, table), **options, change=True, permutations=200).results
    mixed = smf.mixedlm(
        "r0 ~ diagnosis * years", scans.join(table), groups="participant_id", re_formula="years"
    )
    fit, term = mixed.fit(method="powell"), "diagnosis[T.CN]:years"
    assert results.loc[0, ["effect", "t"]].tolist() == pytest.approx(
        [fit.params[term], fit.tvalues[term]], 0.02
    )
    assert 0.025 < (results["p"][1:] < 0.05).mean() < 0.08
    assert results.query("p_fwe < 0.05")["feature"].tolist() == ["r0"]


def test_who_is_left_out_is_counted(tmp_path):
    scans = visits_of(12)
    scans.loc[scans["participant_id"] == "sub-0000", DAYS] /= 100
    scans.loc[["sub-0001_ses-m12", "sub-0001_ses-final"], "qc_pass"] = False
    scans.loc["sub-0002_ses-final", "site"] = "south"
    output = store_of(tmp_path, scans.assign(qc_pass=scans["qc_pass"].isna()), volumes(scans))
    options = {
        "features": "regions_long",
        "formula": "age",
        "test": "age",
        "permutations": 0,
        "percent": True,
    }
    result = fit_stats(output, **options, change=True)
    assert result.counts.loc["all"].to_dict() == {
        "used": 10,
        "a later visit, used for the slope": 20,
        "followed for under 0.25 years": 3,
        "failed QC, or lacks the feature": 2,
        "no other visit at a known time": 1,
    }
    assert result.results["unit"].tolist() == ["% a year"]
    assert any("1 people changed scanner" in note for note in result.notes)
    with pytest.raises(UsageError, match="per cent"):
        fit_stats(output, **options)


def test_a_map_of_change_equals_the_table_of_its_voxels(tmp_path):
    scans = visits_of(14)
    table = volumes(scans, columns=27)
    feature = longitudinal(Feature.volume("maps", Grid((3, 3, 3), np.eye(4)), "GM", "ml/ml"), "vbm")
    values, mask = table.to_numpy().reshape(-1, 1, 3, 3, 3), {"mask": np.ones((3, 3, 3), bool)}
    write_store(tmp_path / "maps", scans, feature=feature, values=values, resources=mask)
    options = {"formula": "diagnosis", "test": "diagnosis", "permutations": 0, "change": True}
    maps = fit_stats(tmp_path / "maps", features="maps_long", fwhm=0, **options).inference.maps
    columns = fit_stats(
        store_of(tmp_path / "table", scans, table), features="regions_long", **options
    ).results
    np.testing.assert_allclose(maps["t"][0], columns["t"], atol=1e-2)
