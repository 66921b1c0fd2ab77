"""The files that lie beside a scan or a table: JSON sidecars, and MP2RAGE's second inversion."""

import json
import os
import re
from pathlib import Path
from typing import Any

from brainprep.cohort.names import stem
from brainprep.cohort.problems import Problem, Report, ignore

_UNIFORM = re.compile(r"acq-mp2rage_T1w|(?<![a-z])UNI(T1)?(?![a-z])([-_]Images)?", re.IGNORECASE)
_SECOND_INVERSION = ("inv-2_MP2RAGE", "inv-2_part-mag_MP2RAGE", "inv-2_mp2rage", "INV2", "inv2")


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
