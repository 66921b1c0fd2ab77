"""The tutorial and the demo, which share one simulated cohort."""

import json

import nibabel as nib
import pytest

from featurestore import Store
from tests import commands
from tests.manual.installing import call, from_wheel, used_from
from tests.manual.test_pages import blocks

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory, templates):
    """Its folder, and what its commands printed."""
    environment, folder = (
        tmp_path_factory.mktemp("installed") / "environment",
        tmp_path_factory.mktemp("study"),
    )
    from_wheel(environment)
    options = used_from(folder, environment)
    printed = call("sh", "-e", "-c", "".join(blocks("tutorial.md", "sh")), **options)
    call("python", "-c", *blocks("tutorial.md", "python"), **options)
    return folder, printed


def test_the_tutorial_works_to_the_letter(tutorial):
    folder, printed = tutorial
    quoted = "".join(blocks("tutorial.md", "text")).splitlines()
    assert [line for line in quoted if line not in printed] == []
    assert (folder / "ageing.png").stat().st_size > 10_000
    t, p = (nib.load(folder / f"OUTPUT/stats/map/{name}.nii.gz").get_fdata() for name in ("t", "p_fwe_tfce"))
    assert (p < 0.05).any() and (t[p < 0.05] < 0).all()


def test_the_demo_recovers_its_simulated_truth(tutorial):
    """The demo runs every stream on the tutorial's scans."""
    output = tutorial[0] / "OUTPUT"
    commands.run(commands.python(), "-m", "brainprep", "run", tutorial[0] / "INPUT", output)
    scans = Store(output).scans
    assert len(scans) == 15 and scans["person"].is_unique
    assert scans["tiv"].corr(scans["true_tiv"]) > 0.95 and scans["gmv"].corr(scans["true_gmv"]) > 0.9
    metrics = json.loads((output / "models/age-ridge/metrics.json").read_text())
    assert metrics["simulated"] and metrics["internal"]["mae"] < metrics["baseline"]["internal"]["mae"]
    assert "simulated" in (output / "reports/index.html").read_text().lower()
