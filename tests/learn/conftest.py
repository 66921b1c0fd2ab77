"""Small simulated stores with known effects of age, site and diagnosis."""

import numpy as np
import pandas as pd
import pytest

from brainprep.learn import Experiment
from brainprep.learn.evaluation import metrics
from featurestore import Feature, Writer

COLUMNS = [f"r{i}" for i in range(12)]
_RESAMPLES = metrics.RESAMPLES


@pytest.fixture(scope="module", autouse=True)
def brief_reports(unrendered_figures):
    """Intervals rest on 50 resamples, unless a test asks for `all_resamples`. 1,000 outlast the training."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "RESAMPLES", 50)
        yield


@pytest.fixture
def all_resamples(monkeypatch):
    monkeypatch.setattr(metrics, "RESAMPLES", _RESAMPLES)


@pytest.fixture(scope="session")
def make_table_store(tmp_path_factory):
    """r0 to r3 follow age, r4 to r6 diagnosis, and every column the site. Ten people have two scans."""

    def make(people=90, recipe=None, edit=lambda scans: scans, output=None):
        rng = np.random.default_rng(0)
        scans = pd.DataFrame(
            {
                "participant_id": [f"sub-{i:03d}" for i in range(people)],
                "age": rng.uniform(20, 80, people),
                "sex": rng.choice(["F", "M"], people),
                "site": np.resize(["A", "B", "C"], people),
                "diagnosis": rng.choice(["control", "patient"], people),
                "status": "ok",
                "simulated": True,
            }
        )
        scans = pd.concat([scans, scans[:10]], ignore_index=True)
        scans.index = pd.Index([f"scan-{i:03d}" for i in range(len(scans))], name="scan_id")
        values = (
            rng.normal(size=(len(scans), 12)) + 3 * rng.normal(size=(3, 12))[scans["site"].factorize()[0]]
        )
        values[:, :4] += scans[["age"]].to_numpy() / 6
        values[:, 4:7] += 2 * (scans[["diagnosis"]] == "patient").to_numpy()
        output = output or tmp_path_factory.mktemp("table")
        with Writer(output / "store") as writer:
            writer.define(Feature.table("regions", COLUMNS), recipe or {"engine": "simulated"})
            for scan_id, row in zip(scans.index, values, strict=True):
                writer.put("regions", scan_id, row, input_sha256="")
            writer.set_scans(edit(scans))
        return output

    return make


@pytest.fixture(scope="session")
def table_store(make_table_store):
    return make_table_store()


@pytest.fixture(scope="session")
def volume_store(tmp_path_factory):
    from benchmarks.learn_cohorts import planted_store

    return planted_store(tmp_path_factory.mktemp("volume"), scans=40, shape=(16, 20, 16))


@pytest.fixture
def experiment(request):
    """An experiment on the table, with a folder of its own."""

    def make(**settings):
        name = "".join(filter(str.isalnum, request.node.name))[-90:]
        return Experiment(**{"name": name, "features": "regions"} | settings)

    return make
