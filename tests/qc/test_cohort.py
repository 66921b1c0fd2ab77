import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from qc.cohort import assess_cohort
from qc.config import QCConfig
from qc.measure import measure_scan
from qc.rules import METRICS
from tests.qc import phantom
from tests.qc.phantom import scans_table

SOUND = [f"sub-{person}" for person in range(1, 9)]


def judge(scans, config=None, ratings=None, **metrics):
    return assess_cohort(
        scans, engine_metrics=pd.DataFrame(metrics, scans.index), config=config, ratings=ratings
    )


def test_every_threshold_belongs_to_a_metric_that_can_be_blamed():
    assert all(METRICS[name[4:]].problem for name in QCConfig.model_fields)


def test_a_misspelt_threshold_is_refused():
    with pytest.raises(ValidationError, match="max_nrc"):
        QCConfig(max_nrc=3)


def test_the_defaults_are_the_thesis_s_and_are_strict():
    scans = scans_table(list("abcd"), status_surface="ok")
    result = judge(scans, ncr=[3.99, 4, 2, 2], iqr=[3.99, 2, 4, 2], euler=[-216, 0, 0, -217])
    assert result.decisions.pivot(index="scan_id", columns="stream", values="rule").to_numpy().tolist() == [
        ["all_passed", "all_passed", "all_passed"],
        ["max_ncr", "max_ncr", "max_ncr"],
        ["all_passed", "max_iqr", "max_iqr"],
        ["all_passed", "min_euler", "all_passed"],
    ]
    assert result.scans["qc_pass"].tolist() == [True, False, False, False]
    assert QCConfig().min_quasiraw_corr == 0.5


def test_a_decision_holds_its_value_and_threshold():
    result = judge(scans_table(["a"]), QCConfig(max_ncr=3), ncr=[3.5])
    assert result.decisions.loc[0, ["passed", "value", "threshold"]].tolist() == [False, 3.5, 3]
    assert "ncr is 3.5, and must be below 3" in result.scans.loc["a", "reason"]
    assert judge(scans_table(["a"]), QCConfig(max_ncr=None), ncr=[9]).scans["qc_pass"].all()


@pytest.mark.parametrize(
    ("volumes", "metrics", "rule"),
    [
        ({"tiv": 3000.0}, {}, "max_tiv"),
        ({"gmv": 200.0}, {}, "min_gm_fraction"),
        ({"wmv": 1000.0}, {}, "max_wm_fraction"),
        ({}, {"folded_fraction": [0.02]}, "max_folded_fraction"),
    ],
)
def test_implausible_volumes_and_folds_exclude_vbm_alone(volumes, metrics, rule):
    assert judge(scans_table(["a"], **volumes), **metrics).decisions["rule"].tolist() == ["all_passed", rule]


def test_a_skipped_stream_does_not_count_but_a_failed_one_does():
    scans = scans_table(
        list("abc"),
        status_quasiraw=["ok", "ok", "skipped"],
        status_vbm=["skipped", "failed", "skipped"],
        reason_vbm=["Too coarse.", "Out of memory.", None],
    )
    result = judge(scans).scans
    assert result["qc_pass"].tolist() == [True, False, False]
    assert result["qc_pass_vbm"].isna().tolist() == [True, False, True]
    assert result["reason"].tolist() == ["", "Out of memory.", "The quasiraw stream was skipped."]


def test_a_rating_wins_but_cannot_pass_what_has_no_output(tmp_path):
    (tmp_path / "ratings.csv").write_text("scan_id,rating,note\na,pass,\nb,fail,rings\nc,pass,\n")
    scans = scans_table(list("abc"), status_vbm=["ok", "ok", "failed"])
    result = judge(scans, ratings=tmp_path / "ratings.csv", ncr=[5, 2, 2])
    assert result.scans["qc_pass"].tolist() == [True, False, False]
    assert result.scans["reason"].tolist()[:2] == ["", "Rated as bad: rings"]
    assert result.decisions.loc[0, ["rule", "automatic", "value"]].tolist() == ["rating", "max_ncr", 5]


def test_outliers_are_judged_within_their_own_site():
    ncr = np.r_[np.linspace(1, 1.3, 12), 3.2, np.linspace(3, 3.4, 12), 1, 3.2]
    scans = scans_table([f"s{n:02}" for n in range(27)], site=["A"] * 13 + ["B"] * 12 + ["small"] * 2)
    result = judge(scans, ncr=ncr)
    assert result.scans.index[~result.scans["qc_pass"]].tolist() == ["s12"]
    assert result.metrics["site_outlier"].isna().sum() == 2


def test_the_best_run_passed_and_has_the_lowest_iqr():
    scans = scans_table(list("abcde"), participant_id=list("ppppq"), session=["1", "1", "1", "2", None])
    result = judge(scans, iqr=[3, 2.5, 2, 5, 3], ncr=[2, 2, 6, 2, 2])
    assert result.scans["best_run"].tolist() == [False, True, False, True, True]


def test_only_the_noisy_phantom_is_excluded_and_repeats_are_one_person(measured):
    result = assess_cohort(scans_table(list(measured)), folders=measured).scans
    assert result.index[~result["qc_pass"]].tolist() == ["sub-noisy"]
    renamed = result["person"][result["person"] != result.index]
    assert renamed.to_dict() == {"sub-copy": "sub-1", "sub-rescan": "sub-2"}
    assert result["duplicate_of"].dropna().to_dict() == {"sub-1": "sub-copy", "sub-copy": "sub-1"}
    assert result.loc["sub-2", "same_person_as"] == "sub-rescan"


def test_a_person_gathers_all_the_scans_of_both_ids(measured):
    scans = scans_table(["sub-1", "sub-3", "sub-copy", "sub-4"], participant_id=list("bbac"))
    assert assess_cohort(scans, folders=measured).scans["person"].tolist() == list("aaac")


@pytest.mark.parametrize(("scan_id", "passed"), [("sub-1", True), ("sub-noisy", False)])
def test_a_cohort_of_one(measured, scan_id, passed):
    result = assess_cohort(scans_table([scan_id]), folders=measured)
    assert result.scans["qc_pass"].tolist() == [passed]
    assert "quasiraw_corr" not in result.metrics


def test_bad_scans_leave_the_metrics_of_good_ones_alone(measured, tmp_path):
    measure_scan(phantom.results(phantom.head(levels=(70, 50, 100))), tmp_path)
    bad = {f"bad-{number}": tmp_path for number in range(8)}
    alone = assess_cohort(scans_table(SOUND), folders=measured)
    mixed = assess_cohort(scans_table([*SOUND, *bad]), folders=measured | bad)
    assert mixed.scans["qc_pass"].tolist() == [True] * 8 + [False] * 8
    pd.testing.assert_frame_equal(mixed.metrics.loc[SOUND], alone.metrics, check_like=True)
    assert (mixed.metrics.loc[list(bad), "quasiraw_corr"] < 0).all()


def test_the_engine_s_metric_wins_where_it_has_one(measured):
    scans = scans_table(["sub-1", "sub-2"])
    ours = assess_cohort(scans, folders=measured).metrics["ncr"]
    both = assess_cohort(scans, folders=measured, engine_metrics=pd.DataFrame({"ncr": [4.5]}, ["sub-2"]))
    assert both.metrics["ncr"].tolist() == [ours["sub-1"], 4.5]


def test_a_scan_that_was_never_measured_does_not_pass(tmp_path):
    result = assess_cohort(scans_table(["a"]), folders={"a": tmp_path})
    assert set(result.decisions["rule"]) == {"unmeasured"}
    assert not result.scans["qc_pass"].any()
