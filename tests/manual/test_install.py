"""A newcomer's install: into an empty environment, and used from outside the clone, as the README has it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import pytest
import snakemake

from benchmarks.runs import real_scan
from tests.manual.test_pages import blocks

CLONE = Path(__file__).parents[2]
README = (CLONE / "README.md").read_text()
MANUAL = (CLONE / "docs/own-rules.md").read_text()
LOCK = ("--constraint", CLONE / "requirements.lock")


def call(*words, **options):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def from_wheel(environment):
    """With this environment's dependencies. The other ways install them anew."""
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", environment.parent, CLONE)
    (wheel,) = environment.parent.glob("brainprep-*.whl")
    call(sys.executable, "-m", "venv", "--without-pip", environment)
    call(sys.executable, "-m", "pip", "--python", environment, "install", "--no-deps", wheel)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(str(Path(snakemake.__file__).parents[1]))


def from_git(environment):
    call(sys.executable, "-m", "venv", environment)
    call(environment / "bin/pip", "install", "--no-compile", *LOCK, f"git+{CLONE.as_uri()}")


def from_conda(environment):
    if not shutil.which("micromamba"):
        pytest.skip("micromamba is not installed")
    call("micromamba", "create", "--yes", "--prefix", environment, "--file", "environment.yml", cwd=CLONE)


@pytest.mark.parametrize(
    "install",
    [from_wheel, *(pytest.param(other, marks=pytest.mark.full) for other in (from_git, from_conda))],
)
def test_the_readme_works_in_a_new_environment(install, tmp_path, real_data, templates):
    environment, folder = tmp_path / "environment", tmp_path / "study"
    install(environment)
    (folder / "INPUT").mkdir(parents=True)
    shutil.copy(real_scan("IXI012"), folder / "INPUT")
    options = {"cwd": folder, "env": os.environ | {"PATH": f"{environment / 'bin'}:/usr/bin:/bin"}}

    commands = re.findall(r"^brainprep .*INPUT.*", README, re.MULTILINE)
    assert [command.split()[1] for command in commands] == ["check", "run"]
    for command in commands:
        call("sh", "-c", command, **options)
    (example,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    shown = call("python", "-c", f"{example}\nimport qc; print(len(store), qc.__file__)", **options)
    assert shown.startswith(f"1 {environment}")
    assert "sub-IXI012" in (folder / "OUTPUT/reports/index.html").read_text()

    (rules,) = re.findall(r"```python\n(.*?module .*?)```", MANUAL, re.DOTALL)
    (folder / "Snakefile").write_text(rules)
    (command,) = re.findall(r"^    (snakemake .*INPUT.*)", MANUAL, re.MULTILINE)
    call("sh", "-c", f"python -m {command}", **options)
    assert "sub-IXI012" in (folder / "OUTPUT/hippocampus.csv").read_text()
    shutil.rmtree(environment)


@pytest.mark.full
def test_the_tutorial_works_to_the_letter(tmp_path, templates):
    environment, folder = tmp_path / "environment", tmp_path / "study"
    from_wheel(environment)
    folder.mkdir()
    options = {"cwd": folder, "env": os.environ | {"PATH": f"{environment / 'bin'}:/usr/bin:/bin"}}

    printed = call("sh", "-e", "-c", "".join(blocks("tutorial.md", "sh")), **options)
    quoted = "".join(blocks("tutorial.md", "text")).splitlines()
    assert [line for line in quoted if line not in printed] == []
    call("python", "-c", *blocks("tutorial.md", "python"), **options)

    assert (folder / "ageing.png").stat().st_size > 10_000
    t, p = (nib.load(folder / f"OUTPUT/stats/map/{name}.nii.gz").get_fdata() for name in ("t", "p_fwe_tfce"))
    assert (p < 0.05).any() and (t[p < 0.05] < 0).all()
