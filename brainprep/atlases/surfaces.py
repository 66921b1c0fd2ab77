"""An atlas on fsaverage or fs_LR, as parcels on fsaverage's sphere, to which every scan is registered."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from nibabel.freesurfer import read_annot
from nibabel.gifti import GiftiImage
from scipy.spatial import KDTree

from brainprep.atlases.atlas import Atlas
from brainprep.atlases.settings import AtlasSettings, hemisphere_marks
from brainprep.core.region_names import distinct, read_names
from brainprep.templates.cache import template_array
from brainprep.templates.resources import resources_of
from featurestore.cortex import CHANNEL_UNITS, HEMISPHERES
from featurestore.errors import UsageError
from featurestore.files import sha256
from featurestore.schema import Feature

CHANNELS = tuple(CHANNEL_UNITS)[:3]  # area, volume and thickness
PARCELS = np.dtype([("side", "u1"), ("point", "<f4", 3), ("region", "<i4")])  # regions count from 1

_FS_LR_VERTICES = 32_492
_MESHES = {163_842: "fsaverage", 40_962: "fsaverage6", 10_242: "fsaverage5", 2_562: "fsaverage4"}
_MESHES[_FS_LR_VERTICES] = "fs_LR 32k"
MIN_EQUAL_NEIGHBOURS = 0.5  # on the right mesh, parcels are patches
_BACKGROUND = re.compile(r"unknown|\?+|background.*|.*medial.?wall.*|corpus.?callosum|none", re.IGNORECASE)
_GIFTI_SIDES = {"CortexLeft": "lh", "CortexRight": "rh"}


class _Labels(NamedTuple):
    path: Path
    values: np.ndarray
    names: dict[int, str]  # of the values that are regions
    side: str | None


def read_surface_atlas(settings: AtlasSettings, paths: list[Path]) -> Atlas:
    if settings.space or settings.probabilistic:
        raise UsageError("--space and --probabilistic are for volumes: a mesh is known by its vertices.")
    if len(paths) == 1:
        if not settings.partner:
            raise UsageError(f"The other hemisphere of {paths[0]} is not beside it.", "Give both files.")
        paths = [*paths, settings.partner]
    pair = _pair([_read(path) for path in paths])
    given = read_names(settings.table) if settings.table else {}
    if given and max(given) > (largest := max(half.values.max() for half in pair)):
        raise UsageError(
            f"{settings.table} counts to {max(given)}, but the labels of the two files only to {largest}.",
            "If it counts through both hemispheres, its names would fall on the wrong side: leave it out.",
        )
    regions: list[str] = []
    parcels, picture = [], []
    for side, half in zip(HEMISPHERES, pair, strict=True):
        sphere = _sphere(half, side)
        numbers = [number for number in np.unique(half.values).tolist() if number in half.names]
        if not numbers:
            raise UsageError(f"{half.path} holds no labels: it is empty.")
        one = np.zeros(len(sphere), PARCELS)
        one["side"], one["point"] = HEMISPHERES.index(side), sphere
        in_regions = np.isin(half.values, numbers)
        one["region"] = (np.searchsorted(numbers, half.values) + len(regions) + 1) * in_regions
        tree = KDTree(sphere)
        _require_patches(half, tree)
        regions += distinct([f"{side}-{given.get(n, half.names[n])}" for n in numbers], numbers)
        parcels.append(one)
        picture.append(one["region"][tree.query(template_array(f"{side}.xhemi"))[1]].astype(np.int16))

    columns = tuple(f"{region}_{channel}" for channel in CHANNELS for region in regions)
    units = tuple(CHANNEL_UNITS[channel] for channel in CHANNELS for _ in regions)
    shape = (len(CHANNELS), len(regions))
    recipe = {
        "source": settings.source,
        "sha256": hashlib.sha256("".join(sha256(half.path) for half in pair).encode()).hexdigest(),
        "kind": "labels",
        "space": _MESHES[len(pair[0].values)],
    }
    meshes = {role: mesh for role, mesh in resources_of("xhemi").items() if role.startswith("mesh")}
    return Atlas.of(
        Feature(settings.feature, "table", shape, CHANNELS, units, "surface", columns, tuple(regions)),
        recipe,
        {"parcels": np.concatenate(parcels), "atlas": np.stack(picture), **meshes},
        [],
    )


def _read(path: Path) -> _Labels:
    marks = hemisphere_marks(path.name)
    side = f"{marks[0][0].lower().removeprefix('hemi-')[0]}h" if marks else None
    try:
        if path.suffix.lower() == ".annot":
            codes, colours, words = read_annot(path, orig_ids=True)
            names = {index: word.decode(errors="replace") for index, word in enumerate(words)}
            known = {code: index for index, code in reversed(list(enumerate(colours[:, -1].tolist())))}
            values = np.array([known.get(code, -1) for code in codes.tolist()])
            # Black is FreeSurfer's code for a vertex with no label, and so is no region's colour.
            return _Labels(path, np.where(codes == 0, -1, values), _regions(names), side)
        image = GiftiImage.from_filename(path)
    except Exception as error:  # nibabel raises a plain Exception for a damaged .annot
        raise UsageError(f"{path} cannot be read ({error}).") from None
    if len(image.darrays) != 1 or (values := image.darrays[0].data.squeeze()).ndim != 1 or (values % 1).any():
        raise UsageError(
            f"{path} holds no labels.", "Give a label.gii with one whole number for each vertex."
        )
    inside = _GIFTI_SIDES.get({**image.darrays[0].meta, **image.meta}.get("AnatomicalStructurePrimary", ""))
    if side and inside and side != inside:
        raise UsageError(f"The name of {path} says {side}, but its header says {inside}.")
    values = values.astype(int)
    names = {number: f"label_{number}" for number in np.unique(values[values > 0]).tolist()}
    names |= {entry.key: name for entry in image.labeltable.labels if (name := getattr(entry, "label", None))}
    return _Labels(path, values, _regions(names), side or inside)


def _regions(names: dict[int, str]) -> dict[int, str]:
    return {number: name.strip() for number, name in names.items() if not _BACKGROUND.fullmatch(name.strip())}


def _pair(halves: list[_Labels]) -> list[_Labels]:
    """Left, then right. Their order on the command line is not taken for that."""
    if {half.side for half in halves} != set(HEMISPHERES):
        raise UsageError(
            f"{halves[0].path.name} and {halves[1].path.name} do not say which is left and which is right.",
            "Put `lh` and `rh`, or `hemi-L` and `hemi-R`, in their names.",
        )
    return sorted(halves, key=lambda half: str(half.side))


def _sphere(half: _Labels, side: str) -> np.ndarray:
    """Each smaller fsaverage has the first vertices of the larger, and its two spheres are the same."""
    count = len(half.values)
    if count not in _MESHES:
        meshes = ", ".join(f"{name} ({size:,})" for size, name in _MESHES.items())
        raise UsageError(
            f"{half.path} has {count:,} vertices, so it is on none of {meshes}.",
            "A parcellation of one person's own surface cannot be used.",
        )
    return (
        template_array(f"{side}.sphere") if count == _FS_LR_VERTICES else template_array("lh.xhemi")[:count]
    )


def _require_patches(half: _Labels, tree: KDTree) -> None:
    """fs_LR 164k has as many vertices as fsaverage, in another order."""
    (labelled,) = np.isin(half.values, list(half.names)).nonzero()
    neighbours = tree.query(tree.data[labelled], 2)[1][:, 1]
    same = (half.values[neighbours] == half.values[labelled]).mean()
    shares = np.unique(half.values[labelled], return_counts=True)[1] / len(half.values)
    by_chance = (shares**2).sum() / shares.sum()
    if same - by_chance < MIN_EQUAL_NEIGHBOURS * (1 - by_chance):
        raise UsageError(
            f"On {_MESHES[len(half.values)]}, the labels of {half.path} are scattered, and form no parcels.",
            "Is it on another mesh with as many vertices, such as fs_LR 164k? Give its 32k edition.",
        )
