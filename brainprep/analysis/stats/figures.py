"""The figures of a statistical analysis."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from nibabel.affines import apply_affine
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation
from scipy import ndimage

from brainprep.analysis.stats.design import Design
from brainprep.analysis.stats.linear import LinearModel
from brainprep.analysis.stats.maps import SurfaceSpace, VolumeSpace
from brainprep.analysis.stats.sample import MOST_GROUPS
from qc.surface_view import view_surface

_BLUE, _GREY = "#0b63b6", "#7a8594"
_COLOUR_MAP = "RdBu_r"
_SLICES = 10
_SURFACE_PIXELS = 600
_MOST_COLUMNS_NAMED = 40
_MOST_VECTOR_POINTS = 2000


def design_matrix(design: Design) -> Figure:
    """A row for each parameter, from its lowest value (white) to its highest, with scans sorted by site."""
    matrix = design.matrix.iloc[np.lexsort((*design.effect.T[::-1], design.blocks))]
    shades = ((matrix - matrix.min()) / (matrix.max() - matrix.min())).fillna(1)
    figure = Figure((8, 0.8 + 0.18 * min(matrix.shape[1], _MOST_COLUMNS_NAMED)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shades.T, "Greys", aspect="auto", interpolation="nearest")
    named = [
        (row, name) for row, name in enumerate(matrix) if row < _MOST_COLUMNS_NAMED or name in design.tested
    ]
    axes.set_yticks(
        [row for row, _ in named],
        [f"{name} (tested)" if name in design.tested else name for _, name in named],
    )
    axes.set_xlabel("people")
    return figure


def effect(values: pd.Series, unit: str, design: Design, scans: pd.DataFrame) -> Figure:
    """The outcome minus the fitted nuisance, against the tested variable."""
    known = values.notna().to_numpy()
    outcome, matrix = values.to_numpy(float)[known], design.matrix[known]
    fitted = matrix * np.linalg.lstsq(matrix.to_numpy(), outcome)[0]
    nuisance, curve = (
        part.sum(axis=1).to_numpy() for part in (fitted.drop(columns=design.tested), fitted[design.tested])
    )
    adjusted, curve = outcome - nuisance + nuisance.mean(), curve + nuisance.mean()
    figure = Figure((4.2, 3.2), layout="constrained")
    axes = figure.subplots()
    if len(design.variables) > 1:
        model = LinearModel(design.effect[known], design.nuisance[known])
        combined = model.effect[:, 0] if design.is_t_test else model.effect @ (model.effect.T @ outcome)
        _dots(axes, combined, outcome.mean() + model.unexplained(outcome))
        axes.set(xlabel=f"{' x '.join(design.variables)}, adjusted for the other terms", xticks=[])
    elif (
        pd.api.types.is_numeric_dtype(across := scans[design.variables[0]][known])
        and across.nunique() > MOST_GROUPS
    ):
        _dots(axes, across, adjusted)
        axes.plot(np.sort(across), curve[np.argsort(across.to_numpy())], color=_BLUE)
        axes.set_xlabel(design.variables[0])
    else:
        places, groups = pd.factorize(across, sort=True)
        _dots(axes, places + np.random.default_rng(0).uniform(-0.2, 0.2, len(places)), adjusted)
        means = pd.Series(curve).groupby(places).mean()
        axes.hlines(means, means.index - 0.3, means.index + 0.3, _BLUE, linewidth=2)
        axes.set_xticks(range(len(groups)), map(str, groups), rotation=90 if len(groups) > 5 else 0)
        axes.set_xlabel(design.variables[0])
    axes.set_ylabel(unit or "value")
    return figure


def _dots(axes: Axes, across: np.ndarray, values: np.ndarray) -> None:
    size, many = float(np.clip(3000 / len(values), 3, 18)), len(values) > _MOST_VECTOR_POINTS
    axes.scatter(across, values, size, _GREY, alpha=0.7, linewidths=0, rasterized=many)


def slices(space: VolumeSpace, values: np.ndarray, label: str) -> Figure:
    """Axial slices over the template, with the person's left on the left. NaN is not painted."""
    name, orientation = space.feature.name, io_orientation(space.grid.affine)
    has_template = "template" in space.store.resources(name)
    template = space.on_grid(space.store.resource(name, "template")) if has_template else space.mask
    under, over, mask = (
        apply_orientation(v, orientation) for v in (template, space.unmasked(values, np.nan), space.mask)
    )
    affine = space.grid.affine @ inv_ornt_aff(orientation, space.mask.shape)
    x, y, z = (np.unique(axis) for axis in mask.nonzero())
    figure, norm = Figure((10, 4.9), layout="constrained"), _symmetric(values)
    grid = figure.subplots(2, _SLICES // 2)
    for axes, level in zip(
        grid.flat, np.linspace(z[0], z[-1], _SLICES + 2)[1:-1].round().astype(int), strict=True
    ):
        box = np.s_[x[0] : x[-1] + 1, y[0] : y[-1] + 1, level]
        axes.imshow(under[box].T, "Greys", origin="lower", vmin=0, vmax=2.2 * float(under.max()))
        axes.imshow(over[box].T, _COLOUR_MAP, norm=norm, origin="lower", interpolation="nearest")
        axes.set_title(f"z = {apply_affine(affine, [0, 0, level])[2]:g}", fontsize=8)
        axes.set_axis_off()
    for across, side in ((0, "L"), (1, "R")):
        grid[0, 0].text(across, 0.95, side, transform=grid[0, 0].transAxes, ha="center")
    figure.colorbar(ScalarMappable(norm, _COLOUR_MAP), ax=grid, shrink=0.7, label=label)
    return figure


def hemispheres(space: SurfaceSpace, values: np.ndarray, label: str) -> Figure:
    """Lateral and medial views on the left mesh, which is mirrored for the right side. NaN is not painted."""
    points = space.mesh.agg_data("pointset")
    colours = ScalarMappable(_symmetric(values), _COLOUR_MAP)
    figure = Figure((8, 4.8), layout="constrained")
    grid = figure.subplots(2, 2)
    for row, name, forwards in zip(grid, ("lateral", "medial"), (-1, 1), strict=True):
        vertex, light = view_surface(points, (0, forwards, 0), (0, 0, 1), _SURFACE_PIXELS)
        (box,) = ndimage.find_objects((light > 0).astype(np.uint8))
        for axes, side, half in zip(row, ("Left", "Right"), space.unmasked(values, np.nan), strict=True):
            shown = half[vertex]
            paint = np.where(np.isnan(shown)[..., None], 0.8, colours.to_rgba(np.nan_to_num(shown))[..., :3])
            picture = np.dstack([paint * light[..., None], light > 0])[box]
            axes.imshow(picture if side == "Left" else np.fliplr(picture), interpolation="none")
            axes.set_title(f"{side}, {name}")
            axes.set_axis_off()
    figure.colorbar(colours, ax=grid, shrink=0.7, label=label)
    return figure


def _symmetric(values: np.ndarray) -> Normalize:
    largest = float(np.abs(np.nan_to_num(values)).max()) or 1.0
    return Normalize(-largest, largest)
