"""The page of a set of norms: calibration, centile curves, and each person's outlying regions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import ndtri

from brainprep.analysis.norms.model import FEWEST_IN_SITE
from brainprep.analysis.norms.scoring import FOLDS, SCORED
from brainprep.analysis.selection import matching
from qc.pages import STYLE, Page

if TYPE_CHECKING:
    from brainprep.analysis.norms.run import NormsResult

OUTLYING_Z = 1.96
CENTILES = (2.5, 25, 50, 75, 97.5)
CURVES_SHOWN = 6
REGIONS_LISTED = 12  # for one person
_COLOURS = {"controls": "#7a8594", "others": "#c2500a"}


def write_page(result: "NormsResult", folder: Path) -> None:
    page, scans, z = Page(), result.scans, result.z
    scored = scans[scans["reason"] == SCORED]
    with matplotlib.rc_context(STYLE):
        curves = [page.figure(region, _curves(result, scored, region)) for region in _shown(result)]
    missing = scans.loc[scans["reason"] != SCORED, "reason"].value_counts()
    page.write(
        folder,
        "brainprep.analysis.norms",
        "norms.html",
        name=f"Norms: {result.folder.name}",
        result=result,
        simulated=result.simulated,
        scored=len(scored),
        calibration=page.table("Share of z-scores beyond 1.96", list(_calibration(z, scored)))
        if len(scored)
        else None,
        missing=page.table("Scans with no z-scores", [{"Reason": r, "Scans": n} for r, n in missing.items()])
        if len(missing)
        else None,
        curves=curves,
        people={scan_id: _outlying(row) for scan_id, row in z.loc[scored.index].iterrows()},
        regions=z.columns.tolist(),
        limits={"folds": FOLDS, "site": FEWEST_IN_SITE, "listed": REGIONS_LISTED},
    )


def _shown(result: "NormsResult") -> list[str]:
    """Those asked for, or else those in which the scans that are not controls deviate most."""
    z = result.z.dropna(axis="columns", how="all")
    if result.settings.plot:
        return [name for name in matching(result.z.columns.tolist(), result.settings.plot) if name in z]
    distance = z[~result.scans["control"]].mean().abs().fillna(0)
    return list(distance.sort_values(ascending=False, kind="stable").index[:CURVES_SHOWN])


def _calibration(z: pd.DataFrame, scored: pd.DataFrame) -> Any:
    controls = scored[scored["control"]]
    groups = {"Controls": controls.index}
    if controls["age"].nunique() > 10:
        for _, part in controls.groupby(pd.qcut(controls["age"], 4, duplicates="drop"), observed=True):
            groups[f"Controls aged {part['age'].min():.0f} to {part['age'].max():.0f}"] = part.index
    groups["Others"] = scored.index.difference(controls.index)
    for name, scan_ids in groups.items():
        values = z.loc[scan_ids].stack().dropna()
        if len(values):
            yield {
                "Group": name,
                "Scans": len(scan_ids),
                "Below, %": 100 * float((values < -OUTLYING_Z).mean()),
                "Above, %": 100 * float((values > OUTLYING_Z).mean()),
                "Mean z": float(values.mean()),
                "SD of z": float(values.std()),
            }


def _curves(result: "NormsResult", scored: pd.DataFrame, region: str) -> Figure:
    """Each person is drawn at their own centile, which takes out sex, site and head size."""
    model, figure = result.model.of_region(region), Figure((4.6, 3.4), layout="constrained")
    axes, span = figure.subplots(), model.covariates.ages
    youngest, oldest = span or (0, 1)
    ages = np.linspace(youngest, oldest, 60)
    for centile in CENTILES:
        curve = model.values_at(ndtri(centile / 100), ages)[region]
        axes.plot(ages, curve, color="#0b63b6", linewidth=1.6 if centile == 50 else 0.8, zorder=3)
        axes.annotate(f" {centile:g}", (ages[-1], curve.iloc[-1]), va="center", fontsize=7, color="#0b63b6")
    for name, people in zip(_COLOURS, (scored[scored["control"]], scored[~scored["control"]]), strict=True):
        if len(people):
            places = people["age"].to_numpy() if span else np.linspace(0, 1, len(people))
            values = model.values_at(result.z.loc[people.index, [region]].to_numpy(), places)[region]
            size = float(np.clip(3000 / len(scored), 3, 18))
            axes.scatter(
                places,
                values,
                size,
                _COLOURS[name],
                alpha=0.7,
                linewidths=0,
                label=name,
                rasterized=len(scored) > 2000,
            )
    axes.set(xlabel="age, years" if span else "scans, in order", ylabel=result.units[region] or "value")
    axes.margins(x=0.07)
    axes.set_xticks(axes.get_xticks()[1:-1] if span else [])
    axes.legend()
    return figure


def _outlying(z: pd.Series) -> list[Any]:
    """How many regions have a z-score, how many are outliers, and the position and z of the furthest."""
    values = z.to_numpy()
    out = np.flatnonzero(np.abs(values) > OUTLYING_Z)
    furthest = out[np.argsort(-np.abs(values[out]))[:REGIONS_LISTED]]
    return [int(z.count()), len(out), [[int(place), round(float(values[place]), 2)] for place in furthest]]
