"""Experiments that start from each other, in `brainprep run` with the stand-in engine."""

import json
import re

import pytest

from tests.pipeline.conftest import Study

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
