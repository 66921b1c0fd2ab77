"""The snippets of the manual and the shipped studies, on small simulated stores.

They run as written, but for their size: one epoch, one seed, and at most two folds and members.
"""

import glob
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from benchmarks.learn_cohorts import planted_store
from brainprep.cli import learn
from brainprep.cli.learn import app
from brainprep.learn import train
from brainprep.learn.declared import _read, declared
from brainprep.learn.layout import write_json
from featurestore import Feature, Store, Writer
from featurestore.grids import Grid

ROOT = Path(__file__).parents[2]
STUDIES = ROOT / "examples/studies"
SCZ = {"diagnoses": ("control", "scz"), "prefix": "c"}


def cohort(output, people=32, side=32, diagnoses=("control", "patient"), prefix="sub"):
    """Volumes of the planted ball, tables of their sums, and every column that a snippet names."""
    planted_store(source := output.with_name(f"{output.name}-source"), people, (side,) * 3, variation=0.1)
    volumes, scans = np.asarray(Store(source).array("vbm")), Store(source).scans
    ids = pd.Index([f"{prefix}-{row}" for row in range(people)], name="scan_id")
    roles = np.repeat(
        ["train", "validation", "internal_test", "external_test"], people * np.array([4, 1, 2, 1]) // 8
    )
    sites = np.where(
        roles == "external_test", "leipzig", np.resize(["site-a", "site-b", "x", "y", "z"], people)
    )
    scans = scans.set_axis(ids).assign(participant_id=ids, person=ids, site=sites, siteXacq=sites)
    scans = scans.assign(split=roles, split_scz=roles, diagnosis=np.resize(diagnoses, people))
    volumes += np.float32(len(prefix) / 1000)  # so that no scan is in two cohorts
    grid = Grid((side,) * 3, np.diag([-1.5, 1.5, 1.5, 1]))
    features = {Feature.volume(name, grid, "GM"): volumes for name in ("vbm", "quasiraw")}
    for axis, name in enumerate(("vbm_roi", "desikan_roi", "regions"), 1):
        sums = np.moveaxis(volumes[:, 0], axis, 1).sum((2, 3))
        features[Feature.table(name, [f"{name}{i}" for i in range(side)])] = sums
    with Writer(output / "store") as writer:
        for feature, rows in features.items():
            writer.define(feature, {"engine": "simulated"})
            for scan_id, row in zip(ids, rows, strict=True):
                writer.put(feature.name, scan_id, row, input_sha256="")
        writer.set_scans(scans)


@pytest.fixture
def small(tmp_path, monkeypatch):
    def shrunk(experiment):
        training = {} if experiment.transfer == "linear" or not experiment.is_network else {"epochs": 1}
        changes = {
            "training": experiment.training.model_copy(update=training),
            "split": experiment.split.model_copy(update={"folds": 2, "train_sizes": []}),
            "resources": experiment.resources.model_copy(update={"gpus": 0}),
            "seeds": experiment.seeds[:1],
            "members": min(experiment.members, 2),
            "explain": None,  # these volumes are not on an atlas's grid
        }
        return experiment.model_copy(update=changes)

    run_whole = learn.run_experiments
    monkeypatch.setattr(
        learn,
        "run_experiments",
        lambda output, chosen, *_: run_whole(output, [*map(shrunk, chosen)], None, None, False),
    )
    monkeypatch.setattr("brainprep.learn.train", lambda output, experiment: train(output, shrunk(experiment)))
    monkeypatch.chdir(tmp_path)


