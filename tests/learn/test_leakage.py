"""On features that are pure noise, every model scores at chance, however the cohort is entangled.

The simulated sites differ in age, sex and diagnosis. Everyone has a twin with nearly the same noise, some
have a second scan, and some are in the store again under another id. Controls show that each would leak.
"""

from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brainprep.learn import Experiment, embed, predict, train
from brainprep.learn.errors import LeakageError
from brainprep.learn.evaluation import metrics
from brainprep.learn.experiment import CNNS
from brainprep.learn.fitting import fit_run
from brainprep.learn.inputs.confounding import site_predicts
from brainprep.learn.inputs.people import families, joined
from brainprep.learn.inputs.study import Study
from brainprep.learn.network_fit import NetworkFit
from featurestore import Feature, Writer
from featurestore.grids import VBM_GRID, Grid
from featurestore.merge import merge

FAMILIES, SHAPE = 80, (8, 8, 8)
CHANCE = 0.2  # skill over ignoring the image; the controls reach twice that or more
SPLITS = {
    "kfold": {"folds": 2},
    "holdout": {"scheme": "holdout", "test": 0.5},
    "holdout-kfold": {"scheme": "holdout-kfold", "test": 0.5, "folds": 2},
    "leave-site-out": {"scheme": "leave-site-out", "folds": 2},
    "external-sites": {"scheme": "holdout", "test": 0.5, "external_sites": "B,C"},
    "column": {"scheme": "column", "column": "part"},
}
HARMONISATIONS = {
    "none": {},
    "linear": {"harmonise": "linear"},
    "combat": {"harmonise": "combat"},
    "covariates": {"harmonise": "combat", "covariates": "age,sex,diagnosis,birth_year"},
}
BRIEF = {"epochs": 10, "batch_size": 32, "precision": "float32"}
MODELS = {
    "ridge": {},
    "logistic": {"model": "logistic", "target": "diagnosis"},
    "svm": {"model": "svm"},
    "elastic-net": {"model": "elastic-net", "grid": {"alpha": [0.1, 0.03], "l1_ratio": 0.1}},
    "mlp": {"model": "mlp", "hidden": 32, "training": BRIEF},
    "pre-trained": {"objective": "y-aware", "hidden": 32, "training": BRIEF, "probes": False},
    "cnn": {"model": CNNS[0], "features": "vbm", "inputs": {"tiv": "raw"}, "training": BRIEF},
}


