import pytest

from qc.measure import measure_scan
from tests.qc import phantom
from tests.qc.runs import ODD_ID, Run


@pytest.fixture(scope="session")
def measured(tmp_path_factory):
    """Folders of eight sound people, a copy of the first, a rescan of the second, and a noisy ninth."""
    root = tmp_path_factory.mktemp("measured")
    heads = {f"sub-{person}": (person, {}) for person in range(1, 9)}
    heads |= {
        "sub-copy": (1, {}),
        "sub-rescan": (2, {"seed": 1, "noise": 1.2}),
        "sub-noisy": (9, {"noise": 7}),
    }
    for scan_id, (person, options) in heads.items():
        measure_scan(phantom.results(phantom.head(person, **options), person=person), root / scan_id)
    return {scan_id: root / scan_id for scan_id in heads}


@pytest.fixture
def run(tmp_path, measured):
    return Run(tmp_path, measured | {ODD_ID: measured["sub-3"]})
