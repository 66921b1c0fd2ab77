"""Real scans through the real engine, started as `snakemake` in the clone."""

import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from benchmarks import cortex_scores, overlap
from benchmarks.runs import derivative, real_scan
from featurestore import Store
from qc.files import FILES as QC_FILES
from tests import commands
from tests.folders import bids_errors

CLONE = Path(__file__).parents[2]


def snakemake(folder):
    settings = [f"input={folder / 'input'}", f"output={folder / 'output'}"]
    return commands.run(commands.python(), "-m", "snakemake", "--config", *settings, cwd=CLONE)


@pytest.fixture(scope="module")
def output(tmp_path_factory, real_data, templates):
    folder = tmp_path_factory.mktemp("real")
    (scans := folder / "input").mkdir()
    shutil.copy(real_scan("aomic"), scans / "sub-aomic_T1w.mgz")
    shutil.copy(real_scan("IXI014"), scans / "sub-coarse_T1w.nii.gz")
    (scans / "sub-corrupt_T1w.nii.gz").write_bytes(real_scan("IXI012").read_bytes()[:50_000])
    (scans / "participants.csv").write_text("Subject;Age\naomic;25,5\ncoarse;34\n")
    assert "Engine: native" in snakemake(folder)
    return folder / "output"


def labels(output, name, role):
    return np.asarray(nib.load(derivative(output, name, role)).dataobj)


def test_a_corrupt_file_is_a_row_and_the_others_reach_the_store(output):
    scans = Store(output, include="all").scans
    assert scans["status"].tolist() == ["ok", "ok", "failed"]
    assert "truncated" in scans.loc["sub-corrupt", "reason"]
    assert scans["status_surface"].tolist() == ["ok", "skipped", "failed"]
    store = Store(output).select(ids=["sub-aomic", "sub-coarse"])
    shapes = {name: store.array(name).shape[1:] for name in store.features}
    assert shapes == {
        "quasiraw": (1, 182, 218, 182), "vbm": (1, 121, 145, 121), "vbm_roi": (1, 284),
        "desikan_roi": (7, 68), "destrieux_roi": (7, 148), "xhemi": (8, 163842), "structures": (1, 28),
    }  # fmt: skip
    assert store.table("desikan_roi").isna().mean(axis=1).tolist() == [0, 1]
    assert store.array("vbm")[0].sum() * 1.5**3 / 1000 == pytest.approx(store.scans["gmv"].iloc[0], rel=0.01)


def test_too_few_labels_skip_training_and_a_second_run_does_nothing(output):
    assert json.loads((output / "models/age-ridge/metrics.json").read_text())["status"] == "skipped"
    assert "sub-aomic" in (output / "reports/index.html").read_text()
    assert "Nothing to be done" in snakemake(output.parent)


def test_a_scan_leaves_at_most_27_files(output):
    assert len([path for path in output.rglob("*aomic*") if path.is_file()]) + len(QC_FILES) <= 27


def test_the_derivatives_are_valid_bids(output):
    assert bids_errors(output, subjects=2) == []


def test_tissues_agree_with_freesurfer(output):
    aseg = np.asarray(nib.load(real_scan("aomic").with_name("aparc+aseg.mgz")).dataobj)
    gm, wm = overlap.freesurfer_dice(labels(output, "aomic", "tissues"), aseg)
    assert gm > 0.90 and wm > 0.94
    assert overlap.dice(labels(output, "aomic", "atlas") == 48, aseg == 17) > 0.7  # the left hippocampus


def test_there_is_one_hippocampus(output):
    store = Store(output).select(ids=["sub-aomic"])
    ml = store.table("structures", tiv="raw")["left_hippocampus"].item()
    assert store.table("vbm_roi", tiv="raw")["lHip_GM_Vol"].item() == pytest.approx(ml)
    drawn = labels(output, "aomic", "structures") == 17
    assert np.array_equal(drawn, labels(output, "aomic", "atlas") == 48)
    assert drawn.sum() / 1000 == pytest.approx(ml, rel=0.05)
    assert (labels(output, "aomic", "tissues")[drawn] == 1).mean() > 0.97


def test_surfaces_agree_with_freesurfer(output):
    ours, theirs = (
        Store(output).select(ids=["sub-aomic"]).array("desikan_roi")[0],
        cortex_scores.freesurfer_stats("aomic"),
    )
    assert np.corrcoef(ours[0], theirs["area"])[0, 1] > 0.97
    assert np.corrcoef(ours[2], theirs["thickness"])[0, 1] > 0.85
    assert np.abs(ours[2] - theirs["thickness"]).mean() < 0.2
    assert cortex_scores.parcel_dice(output, "aomic") > 0.85
    euler, crossing, flipped = cortex_scores.defects(output, "aomic")
    assert euler == 0 and crossing < 0.1 and flipped == 0


def test_xhemi_follows_fsaverage_on_both_sides(output, real_data):
    xhemi = Store(output).array("xhemi")["sub-aomic"]
    sulc = nib.freesurfer.read_morph_data(real_data / "grids/lh.sulc")
    for label, curv, depth, thickness in xhemi.reshape(2, 4, -1):
        assert np.corrcoef(depth, sulc)[0, 1] > 0.7 and np.corrcoef(depth, curv)[0, 1] > 0.4
        assert 2.2 < thickness[label > 0].mean() < 2.9
