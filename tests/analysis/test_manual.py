"""The manual's commands, on a simulated store."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml

from brainprep.config import parse_config
from featurestore import FEATURES
from tests.analysis.cohorts import people, write_store
from tests.manual.test_pages import blocks


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, scans, random = tmp_path_factory.mktemp("manual"), people(120), np.random.default_rng(0)
    feature = FEATURES["vbm_roi"]
    noise = random.normal(0, 0.1, (len(scans), np.prod(feature.shape)))
    values = (2 - scans[["age"]].to_numpy() / 100 + noise).reshape(-1, *feature.shape)
    write_store(folder / "OUTPUT", scans, feature=feature, values=values)
    return folder


@pytest.mark.full
@pytest.mark.parametrize("page", ["stats.md", "norms.md"])
def test_the_pages_run(folder, monkeypatch, brainprep, page):
    monkeypatch.chdir(folder)
    for line in "".join(blocks(page, "sh")).splitlines():
        status, printed = brainprep(*shlex.split(line)[1:])
        assert status == 0, printed
    assert list(folder.glob(f"OUTPUT/{Path(page).stem}/*/report.html"))


def test_the_declared_analyses_are_accepted():
    config = parse_config(yaml.safe_load(*blocks("stats.md", "yaml")) | {"input": "in", "output": "out"})
    assert list(config.analyses) == ["stats-ageing", "norms-deep", "tables-volumes.csv"]
