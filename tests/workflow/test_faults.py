"""Whatever stops a run, the same command finishes it."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

from featurestore import digest
from tests.cases import mostly_full
from tests.commands import eventually
from tests.workflow.study import Study


def results(output):
    files = (path for path in output.glob("sub-*/anat/*") if path.suffix != ".json")
    return digest(output), {path.name: path.read_bytes() for path in files}


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def kill_all(run):
    os.killpg(run.pid, signal.SIGKILL)


def press_ctrl_c(run):
    os.killpg(run.pid, signal.SIGINT)


def kill_the_jobs(run):
    for process in psutil.process_iter():
        with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getpgid(process.pid) == run.pid and "step" in process.cmdline():
                process.kill()


def kill_the_controller(run):
    run.kill()


# What has just appeared in OUTPUT when the fault strikes.
MOMENTS = {
    "starting": ".brainprep/lock",
    "amid a scan": "sub-*/anat/*vbm_status.json",
    "amid the store": "store/arrays",
    "after the store": ".brainprep/stamps/store",
}
INTERRUPTIONS = [
    (fault, moment)
    for fault in (kill_all, press_ctrl_c, kill_the_jobs, kill_the_controller)
    for moment in MOMENTS
]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, templates):
    """A study that was run in new interpreters, with no home folder and no package index."""
    study = Study.of_two(tmp_path_factory.mktemp("undisturbed"))
    unusable = study.settings / "not a folder"
    env = {"HOME": str(unusable), "XDG_CACHE_HOME": str(unusable), "PIP_NO_INDEX": "1"}
    study.run(python=sys.executable, BRAINPREP_CACHE=str(templates.parent), **env)
    return study


def test_a_run_needs_no_home_and_no_package_index(undisturbed):
    assert undisturbed.levels() == {"sub-a": 40, "sub-b": 50}
    assert sorted(path.name for path in undisturbed.input.iterdir()) == [
        "sub-a_T1w.nii.gz",
        "sub-b_T1w.nii.gz",
    ]


@pytest.mark.parametrize(
    ("fault", "moment"),
    mostly_full(INTERRUPTIONS, quick=[(kill_all, "amid the store"), (press_ctrl_c, "amid a scan")]),
)
def test_an_interrupted_run_ends_with_the_same_bytes(study, undisturbed, fault, moment):
    with subprocess.Popen(study.command(), env=study.env, process_group=0) as run:
        eventually(lambda: list(study.output.glob(MOMENTS[moment])))
        fault(run)
    study.run()
    assert results(study.output) == results(undisturbed.output)


@pytest.mark.parametrize(
    "limit", mostly_full([[500], [20_000], [100_000], [2_000_000], [10_000_000]], quick=[[20_000]])
)
def test_a_full_disk_is_not_blamed_on_the_scan(study, undisturbed, limit):
    """A limit on file size stands for the disk. They range from the plan's size to the store's."""
    limited = ["prlimit", f"--fsize={limit}", *study.command()]
    assert subprocess.run(limited, env=study.env, capture_output=True).returncode in (1, 3)
    study.run()
    assert results(study.output) == results(undisturbed.output)


def test_a_killed_job_is_a_row_and_is_tried_again(study):
    assert "lack of memory" in study.run(status=3, QUICK_ENGINE_KILLS="sub-a")
    assert study.levels() == {"sub-b": 50}
    study.run()
    assert study.levels() == {"sub-a": 40, "sub-b": 50}


def test_jobs_that_outlive_their_controller_are_ended_and_another_folders_are_not(study):
    runs, jobs, env = [], {}, study.env | {"QUICK_ENGINE_HANGS": "sub-a"}
    try:
        for output in (study.folder / "other", study.output):
            study.output = output
            command = study.command("--participant-label", "a", python=sys.executable)
            runs.append(run := subprocess.Popen(command, env=env))
            eventually(study.calls)
            jobs[study.output] = psutil.Process(run.pid).children(recursive=True)[-1]
        run.kill()
        run.wait()
        study.run("--participant-label", "a")
        assert [is_alive(job) for job in jobs.values()] == [True, False]
        assert study.levels() == {"sub-a": 40}
    finally:
        for process in (*runs, *filter(is_alive, jobs.values())):
            process.kill()
