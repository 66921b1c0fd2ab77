import numpy as np
import pandas as pd
import pytest

from benchmarks.learn_cohorts import planted_store
from brainprep.learn import train
from brainprep.learn.inputs.data import Data
from brainprep.learn.inputs.preparation import _moments
from brainprep.learn.inputs.resample import Resampler
from featurestore import Store, Writer
from featurestore.grids import QUASIRAW_GRID, VBM_GRID, Grid


def test_quasiraw_at_one_and_a_half_millimetres_lies_on_the_vbm_grid():
    resampler = Resampler(QUASIRAW_GRID, 1.5, 0)
    assert resampler.grid.shape == VBM_GRID.shape
    np.testing.assert_allclose(resampler.grid.affine, VBM_GRID.affine)
    x = np.broadcast_to(90 - np.arange(182, dtype=np.float32)[:, None, None], QUASIRAW_GRID.shape)
    np.testing.assert_allclose(resampler(x)[1:-1, 9, 9], 90 - 1.5 * np.arange(1, 120), atol=1e-3)


def test_smoothing_has_the_stated_width():
    point = np.zeros((21, 21, 21), np.float32)
    point[10, 10, 10] = 1
    smooth = Resampler(Grid(point.shape, VBM_GRID.affine), None, 6)(point)
    assert smooth[10, 12, 10] / smooth.max() == pytest.approx(0.5, abs=1e-3)


def test_vbm_is_scaled_to_a_head_of_1500_ml(volume_store, experiment):
    store, rows = Store(volume_store), np.arange(3)
    raw = store.array("vbm")[rows].reshape(3, -1)
    scaled = raw * 1500 / store.scans[["tiv"]].to_numpy()[rows]
    np.testing.assert_allclose(Data(volume_store, experiment(features="vbm")).read(rows), scaled, rtol=1e-5)
    assert (Data(volume_store, experiment(features="vbm", inputs={"tiv": "raw"})).read(rows) == raw).all()


def test_quasiraw_is_z_scored_inside_the_brain(tmp_path, experiment):
    (scan,) = Data(planted_store(tmp_path, 2, (9, 9, 9), "quasiraw"), experiment(features="quasiraw")).read(
        np.array([1])
    )
    assert scan[0] == 0
    np.testing.assert_allclose([scan[scan != 0].mean(), scan[scan != 0].std()], [0, 1], atol=1e-5)


def test_moments_skip_missing_values_and_survive_a_large_mean():
    values = np.array([[np.nan, 1e7, np.nan], [2, 1e7 + 2, np.nan], [4, 1e7 + 4, np.nan]], np.float32)
    mean, sd = _moments(values.__getitem__, np.arange(3), 3)
    np.testing.assert_allclose(mean, [3, 1e7 + 2, np.nan])
    np.testing.assert_allclose(sd, [1, np.sqrt(8 / 3), 0], rtol=1e-6)


def test_an_mlp_learns_from_xhemi_without_its_labels(tmp_path, experiment):
    rng = np.random.default_rng(0)
    ids = pd.Index([f"sub-{i}" for i in range(20)], name="scan_id")
    scans = pd.DataFrame({"participant_id": ids, "age": np.linspace(20, 80, 20), "status": "ok"}, ids)
    with Writer(tmp_path / "store") as writer:
        writer.define("xhemi", {"engine": "simulated"})
        for scan_id, age in scans["age"].items():
            values = rng.random((8, 163842), np.float32) - np.float32(age / 200)
            values[[0, 4]], values[3, :50] = 30, np.nan
            writer.put("xhemi", scan_id, values, input_sha256=None)
        writer.set_scans(scans)
    settings = experiment(
        features="xhemi", model="mlp", inputs={"vertices": 642}, split={"folds": 2}, training={"epochs": 30}
    )
    assert np.nanmax(Data(tmp_path, settings).read(np.arange(2))) < 1
    scores = train(tmp_path, settings)
    assert scores["internal"]["mae"] < 0.6 * scores["baseline"]["internal"]["mae"]
