import json
from pathlib import Path

import pytest

from brainprep.learn import predict, run_job, train
from brainprep.learn.declared import declared, resolved
from brainprep.learn.inputs.study import Study
from featurestore.errors import UsageError
from tests.folders import bytes_in

CODE = """
import torch
from brainprep.learn.pretraining.base import Pretext, Step

def Net(shape):
    return torch.nn.Linear(shape[0], 4)

def blank(x, voxel_mm):
    return 0 * x

def shorten(x, voxel_mm):
    return x[:, 1:]

class SumOfViews(Pretext):
    def forward(self, inputs, rows):
        features = self.encoder(views := self.views(inputs))
        loss = views.abs().sum() + self.settings.beta + 0 * features.sum()
        return Step(loss, features.unflatten(0, (2, -1)))
"""
BRIEF = {"features": "regions", "split": {"scheme": "holdout"}, "probes": False, "training": {"epochs": 1}}


@pytest.fixture(autouse=True)
def code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(CODE)


def test_an_objective_and_an_augmentation_are_named_like_a_model(make_table_store, tmp_path, monkeypatch):
    output, training = (
        make_table_store(),
        {"epochs": 1, "augment": "noise,own.py:blank", "augment_probability": 1},
    )
    objective = {"name": "own.py:SumOfViews", "beta": 7}
    (experiment,) = declared(None, BRIEF | {"objective": objective, "training": training})
    monkeypatch.chdir(output)  # as a job does
    train(output, experiment)
    (result,) = output.glob("models/SumOfViews-*/weights/*/result.json")
    assert json.loads(result.read_text())["history"][0]["train"] == pytest.approx(7)
    assert not any(str(tmp_path).encode() in content for content in bytes_in(output / "models").values())
    before = Study(output, experiment).fingerprint
    (tmp_path / "own.py").write_text(CODE + "# edited")
    assert Study(output, experiment).fingerprint != before
    (tmp_path / "own.py").unlink()
    assert len(predict(result.parents[2], output)) == 100


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": "own.py:Net"}, "subclass"),
        ({"objective": "own.py:Absent"}, "cannot be loaded"),
        ({"objective": {"name": "own.py:SumOfViews", "debias": 1}}, "needs `points`"),
        ({"model": "mlp", "training": {"augment": "own.py:shorten"}}, "input's shape"),
        ({"model": "mlp", "training": {"augment": "nois"}}, "Did you mean 'noise'"),
    ],
)
def test_wrong_code_is_named(table_store, settings, message):
    with pytest.raises(UsageError, match=message):
        train(table_store, declared(None, BRIEF | settings)[0])


def test_a_prior_on_ones_own_module_is_loaded_only_when_that_is_named(make_table_store):
    output, objective = make_table_store(), {"name": "kernel-decoupled-uniformity", "prior": "vae"}
    entries = [
        {"name": "vae", "objective": "vae", "model": "own.py:Net"},
        {"name": "k", "objective": objective},
    ]
    prior, beside = resolved([BRIEF | entry for entry in entries], output)
    train(output, prior)
    with pytest.raises(UsageError, match="--module"):
        train(output, declared(None, BRIEF | entries[1], output)[0])
    run_job(output, beside, beside.jobs()[0])
    assert list(output.glob("models/k/weights/*/result.json"))
