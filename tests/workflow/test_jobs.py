"""Plans and jobs in this process, with engines that write a line of text."""

import nibabel as nib
import numpy as np
import pytest

from brainprep.steps.plan import SCANS, Plan
from brainprep.workflow.batches import Batch
from brainprep.workflow.progress import Tracker
from brainprep.workflow.scheduling import LAST_ATTEMPT, MOST_SCANS_A_JOB, JobResources, make_batches
from featurestore.errors import ScanError, UsageError
from tests.workflow.bench import Killed


def statuses(records):
    return " ".join(record.status for record in records.values())


def of(scan, calls):
    return [call.removesuffix(f" {scan}") for call in calls if call.endswith(scan)]


def test_a_killed_job_resumes_in_mid_scan_after_the_scans_that_did_no_harm(bench):
    bench.faults["native vbm sub-a"] = [Killed()]
    records, calls = bench.run()
    assert of("sub-a", calls) == ["native quasiraw", "native vbm", "native vbm", "native surface"]
    assert calls[2] == "native quasiraw sub-b"
    assert statuses(records["sub-a"]) == statuses(records["sub-b"]) == "ok ok ok"


def test_a_scan_that_always_kills_its_job_is_a_row_until_the_next_run(bench):
    bench.faults["native vbm sub-a"] = [Killed(), Killed()]
    records, _ = bench.run()
    assert (statuses(records["sub-a"]), statuses(records["sub-b"])) == ("ok failed failed", "ok ok ok")
    assert "lack of memory" in records["sub-a"]["surface"].reason
    assert bench.run()[1] == ["native vbm sub-a", "native surface sub-a"]


def test_the_last_attempt_ends_well_however_many_scans_kill_the_job(bench):
    for name in "cde":
        bench.study.add(name, 60)
    bench.faults = {f"native quasiraw sub-{name}": [Killed()] * 9 for name in "abcd"}
    records, _ = bench.run()
    assert {statuses(found) for found in records.values()} == {"failed failed failed"}
    assert "killed, most likely" in records["sub-c"]["quasiraw"].reason
    assert "never began" in records["sub-e"]["quasiraw"].reason


def test_the_machines_faults_are_tried_again_and_a_scans_are_not(bench):
    bench.faults = {"native vbm sub-a": [MemoryError()], "native vbm sub-b": [ScanError("No brain.")]}
    records, _ = bench.run()
    assert (statuses(records["sub-a"]), statuses(records["sub-b"])) == ("ok ok ok", "ok failed failed")
    assert bench.run()[1] == []
    assert bench.run(retry_failed=True)[1] == ["native vbm sub-b", "native surface sub-b"]


def test_a_lasting_fault_of_the_machine_is_named(bench):
    bench.faults["native quasiraw sub-a"] = [OSError(28, "No space left on device")] * 2
    record = bench.run()[0]["sub-a"]["quasiraw"]
    assert "No space left" in record.reason and record.transient


def test_reference_streams_stand_alone(bench):
    assert of("sub-a", bench.run(engine="reference", streams="surface")[1]) == ["reference surface"]
    bench.faults["reference quasiraw sub-a"] = [ScanError("No brain.")]
    assert statuses(bench.run(engine="reference")[0]["sub-a"]) == "failed ok ok"
    assert bench.run(engine="reference", retry_failed=True)[1] == ["reference quasiraw sub-a"]


@pytest.mark.parametrize("reference", ["quasiraw", "vbm", "surface", "quasiraw vbm", "quasiraw surface"])
def test_engines_mix_without_touching_each_others_files(bench, reference):
    engine = dict.fromkeys(reference.split(), "reference")
    records, calls = bench.run(engine=engine)
    assert statuses(records["sub-a"]) == "ok ok ok" and len(set(calls)) == len(calls)
    plan = bench.session(engine=engine).plan
    scan = plan.scans["sub-a"]
    expected = {
        plan.layout.derivative(scan, role, plan.stage(stream).files): record.engine
        for stream, record in records["sub-a"].items()
        for role in plan.stage(stream).required
    }
    found = (path for path in plan.layout.anat(scan).iterdir() if path.suffix != ".json")
    assert {path: path.read_text() for path in found} == expected
    assert bench.run(engine=engine)[1] == []


