"""Features that are measured from another one under an added atlas, and so must follow it.

Such a feature's recipe is its source's, with the key `added_atlas`. Each value has its source's input and
provenance, by which it is known to be up to date. The resource `weights` says how much of each voxel
belongs to each region, so regions of a volume are measured here, from the store alone. Regions of a
surface need the scan's own mesh, and a scan with a lesion needs its mask. Such values are only dropped
here, when their source changes.
"""

import json
from collections.abc import Set
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from featurestore.manifest import DamagedStoreError, Recipe, canonical
from featurestore.progress import Progress, each

if TYPE_CHECKING:
    from scipy import sparse

    from featurestore.draft import Draft

ADDED_ATLAS = "added_atlas"
WEIGHTS = np.dtype([("region", "<i4"), ("voxel", "<i4"), ("ml", "<f4")])  # regions count from 0


class ValueOrigin(NamedTuple):
    input_sha256: str | None
    provenance: dict[str, Any]


def source_of(recipe: Recipe) -> str | None:
    """The name of the feature that this one is measured from, if it is."""
    return recipe[ADDED_ATLAS]["source"] if ADDED_ATLAS in recipe else None


def unmeasured(draft: "Draft", source: "Draft") -> dict[str, ValueOrigin]:
    """The scans that have the source but no value that was measured from it, with the origin to give one."""
    if not _is_in_place(draft, source):
        return {}
    held = {
        row["scan_id"]: (row["input_sha256"], json.loads(row["provenance"]))
        for row in draft.index().to_pylist()
    }
    wanted = {row["scan_id"]: _origin(row) for row in source.index().to_pylist()}
    return {scan_id: origin for scan_id, origin in wanted.items() if held.get(scan_id) != origin}


def follow(
    draft: "Draft", source: "Draft | None", had_source: Set[str], lesioned: Set[str], progress: Progress
) -> None:
    """Update `draft` from its source. `had_source` are the scans that had the source before this update."""
    files = {row["scan_id"]: row["file"] for row in source.index().to_pylist()} if source else {}
    held = set(draft.index()["scan_id"].to_pylist())
    outdated = had_source - files.keys()
    if source and (recipe := source.recipe | {ADDED_ATLAS: draft.recipe[ADDED_ATLAS]}) != draft.recipe:
        draft.recipe, outdated = recipe, held
    for scan_id in held & outdated:
        draft.drop(scan_id)
    if source:
        missing = unmeasured(draft, source)
        for scan_id in held & missing.keys():
            draft.drop(scan_id)
        origins = {scan_id: origin for scan_id, origin in missing.items() if scan_id not in lesioned}
        if origins and source.feature.kind == "volume":
            _measure(draft, source, origins, files, progress)


def region_matrix(weights: Any, regions: int, voxels: int) -> "sparse.csr_array":
    """From the resource `weights`. Its product with a flat modulated map is each region's volume in ml."""
    from scipy import sparse

    return sparse.csr_array(
        (weights["ml"].astype(float), (weights["region"], weights["voxel"])), (regions, voxels)
    )


def _is_in_place(draft: "Draft", source: "Draft") -> bool:
    """An atlas in a volume fits only the template that it was placed on."""
    template = source.recipe.get("template")
    return bool(draft.recipe[ADDED_ATLAS].get("template", template) == template)


def _origin(row: dict[str, Any]) -> ValueOrigin:
    array = {"source_sha256": row["sha256"]} if row["sha256"] else {}
    return ValueOrigin(row["input_sha256"], json.loads(row["provenance"]) | array)


def _measure(
    draft: "Draft",
    source: "Draft",
    origins: dict[str, ValueOrigin],
    files: dict[str, str],
    progress: Progress,
) -> None:
    matrix = region_matrix(draft.resource("weights"), len(draft.feature.regions), prod(source.feature.shape))

    def measure(scan_id: str) -> None:
        path = source.transaction.root / files[scan_id]
        try:
            volumes = matrix @ np.load(path, mmap_mode="r").ravel()
        except (OSError, ValueError, EOFError) as error:
            raise DamagedStoreError(f"{path} cannot be read ({error}).") from error
        draft.put(scan_id, volumes, origins[scan_id].input_sha256, canonical(origins[scan_id].provenance))

    each(measure, list(origins), progress)
