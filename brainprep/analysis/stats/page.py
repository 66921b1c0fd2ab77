"""The page of a statistical analysis, and its methods paragraph."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
import pandas as pd

from brainprep.analysis.selection import is_simulated
from brainprep.analysis.stats import figures
from brainprep.analysis.stats.inference import Inference
from brainprep.analysis.stats.maps import SurfaceSpace, VolumeSpace
from featurestore import Store
from qc.pages import STYLE, Estimate, Page

if TYPE_CHECKING:
    from brainprep.analysis.stats.run import StatsResult

ALPHA = 0.05
ROWS_SHOWN = 12
_SIZES = {"cohen_d": "Cohen's d", "partial_r": "Partial r", "partial_eta2": "Partial eta²"}
_P_VALUES = {
    "p": "p",
    "p_fdr": "p, FDR",
    "p_fwe": "p, FWE",
    "p_fwe_cluster": "p, FWE of cluster",
    "p_fwe_tfce": "p, FWE of TFCE",
}


def write_page(result: "StatsResult", store: Store, folder: Path) -> None:
    page, inference, design = Page(), result.inference, result.design
    with matplotlib.rc_context(STYLE):
        brain = _brain(page, result) if inference.space else None
        effects = [
            page.figure(str(name), figures.effect(values, inference.fits["unit"][name], design, store.scans))
            for name, values in inference.top.items()
        ]
        matrix = page.figure("Design matrix", figures.design_matrix(design))
    strongest = result.results.dropna(subset="p").sort_values("p", kind="stable").head(ROWS_SHOWN)
    clusters = [_cluster_row(row) for row in inference.clusters.head(ROWS_SHOWN).to_dict("records")]
    page.write(
        folder,
        "brainprep.analysis.stats",
        "stats.html",
        name=f"Statistics: {result.folder.name}",
        result=result,
        simulated=is_simulated(store),
        verdict=verdict(result),
        brain=brain,
        clusters=page.table("Clusters", clusters) if clusters else None,
        strongest=page.table("Strongest effects", [_effect_row(row) for row in strongest.to_dict("records")]),
        effects=effects,
        counts=page.table("Scans used and left out", result.counts.reset_index().to_dict("records")),
        design=matrix,
        methods=" ".join(_methods(result, store)),
    )


def verdict(result: "StatsResult") -> str:
    """The result in a sentence."""
    inference = result.inference
    name, p = _reported_p(inference)
    things = (
        {"voxel": "voxels", "vertex": "vertices"}[inference.space.place] if inference.space else "measures"
    )
    people = len(result.design.matrix)
    return f"In {people:,} people, {(p < ALPHA).sum():,} of {len(p):,} {things} have {name} < {ALPHA}."


def _reported_p(inference: Inference) -> tuple[str, np.ndarray]:
    """The correction that the page reports. It is fixed beforehand, not the one that finds most."""
    found = {name: values for name, (values, _) in inference.maps.items()} or dict(inference.fits.items())
    if not inference.permutations:
        return "an FDR-corrected p", np.asarray(found["p_fdr"])
    if "p_fwe_tfce" in found:
        return "a family-wise p of TFCE", np.asarray(found["p_fwe_tfce"])
    return "a family-wise p", np.asarray(found["p_fwe"])


def _brain(page: Page, result: "StatsResult") -> dict[str, str]:
    inference, label = result.inference, "t" if result.design.is_t_test else "F"
    name, p = _reported_p(inference)
    values, title = inference.maps[label][0], f"{label} with no threshold: nothing has {name} < {ALPHA}"
    if (p < ALPHA).any():
        values, title = np.where(p < ALPHA, values, np.nan), f"{label} where there is {name} < {ALPHA}"
    if isinstance(inference.space, VolumeSpace):
        return page.figure(title, figures.slices(inference.space, values, label))
    assert isinstance(inference.space, SurfaceSpace)
    return page.figure(title, figures.hemispheres(inference.space, values, label))


def _p_cells(row: dict[str, Any]) -> dict[str, Any]:
    return {
        heading: "< 0.0001" if row[name] < 1e-4 else row[name]
        for name, heading in _P_VALUES.items()
        if name in row
    }


def _effect_row(row: dict[str, Any]) -> dict[str, Any]:
    def estimate(name: str) -> Estimate:
        return Estimate(row[name], row[f"{name}_low"], row[f"{name}_high"])

    cells = (
        {"F": row["F"]} if "F" in row else {"Effect": estimate("effect"), "Unit": row["unit"], "t": row["t"]}
    )
    sizes = {heading: estimate(name) for name, heading in _SIZES.items() if name in row}
    return {"Measure": row["feature"], "People": int(row["n"])} | cells | sizes | _p_cells(row)


def _cluster_row(row: dict[str, Any]) -> dict[str, Any]:
    peak = (
        f"{row['x']:g}, {row['y']:g}, {row['z']:g}" if "x" in row else f"{row['hemisphere']} {row['vertex']}"
    )
    cells = {"Cluster": row["cluster"], "Size": row["size"], "Peak": row["peak_statistic"], "At": peak}
    return cells | _p_cells(row) | {"Regions": row["regions"]}


def _methods(result: "StatsResult", store: Store) -> Iterator[str]:
    settings, design, inference = result.settings, result.design, result.inference
    if settings.gap_model:
        yield f"The outcome was the brain-age gap of the model {settings.gap_model},"
        yield "from held-out predictions, with its dependence on age removed."
    else:
        engines = sorted({str(store.recipe(name).get("engine", "unknown")) for name in settings.features})
        yield f"The outcome was {' and '.join(settings.features)} (engine: {', '.join(engines)})."
    if space := inference.space:
        measure = f"{settings.measure} " if isinstance(space, SurfaceSpace) else ""
        yield f"The {measure}maps were smoothed by {space.fwhm:g} mm FWHM, and analysed in {space.mask_text}."
    yield from (note for note in result.notes if note.startswith("Volumes"))
    kind = "a two-sided t" if design.is_t_test else "an F"
    if settings.change:
        yield "Each person's yearly change was the least-squares slope over their visits, and their"
        yield "covariates were those of the first visit."
    unit = "the yearly change" if settings.change else "one scan"
    yield f"The linear model {settings.formula} was fitted by least squares to {unit} of each of"
    yield f"{len(design.matrix):,} people who passed quality control,"
    yield f"and {settings.test} was tested by {kind} test."
    yield "The false discovery rate was controlled as by Benjamini and Hochberg (1995)."
    if not inference.permutations:
        return
    within = " within site" if pd.unique(design.blocks).size > 1 else ""
    yield f"Family-wise error was controlled by the maximum statistic over {inference.permutations:,}"
    yield f"permutations{within} (Freedman and Lane, 1983)."
    if space:
        yield f"Cluster extent was tested likewise, with clusters formed at p < {settings.cluster_p:g}."
    if space and settings.tfce:
        yield "So was threshold-free cluster enhancement"
        yield f"(Smith and Nichols, 2009; E = {space.neighbours.extent_power:g}, H = 2)."
