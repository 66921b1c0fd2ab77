"""Ten scans on a real Slurm that takes two of a user's jobs at a time, in a partition of 20 minutes.

The first scan hangs twice. Its job is preempted the first time, and reaches its time limit the second. The
engine is the quick stand-in, since only the jobs matter here.
"""

import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from featurestore import Store
from tests.workflow.study import Study

pytestmark = pytest.mark.cluster


def as_admin(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def story(cluster):
    study, user = Study(cluster.work), cluster.run("whoami").strip()
    for number in range(10):
        study.add(number, 40 + number)
    engine = shutil.copytree(Path(study.env["PYTHONPATH"]), cluster.folder / "engine")
    calls, log = Path(study.env["QUICK_ENGINE_CALLS"]), cluster.folder / "controller.log"
    cluster.hand_over()

    def hanging_job(count):
        """The first scan's job, once its engine has been called that often."""
        lines = calls.read_text().splitlines() if calls.exists() else []
        return lines and lines.count(lines[0]) == count and cluster.jobs(f"_{lines[0].split()[1]}")[-1][0]

    command = ["env", f"PYTHONPATH={engine}", f"QUICK_ENGINE_CALLS={calls}", "QUICK_ENGINE_FIRST_HANGS=2"]
    command += ["brainprep", "run", study.input, "limits", "--config", study.settings, "--slurm", "--"]
    command += ["--default-resources", "slurm_partition=short"]
    as_admin("sacctmgr", "--immediate", "modify", "user", user, "set", "MaxSubmitJobs=2")
    run = cluster.start(*command, "--slurm-init-seconds-before-status-checks", "1", log=log)
    try:
        preempted = cluster.wait_for(lambda: hanging_job(1), run)
        as_admin("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
        timed_out = cluster.wait_for(lambda: hanging_job(2), run)
        as_admin("scontrol", "update", f"JobId={timed_out}", "EndTime=now+1")  # it has had its time
        last = cluster.wait_for(lambda: hanging_job(3), run)
        status = run.wait(900)
    finally:
        run.kill()
        cluster.run("scancel", "--user", user)
        as_admin("sacctmgr", "--immediate", "modify", "user", user, "set", "MaxSubmitJobs=-1")
        print(log.read_text())
    jobs = [str(job) for job in (preempted, timed_out, last)]
    return SimpleNamespace(status=status, said=log.read_text(), jobs=jobs)


def test_the_store_is_whole_and_no_scan_has_failed(cluster, story):
    assert story.status == 0 and "AssocMaxSubmitJobLimit" in story.said
    store = Store(cluster.work / "limits", include="all")
    assert store.scans["status"].tolist() == ["ok"] * 10
    assert store.table("vbm_roi", tiv="raw").iloc[:, 0].tolist() == list(range(40, 50))


def test_only_the_time_was_raised_and_only_to_the_partitions_limit(story):
    options = ["--noheader", "--parsable2", "--allocations", "--format=State,TimelimitRaw,ReqMem"]
    rows = as_admin("sacct", *options, "--jobs", ",".join(story.jobs)).split()
    states, minutes, memory = zip(*(row.split("|") for row in rows), strict=True)
    assert states == ("PREEMPTED", "TIMEOUT", "COMPLETED")
    assert 10 < int(minutes[0]) < int(minutes[2]) == 20
    assert len(set(memory)) == 1


def test_what_squeue_has_forgotten_is_read_from_the_real_sacct(story):
    from brainprep.workflow.slurm import accounted_jobs

    assert [job.state for job in accounted_jobs(story.jobs).values()] == ["PREEMPTED", "TIMEOUT", "COMPLETED"]
