import gzip
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from typer.testing import CliRunner

from brainprep.cli.main import app
from brainprep.cohort.problems import Problem
from brainprep.cohort.summary import problem_lines
from brainprep.core.contract import Cost
from brainprep.engines.registry import STAGES


@pytest.fixture
def check(tmp_path):
    return lambda *options: CliRunner().invoke(app, ["check", str(tmp_path), *options])


def test_a_sound_cohort(head, save, tree, check):
    save("1.nii")
    nib.MGHImage(head.data, head.affine).to_filename(tree() / "2.mgz")
    root = tree(content={"participants.tsv": "id\tage\tsex\tsite\n1\t30\tF\tA\n2\t41\t\tB\n"})
    before = sorted(root.rglob("*"))
    result = check()
    assert result.exit_code == 0
    for line in (
        "2 scans of 2 participants",
        "30 to 41 years",
        "1 female; missing for 1 scan",
        "2 sites (A, B)",
    ):
        assert line in result.output
    assert "error" not in result.output and "warning" not in result.output
    assert sorted(root.rglob("*")) == before


def test_each_fault_is_listed_by_scan_with_its_fix(save, tree, check):
    whole = save("good.nii.gz").read_bytes()
    plain = save("lost.nii", sform_code=0, qform_code=0).with_name("plain.nii")
    plain.write_bytes(gzip.decompress(whole)[:-1])
    plain.with_name("packed.nii.gz").write_bytes(whole[:-5000])
    plain.with_name("twin.nii.gz").write_bytes(whole)
    plain.with_name("link.nii.gz").symlink_to(".git/annex/objects/x")
    save("sub-7_UNIT1.nii")
    result = check()
    assert result.exit_code == 3
    for entry in (
        "error: sub-packed, sub-plain\n    The file is truncated: it ends before its last voxel.\n    Fix",
        "error: sub-lost\n    The header gives no orientation",
        "error: sub-link\n    It is a DataLad link",
        "warning: sub-twin\n    Its file has the same size and checksum as that of sub-good",
        "warning: sub-7\n    It is an MP2RAGE UNI image",
        "3 of 7 scans can be processed",
    ):
        assert result.output.count(entry) == 1


def test_a_file_packed_in_blocks_is_not_called_truncated(save, check):
    path = save("a.nii.gz")
    raw = gzip.decompress(path.read_bytes())
    path.write_bytes(gzip.compress(raw[:9000]) + gzip.compress(raw[9000:]))
    assert check().exit_code == 0


def test_input_with_no_usable_scan_exits_with_2(tree, check):
    tree("empty.nii")
    assert check().exit_code == 2


def test_the_forecast_counts_only_what_will_run(head, save, tree, check, monkeypatch):
    monkeypatch.setitem(
        STAGES["native"], "quasiraw", replace(STAGES["native"]["quasiraw"], cost=Cost(1800, 500, 1000, 1))
    )
    monkeypatch.setitem(
        STAGES["native"],
        "vbm",
        replace(STAGES["native"]["vbm"], cost=Cost(7200, 200, 2500, 1), coarsest_mm=2),
    )
    save("fine.nii", affine=head.affine @ np.diag([0.5, 0.5, 0.5000001, 1]))
    save("coarse.nii")
    tree("empty.nii")
    output = check("--streams", "vbm").output
    assert "3 core-hours, 1.2 GB in 28 files, and 2.5 GB per job" in output
    assert "note: sub-coarse\n    It skips vbm: its voxels are over 2 mm." in output
    assert "1 core-hours, 1.0 GB in 20 files" in check("--streams", "quasiraw").output
    assert "for vbm with the reference engine" in check("--streams", "vbm", "--engine", "reference").output


def test_all_shows_the_file_behind_each_id(save, check):
    path = save("Zoë [red] 1.nii")
    assert f"sub-Zoered1\t{path}" in check("--all").output


def test_a_long_list_is_cut_short_and_says_so():
    problems = [Problem("warning", f"sub-{n:02}", "No row.") for n in range(30)]
    problems += [Problem("error", f"sub-{n:02}", f"Fault {n}.") for n in range(30)]
    short, full = ("\n".join(problem_lines(problems, limit)) for limit in (20, None))
    assert "10 more errors" in short and "sub-04 and 25 more" in short
    assert full.count("sub-29") == 2 and "more" not in full


def test_the_reading_and_the_columns_left_out_are_shown(save, tree, check):
    for visit in ("2019-03-01", "2020-04-11"):
        save(f"Lyon/P01/{visit}/T1.nii")
    tree(content={"participants.csv": "id,surname\nP01,Curie\n"})
    output = check().output
    assert "2 scans of 1 participant by */{participant}/{session}/*" in output
    assert "left out: surname" in output
    output = check("--layout", "{site}/{participant}/{session}/*", "--keep-columns", "surname").output
    assert "1 site (Lyon)" in output and "left out" not in output
