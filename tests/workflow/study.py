import os
from pathlib import Path

import nibabel as nib
import numpy as np

from featurestore import Store
from tests import commands


class Study:
    """Tiny scans, an output folder, and `brainprep run` between them with a stand-in for the engine."""

    def __init__(self, folder):
        self.folder, self.input, self.output = folder, folder / "raw {x} é's", folder / "out {y} $HOME"
        self.input.mkdir()
        self.settings = folder / "settings.yaml"
        self.settings.write_text("streams: vbm\nexperiments: []\n")
        self.env = os.environ | {
            "PYTHONPATH": str(Path(__file__).parent / "quick_engine"),
            "QUICK_ENGINE_CALLS": str(folder / "calls"),
        }

    @classmethod
    def of_two(cls, folder):
        study = cls(folder)
        study.add("a", 40)
        study.add("b", 50)
        return study

    def add(self, name, level):
        data = np.pad(np.random.default_rng(0).integers(20, level + 1, (12, 14, 10), np.int16), 4)
        nib.Nifti1Image(data, np.diag([8.0, 8, 8, 1])).to_filename(self.scan(name))

    def scan(self, name):
        return self.input / f"sub-{name}_T1w.nii.gz"

    def command(self, *more, python=None):
        words = ("run", self.input, self.output, "--config", self.settings, *more)
        return [python or commands.python(), "-m", "brainprep", *words]

    def run(self, *more, status=0, python=None, **env):
        return commands.run(*self.command(*more, python=python), status=status, env=self.env | env)

    def calls(self):
        """The engine's calls since this was last asked."""
        path = self.folder / "calls"
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return sorted(lines)

    def store(self):
        return Store(self.output, include="all")

    def levels(self):
        return self.store().table("vbm_roi", tiv="raw").iloc[:, 0].dropna().to_dict()