def noise_store(output, signal=0.0, seed=0):
    rng = np.random.default_rng(seed)
    family = np.repeat(np.arange(FAMILIES), 2)
    site = family % 4
    age = (rng.uniform(18, 30, FAMILIES) + 17 * (np.arange(FAMILIES) % 4))[family]
    ill, male = (rng.random(FAMILIES)[family] < np.array([0.05, 0.1, 0.9, 0.95])[site] for _ in range(2))
    people = pd.DataFrame(
        {
            "participant_id": [f"sub-{i:03d}" for i in range(len(family))],
            "Family ID": family + 1,
            "age": age,
            "birth_year": 2020 - age.round(),
            "sex": np.where(male, "M", "F"),
            "diagnosis": np.where(ill, "patient", "control"),
            "site": np.array([*"ABCD"])[site],
            "part": np.where(family // 4 % 2, "train", "test"),
            "status": "ok",
            "simulated": True,
        }
    )
    width = np.prod(SHAPE)
    values = rng.normal(size=(FAMILIES, width))[family] + 0.3 * rng.normal(size=(len(family), width))
    values[:, :20] += signal * age[:, None]
    copies = people[20:40].assign(participant_id=people["participant_id"] + "copy", **{"Family ID": np.nan})
    scans = pd.concat([people, people[:20], copies], ignore_index=True).rename(index="scan-{:03d}".format)
    values = np.vstack([values, values[:20] + 0.1 * rng.normal(size=(20, width)), values[20:40]])
    with Writer(output / "store") as writer:
        writer.define(Feature.table("regions", [f"r{i}" for i in range(width)]), {"engine": "simulated"})
        writer.define(Feature.volume("vbm", Grid(SHAPE, VBM_GRID.affine), "GM"), {"engine": "simulated"})
        for scan_id, row in zip(scans.index, values.astype(np.float32), strict=True):
            writer.put("regions", scan_id, row, input_sha256="")
            writer.put("vbm", scan_id, row.reshape(SHAPE), input_sha256="")
        writer.set_scans(scans.rename_axis("scan_id"))
    return output


@pytest.fixture(scope="module")
def noise_of_seed(tmp_path_factory):
    return cache(lambda seed: noise_store(tmp_path_factory.mktemp("noise"), seed=seed))


@pytest.fixture(scope="module")
def noise(noise_of_seed):
    return noise_of_seed(0)


def experiment(*parts, **settings):
    merged = {key: value for part in parts for key, value in part.items()}
    return Experiment(**{"name": "m", "features": "regions", "inner_folds": 2} | merged | settings)


def skill(output, settings, folder):
    """The share of the way from ignoring the image to perfection, by error or by AUC, in the best test."""
    study, frames = Study(output, settings), []
    for run in study.runs:
        fit_run(study, run, folder / run.name)
        frames.append(
            pd.read_parquet(folder / run.name / "predictions.parquet").assign(fold=run.fold, seed=0)
        )
    skills = []
    for _, frame in pd.concat(frames).groupby("split"):
        own, blind = (
            metrics.scorer(study.target, frame, prefix)(slice(None)) for prefix in ("", "baseline_")
        )
        skills.append(own["auc"] - 0.5 if study.target.classes else 1 - own["mae"] / blind["mae"])
    return np.nanmax([*skills, -1])


def cases():
    """By default, each harmonisation, split and model once; with the long runs, every combination."""
    for model, split, harmonisation in product(MODELS, SPLITS, HARMONISATIONS):
        usual = [model == "ridge", split == "kfold", harmonisation == "covariates"]
        yield pytest.param(model, split, harmonisation, marks=() if sum(usual) >= 2 else pytest.mark.full)


@pytest.mark.parametrize(("model", "split", "harmonisation"), list(cases()))
def test_noise_scores_at_chance(noise_of_seed, tmp_path, model, split, harmonisation):
    """Where two sites hold the two classes, one cohort's AUC has an SD of up to 0.2, so several are drawn."""
    settings = experiment(MODELS[model], HARMONISATIONS[harmonisation], split=SPLITS[split])
    seeds = range(6 if model == "logistic" else 1)
    assert np.mean([skill(noise_of_seed(seed), settings, tmp_path) for seed in seeds]) < CHANCE


@pytest.mark.parametrize("covariate", ["age", "birth_year"])
def test_control_a_covariate_would_write_the_sites_age_into_noise(noise, tmp_path, monkeypatch, covariate):
    monkeypatch.setattr(Study, "covariates", lambda study, rows: study.data.scans[[covariate]])
    assert skill(noise, experiment(harmonise="linear", split=SPLITS["kfold"]), tmp_path) > 2 * CHANCE


def test_control_twins_would_give_each_other_away(noise, tmp_path):
    assert skill(noise, experiment(split={"group": "none"}), tmp_path) > 2 * CHANCE


def test_control_a_true_signal_is_found(tmp_path):
    output = noise_store(tmp_path, signal=0.2)
    assert skill(output, experiment(split=SPLITS["kfold"]), tmp_path) > 2 * CHANCE


def test_the_probes_and_the_report_of_a_confounded_cohort(noise):
    settings = experiment(HARMONISATIONS["covariates"], probes=True, split=SPLITS["holdout"], name="report")
    scores = train(noise, settings)
    assert scores["probes"]["age_mae_internal"] > (1 - CHANCE) * scores["probes"]["constant_age_mae_internal"]
    assert scores["site_baseline"]["internal"]["mae"] == pytest.approx(3, abs=0.7)  # a quarter of 12 years
    page = (noise / "models/report/report.html").read_text()
    for words in ("are confounded", "Knowing the site alone", "birth_year, diagnosis, sex were left out"):
        assert words in page
    assert "160 people are in 80 families" in page and "20 id(s) have a scan identical" in page


def test_covariates_are_kept_only_where_they_are_no_label_and_the_site_predicts_none(table_store, noise):
    def kept(output, **settings):
        study = Study(output, experiment(harmonise="linear", covariates="age,sex,diagnosis", **settings))
        return list(study.covariates(np.arange(len(study.y))))

    assert kept(table_store) == ["sex", "diagnosis"] and kept(noise) == []
    assert kept(table_store, target="diagnosis", model="logistic", probes=True) == ["sex"]


def test_the_test_of_confounding_is_wrong_one_time_in_twenty():
    rng, groups = np.random.default_rng(0), np.arange(60).repeat(3)
    sites = (groups % 3).astype(str)
    draws = [site_predicts(rng.normal(size=60)[groups], sites, groups, classes=False) for _ in range(200)]
    assert 0.01 < np.mean(draws) < 0.1


def test_a_released_encoder_hands_on_no_covariate(table_store):
    source = Path(__file__).parent / "format-2/mlp-linear"
    study = Study(table_store, experiment(init=str(source), model="mlp", hidden=8))
    effects = NetworkFit(study, study.runs[0], study.roles(study.runs[0])).preparation.effects
    saved = np.load(next(source.glob("weights/*/model.npz")))
    assert np.ptp(saved["input/centre"], axis=0).any() and not np.ptp(effects.centre, axis=0).any()
    np.testing.assert_allclose(
        effects.shift + effects.centre, saved["input/shift"] + saved["input/centre"], atol=1e-5
    )


@pytest.mark.parametrize("route", ["init", "embedding"])
def test_an_encoder_that_saw_one_twin_never_tests_the_other(tmp_path, route):
    output = noise_store(tmp_path)
    network = {"model": "mlp", "hidden": 64}
    split = SPLITS["holdout"] | {"group": "none", "validation": 0}
    train(output, experiment(network, name="pre", split=split, training=BRIEF))
    settings = {"init": "pre", "transfer": "linear"} | network
    if route == "embedding":
        settings = {"features": embed(output / "models/pre", output).name}
    study = Study(output, experiment(settings, split=SPLITS["kfold"]))
    trained = pd.read_parquet(output / "models/pre/splits.parquet").query("role == 'train'")["scan_id"]
    family = study.data.scans["Family ID"]
    tested = np.any([study.roles(run) == "internal" for run in study.runs], axis=0)
    assert tested.any() and not family[tested].isin(family[trained].dropna()).any()


def test_a_store_merged_with_itself_holds_each_person_once(table_store, make_table_store, tmp_path):
    merge([table_store, table_store], tmp_path / "store", prefixes=["A", "B"])
    scores = train(tmp_path, experiment(split=SPLITS["holdout"]))["internal"]
    assert scores["people"] == 45
    tested = pd.read_parquet(tmp_path / "models/m/predictions.parquet")["scan_id"].str[1:]
    known = predict(tmp_path / "models/m", table_store)["id_in_training"]
    assert set(known.index[~known]) == set(tested)


def test_a_users_split_that_parts_twins_and_a_target_that_scales_the_features_are_refused(
    make_table_store, volume_store
):
    def twins(scans):
        number = scans["participant_id"].str[4:].astype(int)
        return scans.assign(family_id=number // 2, part=np.where(number % 2, "train", "test"))

    with pytest.raises(LeakageError, match="family"):
        _ = Study(make_table_store(edit=twins), experiment(split=SPLITS["column"])).runs
    with pytest.raises(LeakageError, match="tiv: raw"):
        Study(volume_store, experiment(features="vbm", target="tiv"))


@pytest.mark.parametrize("name", ["family_id", "Family_ID", "rel_family_id", "FID", "Mother ID", "twin_pair"])
def test_a_family_column_is_known_by_its_name_and_a_code_for_none_joins_nobody(name):
    ids = [f"sub-{i}" for i in range(30)]
    scans = pd.DataFrame({"person": ids, "participant_id": ids, "family_history": "yes"})
    table, notes = families(scans.assign(**{name: [7, 7, None, *[0] * 27]}), None)
    assert table.to_numpy().ravel().tolist() == ["7", "7", *[""] * 28] and name in notes[0]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.sampled_from(["", *"abcdefgh"])] * 2), min_size=1, max_size=12))
def test_rows_are_joined_exactly_when_a_chain_of_equal_values_links_them(rows):
    links = np.array(rows).T
    names = np.array([f"{i:02d}" for i in range(len(rows))])
    linked = np.eye(len(rows)) + sum((link == link[:, None]) & (link != "") for link in links)
    assert joined(names, links).tolist() == names[(np.linalg.matrix_power(linked, 12) > 0).argmax(1)].tolist()
