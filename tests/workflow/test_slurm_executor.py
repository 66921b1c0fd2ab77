"""The real workflow and Snakemake against a fake Slurm. tests/cluster meets the real one."""

from itertools import pairwise

import pytest

from brainprep.shipped import WORKFLOW
from brainprep.workflow import slurm
from tests import commands
from tests.workflow.fake_slurm import FakeSlurm
from tests.workflow.study import Study

FATES = {
    "sub-a": ["full", "full", "full", "full", "full"],
    "sub-b": ["PREEMPTED", "grace", "cancelled unstarted", "PREEMPTED"],
    "sub-c": ["TIMEOUT"],
    "sub-d": ["OUT_OF_MEMORY"],
    "sub-e": ["oom step", "TIMEOUT"],
    "sub-f": ["FAILED", "cancelled long ago", "lost"],
    "sub-g": ["TIMEOUT", "too long"],
    "sub-h": ["TIMEOUT", "pending"],
    "sub-i": ["timed out"],
}
SETTINGS = """
streams: vbm
scans_per_job: 1
experiments: [{name: net, model: ridge, features: [vbm_roi], resources: {gpus: 2, mem_mb: 90000}}]
"""


def run_on_fake_slurm(study, fates, *more, status=0):
    """Returns what was printed, and each submission."""
    fake = FakeSlurm(study.folder, fates, silent_polls=1, partition="20:00|64000")
    command = [commands.python(), "-m", "snakemake", "--snakefile", WORKFLOW / "Snakefile"]
    command += ["--workflow-profile", WORKFLOW / "profiles/slurm", "--max-jobs-per-timespan", "100/1s"]
    command += ["--slurm-init-seconds-before-status-checks", "1", "--configfile", study.settings, *more]
    command += ["--config", f"input={study.input}", "output=out"]
    return commands.run(*command, status=status, cwd=study.folder, env=fake.env, timeout=600), fake.submitted


@pytest.fixture(scope="module")
def submitted(tmp_path_factory, templates):
    study = Study.of_two(tmp_path_factory.mktemp("fake-slurm"))
    for name in "cdefghi":
        study.add(name, 60)
    study.settings.write_text(SETTINGS)
    return run_on_fake_slurm(study, FATES, "--default-resources", "gpu_model=a100")[1]


def option(job, name):
    return int(job["words"][job["words"].index(name) + 1])


def changes(submitted, scan):
    """From each submission to the next: the factor on memory, and the minutes that were added."""
    jobs = [job for job in submitted if job["comment"].endswith(scan)]
    assert jobs[-1]["fate"] == "COMPLETED"
    return [
        (option(new, "--mem") / option(old, "--mem"), option(new, "-t") - option(old, "-t"))
        for old, new in pairwise(jobs)
    ]


@pytest.mark.parametrize("scan", ["sub-a", "sub-b"])
def test_a_job_that_was_refused_or_preempted_comes_back_unchanged_however_often(submitted, scan):
    assert changes(submitted, scan) == [(1, 0)] * len(FATES[scan])


def test_only_what_ran_out_is_raised_and_never_past_the_partitions_limit(submitted):
    first_minutes = option(next(job for job in submitted if job["comment"].endswith("sub-c")), "-t")
    assert 10 < first_minutes < 20
    to_the_limit = 20 - first_minutes
    assert changes(submitted, "sub-c") == [(1, to_the_limit)]
    assert changes(submitted, "sub-d") == [(2, 0)]
    assert changes(submitted, "sub-e") == [(2, 0), (1, to_the_limit)]
    assert changes(submitted, "sub-f")[:2] == [(1, 0), (1, 0)]
    for scan in ("sub-g", "sub-h"):  # the account has a lower limit than the partition
        assert changes(submitted, scan) == [(1, to_the_limit), (1, -to_the_limit)]
    assert max(option(job, "-t") for job in submitted) == 20
    assert max(option(job, "--mem") for job in submitted) == 64000


def test_a_job_that_sbatch_submitted_though_it_timed_out_does_not_run_twice(submitted):
    assert [job.get("cancelled") for job in submitted if job["comment"].endswith("sub-i")] == [True, None]


def test_only_training_asks_for_gpus_and_on_one_node(submitted):
    with_gpus = [job for job in submitted if any(word.startswith("--gpus") for word in job["words"])]
    assert with_gpus == [job for job in submitted if job["comment"].startswith("rule_train_gpu")] != []
    assert all({"--gpus=a100:2", "--nodes=1"} <= set(job["words"]) for job in with_gpus)


def test_a_refusal_that_will_not_pass_stops_the_run_and_blames_no_scan(study):
    said, _ = run_on_fake_slurm(study, {"": ["too long"] * 99}, status=1)
    assert "Slurm refuses the jobs of scans: QOSMaxWallDurationPerJobLimit" in said
    assert not list(study.folder.glob("out/sub-*/anat/*.json"))


@pytest.mark.parametrize(
    ("rows", "limits"),
    [
        (["2-00:00:00|190000", "8:00:00|380000+"], {"runtime": 2880, "mem_mb": 380000}),
        (["1-12:30:00|1"], {"runtime": 2190}),
        (["infinite|16000", "20:00|16000"], {"mem_mb": 16000}),
        ([], {}),
    ],
)
def test_a_partitions_limits_are_read_as_sinfo_writes_them(monkeypatch, rows, limits):
    monkeypatch.setattr(slurm, "ask", lambda *_command: [row.split("|") for row in rows])
    assert slurm.partition_limits("any") == limits