def test_another_engine_redoes_its_stream_alone_and_leaves_no_stale_file(bench):
    bench.run()
    with pytest.raises(UsageError, match="engine"):
        bench.run(engine="quasiraw=reference")
    assert of("sub-a", bench.run(engine="quasiraw=reference", change_recipe=True)[1]) == [
        "reference quasiraw"
    ]
    (only,) = bench.study.output.glob("sub-a/anat/*quasiraw_T1w*")
    assert only.read_text() == "reference"


def test_work_outlives_a_kill_but_not_a_result_or_another_input(bench):
    only = {"engine": "reference", "streams": "surface", "participant_label": "a"}
    bench.faults["reference surface sub-a"] = [Killed()] * 3
    bench.run(**only)
    bench.study.add("a", 70)
    bench.run(**only)
    assert [resumed for _, resumed in bench.jobs] == [False, True, False, True]
    assert not any(folder.exists() for folder, _ in bench.jobs)


def test_a_result_that_a_survivor_made_from_an_older_input_is_redone(bench):
    bench.run(streams="quasiraw")
    record = next(bench.study.output.glob("sub-a/anat/*.json"))
    stale = record.read_bytes()
    bench.study.add("a", 70)
    session, bench.calls = bench.session(streams="quasiraw"), []
    session.start()
    record.write_bytes(stale)
    assert Batch(session.plan, SCANS, "sub-a", 1, threads=1).run()
    assert bench.calls == ["native quasiraw sub-a"]


def test_a_job_reads_the_plan_and_does_not_search_the_input_again(bench):
    session = bench.session(streams="quasiraw")
    session.start()
    bench.study.add("late", 60)
    assert Batch(Plan.load(bench.study.output), SCANS, "sub-a", 1, threads=1).run()
    assert bench.calls == ["native quasiraw sub-a", "native quasiraw sub-b"]


def test_progress_moves_within_a_job(bench):
    session = bench.session()
    session.start()
    tracker = Tracker(session.plan)
    assert tracker.poll() == "0 of 2 scans, starting"
    bench.faults["native vbm sub-b"] = [Killed()]
    with pytest.raises(Killed):
        Batch(session.plan, SCANS, "sub-a", 1, threads=1).run()
    assert tracker.poll().startswith("1 of 2 scans") and 0.3 < tracker.share < 0.8


def test_requests_follow_the_header_the_attempt_and_the_device(bench):
    small = JobResources(bench.session().plan, SCANS)
    assert (
        small.memory_mb("sub-a", 2)
        == 2 * small.memory_mb("sub-a", 1)
        > small.memory_mb("sub-a", LAST_ATTEMPT)
    )
    assert small.minutes("sub-a", 2) == 2 * small.minutes("sub-a", 1)
    assert (small.threads(None), small.threads(4), small.threads(64), small.gpus(1)) == (1, 2, 4, 0)
    fine = nib.Nifti1Image(np.ones((400, 400, 300), np.uint8), np.diag([0.5, 0.5, 0.5, 1]))
    fine.to_filename(bench.study.input / "sub-c_T1w.nii")
    request = JobResources(bench.session(device="CUDA").plan, SCANS)
    assert request.memory_mb("sub-a", 1) > small.memory_mb("sub-a", 1) + 1500
    assert (request.gpus(1), request.gpus(LAST_ATTEMPT)) == (1, 0)


@pytest.mark.parametrize(
    ("scans", "cores", "nodes", "sizes"),
    [
        (0, 2, None, []),
        (3, 4, None, [1, 1, 1]),
        (5, 2, None, [3, 2]),
        (18, 2, None, [5, 5, 4, 4]),
        (160, 2, None, [10] * 16),
        (90, 64, 100, [1] * 90),
        (101, 64, 100, [2] + [1] * 99),
        (1000, 64, 100, [10] * 100),
        (10**4, 64, 100, [MOST_SCANS_A_JOB] * 500),
    ],
)
def test_short_jobs_are_grouped_without_idling_a_core(bench, scans, cores, nodes, sizes):
    plan = bench.session(scans_per_job=None).plan
    plan.scan_jobs["measure"] = ids = [f"sub-{n}" for n in range(scans)]
    found = make_batches(plan, cores, nodes)
    assert list(map(len, found.values())) == sizes
    assert [scan_id for batch in found.values() for scan_id in batch] == ids
