"""Putting model weights and region values back on the brain."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import nibabel as nib
import numpy as np
import pandas as pd

from featurestore.cortex import HEMISPHERES
from featurestore.errors import UsageError
from featurestore.grids import Grid
from featurestore.names import check_choice, positions
from featurestore.resources import nifti
from featurestore.schema import Feature

if TYPE_CHECKING:
    from nilearn.surface import SurfaceImage

    from featurestore.reader import Store

_SHORT_NAMES = {
    "thickness": "average_thickness_mm",
    "area": "surface_area_mm^2",
    "volume": "gray_matter_volume_mm^3",
}


def to_image(store: "Store", name: str, values: Any, measure: str | None, mask: Any) -> nib.Nifti1Image:
    """Voxels with no value are 0, which is the background of nilearn's volume plots."""
    feature = store.feature(name)
    if feature.kind != "table":
        grid = feature.grid
        return nifti(_unmask(feature, values, store.mask(name, mask), 0)[0], grid)
    atlas = store.resource(name, "atlas")
    if not isinstance(atlas, nib.Nifti1Image):
        raise UsageError(f"The regions of '{name}' lie on a surface.", "Use `to_surface`.")
    painted = _paint(feature, values, measure, np.asarray(atlas.dataobj), 0)
    return nifti(painted, Grid(atlas.shape, atlas.affine))


def to_surface(
    store: "Store", name: str, values: Any, measure: str | None, mask: Any, mesh: Any
) -> "SurfaceImage":
    """Vertices with no value are NaN, which nilearn leaves unpainted."""
    feature = store.feature(name)
    if feature.kind != "table":
        return scan_surface(
            store, name, _unmask(feature, values, store.mask(name, mask), np.nan), measure, mesh
        )
    atlas = store.resource(name, "atlas")
    if not isinstance(atlas, np.ndarray):
        raise UsageError(f"The regions of '{name}' lie in a volume.", "Use `to_image`.")
    return _surface_image(store, name, _paint(feature, values, measure, atlas, np.nan), mesh)


def scan_surface(
    store: "Store", name: str, channels: np.ndarray, measure: str | None, mesh: Any
) -> "SurfaceImage":
    feature = store.feature(name)
    if feature.kind != "surface":
        raise UsageError(f"'{name}' is a {feature.kind}, not a surface.")
    measure = measure or "thickness"
    check_choice("measure", measure, [c.removeprefix("lh.") for c in feature.channels if c.startswith("lh.")])
    sides = channels[[feature.channels.index(f"{side}.{measure}") for side in HEMISPHERES]]
    return _surface_image(store, name, sides, mesh)


def _vector(values: Any, length: int, of_what: str) -> np.ndarray:
    vector = np.asarray(values, np.float32).squeeze()  # a classifier's coef_ is (1, columns)
    if vector.shape != (length,):
        raise UsageError(f"Expected {length} values, one for each {of_what}, but got {vector.shape}.")
    return vector


def _unmask(feature: Feature, values: Any, mask: np.ndarray, background: float) -> np.ndarray:
    channels = feature.measure_channels
    vector = _vector(values, len(channels) * int(mask.sum()), "column of the matrix with this mask")
    full = np.full(feature.shape, background, np.float32)
    for channel, part in zip(channels, vector.reshape(len(channels), -1), strict=True):
        full[channel][mask] = part
    return full


def _paint(
    feature: Feature, values: Any, measure: str | None, atlas: np.ndarray, background: float
) -> np.ndarray:
    by_region = _region_values(feature, values, measure)
    lookup = np.full(len(feature.regions) + 1, background, np.float32)
    lookup[positions(pd.Index(feature.regions), by_region.index, "region") + 1] = by_region
    return lookup[atlas.astype(np.intp)]


def _region_values(feature: Feature, values: Any, measure: str | None) -> pd.Series:
    """One value a region, from values named by region or by column, or in the order of either."""
    if not isinstance(values, Mapping | pd.Series):
        names = feature.regions if np.size(values) == len(feature.regions) else feature.columns
        values = pd.Series(_vector(values, len(names), "column"), names)
    values = pd.Series(values, dtype=np.float32)
    if values.index.isin(feature.regions).any():
        return values
    found = positions(pd.Index([*feature.columns, *feature.regions]), values.index, "column or region")
    regions = pd.Index(feature.regions)[found % len(feature.regions)]
    measures = pd.Index([c.removeprefix(f"{r}_") for c, r in zip(values.index, regions, strict=True)])
    if measure is None and measures.nunique() > 1:
        raise UsageError(
            "The values hold several measures.", f"Give `measure`: {', '.join(measures.unique())}."
        )
    measure = _SHORT_NAMES.get(measure, measure) if measure else measures[0]
    check_choice("measure", measure, measures.unique().tolist())
    return values.set_axis(regions)[measures == measure]


def _surface_image(store: "Store", name: str, sides: np.ndarray, mesh: Any) -> "SurfaceImage":
    """`mesh` is a left mesh or a pair. A single left one is mirrored, as a symmetric template intends."""
    from nilearn.surface import InMemoryMesh, SurfaceImage, load_surf_mesh

    if mesh is None:
        roles = [role for role in ("mesh_left", "mesh_right") if role in store.resources(name)]
        if "mesh_left" not in roles:
            raise UsageError(f"The store has no mesh for '{name}'.", "Give its template's as `mesh`.")
        stored: list[Any] = [store.resource(name, role) for role in roles]
        meshes = [InMemoryMesh(*gifti.agg_data(("pointset", "triangle"))) for gifti in stored]
    else:
        given = mesh if isinstance(mesh, tuple | list) else [mesh]
        meshes = [load_surf_mesh(str(one)) if isinstance(one, str | os.PathLike) else one for one in given]
    left, *others = meshes
    right = others[0] if others else InMemoryMesh(left.coordinates * [-1, 1, 1], left.faces[:, ::-1].copy())
    if left.n_vertices != sides.shape[1]:
        raise UsageError(f"The mesh has {left.n_vertices} vertices, but '{name}' has {sides.shape[1]}.")
    return SurfaceImage({"left": left, "right": right}, {"left": sides[0], "right": sides[1]})
