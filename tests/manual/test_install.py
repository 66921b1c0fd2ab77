"""A newcomer's install: into an empty environment, and used from outside the clone, as the README has it."""

import re
import shutil

import pytest

from benchmarks.runs import real_scan
from tests.manual.installing import CLONE, call, from_conda, from_git, from_wheel, used_from

README = (CLONE / "README.md").read_text()
MANUAL = (CLONE / "docs/own-rules.md").read_text()


@pytest.mark.parametrize(
    "install",
    [from_wheel, *(pytest.param(other, marks=pytest.mark.full) for other in (from_git, from_conda))],
)
def test_the_readme_works_in_a_new_environment(install, tmp_path, real_data, templates):
    environment, folder = tmp_path / "environment", tmp_path / "study"
    install(environment)
    (folder / "INPUT").mkdir(parents=True)
    shutil.copy(real_scan("IXI012"), folder / "INPUT")
    options = used_from(folder, environment)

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
