import os
import shutil
import tarfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from brainprep.containers import Tools
from brainprep.core.contract import Job
from brainprep.engines.registry import STAGES
from brainprep.steps.plan import Plan
from brainprep.steps.records import read_record
from tests import commands
from tests.reference.phantom import write_phantom
from tests.reference.stand_ins.images import install


@pytest.fixture(scope="session")
def phantom(tmp_path_factory, templates):
    return write_phantom(tmp_path_factory.mktemp("it's a {scan} $HOME") / "sub-good_T1w.nii.gz")


@pytest.fixture(scope="session")
def no_head(tmp_path_factory):
    """A readable image with no brain in it."""
    data = np.random.default_rng(0).integers(0, 20, (48, 48, 48), np.int16)
    data[14:34, 14:34, 14:34] += 400
    path = tmp_path_factory.mktemp("no-head") / "sub-bad_T1w.nii.gz"
    nib.Nifti1Image(data, np.diag([1.5, 1.5, 1.5, 1])).to_filename(path)
    return path


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory, templates):
    """The folder of the stand-ins' images, and the variables under which they run."""
    folder = tmp_path_factory.mktemp("images")
    return folder, install(folder, templates, commands.python())


class Engine:
    """The reference engine's stages, called as the workflow calls them."""

    def __init__(self, folder, tools, prepared):
        self.folder, self.tools, self.prepared = folder, tools, prepared
        self.tries = 0

    def path(self, role):
        ending = next(stage.files[role] for stage in STAGES["reference"].values() if role in stage.files)
        return self.folder / "out é 'x'" / f"sub-x_{ending}"

    def run(self, stream, source, **edits):
        self.tries += 1
        scratch = self.folder / f"scratch, try {self.tries}"
        scratch.mkdir()
        recipe, shared = self.prepared(stream)
        self.calls()
        job = Job(
            source=source,
            path=self.path,
            earlier={},
            inputs=edits,
            recipe=recipe,
            tools=self.tools,
            shared=shared,
            scratch=scratch,
            work=self.folder / 'work "y"',
            threads=1,
        )
        return STAGES["reference"][stream].run(job)

    def calls(self):
        """The tools' calls since this was last asked."""
        path = self.folder / "calls"
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return lines


@pytest.fixture(scope="session")
def prepared(stand_ins, tmp_path_factory):
    """A stream's recipe and what its pre-flight leaves, from images with no fault."""

    @cache
    def prepare(stream):
        shared, tools = tmp_path_factory.mktemp("shared"), Tools(folder=stand_ins[0])
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("STAND_IN_FAULT", raising=False)
            STAGES["reference"][stream].prepare(tools, shared)
            return STAGES["reference"][stream].recipe(tools), shared

    return prepare


@pytest.fixture
def engine(stand_ins, prepared, tmp_path, monkeypatch):
    images, env = stand_ins
    for name, value in (env | {"STAND_IN_CALLS": str(tmp_path / "calls")}).items():
        monkeypatch.setenv(name, value)
    return Engine(tmp_path, Tools(folder=images), prepared)


@dataclass
class Finished:
    """An OUTPUT folder, and in it the phantom's results."""

    root: Path
    said: str

    def __post_init__(self):
        self.plan = Plan.load(self.root)

    def record(self, stream, scan_id="sub-good"):
        return read_record(self.plan.layout, self.plan.scans[scan_id], stream)

    def path(self, role):
        files = next(files for s in self.plan.recipes if role in (files := self.plan.stage(s).files))
        return self.plan.layout.derivative(self.plan.scans["sub-good"], role, files)


@pytest.fixture(scope="session")
def brainprep(stand_ins, tmp_path_factory):
    """Call the command with the stand-ins' images, check its status, and return what it printed."""
    images, env = stand_ins
    config = tmp_path_factory.mktemp("config") / "images.yaml"
    config.write_text(f"image_folder: {images}\nexperiments: []\n")

    def call(command, *words, status=0, **variables):
        words = (commands.python(), "-m", "brainprep", command, "--config", config, *words)
        return commands.run(*words, status=status, env=os.environ | env | variables)

    return call


@pytest.fixture(scope="session")
def reference_run(brainprep, phantom, no_head, tmp_path_factory):
    """The phantom and an image with no head, through Snakemake to a store and a report."""
    shutil.copy(no_head, phantom.path.parent)
    output = tmp_path_factory.mktemp("reference") / "out put"
    return Finished(output, brainprep("run", phantom.path.parent, output, "--engine", "reference", status=3))


@pytest.fixture(scope="session")
def native_run(brainprep, phantom, tmp_path_factory):
    output = tmp_path_factory.mktemp("proof") / "native"
    return Finished(output, brainprep("run", phantom.path, output, "--cores", 1))


@pytest.fixture(scope="session")
def imported_run(brainprep, reference_run, tmp_path_factory):
    """The tools' results of `reference_run`, as a user would have them, through Snakemake."""
    source, output = tmp_path_factory.mktemp("their results"), tmp_path_factory.mktemp("imported")
    for role in ("freesurfer", "cat12"):
        with tarfile.open(reference_run.path(role)) as archive:
            archive.extractall(source / role, filter="tar")
    for path in list((source / "cat12").rglob("cat*_T1.*")):
        path.rename(source / "cat12" / path.name.replace("T1", "sub-good"))
    shutil.copy(reference_run.path("vbm"), source / "cat12/mwp1sub-good.nii.gz")
    return Finished(output, brainprep("import", source, output, "--xhemi", "--no-pictures"))
