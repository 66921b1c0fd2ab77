"""The brain-age gap, on simulated features that tell age poorly, so that the raw gap falls with age."""

import numpy as np
import pandas as pd
import pytest

from brainprep.learn import Experiment, predict, train
from brainprep.learn.evaluation.brain_age import held_out_gaps
from featurestore import Feature, Writer

DISEASE_YEARS = 10


def cohort(output, seed, prefix):
    """Patients' brains look `DISEASE_YEARS` older. With so many columns, fitted scans show less bias."""
    rng = np.random.default_rng(seed)
    ids = pd.Index([f"{prefix}-{i}" for i in range(400)], name="scan_id")
    scans = pd.DataFrame({"age": rng.uniform(20, 80, 400), "ill": np.arange(400) % 2, "status": "ok"}, ids)
    values = rng.normal(size=(400, 300))
    values[:, :30] += (scans["age"] + DISEASE_YEARS * scans["ill"]).to_numpy()[:, None] / 60
    with Writer(output / "store") as writer:
        writer.define(Feature.table("regions", [f"r{i}" for i in range(300)]), {"engine": "simulated"})
        for scan_id, row in zip(ids, values, strict=True):
            writer.put("regions", scan_id, row, input_sha256="")
        writer.set_scans(scans.assign(participant_id=ids, simulated=True))
    return scans


@pytest.mark.parametrize(
    "model",
    [{}, {"model": "svm"}, {"model": "mlp", "hidden": 16, "training": {"epochs": 4, "batch_size": 32}}],
)
def test_the_corrected_gap_loses_its_trend_with_age_and_keeps_a_disease(tmp_path, model):
    cohort(tmp_path / "a", 0, "a")
    new = cohort(tmp_path / "b", 1, "b")
    split = {"scheme": "holdout", "test": 0.25, "validation": 0.3}
    train(tmp_path / "a", Experiment(name="m", features="regions", split=split, **model))
    folder = tmp_path / "a/models/m"
    frame = predict(folder, tmp_path / "b").join(new)
    raw, corrected = (np.polyfit(frame["age"], frame[gap], 1)[0] for gap in ("gap", "gap_corrected"))
    assert raw < -0.35 and abs(corrected) < 0.12
    found = frame.groupby("ill")["gap_corrected"].mean().diff().iloc[1]
    assert found == pytest.approx(DISEASE_YEARS * (1 + raw), abs=2.5) and found > 0
    tested = held_out_gaps(folder)
    again = predict(folder, tmp_path / "a")["gap_corrected"].dropna().sort_index()
    pd.testing.assert_series_equal(again, tested, check_index_type=False, atol=1e-3)
