"""Pre-training, from the objectives' modules to whole experiments."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from brainprep.learn import predict, train
from brainprep.learn.declared import declared
from brainprep.learn.errors import NotEnoughDataError
from brainprep.learn.inputs.study import Study
from brainprep.learn.network_fit import NetworkFit
from brainprep.learn.networks import loop
from brainprep.learn.networks.devices import Machine
from brainprep.learn.networks.encoders import build_encoder
from brainprep.learn.pretraining import collapse, damage, losses
from brainprep.learn.pretraining.base import Context
from brainprep.learn.pretraining.infomax import split_at_local_features
from brainprep.learn.pretraining.objective import PRETEXTS, Pretraining
from brainprep.learn.pretraining.settings import OBJECTIVES, Objective
from featurestore.errors import UsageError

FOR_VOLUMES = {"genesis": "unet", "dim-jsd": "small-cnn", "dim-nce": "small-cnn"}
SMALL = {"moco": {"queue": 4, "momentum": 0.9}, "dim-jsd": {"critic": 32}, "dim-nce": {"critic": 32}}
BRIEF = {"epochs": 2, "precision": "float32"}


def fitted(output, settings, tmp_path):
    study = Study(output, settings)
    roles = study.roles(study.runs[0])
    model, history = NetworkFit(study, study.runs[0], roles).fit(tmp_path / "checkpoint.pt")
    return study, roles, model.embed(study.data, np.arange(len(roles))), history


def unchanged(x, views):
    return torch.cat([x] * views)


def pretext(**settings):
    torch.manual_seed(0)
    context = Context(Objective(**settings), torch.nn.Linear(5, 6), (5,), 6, Machine.find(), unchanged)
    return PRETEXTS[settings["name"]](context)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_each_objective_lowers_its_loss(table_store, volume_store, experiment, tmp_path, name):
    output, inputs = table_store, {}
    if name in FOR_VOLUMES:
        inputs = {
            "features": "vbm",
            "model": FOR_VOLUMES[name],
            "inputs": {"voxel_mm": 22, "scaling": "global"},
        }
        output = volume_store
    objective = {"name": name} | SMALL.get(name, {})
    training = {"epochs": 6, "batch_size": 16, "precision": "float32"}
    *_, features, history = fitted(
        output, experiment(objective=objective, training=training, **inputs), tmp_path
    )
    assert history[-1]["train"] < history[0]["train"] - 0.01 and collapse.spread(features) > 0.01


def test_the_objective_is_the_sum_of_its_terms_with_the_right_scans_variables(table_store, experiment):
    objective = {"name": "y-aware", "auxiliary": "age,sex", "projection": 0, "debias": 2, "supervised": 3}
    study = Study(table_store, experiment(objective=objective))
    fit = NetworkFit(study, study.runs[0], study.roles(study.runs[0]))
    network, rows = fit.random().estimator, np.arange(90, 20, -2)
    whole = Pretraining(network, study, fit.train).eval()
    whole.pretext.views = lambda inputs, count: torch.cat([inputs, inputs.sin()])
    x, scans = torch.from_numpy(fit.read(rows)), study.data.scans.iloc[rows]
    age, sex, site = (
        torch.tensor(v).float()
        for v in (scans["age"].array, scans["sex"].factorize()[0], scans["site"].factorize()[0])
    )
    features = network.encoder(torch.stack([x, x.sin()]).flatten(0, 1))
    z, weights = (
        torch.nn.functional.normalize(features).chunk(2),
        torch.exp(-((age - age[:, None]) ** 2) / 50),
    )
    weights = weights * (sex == sex[:, None])
    error = (whole.head(features)[:, 0] - (age.repeat(2) - network.offset) / network.unit).abs().mean()
    debiasing = losses.debiasing(*z, weights, site, pooled=study.experiment.objective.moments == "batch")
    expected = losses.info_nce(*z, 0.1, weights) + 2 * debiasing + 3 * error
    torch.testing.assert_close(whole(x, torch.from_numpy(rows)), expected, rtol=1e-4, atol=1e-4)


def test_a_teacher_follows_by_its_momentum_and_only_in_steps():
    byol, x = pretext(name="byol", momentum=0.75), torch.randn(4, 5)
    before = byol.teacher[0].weight.clone()
    with torch.no_grad():
        byol.encoder.weight += 1
        byol(x, torch.arange(4))
    assert torch.equal(byol.teacher[0].weight, before)
    byol(x, torch.arange(4)).loss.backward()
    torch.testing.assert_close(byol.teacher[0].weight, before + 0.25)
    assert all(parameter.grad is None for parameter in byol.teacher.parameters())


def test_moco_queues_the_latest_keys_and_a_scan_is_never_its_own_negative():
    moco, x = pretext(name="moco", queue=3, projection=0), torch.randn(4, 5)
    first = moco(x[:2], torch.tensor([0, 1])).loss
    assert moco.queued_rows.tolist() == [0, 1, -1]
    z = torch.nn.functional.normalize(moco.encoder(x))
    torch.testing.assert_close(first, -(z[:2] @ z[:2].T / 0.1).log_softmax(1).diag().mean())
    second = moco(x[[1, 2]], torch.tensor([1, 2])).loss
    terms = [(z[keys] @ z[keys[0]] / 0.1).log_softmax(0)[0] for keys in ([1, 2, 0], [2, 1, 0, 1])]
    torch.testing.assert_close(second, -sum(terms) / 2)
    assert moco.queued_rows.tolist() == [1, 2, 0]


def test_the_papers_alexnet_has_its_patches_at_the_third_convolution_and_three_depths_of_features():
    shape = (1, 57, 57, 57)
    built = {layer: build_encoder("dim-alexnet", shape, layer=layer) for layer in ("conv", "fc", "z")}
    assert [width for _, width in built.values()] == [1024, 1024, 64]
    early, rest = split_at_local_features(encoder := built["z"][0])
    assert [layer.out_channels for layer in early if isinstance(layer, torch.nn.Conv3d)] == [64, 128, 192]
    with torch.no_grad():
        patches = early(x := torch.randn(1, *shape))
        assert patches.min() == 0 and torch.equal(rest(patches), encoder(x))
    assert build_encoder("dim-resnet", (1, 16, 16, 16), layer="conv")[1] == 2048


def test_each_damage_does_what_it_says():
    torch.manual_seed(0)
    ramp = torch.linspace(0, 1, 21 * 30 * 33).view(21, 30, 33)
    shuffled = damage.shuffled_locally(ramp)
    assert torch.equal(shuffled.flatten().sort().values, ramp.flatten())
    assert 0 < (shuffled - ramp).abs().max() < 0.1
    steps = damage.bent(ramp).flatten().diff()
    assert ((steps >= 0).all() or (steps <= 0).all()) and abs(steps.sum()) == pytest.approx(1, abs=0.02)
    inner, outer = ((damage.painted(ramp, inside=inside) != ramp).float().mean() for inside in (True, False))
    assert 0 < inner < 0.25 < outer < 0.95
    assert damage.damaged(5 + ramp.expand(4, 1, -1, -1, -1)).sub(5.5).abs().max() <= 0.5 + 1e-6


def test_the_probe_stands_beside_a_random_encoders_and_predicts_again(table_store, experiment):
    settings = experiment(objective="y-aware", training={"epochs": 30}, split={"external_sites": "C"})
    scores = train(table_store, settings)
    assert scores["internal"]["mae"] < 0.4 * scores["baseline"]["internal"]["mae"]
    assert scores["random"]["internal"]["mae"] != scores["internal"]["mae"]
    assert not scores["representation"]["collapsed"]
    probes, folder = scores["probes"], table_store / "models" / settings.name
    assert probes["constant_openbhb_score"] == pytest.approx(scores["baseline"]["external"]["mae"] * 0.5**0.3)
    tested = pd.read_parquet(folder / "predictions.parquet").set_index("scan_id")["predicted"]
    np.testing.assert_allclose(predict(folder, table_store)["predicted"][tested.index], tested, rtol=1e-4)
    assert "A random encoder" in (folder / "report.html").read_text()


def test_debiasing_takes_the_site_out_of_the_features(table_store, experiment, tmp_path):
    def explained_by_site(debias):
        objective = {"name": "simclr", "projection": 0, "debias": debias, "moments": "batch"}
        settings = experiment(objective=objective, training={"epochs": 40, "precision": "float32"})
        study, roles, features, _ = fitted(table_store, settings, tmp_path)
        held_out = pd.DataFrame(features, study.sites)[roles == "internal"]
        return held_out.groupby(level=0).transform("mean").var().sum() / held_out.var().sum()

    assert explained_by_site(10) < explained_by_site(0) / 2


def test_a_collapsed_encoder_is_detected_and_said_to_be(volume_store, experiment):
    training = {"epochs": 12, "batch_size": 4, "l1": 10, "learning_rate": 0.05, "precision": "float32"}
    inputs = {"voxel_mm": 22}
    settings = experiment(
        features="vbm", model="small-cnn", objective="simclr", training=training, inputs=inputs
    )
    scores = train(volume_store, settings)
    assert scores["representation"]["collapsed"] and "has collapsed" in scores["notes"][0]


def test_the_measures_of_collapse_on_known_features():
    noise = np.random.default_rng(0).normal(size=(2000, 8))
    assert collapse.effective_rank(noise) == pytest.approx(8, rel=0.01)
    assert collapse.effective_rank(noise[:, :1] * np.arange(8)) == pytest.approx(1)
    for features in (np.zeros((9, 8)), np.ones((9, 8)), 1 + 1e-3 * noise):
        assert collapse.diagnose(features, noise)["collapsed"]
    assert not collapse.diagnose(1e-6 * noise, noise)["collapsed"]


def test_scans_without_a_label_pretrain_unless_their_person_or_site_is_tested(make_table_store, experiment):
    def some_ages(scans):
        return scans.assign(age=scans["age"].where(np.arange(100) < 50))

    settings = experiment(objective="y-aware", split={"test": 0.5, "external_sites": "C"})
    study = Study(make_table_store(edit=some_ages), settings)
    roles = study.roles(study.runs[0])
    held = np.isin(study.people, study.people[roles == "internal"]) | (study.sites == "C")
    assert np.array_equal(roles == "train", ~held) and (held & (study.sites != "C"))[90:].any()
    assert study.labelled[np.isin(roles, ["internal", "external"])].all()


def test_a_store_without_ages_gives_an_encoder_without_a_probe(make_table_store, experiment):
    output = make_table_store(edit=lambda scans: scans.assign(age=np.nan))
    scores = train(output, experiment(name="m", objective="simclr", training=BRIEF))
    assert "internal" not in scores and "no probe" in scores["notes"][0] and "representation" in scores
    with pytest.raises(UsageError, match="without a probe"):
        predict(output / "models/m", output)
    with pytest.raises(NotEnoughDataError, match="'age'"):
        train(output, experiment(objective="y-aware"))


@pytest.mark.parametrize("name", ["moco", "vae"])
def test_an_interrupted_pretraining_resumes_to_the_same_features(
    table_store, experiment, tmp_path, monkeypatch, name
):
    settings = experiment(objective=name, training={"epochs": 4}, resources={"checkpoint_seconds": 0})
    whole, rate = fitted(table_store, settings, tmp_path / "whole")[2], loop.learning_rate
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "learning_rate", lambda training, epoch: rate(training, epoch) / (epoch < 2.5))
        fitted(table_store, settings, tmp_path)
    assert (tmp_path / "checkpoint.pt").exists()
    assert np.array_equal(fitted(table_store, settings, tmp_path)[2], whole)


@pytest.mark.full
def test_two_processes_give_the_loss_and_gradient_of_one(table_store, volume_store, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    script, env = Path(__file__).with_name("two_processes.py"), os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    for name, launcher in {"one": [], "two": torchrun}.items():
        subprocess.run(
            [sys.executable, *launcher, script, table_store, volume_store, tmp_path / name],
            check=True,
            env=env,
        )
    one, two = (torch.load(tmp_path / name) for name in ("one", "two"))
    assert {name.split()[0] for name in one} == set(OBJECTIVES)
    for name, (loss, gradients) in one.items():
        errors = (two[name][1] - gradients).norm(dim=1) / gradients.norm(dim=1)
        assert two[name][0] == pytest.approx(loss, rel=1e-4) and errors.max() < 1e-3, name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "y-awar"}, "Did you mean 'y-aware'"),
        ({"objective": {"name": "byol", "temprature": 1}}, "Did you mean 'temperature'"),
        ({"objective": {"name": "vae", "debias": 1}}, "vae does not use debias"),
        ({"objective": {"name": "simclr", "auxiliary": "age"}}, "Did you mean y-aware"),
        ({"objective": {"name": "y-aware", "sigma": [1, 2]}}, "one for each"),
        ({"objective": "genesis", "features": "vbm_roi"}, "unet"),
        ({"objective": "dim-nce", "features": "vbm_roi"}, "needs a CNN"),
        ({"objective": "simclr", "model": "ridge"}, "no encoder"),
        ({"objective": "simclr", "training": {"augment": []}}, "views that differ"),
        ({"objective": "simclr", "training": 3}, "must hold settings"),
    ],
)
def test_a_wrong_objective_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        declared(None, options)


def test_the_defaults_are_the_thesiss_in_any_spelling():
    (experiment,) = declared(None, {"objective": "Y_Aware"})
    objective, training = experiment.objective, experiment.training
    assert (objective.auxiliary, objective.sigma, objective.temperature) == (["age"], [5], 0.1)
    assert (training.augment, training.augment_probability, training.batch_size) == (["cutout"], 1, 64)
    assert experiment.name == "y-aware-vbm-densenet121"
    assert declared(None, experiment.model_dump(mode="json")) == [experiment]


def test_supcon_refuses_a_continuous_variable(table_store, experiment):
    with pytest.raises(UsageError, match="use y-aware"):
        train(table_store, experiment(objective={"name": "supcon", "auxiliary": "age"}))
