"""Scores against training scans, members and dropout samples; and the other figures of the thesis."""

import numpy as np
import pandas as pd
import pytest

from brainprep.learn import train
from brainprep.learn.evaluation.comparison import compare
from brainprep.learn.evaluation.probes import probe
from brainprep.learn.evaluation.projection import projection
from brainprep.learn.inputs.study import Study
from brainprep.learn.pretraining import collapse
from brainprep.learn.reports import comparison_page

HOLDOUT = {"scheme": "holdout", "test": 0.3}


@pytest.mark.usefixtures("rendered_figures")
def test_a_comparison_has_each_methods_learning_curve_with_its_spread(table_store, experiment, tmp_path):
    curved = experiment(name="curved", split=HOLDOUT | {"train_sizes": [10]}, seeds=[0, 1])
    scores = [train(table_store, own) for own in (curved, experiment(name="whole", split=HOLDOUT))]
    folders = [table_store / "models" / name for name in ("curved", "whole")]
    comparison_page.write(compare(folders), tmp_path)
    small, large, whole = pd.read_csv(tmp_path / "learning-curves.csv").itertuples()
    runs = map(pd.read_parquet, folders[0].glob("weights/*-n10/predictions.parquet"))
    errors = [(run["predicted"] - run["true"]).abs().mean() for run in runs]
    assert [small.mean, small.sd] == pytest.approx([np.mean(errors), np.std(errors, ddof=1)])
    assert (small.train_size, small.runs, large.train_size) == (10, 2, 100 - scores[0]["internal"]["n"])
    assert whole.mean == pytest.approx(scores[1]["internal"]["mae"]) and np.isnan(whole.sd)
    comparison_page.remove(tmp_path)
    assert not tmp_path.exists()


def test_the_curves_over_members_and_samples_end_at_the_models_own_score(table_store, experiment):
    settings = experiment(
        model="mlp", hidden=8, split=HOLDOUT, members=2, mc_dropout=3, training={"epochs": 2}
    )
    scores = train(table_store, settings)
    runs = map(
        pd.read_parquet, sorted(table_store.glob(f"models/{settings.name}/weights/*/predictions.parquet"))
    )
    alone = [(run["predicted"] - run["true"]).abs().mean() for run in runs]
    assert [point["mae"] for point in scores["by_members"]] == pytest.approx(
        [alone[0], scores["internal"]["mae"]]
    )
    assert scores["by_members"][-1]["auce"] == pytest.approx(scores["internal"]["auce"])
    first, _, last = scores["by_samples"]
    assert (
        last["mae"] == pytest.approx(np.mean(alone)) and first["mae"] != last["mae"] and first["auce"] is None
    )


def test_each_test_has_its_own_importance(table_store, experiment):
    settings = experiment(split=HOLDOUT | {"external_sites": "C"}, explain={"scans": 3})
    train(table_store, settings)
    table = pd.read_parquet(table_store / "models" / settings.name / "importance.parquet")
    internal, external = table["internal_occlusion"], table["external_occlusion"]
    np.testing.assert_allclose(table["occlusion"], (internal + external) / 2)
    assert internal.sum() == pytest.approx(1) and (internal - external).abs().max() > 0.01


def test_alignment_and_uniformity_of_known_points():
    axes = 5 * np.eye(4)
    assert collapse.alignment(axes, axes / 2) == 0 and collapse.alignment(axes, -axes) == pytest.approx(4)
    assert collapse.uniformity(axes) == pytest.approx(-2) and collapse.uniformity(np.ones((3, 2))) == 0


@pytest.mark.parametrize(("years_apart", "low", "high"), [(0, 0.1, 0.55), (100, 0.95, 1)])
def test_age_alone_tells_sites_apart_only_if_their_ages_differ(
    make_table_store, experiment, tmp_path, years_apart, low, high
):
    output = make_table_store(edit=lambda s: s.assign(age=s["age"] + years_apart * s["site"].factorize()[0]))
    study = Study(output, experiment(split=HOLDOUT, inner_folds=2))
    found = probe(study, study.data.read, study.roles(study.runs[0]), tmp_path / "scratch")
    assert low <= found["site_balanced_accuracy_from_age"] <= high


def test_tsne_keeps_a_site_together(table_store, experiment):
    study = Study(table_store, experiment(target="diagnosis", model="logistic", probes=True))
    table = projection(study, study.data.read, study.roles(study.runs[0]))
    points = table[["tsne_first", "tsne_second"]].to_numpy()
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(1)[:, 1]
    assert (table["site"].to_numpy()[nearest] == table["site"]).mean() > 0.9 and table["age"].notna().all()
