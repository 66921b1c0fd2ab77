"""`brainprep train` through the workflow, on a store that no run made."""

import json
import re

import pytest

from benchmarks.learn_cohorts import planted_store
from brainprep.cli.training import _uses_workflow
from brainprep.learn import Experiment, predict, run_job, train
from brainprep.learn.declared import declared
from tests import commands
from tests.folders import bytes_in
from tests.workflow.fake_slurm import FakeSlurm

CNN = """
experiments:
  - name: net
    model: small-cnn
    split: {folds: 2}
    members: 2
    explain: {atlas: atlas.nii.gz, scans: 2}
    training: {epochs: 1}
    resources: {gpus: %d, runtime: 15}
"""


def brainprep(folder, *words, status=0, env=None):
    command = [commands.python(), "-m", "brainprep", *words]
    return commands.run(*command, status=status, cwd=folder, env=env, timeout=900)


def jobs(said):
    return sorted(
        re.findall(r"^rule (\w+):\n(?:    .*\n)*?    wildcards: name=\w+, job=(\S+)", said, re.MULTILINE)
    )


def test_only_what_gains_nothing_by_it_stays_out_of_the_workflow(volume_store, monkeypatch):
    def uses(cores=None, asked=False, **settings):
        return _uses_workflow(
            volume_store / "store", [Experiment(name="a", **settings)], cores, is_asked_for=asked
        )

    assert not uses() and not uses(cores=2) and not uses(model="unet")
    assert uses(asked=True) and uses(cores=2, model="unet") and uses(model="unet", resources={"gpus": 1})
    monkeypatch.setattr("brainprep.learn.jobs._SMALL_VALUES", 1000)
    assert uses(model="unet")


def test_a_dry_run_lists_the_jobs_that_are_left_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(planted_store(tmp_path, 16, (8, 8, 8)))
    (tmp_path / "c.yaml").write_text(CNN % 0)
    run_job(tmp_path, declared(tmp_path / "c.yaml", {})[0], "fold0-seed0-member0")
    assert not list(tmp_path.glob("models/net/weights/*/linear.npz"))
    (tmp_path / "c.yaml").write_text(CNN % 2)
    before = bytes_in(tmp_path)
    assert jobs(brainprep(tmp_path, "compare", ".", "--config", "c.yaml", "--", "-n")) == [
        ("baseline", "baseline-fold0-seed0-member0"),
        ("baseline", "baseline-fold1-seed0-member0"),
        ("explain_gpu", "explain"),
        ("train_gpu", "fold0-seed0-member1"),
        ("train_gpu", "fold1-seed0-member0"),
        ("train_gpu", "fold1-seed0-member1"),
    ]
    assert bytes_in(tmp_path) == before


@pytest.mark.full
def test_the_workflow_gives_the_model_of_one_process(tmp_path, monkeypatch):
    one, many = (planted_store(tmp_path / name, 16, (8, 8, 8)) for name in ("one", "many jobs"))
    monkeypatch.chdir(many)
    (many / "own.py").write_text("from brainprep.learn.networks.encoders import small_cnn")
    settings = (CNN % 0).replace("small-cnn", "own.py:small_cnn").replace("members: 2", "members: 1")
    (many / "c.yaml").write_text(settings.replace("gpus: 0", "threads: 1"))
    said = brainprep(tmp_path / "many jobs", "train", many, "--config", "c.yaml", "--cores", 1)
    assert "fitting fold1-seed0-member0" in said and "Report:" in said
    expected = train(one, declared(many / "c.yaml", {})[0])
    found = json.loads((many / "models/net/metrics.json").read_text())
    assert found["internal"]["mae"] == pytest.approx(expected["internal"]["mae"], rel=1e-3)
    assert found["linear"]["internal"]["mae"] == pytest.approx(
        expected["linear"]["internal"]["mae"], rel=1e-3
    )
    assert len(predict(many / "models/net", many, module="own.py:small_cnn")) == 16 and "agreement" in found
    assert "fitting" not in brainprep(many, "train", many, "--config", "c.yaml", "--cores", 1)


@pytest.mark.full
def test_a_jobs_refusal_is_the_commands(tmp_path):
    planted_store(tmp_path, 16, (8, 8, 8))
    said = brainprep(
        tmp_path, "train", ".", "--model", "alexnet", "--split", "holdout", "--cores", 1, status=2
    )
    assert "too small" in said.splitlines()[-1]


@pytest.mark.full
@pytest.mark.parametrize(("last", "submissions"), [("COMPLETED", 5), ("TIMEOUT", 6)])
def test_on_slurm_a_fit_comes_back_for_as_long_as_it_makes_progress(tmp_path, last, submissions):
    planted_store(tmp_path, 16, (8, 8, 8))
    (tmp_path / "c.yaml").write_text(CNN % 2)
    fates = {"net_fold0-seed0-member1": [*["saved, then timed out"] * 3, "PREEMPTED", *[last] * 9]}
    checkpoint = tmp_path / "models/net/weights/fold0-seed0-member1/checkpoint-0.pt"
    slurm = FakeSlurm(tmp_path, fates, partition="60:00|64000", checkpoint=checkpoint)
    more = ["--slurm-init-seconds-before-status-checks", 1, "--until", "explain_gpu"]
    status = 0 if last == "COMPLETED" else 1
    brainprep(
        tmp_path, "train", ".", "--config", "c.yaml", "--slurm", "--", *more, env=slurm.env, status=status
    )
    submitted = slurm.submitted
    again = [job["words"] for job in submitted if job["comment"].endswith(next(iter(fates)))]
    assert [words[words.index("-t") + 1] for words in again] == ["15", "15", "15", "15", "15", "30"][
        :submissions
    ]
    gpus = {
        (job["comment"].split("_wildcards")[0], next((w for w in job["words"] if w.startswith("--gpus")), ""))
        for job in submitted
    }
    expected = {("rule_train_gpu", "--gpus=2"), ("rule_baseline", "")}
    assert gpus == expected | ({("rule_explain_gpu", "--gpus=1")} if last == "COMPLETED" else set())
