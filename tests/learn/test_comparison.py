import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from brainprep.cli.learn import app
from brainprep.learn import collect, train
from brainprep.learn.evaluation.comparison import compare
from brainprep.learn.evaluation.metrics import paired_test
from brainprep.learn.inputs.study import Study
from brainprep.learn.reports.wording import ranking_verdict

STUDY = """
experiments:
  - {name: probe, init: pre, transfer: linear, split: &split {scheme: holdout, external_sites: C}}
  - {name: pre, objective: y-aware, features: regions, split: *split, training: {epochs: 5}, probes: false}
  - {name: ridge, features: regions, split: *split, seeds: [0, 1], probes: true}
"""


@pytest.mark.usefixtures("rendered_figures")
def test_one_config_gives_one_table_and_figure(make_table_store, tmp_path):
    output = make_table_store()
    (tmp_path / "study.yaml").write_text(STUDY)
    CliRunner().invoke(
        app, ["compare", str(output), "--config", str(tmp_path / "study.yaml")], catch_exceptions=False
    )
    folder = output / "comparisons/study"
    table = pd.read_csv(folder / "table.csv")
    assert table["name"].tolist() == ["probe", "ridge", "probe", "ridge", "a constant encoder"]
    for row in table[:4].itertuples():
        own = json.loads((output / "models" / row.name / "metrics.json").read_text())[row.test]
        assert [row.value, row.low, row.high] == pytest.approx([own["mae"], *own["intervals"]["mae"]])
    page = (folder / "report.html").read_text()
    assert "simulated" in page and "differ" not in page.partition('<p class="aside">')[0]
    assert (folder / "figure.png").stat().st_size > 10_000


@pytest.mark.usefixtures("all_resamples")
def test_models_are_scored_on_the_scans_that_they_share_and_tested_in_pairs(table_store, experiment):
    cases = {"all": {}, "shuffled": {"shuffle_labels": True}, "two-sites": {"only": {"site": "a,b"}}}
    for name, changes in cases.items():
        train(table_store, experiment(name=name, **changes))
    folders = [table_store / "models" / name for name in cases]
    best, worse = compare(folders[:2]).scores.itertuples()
    assert (
        np.isnan(best.p)
        and worse.p == 2 / 1001
        and worse.remarks == "shuffled labels"
        and worse.less_best_low > 0
    )
    compared = compare(folders[::2], "rmse")
    frame = pd.read_parquet(folders[0] / "predictions.parquet").query("site != 'C'")
    assert compared.scores["value"][0] == pytest.approx(np.sqrt(np.mean(frame["gap"] ** 2)))
    assert f"the {len(frame)} scans they share" in " ".join(compared.notes)


def test_repeating_a_run_under_more_seeds_adds_no_evidence(table_store, experiment):
    def compared(seeds):
        for name, alpha in {"weak": 1, "strong": 3}.items():
            changes = {"split": {"scheme": "holdout"}, "grid": {"alpha": alpha}, "seeds": seeds}
            train(table_store, experiment(name=name, **changes))
        return compare([table_store / "models/weak", table_store / "models/strong"]).scores.dropna(subset="p")

    once, often = compared([0]), compared(list(range(8)))
    columns = ["p", "less_best_low", "less_best_high"]
    np.testing.assert_allclose(often[columns], once[columns])
    assert often["runs"].item() == 8


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(40, 1000), st.integers(0, 30), st.sampled_from([-1, 0, 1]))
def test_p_is_under_five_percent_exactly_when_the_interval_excludes_zero(count, beyond, other):
    for sign in (1, -1):
        low, high, p = paired_test(sign * pd.Series([other] * beyond + list(range(1, count - beyond + 1))))
        assert (p < 0.05) == (low > 0 or high < 0)


def test_only_what_can_be_paired_is_ranked_and_a_skipped_model_stops_nothing(make_table_store, experiment):
    output, shared = make_table_store(), {"split": {"folds": 2}}
    other = make_table_store(edit=lambda scans: scans.assign(age=scans["age"].to_numpy()[::-1]))
    train(output, experiment(name="a", only={"site": "A"}, **shared))
    train(output, experiment(name="a-svm", only={"site": "A"}, model="svm", **shared))
    train(output, experiment(name="b", only={"site": "B"}, **shared))
    train(other, experiment(name="same-ids", **shared))
    collect(output, experiment(name="skipped", target="height"))
    folders = [*sorted(output.glob("models/*")), other / "models/same-ids"]
    compared = compare(folders)
    assert compared.scores["ranking"].tolist() == [1, 1, 2, 3] and "was skipped" in compared.notes[0]
    assert compared.scores["rank"].notna().tolist() == [True, True, False, False]
    first, alone, _ = (ranking_verdict(rows) for _, rows in compared.scores.groupby("ranking"))
    assert "lowest mean absolute error" in first and "years" in first and "no other model" in alone
    said = CliRunner().invoke(app, ["compare", *map(str, folders[:-1])], catch_exceptions=False).output
    (page,) = output.glob("comparisons/*/report.html")
    assert str(page) in said and "only site B" in page.read_text() and str(output) not in page.read_text()


def test_five_folds_share_one_holdout_and_validate_on_everyone_else_once(table_store, experiment):
    study = Study(table_store, experiment(split={"scheme": "holdout-kfold"}))
    roles = np.array([study.roles(run) for run in study.runs])
    held = roles[0] == "internal"
    assert len(roles) == 5 and ((roles == "internal") == held).all() and len(set(study.people[held])) == 14
    assert np.array_equal((roles == "validation").sum(0), ~held)
