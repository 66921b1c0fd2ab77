"""Whole experiments, through the Python interface."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import Scorecard
from benchmarks.learn import simulated
from benchmarks.learn_cohorts import PLANTED
from brainprep.learn import Model, collect, predict, run_job, train
from brainprep.learn.errors import NotEnoughDataError
from brainprep.learn.evaluation import comparison
from brainprep.learn.experiment import CNNS, TrainingRun
from brainprep.learn.fitting import fit_run
from brainprep.learn.inputs.study import Study
from brainprep.learn.networks.devices import Machine
from featurestore.errors import BrainprepError, UsageError
from featurestore.manifest import RecipeError
from tests.folders import bytes_in

HOLDOUT = {"scheme": "holdout", "test": 0.3}


def assert_predicts_as_in_training(output, name, columns):
    tested = pd.read_parquet(output / "models" / name / "predictions.parquet").set_index("scan_id")
    again = predict(output / "models" / name, output).loc[tested.index]
    np.testing.assert_allclose(again[columns], tested[columns], rtol=1e-4, atol=1e-5)
    assert not again["id_in_training"].any()


@pytest.mark.parametrize(
    ("model", "target", "harmonise"),
    [
        ("ridge", "age", "combat"),
        ("svm", "age", None),
        ("elastic-net", "age", "linear"),
        ("logistic", "diagnosis", "combat"),
        ("svm", "diagnosis", None),
        ("mlp", "diagnosis", "linear"),
        ("mlp", "site", None),
    ],
)
def test_models_learn_and_load_again(table_store, experiment, model, target, harmonise):
    extra = {"training": {"epochs": 20}} if model == "mlp" else {}
    settings = experiment(model=model, target=target, harmonise=harmonise, split=HOLDOUT, **extra)
    scores = train(table_store, settings)
    own, blind = scores["internal"], scores["baseline"]["internal"]
    if target == "age":
        assert own["intervals"]["mae"][0] < own["mae"] < 0.4 * blind["mae"]
    else:
        assert own["auc"] > 0.85 and blind["auc"] == 0.5
    columns = [f"p_{label}" for label in scores["classes"]] or ["predicted"]
    assert_predicts_as_in_training(table_store, settings.name, columns)


@pytest.mark.parametrize("model", ["ridge", "mlp"])
def test_nothing_of_a_test_scan_reaches_the_fit_and_its_target_is_never_read(
    table_store, experiment, tmp_path, model
):
    extra = {"training": {"epochs": 2}} if model == "mlp" else {}
    study, run = (
        Study(table_store, experiment(model=model, harmonise="combat", **extra)),
        TrainingRun(0, 0, 0, 0),
    )
    test = study.roles(run) == "internal"
    fit_run(study, run, tmp_path / "before")
    study.y[test] += 100
    fit_run(study, run, tmp_path / "targets")
    study.data._values[test] += 100
    fit_run(study, run, tmp_path / "features")
    before, targets = (
        pd.read_parquet(tmp_path / name / "predictions.parquet") for name in ("before", "targets")
    )
    assert before["predicted"].equals(targets["predicted"]) and not before["true"].equals(targets["true"])
    assert (tmp_path / "before/model.npz").read_bytes() == (tmp_path / "features/model.npz").read_bytes()


def test_shuffled_labels_fall_to_chance_under_combat(table_store, experiment):
    scores = train(table_store, experiment(harmonise="combat", shuffle_labels=True))
    assert scores["internal"]["r2"] < 0.05


@pytest.mark.usefixtures("rendered_figures")
def test_separate_jobs_give_the_bytes_of_one_process(make_table_store, experiment):
    settings = experiment(model="mlp", members=2, seeds=[0, 1], split={"folds": 2}, training={"epochs": 2})
    whole, parts = make_table_store(), make_table_store()
    train(whole, settings)
    for job in settings.jobs()[:0:-1]:
        run_job(parts, settings, job)
    with pytest.raises(BrainprepError, match="has not been fitted"):
        collect(parts, settings)
    run_job(parts, settings, settings.jobs()[0])
    scores = collect(parts, settings)
    first, second = bytes_in(whole / "models"), bytes_in(parts / "models")
    assert first.keys() == second.keys()
    timed = {name for name in first if first[name] != second[name]}
    assert all(name.endswith(("history.csv", "report.html", "time-of-each-epoch.svg")) for name in timed)
    assert (
        scores["internal"]["n"] == 100 and scores["internal"]["people"] == 90 and "auce" in scores["internal"]
    )


def test_finished_runs_are_reused_until_the_labels_change(make_table_store, experiment):
    output, settings = make_table_store(), experiment(split=HOLDOUT)
    train(output, settings)
    (weights,) = output.glob("models/*/weights/*/model.npz")
    written, content = weights.stat().st_mtime_ns, weights.read_bytes()
    train(output, settings)
    assert weights.stat().st_mtime_ns == written
    train(make_table_store(output=output, edit=lambda scans: scans.assign(age=scans["age"] + 1)), settings)
    assert weights.read_bytes() != content


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda scans: scans.assign(age=scans["age"].iloc[:5]), "5 people"),
        (lambda scans: scans.assign(age=np.nan), "No scan has a value for 'age'"),
        (lambda scans: scans.assign(age=30.0), "values that differ"),
        (lambda scans: scans.assign(status="failed", qc_pass=False), "No usable scan"),
    ],
)
def test_a_skipped_experiment_leaves_its_reason_and_no_model(make_table_store, experiment, edit, reason):
    output, settings = make_table_store(edit=edit), experiment(split=HOLDOUT, one_job=True)
    with pytest.raises(NotEnoughDataError, match=reason):
        train(output, settings)
    run_job(output, settings, "all")
    assert reason in collect(output, settings)["reason"]
    folder = output / "models" / settings.name
    assert bytes_in(folder).keys() == {"metrics.json", "report.html"}
    with pytest.raises(UsageError, match="skipped"):
        Model(folder)


@pytest.mark.usefixtures("rendered_figures")
def test_external_test_probes_and_learning_curve(table_store, experiment):
    split = HOLDOUT | {"external_sites": "C", "train_sizes": [12]}
    scores = train(table_store, experiment(split=split, probes=True))
    probes = scores["probes"]
    assert list(scores["external"]["by_site"]) == ["C"] and list(scores["internal"]["by_site"]) == ["A", "B"]
    assert probes["site_balanced_accuracy"] > 0.9
    assert probes["openbhb_score"] == probes["age_mae_external"] * probes["site_balanced_accuracy"] ** 0.3
    few, everyone = (point["model"] for point in scores["learning_curve"] if point["split"] == "internal")
    assert few > everyone == scores["internal"]["mae"]
    harmonised = train(table_store, experiment(split=split, probes=True, harmonise="combat", replace=True))
    assert harmonised["probes"]["site_balanced_accuracy"] < 0.7


def test_with_fewer_sites_than_folds_each_site_is_left_out_once(table_store, experiment):
    settings = experiment(split={"scheme": "leave-site-out"})
    assert train(table_store, settings)["external"]["n"] == 100
    splits = pd.read_parquet(table_store / "models" / settings.name / "splits.parquet")
    assert (splits["role"] == "external").groupby(splits["scan_id"]).sum().eq(1).all()


@pytest.mark.usefixtures("rendered_figures")
def test_mc_dropout_learns_its_rates_and_a_gaussian_head_is_calibrated(table_store, experiment):
    settings = experiment(
        model="mlp", gaussian=True, mc_dropout=8, split=HOLDOUT, training={"epochs": 60}, probes=True
    )
    scores = train(table_store, settings)
    assert scores["internal"]["auce"] < 0.15 and scores["probes"]["age_mae_internal"] < 8
    (weights,) = table_store.glob(f"models/{settings.name}/weights/*/model.npz")
    rates = [1 / (1 + np.exp(-value)) for name, value in np.load(weights).items() if name.endswith("logit")]
    assert len(rates) == 3 and max(abs(rate - 0.1) for rate in rates) > 0.005
    assert_predicts_as_in_training(table_store, settings.name, ["predicted", "sd"])


@pytest.mark.usefixtures("rendered_figures")
def test_a_cnn_learns_and_importance_finds_the_planted_region_on_the_left(volume_store, experiment):
    shared = {
        "features": "vbm",
        "split": HOLDOUT,
        "explain": {"atlas": str(volume_store / "atlas.nii.gz"), "scans": 3},
    }
    cnn = experiment(
        model="small-cnn",
        inputs={"scaling": "global", "smooth_mm": 24},
        training={"epochs": 15},
        harmonise="linear",
        **shared,
    )
    folders = [volume_store / "models" / name for name in (cnn.name, "svm")]
    for settings, folder in zip((cnn, experiment(name="svm", model="svm", **shared)), folders, strict=True):
        scores = train(volume_store, settings)
        assert scores["internal"]["mae"] < 0.4 * scores["baseline"]["internal"]["mae"]
        first = pd.read_parquet(folder / "importance.parquet").set_index("region").idxmax()
        assert set(first.drop("gradient") if settings is cnn else first) == {PLANTED}  # too few steps for it
        assert "simulated" in (folder / "report.html").read_text()
        assert_predicts_as_in_training(volume_store, settings.name, ["predicted"])
    assert comparison.agreement(folders).loc[f"{cnn.name} occlusion", "svm occlusion"] > 0.7


@pytest.mark.full
@pytest.mark.parametrize("model", CNNS)
def test_each_cnn_learns_and_importance_finds_the_planted_region(tmp_path, model):
    simulated(card := Scorecard(), tmp_path, (model,))
    gradient = f"simulated, {model}: rank of the planted region among 8, by gradient"
    is_known_to_miss = model == "densenet121" or Machine.find().half  # see docs/validation.md
    assert set(card.missed) <= ({gradient} if is_known_to_miss else set())


def test_a_last_step_that_ruins_the_weights_is_an_error(table_store, experiment):
    training = {"epochs": 1, "batch_size": 1000, "learning_rate": 1e37, "schedule": "constant"}
    with pytest.raises(BrainprepError, match="diverged in epoch 1"):
        train(table_store, experiment(model="mlp", split=HOLDOUT, training=training))


def test_a_model_travels_alone_and_refuses_other_recipes_and_pickles(make_table_store, experiment, tmp_path):
    output = make_table_store()
    train(output, experiment(name="m", split=HOLDOUT))
    folder = shutil.move(output / "models/m", tmp_path / "copy")
    unlabelled = make_table_store(people=20, edit=lambda scans: scans.assign(age=np.nan))
    assert predict(folder, unlabelled)["predicted"].notna().sum() == 30
    with pytest.raises(RecipeError, match="'simulated' -> 'other'"):
        predict(folder, make_table_store(recipe={"engine": "other"}))
    np.savez(next(folder.glob("weights/*/model.npz")), weights=np.array([{}], object))
    with pytest.raises(UsageError, match="cannot be read"):
        predict(folder, output)
    card = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(card | {"version": card["version"] + 1}))
    with pytest.raises(UsageError, match="Upgrade"):
        Model(folder)


def test_a_users_module_trains_and_is_imported_only_when_named(table_store, experiment, tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\ndef Net(shape):\n    return nn.Linear(shape[0], 8)\n"
    )
    module = f"{tmp_path}/net.py:Net"
    settings = experiment(model=module, split=HOLDOUT, training={"epochs": 30, "learning_rate": 0.02})
    assert train(table_store, settings)["internal"]["r2"] > 0.8
    with pytest.raises(UsageError, match="--module"):
        predict(table_store / "models" / settings.name, table_store)
    assert len(predict(table_store / "models" / settings.name, table_store, module=module)) == 100


@pytest.mark.usefixtures("rendered_figures")
def test_labels_stay_text_in_the_report(make_table_store, experiment):
    output = make_table_store(edit=lambda scans: scans.assign(site="<b>$\\x$" + scans["site"]))
    train(output, experiment(name="m", split=HOLDOUT))
    page = (output / "models/m/report.html").read_text()
    assert "&lt;b&gt;$\\x$A" in page and "<b>" not in page


@pytest.mark.parametrize("name", ["y-aware", "mlp", "mlp-linear", "svm-combat"])
def test_a_model_of_format_2_still_gives_its_predictions(table_store, name):
    """These were trained on the simulated `table_store`. They are never to be made again."""
    folder = Path(__file__).parent / "format-2" / name
    then = pd.read_parquet(folder / "predictions.parquet").set_index("scan_id")["predicted"]
    now = predict(folder, table_store)
    np.testing.assert_allclose(now["predicted"][then.index], then, rtol=1e-4)
    assert not now["id_in_training"][then.index].any() and now["id_in_training"].sum() == 100 - len(then)
    assert ("Train it again" in " ".join(now.attrs["notes"])) == name.endswith(("linear", "combat"))
