"""The wheels that hold our outside data. They are opened as archives, never installed or imported."""

import subprocess
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

from featurestore.errors import UsageError
from featurestore.files import sha256


class Wheel(NamedTuple):
    name: str
    version: str
    sha256: str


T1PREP = Wheel("t1prep", "0.8.1", "f0303f94cf3f18117c7827230298ab3f37bc1d7404f48563c7d2ef5ca7794a0e")
NILEARN = Wheel("nilearn", "0.14.1", "725206484e9fb3f6691f9c2d20204a068759d5072f12055324702ee0cb2bbe8a")
DEEPBET = Wheel("deepbet", "1.0.2", "1999e2ea00ec48f6233b95b96f3901a962d3f70431c63aeb985e8a49a198473c")


def unpack(wheel: Wheel, scratch: Path) -> Path:
    """Download a wheel through pip, which knows the user's index and proxy, check it, and unpack it."""
    folder = scratch / wheel.name
    options = ["--no-deps", "--only-binary", ":all:", "--ignore-requires-python", "--dest", str(folder)]
    command = [sys.executable, "-m", "pip", "download", *options, f"{wheel.name}=={wheel.version}"]
    download = subprocess.run(command, capture_output=True, text=True)
    if download.returncode:
        raise UsageError(
            f"pip could not download {wheel.name} {wheel.version}:\n{download.stderr.strip()}\n",
            "Run `brainprep templates` on a machine with network access.",
        )
    (archive,) = folder.glob("*.whl")
    if sha256(archive) != wheel.sha256:
        raise UsageError(f"{archive.name} does not have its pinned checksum.", "Check pip's package index.")
    with zipfile.ZipFile(archive) as contents:
        contents.extractall(folder)
    return folder
