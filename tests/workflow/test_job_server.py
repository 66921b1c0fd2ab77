"""A job that the server forks behaves as the command would have on its own."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from brainprep.workflow.job_server import job_server, starting_early

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has the server.")

# Only the server imports this, and it takes the place of the command line there.
COMMANDS = """
import json, os, signal, sys, tempfile, types
import numpy, threadpoolctl

tempfile.gettempdir()

def main():
    threads = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    print(json.dumps([os.getpid(), sys.argv[1:], os.getcwd(), tempfile.gettempdir(), *threads]), flush=True)
    if sys.argv[2] == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if sys.argv[2] == "hangs":
        signal.pause()
    sys.exit(7)

sys.modules["brainprep.cli.main"] = types.SimpleNamespace(main=main)
"""


def start(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "brainprep", *arguments], stdout=subprocess.PIPE, **options
    )


@pytest.fixture(params=[[], ["commands"]], ids=["late", "early"])
def served(tmp_path, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (tmp_path / "commands.py").write_text(COMMANDS)
    with starting_early(request.param), job_server(["commands"]):
        yield


def test_a_job_has_its_own_arguments_folder_threads_and_status(served, tmp_path):
    (folder := tmp_path.resolve() / "node").mkdir()
    for threads in (2, 1):
        variables = {"TMPDIR": str(folder), "OMP_NUM_THREADS": str(threads)}
        with start("step", "a b", cwd=folder, env=os.environ | variables) as command:
            pid, *seen = json.loads(command.stdout.read())
        assert seen == [["step", "a b"], str(folder), str(folder), threads]
        assert command.returncode == 7 and pid != command.pid


def test_a_job_and_its_command_end_together(served):
    with start("step", "killed") as command:
        assert command.wait() == 128 + signal.SIGKILL
    with start("step", "hangs") as command:
        job = psutil.Process(json.loads(command.stdout.readline())[0])
        command.kill()
        job.wait(60)


def test_other_commands_are_not_served(served):
    with start("--version") as command:
        assert command.stdout.read().startswith(b"brainprep ")


def test_a_job_runs_without_a_server_that_has_died():
    with job_server(["no_such_module"]), start("step", "--help") as command:
        assert b"Usage" in command.stdout.read() and command.wait() == 0


def test_a_server_that_started_early_for_nothing_is_ended():
    before = set(psutil.Process().children())
    with starting_early([]):
        (server,) = set(psutil.Process().children()) - before
    assert not server.is_running()


def test_planning_a_run_loads_only_light_libraries():
    """A run with nothing to do has 1 s."""
    script = "import sys, brainprep.cli.main, brainprep.workflow.launch; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "pandas" in loaded and not {"nibabel", "scipy", "snakemake", "torch"}.intersection(loaded)
