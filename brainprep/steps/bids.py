"""What makes OUTPUT a BIDS derivatives data set. Sidecars stand at the top, for all scans."""

import json
from collections.abc import Set
from importlib.metadata import version
from pathlib import Path
from typing import Any

from brainprep.cohort.companions import read_json
from featurestore.files import write_text
from featurestore.neuromorphometrics import WHOLE_REGIONS
from featurestore.structures import STRUCTURES

# The validator does not match a folder's name with a slash after it.
_NOT_BIDS = (
    *("store", "reports", "models", "predictions", "comparisons", "logs", "ratings.tsv"),
    *("stats", "norms", "tables", "edits"),
    *("*_status.json", "*_xfm.nii.gz", "*.gii", "*.npy", "*.tar.gz", "*_desc-long*"),
)
_SIDECARS: dict[str, tuple[str, dict[str, Any]]] = {
    "mask": ("desc-brain_mask", {"Type": "Brain", "Description": "The brain, with nearby CSF"}),
    "corrected": ("desc-preproc_T1w", {"SkullStripped": False, "Description": "Bias-corrected, defaced"}),
    "quasiraw": ("desc-quasiraw_T1w", {"SkullStripped": True, "Description": "The affinely aligned brain"}),
    "scale": ("desc-tissuescale_T1w", {"SkullStripped": True, "Description": "1 CSF, 2 GM, 3 WM"}),
    "tissues": ("desc-tissue_dseg", {"Description": "The tissue that fills most of each voxel"}),
    "atlas": ("seg-neuromorphometrics_dseg", {"Description": "The atlas, resampled to the scan"}),
    "structures": ("seg-structures_dseg", {"Description": "Deep structures, with FreeSurfer's ids"}),
    "vbm": ("desc-modulated_probseg", {"Description": "Grey matter times the Jacobian determinant"}),
}
_LABELS = {
    "tissues": {1: "GM", 2: "WM", 3: "CSF"},
    "atlas": WHOLE_REGIONS,
    "structures": dict(sorted((s.label, s.name) for s in STRUCTURES)),
}


def describe_dataset(root: Path, *, simulated: bool) -> None:
    """What the user has added to these two files, such as a name, authors and a licence, stays."""
    description = {
        "Name": "brainprep" + " (simulated scans)" * simulated,
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "brainprep", "Version": version("brainprep")}],
    }
    path, ignored = root / "dataset_description.json", root / ".bidsignore"
    earlier = read_json(path)
    if str(earlier.get("Name", "brainprep")).removesuffix(" (simulated scans)") != "brainprep":
        del description["Name"]
    write_text(path, json.dumps(earlier | description, indent=1) + "\n")
    lines = [*(ignored.read_text().splitlines() if ignored.exists() else ()), *_NOT_BIDS]
    write_text(ignored, "\n".join(dict.fromkeys(lines)) + "\n")


def describe_derivatives(root: Path, roles: Set[str]) -> None:
    """For the roles that some scan has: BIDS allows no sidecar without its image."""
    for role, (stem, fields) in _SIDECARS.items():
        sidecar, table = root / f"{stem}.json", root / f"{stem}.tsv"
        if role not in roles:
            sidecar.unlink(missing_ok=True)
            table.unlink(missing_ok=True)
            continue
        write_text(sidecar, json.dumps(fields, indent=1) + "\n")
        if role in _LABELS:
            write_text(
                table, "index\tname\n" + "".join(f"{i}\t{name}\n" for i, name in _LABELS[role].items())
            )
