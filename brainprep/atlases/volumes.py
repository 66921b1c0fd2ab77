"""An atlas in a volume, as the share that each region has of each voxel of the `vbm` feature.

Modulation keeps the amount of grey matter, so a region's sum over that feature is its volume in the scan.
"""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from scipy import sparse
from scipy.ndimage import binary_dilation, binary_fill_holes

from brainprep.atlases.atlas import Atlas
from brainprep.atlases.images import READ_ERRORS, holds_labels, open_image
from brainprep.atlases.settings import AtlasSettings
from brainprep.atlases.spaces import from_template, space_named, space_of
from brainprep.core.layout import SPACE
from brainprep.core.region_names import distinct, read_names
from brainprep.templates.cache import template_array
from featurestore.derived import WEIGHTS
from featurestore.errors import UsageError
from featurestore.files import sha256
from featurestore.grids import VBM_GRID, Grid
from featurestore.resources import nifti
from featurestore.schema import Feature

STORE_SPACE = "store"  # that of the store's own template, whichever it is
MOST_REGIONS = 5000
# Where an atlas is read within each voxel. Along every axis the 24 points are evenly spread, so a border
# between voxels of 0.5, 1 or 2 mm gets its exact share, and no point lies on one.
_SAMPLES = (np.arange(24)[:, None] * (1, 5, 7) % 24 + 0.5) / 24 - 0.5
MIN_IN_BRAIN = 0.6  # of an atlas, unless it covers the whole brain
MIN_BRAIN_COVERED = 0.95
MOST_OVERLAP = 2  # the sum of the probabilities in a typical voxel
_NO_LABELS = "Give an image of whole-numbered labels, or a 4D image with one probability map a region."


def read_volume_atlas(settings: AtlasSettings, path: Path, template: str | None) -> Atlas:
    """`template` is that of the store's `vbm`."""
    image, affine = open_image(path)
    grid = Grid(tuple(map(int, image.shape[:3])), affine)
    space, notes = _space(settings, path, grid, template)
    count = int(np.prod(image.shape[3:]))
    try:
        if is_probabilistic := count > 1 or settings.probabilistic:
            numbers, members = list(range(1, count + 1)), _probabilities(image, path)
        else:
            numbers, members = _labels(np.asarray(image.dataobj).reshape(grid.shape), path)
    except READ_ERRORS as error:
        raise UsageError(f"{path} cannot be read ({error}).") from None
    shares = _on_vbm_grid(members, grid, space)
    _require_in_brain(shares, members.sum() * grid.voxel_ml, path)

    if settings.built_in and not settings.labels:  # SUIT's table lacks its nuclei
        known = read_names(path.with_name(f"{settings.built_in}.csv"))
        names = distinct([known.get(number, f"label_{number}") for number in numbers], numbers)
    else:
        names = _names(numbers, settings.table, is_probabilistic, notes)
    present = np.flatnonzero(shares.sum(0) > 0)
    if absent := [names[i] for i in np.setdiff1d(np.arange(len(names)), present)]:
        notes.append(f"These regions are empty or lie beyond the template, and are left out: {_few(absent)}.")
    regions, shares = tuple(names[i] for i in present), shares[:, present]
    columns = tuple(f"{region}_GM_Vol" for region in regions)
    units = ("ml",) * len(columns)
    recipe = {
        "source": settings.source,
        "sha256": sha256(Path(image.file_map["image"].filename)),
        "kind": "probabilities" if is_probabilistic else "labels",
        "space": space,
        "template": template,
    }
    return Atlas.of(
        Feature(settings.feature, "table", (1, len(columns)), ("GM",), units, "vbm", columns, regions),
        recipe,
        {"weights": _weights(shares), "atlas": _picture(shares, is_probabilistic)},
        notes,
    )


def _space(settings: AtlasSettings, path: Path, grid: Grid, template: str | None) -> tuple[str, list[str]]:
    if (settings.space or "").strip().lower() == STORE_SPACE:
        return template or STORE_SPACE, []
    if template != SPACE:
        raise UsageError(
            f"This store's `vbm` lies in the template '{template}', to which there is no transform.",
            f"If the atlas may be taken to lie in that template, add --space {STORE_SPACE}.",
        )
    if settings.built_in:
        return SPACE, []
    if settings.space:
        return space_named(settings.space), []
    space, reason = space_of(path, grid)
    return space, [f"{path.name} is taken to lie in {space}, {reason}. --space says otherwise."]


def _labels(values: np.ndarray, path: Path) -> tuple[list[int], sparse.csr_array]:
    """The labels, and a matrix of voxels by regions."""
    values = np.nan_to_num(values)
    if not values.any():
        raise UsageError(f"{path} holds no labels: it is empty.")
    if not holds_labels(values):
        hint = _NO_LABELS
        if values.min() >= 0 and values.max() <= 100:
            hint += " If it is the probability of one region, add --probabilistic."
        raise UsageError(
            f"{path} holds no labels: its values vary from voxel to voxel, between {values.min():.4g} and "
            f"{values.max():.4g}, as those of a scan, a map or an interpolated atlas do.",
            hint,
        )
    labels = values.ravel().astype(float).round()
    if labels.min() < 0:
        raise UsageError(f"{path} holds the negative label {labels.min():g}.", "Make the background 0.")
    (voxels,) = labels.nonzero()
    numbers, regions = np.unique(labels[voxels], return_inverse=True)
    if not 0 < len(numbers) <= MOST_REGIONS:
        raise UsageError(f"{path} holds {len(numbers):,} labels, and may hold 1 to {MOST_REGIONS:,}.")
    members = sparse.csr_array(
        (np.ones(len(voxels), np.float32), (voxels, regions)), (labels.size, len(numbers))
    )
    return [int(number) for number in numbers], members


