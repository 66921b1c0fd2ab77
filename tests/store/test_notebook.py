import re
import shutil
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from featurestore import FEATURES, Store, Writer
from featurestore.grids import VBM_GRID
from featurestore.resources import nifti
from tests.store.cohorts import RECIPE, scans_of

ROOT = Path(__file__).parents[2]
NOTEBOOK = ROOT / "examples" / "store_tour.ipynb"


def simulate(path):
    """Two blocks of grey matter where the hippocampi are. Only the left one shrinks with age."""
    random = np.random.default_rng(0)
    atlas = np.zeros(VBM_GRID.shape, np.uint8)
    atlas[70:85, 60:80, 30:45], atlas[35:50, 60:80, 30:45] = 21, 22
    scans = scans_of(range(12), age=np.linspace(20, 80, 12), tiv=1500.0 + np.arange(12) / 100)
    scans["split"] = ["train", "train", "test"] * 4
    with Writer(path) as writer:
        writer.set_scans(scans)
        for name in ("vbm", "vbm_roi"):
            writer.define(name, RECIPE)
        writer.attach("vbm", "mask", atlas > 0)
        writer.attach("vbm", "template", (atlas > 0).astype(np.float32))
        writer.attach("vbm_roi", "atlas", nifti(atlas, VBM_GRID))
        for scan_id, age in scans["age"].items():
            grey = (atlas == 21) * (1 - age / 200) + (atlas == 22) * random.normal(0.75, 0.01)
            ml = np.bincount(atlas.ravel(), grey.ravel(), 1 + len(FEATURES["vbm_roi"].columns))[1:]
            writer.put("vbm", scan_id, grey, input_sha256=None)
            writer.put("vbm_roi", scan_id, ml * VBM_GRID.voxel_ml, input_sha256=None)


@pytest.mark.full
def test_the_example_notebook_runs_and_finds_the_simulated_effect(tmp_path, monkeypatch):
    simulate(tmp_path / "store")
    monkeypatch.setenv("BRAINPREP_OUTPUT", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = NotebookClient(nbformat.read(NOTEBOOK, 4), timeout=300, startup_timeout=300).execute()
    shutil.rmtree(tmp_path / "store")
    nbformat.write(notebook, tmp_path / NOTEBOOK.name)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "Fastest loss: lHip_GM_Vol (-6.7 % a decade)" in printed
    assert float(re.search(r"error: (\S+) years", printed)[1]) < 2
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 4


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    simulate(tmp_path / "OUTPUT" / "store")
    monkeypatch.chdir(tmp_path)
    names = {}
    for page in ("store.md", "store-format.md"):
        for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
            exec(block, names)
    assert names["weights"].shape == names["volume"].shape[1:] == VBM_GRID.shape
    assert Store("OUTPUT").table("embedding").shape == (12, 2)
    shutil.rmtree(tmp_path / "OUTPUT")
