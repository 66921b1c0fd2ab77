"""Experiments that start from each other, in `brainprep run` with the stand-in engine."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.folders import bytes_in
from tests.workflow.study import Study

SETTINGS = """
streams: vbm
experiments:
  - {name: second, init: first, transfer: linear, one_job: true}
  - {name: first, objective: {name: simclr, temperature: %s}, features: vbm_roi, training: {epochs: 1}}
"""


def planned(study):
    log = study.run("--", "--dry-run")
    return set(
        re.findall(r"^(?:local)?rule (\w*train):.*?wildcards: .*?name=(\w+)", log, re.MULTILINE | re.DOTALL)
    )


@pytest.mark.full
def test_an_experiment_waits_for_its_encoder_and_is_redone_with_it(tmp_path, templates):
    study = Study(tmp_path)
    study.add("a", 40)
    study.settings.write_text(SETTINGS % 0.1)
    study.run()
    reason = json.loads((study.output / "models/second/metrics.json").read_text())["reason"]
    assert reason.startswith("It needs first, which was skipped")
    assert planned(study) == set()
    study.settings.write_text(SETTINGS % 0.2)
    assert planned(study) == {("pretrain", "first"), ("train", "second")}


@pytest.mark.full
def test_a_run_refuses_other_settings_and_says_when_it_keeps_a_model(tmp_path, templates):
    study = Study(tmp_path)
    study.add("a", 40)
    shutil.copytree(Path(__file__).parent / "format-2/mlp", tmp_path / "mlp")
    settings = (
        "streams: vbm\nexperiments:\n- {name: mlp, features: regions, model: mlp, hidden: 8, "
        "split: {scheme: holdout, test: 0.3}, training: {epochs: %d, precision: float32}}"
    )
    study.settings.write_text(settings % 5)
    study.run()
    shutil.copytree(tmp_path / "mlp", study.output / "models/mlp", dirs_exist_ok=True)
    before = bytes_in(study.output / "models")
    study.add("b", 50)
    assert "the earlier model" in study.run()
    study.settings.write_text(settings % 6)
    assert "epochs: 5 -> 6" in study.run(status=2)
    assert bytes_in(study.output / "models") == before
