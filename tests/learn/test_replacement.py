"""Training never loses finished work, and a model's folder can be shared."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from brainprep.cli.learn import app
from brainprep.learn import DEFAULT_EXPERIMENTS, Experiment, collect, embed, predict, run_job, train
from brainprep.learn.declared import declared
from brainprep.learn.errors import ModelExistsError
from brainprep.learn.layout import ModelFolder
from featurestore.errors import UsageError
from tests.folders import bytes_in

RELEASED = Path(__file__).parent / "format-2"
HOLDOUT = {"scheme": "holdout", "test": 0.3}
NETWORK = {"model": "mlp", "hidden": [8], "training": {"epochs": 5, "precision": "float32"}}


def call(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def mlp(**changes):
    """The experiment of the released model `mlp`."""
    return Experiment(**{"name": "mlp", "features": "regions", "split": HOLDOUT} | NETWORK | changes)


def in_the_workflow(output, experiment):
    for job in experiment.jobs():
        run_job(output, experiment, job)
    return collect(output, experiment)


def older(scans):
    return scans.assign(age=scans["age"] + 1)


@pytest.fixture
def output(make_table_store):
    """A store with a finished network."""
    output = make_table_store()
    shutil.copytree(RELEASED / "mlp", output / "models/mlp")
    return output


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"split": {"scheme": "leave-site-out"}}, "split.scheme: 'holdout' -> 'leave-site-out'"),
        ({"training": NETWORK["training"] | {"epochs": 6}}, "cosine schedule cannot be continued"),
        ({"harmonise": "combat", "only": {"site": "A"}, "replace": True}, "two or more sites"),
        ({"init": "mlp", "replace": True}, "the model that it needs"),
        ({"target": "height", "replace": True}, "No scan has a value"),
    ],
)
def test_a_refused_training_changes_nothing(output, changes, message):
    before = bytes_in(output / "models")
    with pytest.raises(UsageError, match=message):
        train(output, mlp(**changes))
    assert bytes_in(output / "models") == before


def test_a_refused_first_training_leaves_no_folder(output):
    with pytest.raises(UsageError, match="two or more sites"):
        train(output, mlp(name="new", harmonise="combat", only={"site": "A"}))
    assert not (output / "models/new").exists()


def test_a_released_network_is_reused_and_other_seeds_and_members_delete_none(output):
    weights = output / "models/mlp/weights"
    first = bytes_in(weights)
    assert train(output, mlp())["internal"]["mae"] == pytest.approx(12.279637)
    train(output, mlp(seeds=[1], members=2))
    three = bytes_in(weights)
    train(output, mlp(seeds=[1]))
    assert bytes_in(weights) == three and first.items() <= three.items() and len(list(weights.iterdir())) == 3


@pytest.mark.parametrize(
    ("edit", "reason"),
    [(older, "have changed"), (lambda scans: scans.assign(age=np.nan), "No scan has a value")],
)
def test_the_workflow_keeps_a_network_when_the_store_changes(output, make_table_store, edit, reason):
    before = bytes_in(output / "models")
    make_table_store(output=output, edit=edit)
    assert reason in in_the_workflow(output, mlp())["kept"]
    assert reason in ModelFolder.of(output, "mlp").kept.read_text()
    with pytest.raises(UsageError, match=reason):
        train(output, mlp())
    assert bytes_in(output / "models") == before


def test_a_quick_model_follows_the_store_but_outlives_its_labels(output, make_table_store):
    ridge, folder = Experiment(name="ridge", features="regions", split=HOLDOUT), output / "models/ridge"
    in_the_workflow(output, ridge)
    first = bytes_in(folder)
    make_table_store(output=output, edit=lambda scans: scans.assign(age=np.nan))
    assert in_the_workflow(output, ridge)["status"] == "ok" and bytes_in(folder) == first
    make_table_store(output=output, edit=older)
    assert "kept" not in in_the_workflow(output, ridge) and not ModelFolder(folder).kept.exists()
    assert bytes_in(folder).keys() == first.keys() and bytes_in(folder) != first
    assert all(default.is_quick for default in DEFAULT_EXPERIMENTS) and not mlp(one_job=True).is_quick


def test_a_replacement_is_built_beside_and_keeps_the_users_files(output):
    folder, new = output / "models/mlp", mlp(split={"folds": 2}, replace=True)
    (folder / "notes.txt").write_text("mine")
    before, predicted = bytes_in(folder), predict(folder, output)
    for job in new.jobs():
        run_job(output, new, job)
    assert before.items() <= bytes_in(folder).items() and predict(folder, output).equals(predicted)
    with pytest.raises(ModelExistsError, match="unfinished training"):
        train(output, mlp())
    assert collect(output, new)["internal"]["n"] == 100
    assert (folder / "notes.txt").exists() and not (folder / "next").exists()
    assert not predict(folder, output).equals(predicted)


def test_a_swap_that_is_cut_short_is_finished_without_fitting_again(output, monkeypatch):
    new, replace = mlp(split={"folds": 2}, replace=True), Path.replace

    def failing(path, target):
        if target == output / "models/mlp/splits.parquet":
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", failing)
        train(output, new)
    monkeypatch.setattr("brainprep.learn.fitting.fit_run", None)
    assert train(output, new)["internal"]["n"] == 100


def test_what_brainprep_did_not_make_is_never_written_into(output):
    mine, model = output / "models/mine", output / "models/mlp"
    mine.mkdir()
    (mine / "report.html").write_text("mine")
    (mine / "table.parquet").write_text("mine")
    before = bytes_in(output)
    for refused in (
        lambda: train(output, mlp(name="mine", replace=True)),
        lambda: in_the_workflow(output, mlp(name="mine", target="height")),
        *(lambda to=to: call("compare", model, "--to", to) for to in (mine, model, mine / "report.html")),
        lambda: call("predict", model, output, "--to", mine / "table.parquet"),
        lambda: call("predict", model, output, "--to", model / "predictions.parquet"),
    ):
        with pytest.raises(UsageError):
            refused()
    shutil.rmtree(output / "logs")  # the job's record of its refusal
    assert bytes_in(output) == before


def test_an_embedding_by_other_weights_is_replaced_only_on_request(output):
    embed(output / "models/mlp", output, "vectors")
    with pytest.raises(UsageError, match="other weights"):
        embed(RELEASED / "mlp-linear", output, "vectors")
    embed(RELEASED / "mlp-linear", output, "vectors", overwrite=True)


OPTIONS = st.fixed_dictionaries(
    {"model": st.just("mlp"), "features": st.just("regions")},
    optional={
        "target": st.sampled_from(["iq", "größe", "grüße", "a b", "a-b"]),
        "harmonise": st.sampled_from(["linear", "combat"]),
        "split": st.sampled_from([HOLDOUT, {"seed": 1}, {"folds": 3}, {"external_sites": "a,b"}]),
        "only": st.sampled_from([{"site": "A"}, {"sex": "A"}, {"site": "A" * 200}, {"site": "A" * 201}]),
        "training": st.sampled_from([{"epochs": 3}, {"learning_rate": 0.1}, {"preset": "thesis"}]),
        "shuffle_labels": st.just(True),
    },
)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(OPTIONS, min_size=8, max_size=12))
def test_default_names_tell_experiments_apart(options):
    experiments = [declared(None, own)[0] for own in options]
    assert len({e.name for e in experiments}) == len({str(e.fit_settings()) for e in experiments})
    assert all(Experiment(name=e.name) for e in experiments)


def test_default_names_are_readable_and_a_released_model_keeps_its_own(output):
    assert declared(None, {"split": {"scheme": "leave-site-out"}})[0].name == "age-vbm-ridge-leave-site-out"
    assert declared(None, {"objective": "y-aware"})[0].name == "y-aware-vbm-densenet121"
    (output / "models/mlp").rename(output / "models/age-regions-mlp")
    options = {"features": "regions", "split": HOLDOUT} | NETWORK
    assert declared(None, options, output)[0].name == "age-regions-mlp"
    assert declared(None, options | {"split": {}}, output)[0].name.startswith("age-regions-mlp-hidden-8")


@pytest.mark.usefixtures("rendered_figures")
def test_a_models_folder_holds_no_path_and_no_family_name(make_table_store, tmp_path, monkeypatch):
    def with_names(scans):
        return scans.assign(family_id="Okonkwo" + scans["participant_id"].str[:-1], name="Chinua")

    output = make_table_store(edit=with_names)
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text("from torch import nn\ndef Net(shape):\n    return nn.Linear(shape[0], 8)\n")
    shared = {"features": "regions", "model": "net.py:Net", "training": {"epochs": 1}, "split": HOLDOUT}
    train(output, declared(None, shared | {"name": "first"}, output)[0])
    source = shutil.copytree(output / "models/first", tmp_path / "elsewhere")
    split = HOLDOUT | {"unseen_by": [str(output / "models/first")]}
    train(output, declared(None, shared | {"name": "second", "init": str(source), "split": split}, output)[0])
    for content in bytes_in(output / "models").values():
        assert (
            str(tmp_path.parent).encode() not in content
            and b"konkwo" not in content
            and b"Chinua" not in content
        )
    saved = json.loads((output / "models/second/model.json").read_text())["experiment"]
    assert (saved["init"], saved["split"]["unseen_by"]) == ("./elsewhere", ["first"])
    before = bytes_in(output / "models/second/weights")
    call("train", output, "--config", output / "models/first/config.yaml")
    assert bytes_in(output / "models/second/weights") == before
