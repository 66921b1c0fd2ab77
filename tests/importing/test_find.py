import pytest

from brainprep.importing.runs.find import find_runs
from featurestore.errors import UsageError
from tests.importing.simulated import cat_run, subject, write


def found(source, problems=None):
    runs = find_runs(source, source / "out", ([] if problems is None else problems).append)
    return {tool: [scan.scan_id for scan in scans] for tool, scans in runs.items()}


@pytest.mark.parametrize(
    ("path", "scan_id"),
    [
        ("bert", "sub-bert"),
        ("Pitt_50038", "sub-Pitt50038"),
        ("sub-01_ses-a_T1w", "sub-01_ses-a"),
        ("siteA/007", "sub-007"),
        ("sub-01/ses-a", "sub-01_ses-a"),
        ("ses-a/sub-01", "sub-01_ses-a"),
        ("1001/FreeSurfer", "sub-1001"),
        ("1001/baseline/freesurfer", "sub-1001_ses-baseline"),
        ("100307/T1w/100307", "sub-100307"),
        ("FS01", "sub-FS01"),
        ("subjects/sub-01/ses-M00/t1/freesurfer_cross_sectional/sub-01_ses-M00", "sub-01_ses-M00"),
    ],
)
def test_subjects_are_named_by_their_folders(source, path, scan_id):
    subject(source / path)
    assert found(source) == {"FreeSurfer": [scan_id]}


@pytest.mark.parametrize(
    ("folder", "stem", "scan_id"),
    [
        ("", "IXI054-Guys-0707-T1", "sub-IXI054Guys0707"),
        ("CAT12.9/sub-01/ses-a/anat", "sub-01_ses-a_run-2_T1w", "sub-01_ses-a_run-2"),
        ("patient7", "T1", "sub-patient7"),
        ("", "robert", "sub-robert"),
    ],
)
@pytest.mark.parametrize("flat", [False, True])
def test_cat12_runs_are_named_as_their_inputs_would_be(source, folder, stem, scan_id, flat):
    cat_run(source / folder, stem, flat=flat)
    assert found(source) == {"CAT12": [scan_id]}


def test_one_subject_is_a_source_too(source):
    assert found(subject(source / "bert")) == {"FreeSurfer": ["sub-bert"]}


def test_templates_mirrors_and_longitudinal_results_are_not_people(source):
    for name in (
        "tp1",
        "tp1/xhemi",
        "tp1.long.base",
        "base",
        "mean",
        "fsaverage5",
        "fsaverage_sym",
        ".trash",
    ):
        subject(source / name)
    write(source / "base/base-tps", "tp1\n")
    write(source / "mean/scripts/make_average_surface.log", "")
    (source / "fsaverage").symlink_to("/inside/the/container")
    (source / "alias").symlink_to(source / "tp1")
    (source / "loop").symlink_to(source)
    (source / "lost").symlink_to(source / "nowhere")
    for stem in ("anna", "avg_anna", "ranna"):
        cat_run(source / "cat", stem)
    problems = []
    assert found(source, problems) == {"CAT12": ["sub-anna"], "FreeSurfer": ["sub-tp1"]}
    told = {problem.scan for problem in problems}
    assert told >= {"tp1.long.base", "base", "mean", "fsaverage5", "avg_anna", "ranna", str(source / "lost")}


def test_copies_of_maps_and_failed_attempts_are_not_second_runs(source):
    cat_run(source, "a")
    write(source / "for-spm/mwp1a.nii", "")
    for stem in ("a", "b"):
        write(source / f"err/cat_main.line51.iolib.badbit/cat_{stem}.xml", "")
    a, b = find_runs(source, source / "out", print)["CAT12"]
    assert (a.path, b.scan_id) == (source / "a", "sub-b")


def test_two_runs_of_one_name_are_refused(source):
    subject(source / "siteA/sub-01")
    subject(source / "siteB/sub-01")
    with pytest.raises(UsageError, match=r"both sub-01: .*siteA.*siteB"):
        found(source)
