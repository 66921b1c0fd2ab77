"""The Apptainer and one-node Slurm that `.ci/cluster up` starts, used as an ordinary user."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests import commands


class Cluster:
    """`folder` belongs to the user. It is not under /tmp, which every container sees without a bind."""

    def __init__(self, top, folder):
        self.top, self.folder = top, folder
        self.images = top / "home/.cache/brainprep/images"
        self.workflow = top / "venv/lib/python3.11/site-packages/brainprep/workflow"
        self.work = folder / "work"
        self.work.mkdir()

    def hand_over(self):
        owner = (self.top / "home").stat()
        for path in (self.folder, *self.folder.rglob("*")):
            os.lchown(path, owner.st_uid, owner.st_gid)

    def start(self, *command, log):
        with log.open("w") as file:
            words = [self.top / "as-user", *command]
            return subprocess.Popen(words, cwd=self.work, stdout=file, stderr=subprocess.STDOUT)

    def run(self, *command, status=0):
        return commands.run(self.top / "as-user", *command, status=status, cwd=self.work, timeout=900)

    def jobs(self, *words, states="all"):
        """(id, state, memory in MB) of the jobs whose name and comment hold all `words`, oldest first."""
        columns = "--format=%i %T %m %j %k"
        listed = self.run("squeue", "--noheader", "--noconvert", f"--states={states}", columns)
        rows = (line.split() for line in listed.splitlines() if all(word in line for word in words))
        return sorted((int(number), state, int(memory.rstrip("M"))) for number, state, memory, *_ in rows)

    @staticmethod
    def wait_for(condition, process, seconds=600):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.2)
        return value


@pytest.fixture(scope="module")
def cluster(real_data):
    if not (top := os.environ.get("BRAINPREP_TEST_CLUSTER")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("BRAINPREP_TEST_CLUSTER is not set")
    cluster = Cluster(Path(top), Path(tempfile.mkdtemp(dir=top, prefix="test-")))
    # As in DataLad, the scans are links to files elsewhere.
    (objects := cluster.folder / "objects").mkdir()
    (scans := cluster.folder / "raw scans, é's").mkdir()
    for name, person in (("a", "IXI014"), ("b", "IXI012")):
        shutil.copyfile(next((real_data / f"ixi-2mm/sub-{person}").rglob("*T1w.nii.gz")), objects / person)
        (scans / f"sub-{name}_T1w.nii.gz").symlink_to(f"../objects/{person}")
    cluster.input = scans
    cluster.hand_over()
    yield cluster
    shutil.rmtree(cluster.folder)
