"""The pages of change: one for the cohort, and one for each person with several visits."""

import base64
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from featurestore import Store
from featurestore.change import NOT_JOINED, protocol_changes, template_column, visit_times, yearly_change
from featurestore.neuromorphometrics import FIRST_CORTICAL_ID, REGIONS
from featurestore.schema import LONG

_CORTICAL_GM = [f"{region.name}_GM_Vol" for region in REGIONS if region.atlas_id >= FIRST_CORTICAL_ID]
_STRUCTURES = {"hippocampus": "Hippocampi", "thalamus": "Thalami", "lateral_ventricle": "Lateral ventricles"}
_RESOLUTIONS = [f"resolution_{axis}_mm" for axis in "xyz"]
WIDTH, HEIGHT, MARGIN = 240, 150, 28  # of a plot, in pixels
LEAST_RANGE = 2.0  # per cent either way, so that noise does not fill a plot
MOST_LINES = 300  # in a plot of the cohort
FULL_DIFFERENCE, FULL_CHANGE = 0.15, 0.1  # at full colour: shares of white matter's intensity, and of volume


class Plot(NamedTuple):
    title: str
    lines: list[list[tuple[float, float]]]  # in pixels
    percent: float  # at the top edge
    end: str  # the label of the time axis


class Change:
    """The longitudinal measures of the scans that passed QC, by the person's template."""

    def __init__(self, store: Store) -> None:
        self.scans = store.scans
        passed = store.select(ids=self.scans.index[self.scans["qc_pass"]])
        self.values = pd.DataFrame(dict(_summaries(passed)), passed.scans.index).dropna(how="all")
        scans = self.scans.loc[self.values.index]
        templates = scans.filter(like=template_column("")).astype("str")
        template = templates.bfill(axis="columns").iloc[:, 0] if templates.shape[1] else ""
        series = (
            scans["participant_id"]
            .astype("str")
            .str.cat(pd.Series(template, scans.index), sep=" ", na_rep="")
        )
        times = visit_times(scans.assign(participant_id=series)).assign(participant_id=series)
        self.visits = times[series.duplicated(keep=False)].sort_index().sort_values("years", kind="stable")
        self.rates = yearly_change(self.values, self.visits.dropna(subset="years"), percent=True)
        sizes = store.qc.reindex(columns=_RESOLUTIONS).dropna()
        self.voxels = pd.Series(
            [" x ".join(f"{mm:.2g}" for mm in sorted(row)) for row in sizes.to_numpy()], sizes.index, "str"
        )
        self.changed = protocol_changes(scans.assign(participant_id=series), self.voxels)


def _summaries(store: Store) -> Iterator[tuple[str, pd.Series]]:
    def total(feature: str, columns: list[str]) -> pd.Series:
        table = store.table(feature + LONG, tiv="raw").reindex(columns=columns)
        return table.sum(axis="columns", skipna=False)

    if f"vbm_roi{LONG}" in store.features:
        yield "Cortical grey matter, ml", total("vbm_roi", _CORTICAL_GM)
    for kind, title in _STRUCTURES.items() if f"structures{LONG}" in store.features else ():
        yield f"{title}, ml", total("structures", [f"left_{kind}", f"right_{kind}"])
    if f"desikan_roi{LONG}" in store.features:
        thickness = store.table(f"desikan_roi{LONG}", tiv="raw").filter(like="average_thickness")
        yield "Cortical thickness, mm", thickness.mean(axis="columns", skipna=False)


def change_contents(
    store: Store, pages: Mapping[str, str], slices: Mapping[str, Path]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """By path within the report, each person's page and then the cohort's. `slices` are by scan."""
    change, people, trajectories = Change(store), [], []
    for name, visits in change.visits.groupby("participant_id"):
        is_timed = bool(visits["years"].notna().all())
        person = {
            "participant_id": change.scans.at[visits.index[0], "participant_id"],
            "page": f"people/{pages[min(visits.index)]}.html",
            "years": visits["years"].max(),
            "clock": visits["clock"].iloc[0] if is_timed else None,
            "rates": change.rates.reindex([name]).iloc[0].to_dict(),
            "changed": change.changed.get(name),
            "count": len(visits),
        }
        values = change.values.loc[visits.index]
        times = visits["years"].to_numpy() if is_timed else np.arange(len(visits), dtype=float)
        percent = 100 * (values / values.iloc[0] - 1)
        people.append(person)
        if is_timed:
            trajectories.append((times, percent))
        table = change.scans.reindex(visits.index, columns=["age", "site"])
        table = table.assign(years=visits["years"], voxels=change.voxels).join(values)
        ends = [slices[i] for i in visits.index[[0, -1]] if i in slices and slices[i].exists()]
        details = {
            "visits": table.astype(object).fillna("").to_dict("index"),
            "plots": [_plot(title, [(times, percent[title])], timed=is_timed) for title in values],
            "picture": _picture(*map(np.load, ends)) if len(ends) == 2 else None,
        }
        yield person["page"], person | details
    yield "change.html", _cohort_content(change, trajectories) | {"people": people}


def _cohort_content(change: Change, trajectories: list[tuple[np.ndarray, pd.DataFrame]]) -> dict[str, Any]:
    shown = trajectories[:: len(trajectories) // MOST_LINES + 1]
    titles = list(change.values) if shown else []
    return {
        "plots": [
            _plot(title, [(times, own[title]) for times, own in shown], timed=True) for title in titles
        ],
        "shown": len(shown),
        "rates": {title: change.rates[title].quantile([0.5, 0.25, 0.75]).tolist() for title in change.values},
        "not_joined": change.scans.reindex(columns=[NOT_JOINED])[NOT_JOINED].dropna().to_dict(),
    }


def _plot(title: str, series: list[tuple[np.ndarray, pd.Series]], *, timed: bool) -> Plot:
    """Per cent from the first visit, against time."""
    known = [(times[own.notna()], own.dropna().to_numpy()) for times, own in series if own.notna().any()]
    span = max((times.max() for times, _ in known), default=1) or 1
    top = np.ceil(max([LEAST_RANGE, *(np.abs(percent).max() for _, percent in known)]))
    lines = [
        [
            (
                round(2 * MARGIN + (WIDTH - 3 * MARGIN) * time / span, 1),
                round(HEIGHT / 2 - (HEIGHT / 2 - MARGIN) * value / top, 1),
            )
            for time, value in zip(times.tolist(), percent.tolist(), strict=True)
        ]
        for times, percent in known
    ]
    return Plot(title.partition(",")[0], lines, float(top), f"{span:.2f} years" if timed else "order unknown")


def _picture(first: np.ndarray, last: np.ndarray) -> str:
    """Three rows: the first visit; the last minus the first; and the change of volume. A WebP data URL."""
    (before, first_ratio), (after, last_ratio) = first.astype(np.float32), last.astype(np.float32)
    grey = np.nan_to_num(before / 1.15).clip(0, 1)[..., None].repeat(3, -1)
    changes = ((after - before) / FULL_DIFFERENCE, (last_ratio / first_ratio - 1) / FULL_CHANGE)
    rows = [grey]
    for change in changes:
        strength = np.nan_to_num(change).clip(-1, 1)[..., None]
        colour = np.where(strength < 0, (0.1, 0.45, 1.0), (1.0, 0.35, 0.0))
        rows.append(0.6 * grey + np.abs(strength) * (colour - 0.6 * grey))
    buffer = io.BytesIO()
    Image.fromarray((255 * np.vstack(rows)).astype(np.uint8)).save(buffer, "WEBP", quality=85, method=0)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
