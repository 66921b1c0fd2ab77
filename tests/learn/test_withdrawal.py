"""A withdrawal of consent leaves nothing of a person in what training wrote."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from brainprep.learn import Experiment, predict, run_job, train
from brainprep.learn.evaluation.comparison import compare
from brainprep.learn.inputs.data import Data
from brainprep.learn.layout import write_table
from brainprep.learn.reports import comparison_page
from brainprep.learn.withdrawal import remove_people
from featurestore import Writer
from featurestore.errors import UsageError
from tests.folders import bytes_in

PERSON, SCANS = "sub-003", ["scan-003", "scan-093"]
SHARED = {"features": "regions", "split": {"folds": 2}}


def text_under(*folders):
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    tables = [pd.read_parquet(file).to_csv() for file in files if file.suffix == ".parquet"]
    return " ".join([*tables, *(file.read_text() for file in files if file.suffix in (".json", ".csv"))])


def test_nothing_of_them_is_left_and_the_models_trained_on_them_are_named(make_table_store):
    output = make_table_store(
        edit=lambda scans: scans.assign(site=scans["site"].mask(scans.index.isin(SCANS), "Z"))
    )
    models = output / "models"
    train(output, Experiment(name="ridge", harmonise="linear", **SHARED))
    train(output, Experiment(name="svm", model="svm", **SHARED))
    train(output, Experiment(name="unfinished", **SHARED | {"split": {"scheme": "holdout"}}))
    again = Experiment(name="unfinished", replace=True, **SHARED)
    run_job(output, again, again.jobs()[0])
    shutil.copytree(Path(__file__).parent / "format-2/svm-combat", models / "released")
    (models / "mine").mkdir()
    (models / "mine/notes.txt").write_text("kept")
    write_table(output / "predictions/ridge.parquet", predict(models / "ridge", output).reset_index())
    comparison_page.write(compare([models / "ridge", models / "svm"]), output / "comparisons/both")
    data = Data(output, Experiment(name="any", **SHARED))
    secrets = [PERSON, *SCANS, *data.checksums[0][data.people == PERSON]]
    assert all(secret in text_under(models / "released") for secret in secrets)
    before = pd.read_parquet(models / "ridge/predictions.parquet")
    fitted_on = [
        name
        for name in ("released", "ridge", "svm", "unfinished")
        if len(pd.read_parquet(models / name / "seen.parquet").query("mark == @PERSON"))
    ]

    assert remove_people(output, SCANS, [PERSON]) == fitted_on

    left = text_under(models, output / "predictions")
    assert not [secret for secret in secrets if secret in left] and "sub-004" in left
    assert not list(output.rglob("embedding.parquet")) and not list(output.glob("comparisons/*"))
    assert not list(models.glob("svm/weights/*/support")) and not (models / "unfinished/next").exists()
    assert all(list(np.load(file)["input/sites"]) == [*"ABC"] for file in models.glob("ridge/*/*/model.npz"))
    scores = json.loads((models / "ridge/metrics.json").read_text())["internal"]
    assert scores["mae"] == pytest.approx(before.query("person != @PERSON")["gap"].abs().mean())
    assert "Z" not in scores["by_site"] and "withdrawn" in (models / "ridge/report.html").read_text()
    assert len(predict(models / "ridge", output)) == 100 and (models / "mine/notes.txt").exists()
    with pytest.raises(UsageError, match="withdrawn"):
        predict(models / "svm", output)
    once = bytes_in(output)
    assert remove_people(output, SCANS, [PERSON]) == [] and bytes_in(output) == once

    with Writer(output / "store") as writer:
        writer.remove(SCANS)
    assert train(output, Experiment(name="svm", model="svm", **SHARED))["internal"]["n"] == 98
    assert len(predict(models / "svm", output)) == 98


def test_removing_a_duplicate_id_leaves_the_other_id_known_as_trained_on(make_table_store):
    def duplicated(scans):
        return scans.assign(person=scans["participant_id"].replace("sub-050", PERSON))

    output = make_table_store(edit=duplicated)
    train(output, Experiment(name="m", **SHARED))
    remove_people(output, SCANS, [PERSON])
    left = text_under(output / "models")
    assert PERSON not in left and "scan-050" in left
    assert "sub-050" in set(pd.read_parquet(output / "models/m/seen.parquet")["mark"])


def test_it_needs_no_torch():
    code = "import sys, brainprep.learn.withdrawal; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
