"""The files that lie beside a scan or a table: sidecars, voxel files and MP2RAGE's second inversion."""

import json
import os
import re
from pathlib import Path
from typing import Any

from brainprep.cohort.names import stem
from brainprep.cohort.problems import Problem, Report, ignore

_UNIFORM = re.compile(r"acq-mp2rage_T1w|(?<![a-z])UNI(T1)?(?![a-z])([-_]Images)?", re.IGNORECASE)
_SECOND_INVERSION = ("inv-2_MP2RAGE", "inv-2_part-mag_MP2RAGE", "inv-2_mp2rage", "INV2", "inv2")
VOXEL_FILES = {".par": (".REC", ".rec"), ".hdr": (".img", ".IMG", ".img.gz")}
_PAR_PROTOCOL = re.compile(rb"^\.\s+Protocol name\s*:(.*)$", re.MULTILINE)
_PAR_HEAD_BYTES = 4096


def read_json(path: Path, report: Report = ignore) -> dict[str, Any]:
    """The fields of a sidecar; none if it is absent or, which is reported, broken."""
    if not os.path.lexists(path):
        return {}
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        report(Problem("warning", str(path), f"Cannot read this sidecar: {error}.", "Repair or fetch it."))
        return {}
    return fields if isinstance(fields, dict) else {}


def second_inversion(path: Path) -> Path | None:
    """The INV2 image beside an MP2RAGE UNI image, by its BIDS name or with `INV2` in place of `UNI`."""
    if not _UNIFORM.search(path.name):
        return None
    stems = [_UNIFORM.sub(word, stem(path.name)) for word in _SECOND_INVERSION]
    candidates = (path.with_name(other + extension) for other in stems for extension in (".nii.gz", ".nii"))
    return next(filter(os.path.lexists, candidates), None)


def kind_of(path: Path) -> str:
    """The extension in lower case, less any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def voxel_file(path: Path) -> Path | None:
    """The .REC or .img file that goes with a header, if it is there."""
    options = (path.with_name(stem(path.name) + ending) for ending in VOXEL_FILES.get(kind_of(path), ()))
    return next(filter(os.path.lexists, options), None)


def par_protocol(path: Path) -> str | None:
    """The protocol that a PAR file names. None for any other file, and if it cannot be read."""
    if kind_of(path) != ".par":
        return None
    try:
        with path.open("rb") as file:
            found = _PAR_PROTOCOL.search(file.read(_PAR_HEAD_BYTES))
    except OSError:
        return None
    return found[1].decode("latin-1").strip() if found else None
