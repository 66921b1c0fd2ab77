"""The pages of models and comparisons, in headless Chromium."""

import json

import numpy as np
import pandas as pd
import pytest

from brainprep.learn import train
from brainprep.learn.evaluation.comparison import compare
from brainprep.learn.reports import comparison_page
from qc.pages import as_csv
from tests.qc.result_pages import checked


@pytest.mark.usefixtures("rendered_figures")
def test_a_classifier_with_a_site_and_a_test_of_one_class(tab, make_table_store, experiment):
    def edit(scans):
        site = scans["site"].mask((scans["site"] == "C") & (scans["diagnosis"] == "patient"), "=clinic")
        return scans.assign(site=site.replace("B", "B" * 150))

    output, split = make_table_store(edit=edit), {"folds": 2, "external_sites": "=clinic"}
    train(
        output, experiment(name="m", target="diagnosis", model="logistic", split=split, only={"sex": "F,M"})
    )
    text = checked(tab, output / "models/m/report.html")
    for words in ("only sex F or M", "one class only (control)", "This test has one class only (patient)"):
        assert words in text
    assert json.loads((output / "models/m/metrics.json").read_text())["external"]["balanced_accuracy"] is None
    comparison_page.write(compare([output / "models/m"]), output / "compared")
    text = checked(tab, output / "compared/report.html")
    assert "m has no AUC" in text and "no other model" in text and "Rank" not in text


@pytest.mark.full
@pytest.mark.usefixtures("rendered_figures")
def test_pretraining_an_ensemble_and_importance_maps(tab, volume_store, experiment):
    shared = {"features": "vbm", "model": "small-cnn", "split": {"scheme": "holdout", "test": 0.3}}
    shared |= {"training": {"epochs": 2}, "probes": True}
    curve = {"split": shared["split"] | {"train_sizes": [12]}}
    explain = {"atlas": str(volume_store / "atlas.nii.gz"), "scans": 2}
    train(volume_store, experiment(name="encoder", objective="y-aware", **shared))
    train(
        volume_store, experiment(name="ensemble", members=2, mc_dropout=2, explain=explain, **shared | curve)
    )
    folders = [volume_store / "models" / name for name in ("encoder", "ensemble")]
    assert "A random encoder" in checked(tab, folders[0] / "report.html")
    assert "Importance by occlusion" in checked(tab, folders[1] / "report.html")
    assert str(volume_store) not in (folders[1] / "report.html").read_text()
    comparison_page.write(compare(folders), volume_store / "compared")
    assert "has the lowest mean absolute error" in checked(tab, volume_store / "compared/report.html")


def test_a_label_stays_text_in_a_tables_file():
    table = pd.DataFrame({"=site": ["=1+1", None, "A"], "score": [-0.5, np.nan, 1.5]})
    assert as_csv(table).splitlines() == ["'=site,score", "'=1+1,-0.5", ",", "A,1.5"]
