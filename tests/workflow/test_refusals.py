"""A call that cannot succeed is refused before anything is written."""

import shutil

import pytest
from filelock import FileLock


def test_a_second_run_on_a_live_folder_is_refused(study):
    with FileLock(study.output / ".brainprep/lock"):
        assert "Another run" in study.run(status=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--streams", "vmb"], "Did you mean 'vbm'"),
        (["--engine", "referense"], "Did you mean 'reference'"),
        (["--", "--use-singularity"], "image is not at"),
        (["--participant-label", "z"], "sub-z"),
    ],
)
def test_a_wrong_call_starts_nothing(study, arguments, message):
    assert message in study.run(*arguments, status=2)
    assert not study.output.exists()


def test_a_value_after_a_space_is_named_as_the_cause(study):
    said = study.run("--streams", "quasiraw", "vbm", status=1)
    assert "asked to make: vbm" in said and "commas" in said
    assert study.calls() == []


def test_slurm_is_not_asked_for_where_there_is_none(study):
    study.output = study.folder / "plain"
    (study.folder / "which").symlink_to(shutil.which("which"))  # Snakemake's plugin calls it
    assert "sbatch" in study.run("--slurm", status=2, PATH=str(study.folder))
    assert not study.output.exists()


def test_the_input_is_never_the_output(study):
    study.output = study.input
    assert "same folder" in study.run(status=2)
