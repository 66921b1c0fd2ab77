"""Whole cohorts through the command line."""

import json

import pytest

from featurestore import Store
from tests import commands

pytestmark = pytest.mark.full


def brainprep(*words):
    commands.run(commands.python(), "-m", "brainprep", *words)


def test_the_demo_recovers_its_simulated_truth(tmp_path):
    brainprep("simulate", tmp_path / "input")
    brainprep("run", tmp_path / "input", tmp_path / "output")
    scans = Store(tmp_path / "output").scans
    assert len(scans) == 15 and scans["person"].is_unique
    assert scans["tiv"].corr(scans["true_tiv"]) > 0.95 and scans["gmv"].corr(scans["true_gmv"]) > 0.9
    metrics = json.loads((tmp_path / "output/models/age-ridge/metrics.json").read_text())
    assert metrics["simulated"] and metrics["internal"]["mae"] < metrics["baseline"]["internal"]["mae"]
    assert "simulated" in (tmp_path / "output/reports/index.html").read_text().lower()
