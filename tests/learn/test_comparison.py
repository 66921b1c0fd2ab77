import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from brainprep.cli.learn import app
from brainprep.learn import train
from brainprep.learn.evaluation.comparison import compare, wilcoxon
from brainprep.learn.inputs.study import Study

STUDY = """
experiments:
  - {name: probe, init: pre, transfer: linear, split: &split {scheme: holdout, external_sites: C}}
  - {name: pre, objective: y-aware, features: regions, split: *split, training: {epochs: 5}, probes: false}
  - {name: ridge, features: regions, split: *split, seeds: [0, 1], probes: true}
"""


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
    assert "simulated" in page and "differ" not in page.partition("<figure>")[0]
    assert (folder / "figure.png").stat().st_size > 10_000


def test_models_are_scored_on_the_scans_that_they_share_and_tested_in_pairs(table_store, experiment):
    given = {"all": {}, "shuffled": {"shuffle_labels": True}, "two-sites": {"only": {"site": "a,b"}}}
    for name, settings in given.items():
        train(table_store, experiment(name=name, **settings))
    folders = [table_store / "models" / name for name in given]
    best, worse = compare(folders[:2]).scores.itertuples()
    assert np.isnan(best.wilcoxon_p) and worse.wilcoxon_p == 1 / 32 and worse.less_best_low > 0
    compared = compare(folders[::2], "rmse")
    frame = pd.read_parquet(folders[0] / "predictions.parquet").query("site != 'C'")
    assert compared.scores["value"][0] == pytest.approx(np.sqrt(np.mean(frame["gap"] ** 2)))
    assert f"the {len(frame)} scans they share" in " ".join(compared.notes)


def test_the_wilcoxon_test_is_exact_and_one_sided():
    zero = pd.Series(np.zeros(5))
    assert wilcoxon(pd.Series([1, 2, 3, 4, -0.5]), zero) == 2 / 32
    assert wilcoxon(zero, pd.Series([1, 2, 3, 4, 5])) == wilcoxon(zero, zero) == 1


def test_five_folds_share_one_holdout_and_validate_on_everyone_else_once(table_store, experiment):
    study = Study(table_store, experiment(split={"scheme": "holdout-kfold"}))
    roles = np.array([study.roles(run) for run in study.runs])
    held = roles[0] == "internal"
    assert len(roles) == 5 and ((roles == "internal") == held).all() and len(set(study.people[held])) == 14
    assert np.array_equal((roles == "validation").sum(0), ~held)
