"""Build an image from its definition. It is written atomically."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

from brainprep.containers.image import runtime
from brainprep.shipped import DEFINITIONS, PACKAGES, WORKFLOW
from featurestore.errors import BrainprepError


def build(name: str, destination: Path, arguments: Sequence[str] = ()) -> None:
    """Make a .sif file, or a sandbox folder if `destination` ends otherwise, in place of any old one."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".build-", dir=destination.parent) as temporary:
        context = Path(temporary)
        if name == "brainprep":
            _lay_out_brainprep(context)
        kind = [] if destination.suffix == ".sif" else ["--sandbox"]
        command = [runtime(), "build", *kind, *arguments, "new", str(DEFINITIONS / f"{name}.def")]
        if subprocess.run(command, cwd=context).returncode:
            raise BrainprepError(
                f"The {name} image could not be built.",
                "If this machine forbids builds, build it on another and copy the file.",
            )
        if destination.is_dir():
            destination.rename(context / "old")
        (context / "new").replace(destination)


def _lay_out_brainprep(context: Path) -> None:
    """The code that is running now, so that the image and the host agree."""
    code, ours = context / "code", distribution("brainprep")
    no_bytecode = shutil.ignore_patterns("__pycache__")
    for package in PACKAGES:
        shutil.copytree(package, code / package.name, ignore=no_bytecode)
    shutil.copytree(WORKFLOW, code / "brainprep/workflow", dirs_exist_ok=True)
    (metadata := code / f"brainprep-{ours.version}.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: brainprep\nVersion: {ours.version}\n")
    # pip leaves out the lines of extras, whose markers are false.
    (context / "requirements.txt").write_text("\n".join(ours.requires or ()))
    shutil.copyfile(DEFINITIONS / "requirements.lock", context / "requirements.lock")