def run(line):
    program, *words = shlex.split(line)
    if program == "torchrun":
        brief = ["--epochs", "1", "--split", "holdout"]
        env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        subprocess.run([sys.executable, "-m", "torch.distributed.run", *words, *brief], check=True, env=env)
        return
    assert program == "brainprep"
    words = [match for word in words for match in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def snippets(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.full
@pytest.mark.parametrize(
    ("page", "product"),
    [("training.md", "OUTPUT/models/age-densenet/report.html"), ("pretraining.md", "two-models/figure.png")],
)
@pytest.mark.usefixtures("rendered_figures")
def test_the_snippets_run(small, tmp_path, page, product):
    cohort(tmp_path / "OUTPUT")
    cohort(tmp_path / "OTHER_OUTPUT", prefix="other")
    for language, text in snippets(page):
        if language == "yaml":
            Path(name := text.split()[1]).write_text(text)
            run(f"brainprep train OUTPUT --config {name}")
        elif language == "python" and (file := re.match(r"# (\w+\.py)", text)):
            Path(file[1]).write_text(text)
        elif language == "python":
            exec(text, {})
        else:
            for line in text.splitlines():
                if "--slurm" not in line and "benchmarks" not in line:
                    run(line)
    assert Path(product).exists()


def test_every_config_of_the_manual_is_valid(tmp_path):
    configs = [
        text for page in ("training.md", "pretraining.md") for kind, text in snippets(page) if kind == "yaml"
    ]
    for text in configs:
        (tmp_path / "config.yaml").write_text(text)
        assert declared(tmp_path / "config.yaml", {})
    assert configs


@pytest.mark.parametrize(
    ("study", "count"),
    [("thesis-4.6", 8), ("deep-infomax", 36), ("site-removal", 6), ("thesis-figure-2.2", 9)],
)
def test_a_study_gives_all_its_methods_one_split(study, count):
    experiments = declared(STUDIES / f"{study}.yaml", {})
    assert len(experiments) == count
    assert len({e.split.model_dump_json(exclude={"validation"}) for e in experiments}) == 1


@pytest.mark.parametrize(
    ("study", "count"), [("thesis-figure-3.5", 8), ("thesis-3.1", 17), ("thesis-3.8", 7)]
)
def test_a_study_of_transfer_finds_its_encoders_and_has_one_split(tmp_path, monkeypatch, study, count):
    monkeypatch.chdir(tmp_path)
    for encoder in declared(STUDIES / "thesis-encoders.yaml", {}):
        write_json(Path("healthy/models", encoder.name, "model.json"), {"experiment": encoder.model_dump()})
    experiments = declared(STUDIES / f"{study}.yaml", {})
    assert len(experiments) == count and len({e.split.model_dump_json() for e in experiments}) == 1


@pytest.mark.full
@pytest.mark.parametrize(
    ("study", "stores", "kept", "rows"),
    [
        (
            "thesis-3.2",
            {"healthy": {}, "clinical": {"diagnoses": ("control", "scz"), "prefix": "c"}},
            "scz|age",
            14,
        ),
        ("thesis-4.6", {"openbhb": {"side": 36}}, "l1-alexnet|resnet18", 11),
        ("deep-infomax", {"adni": {"side": 52, "diagnoses": [*"abcd"]}}, "sparse-resnet-aug|jsd-ss", 4),
        ("thesis-figure-2.2", {"openbhb": {"side": 36}}, "ridge|alexnet", 6),
        ("thesis-figure-3.5", {"healthy": {}, "clinical": SCZ}, "^age-aware", 1),
        ("thesis-3.1", {"healthy": {}, "clinical": SCZ}, "^age-aware|resnet-2d-imagenet", 2),
        ("thesis-3.8", {"healthy": {}, "clinical": SCZ | {"diagnoses": ("control", "bd")}}, "vae|kernel", 2),
        ("site-removal", {"OUTPUT": {"people": 64, "side": 8}}, "", 13),
    ],
)
def test_a_study_runs_by_the_commands_in_its_header(small, tmp_path, monkeypatch, study, stores, kept, rows):
    """Of methods that differ only in their task, network or layer, those whose names match `kept` run."""

    def some(config):
        return [entry for entry in _read(config) if re.search(kept, entry["name"])]

    monkeypatch.setattr("brainprep.learn.declared._read", some)
    shutil.copytree(STUDIES, tmp_path, dirs_exist_ok=True)
    for name, settings in stores.items():
        cohort(tmp_path / name, **settings)
    for line in re.findall(r"^#   (brainprep .*)", Path(f"{study}.yaml").read_text(), re.MULTILINE):
        run(line)
    table = pd.read_csv(next(tmp_path.glob(f"*/comparisons/{study}/table.csv")))
    assert len(table) == rows and table["value"].dropna().count() >= rows - 1
