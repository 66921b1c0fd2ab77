"""An import is a run of the workflow: it takes Snakemake's options, resumes, and opens old OUTPUTs."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from brainprep.engines.imported import jobs
from brainprep.engines.reference.results import cat12
from featurestore import Store, Writer
from tests.folders import snapshot
from tests.importing.simulated import cat_run, grey_map, subject, write
from tests.traces import mentions


class Stopped(BaseException):
    pass


@pytest.fixture
def released(source, out):
    """An OUTPUT that version 0.1.0 imported from these simulated runs, in another place."""
    with tarfile.open(Path(__file__).with_name("released-0.1.0.tar.xz")) as archive:
        archive.extractall(out, filter="data")
    for person in (1, 2, 3):
        subject(source / f"fs/sub-{person}", person)
        cat_run(source / "cat", f"sub-{person}_T1w", person)
    write(source / "fs/sub-3/scripts/recon-all.error", "")
    store = Store(out, include="all")
    return {name: store.table(name) for name in store.features}


@pytest.mark.filterwarnings("ignore:.*have no TIV")
def test_a_released_import_loses_nothing_whichever_runs_are_at_hand(brainprep, released, source, out):
    values = np.random.default_rng(0).random((8, 163_842), np.float32)
    with Writer(out / "store") as writer:  # as --xhemi stored it
        recipe, sha256 = writer.recipe("desikan_roi"), writer.stored("desikan_roi")["sub-1"]
        writer.define("xhemi", recipe)
        writer.put("xhemi", "sub-1", values, input_sha256=sha256, provenance={"recipe": recipe})
    write(source / "fs/sub-2/scripts/IsRunning.lh+rh", "")
    subject(source / "fs/sub-4", 4, holes=(60, 60))
    for part, status in (("cat", 0), ("fs", 3), ("fs", 3)):
        assert brainprep("import", source / part, out)[0] == status
        store = Store(out, include="all")
        assert all(store.table(name).iloc[:3].equals(table) for name, table in released.items())
        np.testing.assert_array_equal(store.array("xhemi")["sub-1"], values)
    assert store.scans[["age", "participants_tiv"]].iloc[:3].to_numpy().tolist() == [
        [31, 7],
        [42, 7],
        [53, 7],
    ]
    assert store.scans["qc_pass"].tolist() == [True, True, False, False]  # its thresholds are still in force
    assert store.has("structures").tolist() == [True, False, False, True]


def test_a_person_is_removed_from_a_released_import(brainprep, released, out):
    assert brainprep("status", out)[1].splitlines()[:2] == ["vbm       3 done", "surface   2 done, 1 failed"]
    assert brainprep("remove", out, "sub-2")[0] == 0 and mentions(out, "sub-2") == []
    assert "version 7.4.1, made beforehand" in (out / "reports/index.html").read_text()


def test_a_stopped_import_resumes_and_another_source_meanwhile_loses_nothing(
    brainprep, source, out, grey, monkeypatch
):
    for person in (1, 2):
        cat_run(source / "cat", f"sub-{person}", person)
    subject(source / "fs/sub-1")
    brainprep("import", source / "cat", out)
    before = Store(out).table("vbm_roi")
    for person in (1, 2):
        grey_map(source / f"cat/mri/mwp1sub-{person}.nii", grey, person)
    read, original = [], cat12.read_gm_map

    def stop_at_the_second(path):
        read.append(path.name)
        if len(read) == 2:
            raise Stopped
        return original(path)

    monkeypatch.setattr(jobs.cat12, "read_gm_map", stop_at_the_second)
    with pytest.raises(Stopped):
        brainprep("import", source / "cat", out)
    assert "vbm" not in Store(out).features and "1 done, 1 waiting" in brainprep("status", out)[1]
    assert brainprep("import", source / "fs", out)[0] == 0 and Store(out).table("vbm_roi").equals(before)
    assert brainprep("import", source / "cat", out)[0] == 0 and Store(out).has("vbm").all()
    assert read == ["mwp1sub-1.nii", "mwp1sub-2.nii", "mwp1sub-2.nii"]


def test_a_renamed_run_keeps_a_map_that_has_gone_from_it(brainprep, source, out, grey):
    cat_run(source, "sub-1", flat=True)
    grey_map(source / "mwp1sub-1.nii", grey)
    brainprep("import", source, out)
    before = Store(out).array("vbm")["sub-1"]
    (source / "mwp1sub-1.nii").unlink()
    for path in source.iterdir():
        path.rename(path.with_name(path.name.replace("sub-1", "sub-9")))
    assert brainprep("import", source, out)[0] == 0
    assert Store(out, include="all").scans.index.tolist() == ["sub-9"]
    np.testing.assert_array_equal(Store(out).array("vbm")["sub-9"], before)


def test_a_dry_run_writes_nothing(brainprep, source, out):
    subject(source / "a")
    status, printed = brainprep("import", source, out, "--", "--dry-run")
    assert status == 0 and "Engine: imported" in printed and not out.exists()


def test_a_run_cannot_add_to_an_import(brainprep, source, out):
    subject(source / "a")
    brainprep("import", source, out)
    before = snapshot(out)
    status, printed = brainprep("run", source, out)
    assert status == 2 and "was imported" in printed and snapshot(out) == before


def test_an_import_with_nothing_new_leaves_the_store_and_report_alone(brainprep, source, out):
    subject(source / "a")
    write(source / "participants.tsv", "id\tscore\tage\na\t3\t20\n")
    brainprep("import", source, out)
    before = (out / ".brainprep/stamps/store").stat().st_mtime_ns
    brainprep("import", source, out)
    assert (out / ".brainprep/stamps/store").stat().st_mtime_ns == before
