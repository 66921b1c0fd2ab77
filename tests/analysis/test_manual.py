"""The manual's commands and examples, on a simulated store."""

import doctest
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from brainprep import analysis
from brainprep.config import parse_config
from featurestore import FEATURES, Feature
from featurestore.grids import Grid
from tests.analysis.conftest import people, write_store
from tests.manual.test_pages import blocks


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, scans, random = tmp_path_factory.mktemp("manual"), people(120), np.random.default_rng(0)
    coarse = Feature.volume(
        "vbm", Grid((16, 20, 16), np.diag([9.0, 9, 9, 1]) - np.eye(4, k=3) * 70), "GM", "ml/ml"
    )
    for feature in (FEATURES["vbm_roi"], FEATURES["structures"], coarse):
        noise = random.normal(0, 0.1, (len(scans), np.prod(feature.shape)))
        values = (2 - scans[["age"]].to_numpy() / 100 + noise).reshape(-1, *feature.shape)
        write_store(folder / "OUTPUT", scans, feature=feature, values=values)
    return folder


@pytest.mark.full
@pytest.mark.parametrize("page", ["stats.md", "norms.md", "table.md", "tutorial.md"])
def test_the_pages_run(folder, monkeypatch, brainprep, page):
    monkeypatch.chdir(folder)
    for line in "".join(blocks(page, "sh")).splitlines():
        status, printed = brainprep(*shlex.split(line)[1:])
        assert status == 0, printed
    (example,) = blocks(page, "python")
    exec(example, names := {})
    if page == "tutorial.md":
        assert names["significant"].get_fdata().max() <= 0 < Path("ageing.pdf").stat().st_size
    else:
        assert any(isinstance(value, pd.DataFrame | pd.Series) and len(value) for value in names.values())


@pytest.mark.full
@pytest.mark.parametrize("name", analysis.__all__)
def test_the_docstrings_run(folder, monkeypatch, name):
    monkeypatch.chdir(folder)
    call = getattr(analysis, name)
    (example,) = doctest.DocTestFinder().find(call, globs={name: call})
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted and not outcome.failed


def test_the_declared_analyses_are_accepted():
    config = parse_config(yaml.safe_load(*blocks("stats.md", "yaml")) | {"input": "in", "output": "out"})
    assert list(config.analyses) == ["stats-ageing", "norms-deep", "tables-volumes.csv"]