def _probabilities(image: Any, path: Path) -> sparse.csr_array:
    """A matrix of voxels by regions. Volumes are read one by one, as all at once can take gigabytes."""
    rows = []
    for index in np.ndindex(image.shape[3:]):
        values = np.nan_to_num(np.asarray(image.dataobj[(..., *index)], np.float32)).ravel()
        if values.min() < -0.01 or values.max() > 100.5:
            raise UsageError(
                f"{path} holds no probabilities: it ranges from {values.min():.4g} to {values.max():.4g}.",
                _NO_LABELS,
            )
        rows.append(sparse.csr_array(values.clip(min=0)[None]))
    members = sparse.vstack(rows).T.tocsr()
    if not members.nnz:
        raise UsageError(f"{path} holds no labels: it is empty.")
    if 1.01 < (peak := members.max()) < 50:
        raise UsageError(
            f"{path} reaches {peak:.4g}, so it holds neither fractions nor per cents.", _NO_LABELS
        )
    members = members / 100 if peak >= 50 else members
    totals = members.sum(1)
    if (totals > MOST_OVERLAP).sum() > (totals > 0).sum() / 2:
        raise UsageError(
            f"{path} holds no probabilities: in most voxels, its volumes add up to far more than one.",
            "If each volume is an atlas of labels, save the one that you want as a 3D image.",
        )
    return members


def _on_vbm_grid(members: sparse.csr_array, grid: Grid, space: str) -> sparse.csr_array:
    """Labels are counted at several points in each voxel, and never interpolated."""
    to_atlas = np.linalg.inv(grid.affine)
    centres = apply_affine(VBM_GRID.affine, np.indices(VBM_GRID.shape).reshape(3, -1).T)
    centres = apply_affine(to_atlas, from_template(centres, space))
    offsets = _SAMPLES @ (to_atlas @ VBM_GRID.affine)[:3, :3].T
    reach = np.abs(offsets).max(0) + 1
    is_used = np.diff(members.indptr) > 0
    used = np.argwhere(is_used.reshape(grid.shape))
    (near,) = ((centres > used.min(0) - reach) & (centres < used.max(0) + reach)).all(1).nonzero()
    nearby = np.ascontiguousarray(centres[near].T)
    counts = sparse.csr_array((len(centres), len(is_used)), dtype=np.uint8)
    for offset in offsets:
        index = np.floor(nearby + (offset[:, None] + 0.5)).astype(np.int32)
        inside = ((index >= 0) & (index < np.array(grid.shape)[:, None])).all(0)
        voxels = np.ravel_multi_index(tuple(index), grid.shape, mode="clip")
        inside &= is_used[voxels]
        counts += sparse.csr_array(
            (np.ones(inside.sum(), np.uint8), (near[inside], voxels[inside])), counts.shape
        )
    return (counts @ members / len(offsets)).tocsr()


@cache
def _template_brain() -> tuple[np.ndarray, np.ndarray]:
    """Its tissue, and that with the ventricles and a margin."""
    tissue = template_array("gm") + template_array("wm") > 0.1
    return tissue, binary_fill_holes(binary_dilation(tissue, iterations=2))


def _require_in_brain(shares: sparse.csr_array, atlas_ml: float, path: Path) -> None:
    tissue, brain = _template_brain()
    covered = shares.sum(1).reshape(VBM_GRID.shape)
    in_brain = covered[brain].sum() * VBM_GRID.voxel_ml
    if in_brain < MIN_IN_BRAIN * atlas_ml and (covered[tissue] > 0).mean() < MIN_BRAIN_COVERED:
        raise UsageError(
            f"{1 - in_brain / atlas_ml:.0%} of {path} lies outside the template's brain.",
            "Check that it is in MNI space, and that its header has its origin and voxel size.",
        )


def _names(numbers: list[int], table: Path | None, is_probabilistic: bool, notes: list[str]) -> list[str]:
    if table is None:
        return [f"label_{number}" for number in numbers]
    names = read_names(table)
    if sorted(names) == [number - 1 for number in numbers] and is_probabilistic:
        names = {number + 1: name for number, name in names.items()}
    elif is_probabilistic and sorted(names.keys() - {0}) != numbers:
        raise UsageError(
            f"{table} has {len(names)} names, from {min(names)} to {max(names)}, for {len(numbers)} volumes.",
            "Number the volumes from 0 or from 1, and name each.",
        )
    if unnamed := [str(number) for number in numbers if number not in names]:
        raise UsageError(
            f"{table} has no name for {len(unnamed)} of the image's labels: {_few(unnamed)}.",
            "Its numbers must be the image's values. Check that they do not count from 0.",
        )
    notes.append(f"Names are from {table.name}.")
    return distinct([names[number] for number in numbers], numbers)


def _few(words: list[str]) -> str:
    return ", ".join(words[:8]) + (", ..." if len(words) > 8 else "")


def _weights(shares: sparse.csr_array) -> np.ndarray:
    entries = shares.tocsc().sorted_indices().tocoo()
    weights = np.empty(entries.nnz, WEIGHTS)
    weights["region"], weights["voxel"] = entries.col, entries.row
    weights["ml"] = entries.data * VBM_GRID.voxel_ml
    return weights


def _picture(shares: sparse.csr_array, is_probabilistic: bool) -> Any:
    """For painting values: each voxel's largest region, where it has enough of any."""
    entries = shares.tocoo()
    order = entries.data.argsort(kind="stable")
    largest = np.zeros(shares.shape[0], np.int16)
    largest[entries.row[order]] = entries.col[order] + 1  # of repeated indices, the last is assigned
    enough = shares.sum(1) >= (0.25 if is_probabilistic else 0.49)
    return nifti((largest * enough).reshape(VBM_GRID.shape), VBM_GRID)
