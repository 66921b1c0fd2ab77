"""The files that lie beside a scan or a table: JSON sidecars, and MP2RAGE's second inversion."""

import json
import os
import re
from pathlib import Path
from typing import Any

from brainprep.cohort.names import stem
from brainprep.cohort.problems import Problem, Report, ignore

_UNIFORM = re.compile(r"(?<![a-z])UNI(T1)?(?![a-z])([-_]Images)?", re.IGNORECASE)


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


def is_uniform_image(path: Path) -> bool:
    """Whether the name is that of an MP2RAGE UNI image."""
    return bool(_UNIFORM.search(path.name))


def second_inversion(path: Path) -> Path | None:
    """The INV2 image beside an MP2RAGE UNI image, by its BIDS name or with `INV2` in place of `UNI`."""
    if not is_uniform_image(path):
        return None
    name = stem(path.name)
    prefix = name.removesuffix("_UNIT1")
    stems = [f"{prefix}_inv-2_MP2RAGE", f"{prefix}_inv-2_part-mag_MP2RAGE"]
    stems += [_UNIFORM.sub(word, name) for word in ("INV2", "inv2")]
    candidates = (path.with_name(other + extension) for other in stems for extension in (".nii.gz", ".nii"))
    return next(filter(os.path.lexists, candidates), None)
