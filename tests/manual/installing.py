"""The ways to install brainprep into an empty environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import snakemake

CLONE = Path(__file__).parents[2]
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


def used_from(folder, environment):
    """The options of `call` for a user in `folder` who has activated `environment`."""
    return {"cwd": folder, "env": os.environ | {"PATH": f"{environment / 'bin'}:/usr/bin:/bin"}}
