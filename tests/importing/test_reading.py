"""Runs that are read on several cores give what they give on one."""

from brainprep.engines.imported import reading
from brainprep.engines.imported.tools import FREESURFER
from tests.importing.simulated import subject


def test_results_and_failures_keep_their_order(source, monkeypatch):
    monkeypatch.setattr(reading, "RUNS_PER_PROCESS", 1)
    for person in (1, 2):
        subject(source / f"sub-{person}", person)
    runs = [(source / name, None) for name in ("sub-2", "absent", "sub-1")]
    alone, shared = (list(reading.read_many(FREESURFER, runs, cores)) for cores in (1, 2))
    assert "has not finished" in shared.pop(1).reason and alone.pop(1)
    assert [one.model_dump_json() for one in shared] == [one.model_dump_json() for one in alone]
    assert alone[0].tables != alone[1].tables
