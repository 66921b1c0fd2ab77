import json
import subprocess
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

from brainprep.cli.learn import app
from brainprep.learn import DEFAULT_EXPERIMENTS
from brainprep.learn.declared import declared
from featurestore.errors import UsageError


def call(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def test_listing_jobs_imports_nothing_heavy():
    code = "import sys, brainprep.cli.learn; from brainprep.learn import Experiment; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"torch", "sklearn", "pandas"} & set(loaded)


def test_train_predict_and_compare(make_table_store):
    output = make_table_store()
    folder = output / "models/age-regions-ridge"
    assert (
        "report.html"
        in call("train", output, "--features", "regions", "--target", "Age", "--name", folder.name).output
    )
    metrics = (folder / "metrics.json").read_text()
    call("train", output, "--config", folder / "config.yaml")
    assert (folder / "metrics.json").read_text() == metrics
    assert "held-out" in call("predict", folder, output).output
    assert len(pd.read_parquet(output / "predictions/age-regions-ridge.parquet")) == 100
    assert f"{json.loads(metrics)['internal']['mae']:.3g}" in call("compare", folder).output


@pytest.mark.parametrize("default", DEFAULT_EXPERIMENTS, ids=lambda default: default.name)
def test_the_workflows_commands_skip_a_store_without_vbm(table_store, default):
    for command in (["train-job", table_store, "all"], ["train-collect", table_store]):
        assert call(*command, "--experiment", default.model_dump_json()).exit_code == 0
    assert (
        "no feature 'vbm'"
        in json.loads((table_store / "models" / default.name / "metrics.json").read_text())["reason"]
    )


def test_options_override_a_config_without_dropping_its_other_settings(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "experiments:\n- {name: a}\n- {name: b, model: sfcn, training: {learning_rate: 1e-4}}"
    )
    (chosen,) = declared(tmp_path / "c.yaml", {"name": "b", "training": {"epochs": 3}})
    assert (chosen.model, chosen.training.epochs, chosen.training.learning_rate) == ("sfcn", 3, 1e-4)
    assert declared(None, {"model": "svm"})[0].name == "age-vbm-svm"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "resnet"}, "Did you mean 'resnet18'"),
        ({"split": {"fold": 3}}, "split.fold"),
        ({"name": "../elsewhere"}, "name"),
        ({"model": "sfcn", "training": {"augment": "motion"}}, "quasiraw only"),
        ({"model": "sfcn", "features": "vbm_roi"}, "Try mlp"),
        ({"target": "site", "harmonise": "combat"}, "leak"),
        ({"members": 3}, "networks only"),
        ({"grid": {"C": 1}}, "alpha"),
        ({"seeds": [1, 1]}, "twice"),
    ],
)
def test_a_wrong_experiment_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        declared(None, options)
