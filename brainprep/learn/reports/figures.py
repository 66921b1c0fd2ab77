"""The plots of a model's report. Each draws on the axes that it is given."""

import textwrap
from itertools import cycle, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from brainprep.learn.evaluation import metrics
from brainprep.learn.inputs.target import Target

COLOURS = {"model": "#0b63b6", "linear": "#e08a1e", "baseline": "#7a7a7a"}
TEST_COLOURS = {"internal": "#0b63b6", "external": "#b3261e"}
LABELS = {"model": "model", "linear": "linear model", "baseline": "ignoring the image"}
_GROUP_COLOURS = [colormaps["tab10"](number) for number in range(10)]
_MARKERS = "os^Dv"
_STYLES = list(product(_MARKERS, _GROUP_COLOURS))
_CLOSEST_TICKS = 1.2  # as a ratio, on a logarithmic axis
_LEGEND_ROWS = 18
_MOST_VECTOR_DOTS = 3000  # more would make a slow file of megabytes


def wrapped(label: str, width: int = 40) -> str:
    return textwrap.fill(str(label), width)


def _limits(frame: pd.DataFrame, columns: list[str]) -> tuple[float, float]:
    """One range for all of the columns that `frame` has, so that neighbouring plots share their axes."""
    values = frame.filter(columns).to_numpy(float)
    low, high = np.nanmin(values), np.nanmax(values)
    margin = 0.05 * (high - low) or 1
    return low - margin, high + margin


def _dots(axes: Axes, frame: pd.DataFrame, column: str) -> None:
    size = float(np.clip(3000 / len(frame), 4, 22))
    for test, part in frame.groupby("split"):
        dots = axes.scatter(
            part["true"], part[column], size, TEST_COLOURS[str(test)], alpha=0.6, linewidths=0, label=test
        )
        dots.set_rasterized(len(frame) > _MOST_VECTOR_DOTS)
    axes.set(xlim=_limits(frame, ["true", "predicted", "linear_predicted"]))


def _diagonal(axes: Axes, start: float = 0) -> None:
    axes.axline((start, start), slope=1, color=COLOURS["baseline"], linewidth=1, linestyle="--")


def predicted_against_true(axes: Axes, target: Target, frame: pd.DataFrame, prefix: str = "") -> None:
    _dots(axes, frame, f"{prefix}predicted")
    _diagonal(axes, frame["true"].mean())
    axes.set(xlabel=wrapped(f"true {target.name}"), ylabel=wrapped(f"predicted {target.name}"))
    axes.set(ylim=axes.get_xlim())
    axes.legend()


def gap(axes: Axes, target: Target, frame: pd.DataFrame, column: str = "gap") -> None:
    _dots(axes, frame, column)
    for test, part in frame.dropna(subset=column).groupby("split"):
        if part["true"].nunique() > 1:
            slope, intercept = np.polyfit(part["true"], part[column], 1)
            ends = np.array([part["true"].min(), part["true"].max()])
            axes.plot(
                ends, intercept + slope * ends, color=TEST_COLOURS[str(test)], label=f"slope {slope:.2f}"
            )
    axes.axhline(0, color=COLOURS["baseline"], linewidth=1, linestyle="--")
    axes.set(xlabel=wrapped(f"true {target.name}"), ylim=_limits(frame, ["gap", "gap_corrected"]))
    axes.set(ylabel="predicted minus true" if column == "gap" else "gap, corrected for age")
    axes.legend()


def roc(axes: Axes, target: Target, frame: pd.DataFrame) -> None:
    """With many classes, each scan and class is one case."""
    prefixes = {"model": ""} | ({"linear": "linear_"} if "linear_predicted" in frame else {})
    for test, part in frame.groupby("split"):
        scored = slice(1, 2) if len(target.classes) == 2 else slice(None)
        truth = np.eye(len(target.classes))[target.encode(part["true"]).astype(int), scored].ravel()
        if not np.ptp(truth):
            continue
        for kind, prefix in prefixes.items():
            false, true, _ = roc_curve(truth, target.from_columns(part, prefix)[:, scored].ravel())
            axes.plot(
                false,
                true,
                "-" if test == "internal" else ":",
                color=COLOURS[kind],
                label=f"{LABELS[kind]}, {test}",
            )
    _diagonal(axes)
    axes.set(xlabel="false positive rate", ylabel="true positive rate")
    if axes.get_legend_handles_labels()[0]:
        axes.legend()


def calibration(axes: Axes, target: Target, frame: pd.DataFrame) -> None:
    for test, part in frame.groupby("split"):
        y, prediction = target.encode(part["true"]), target.from_columns(part)
        if target.classes:
            axes.plot(
                *metrics.reliability(y, prediction)[:2], "o-", color=TEST_COLOURS[str(test)], label=test
            )
        else:
            axes.plot(
                metrics.CONFIDENCE_LEVELS,
                metrics.coverage(y, prediction),
                color=TEST_COLOURS[str(test)],
                label=test,
            )
    _diagonal(axes)
    axes.set(xlabel="stated confidence", ylabel="observed accuracy", xlim=(0, 1.02), ylim=(0, 1.02))
    axes.legend()


def by_epoch(axes: Axes, histories: list[pd.DataFrame], columns: dict[str, str], label: str) -> None:
    """A line for each run and each of `columns`, which gives their names in the legend."""
    for (column, name), colour in zip(columns.items(), COLOURS.values(), strict=False):
        lines = [history[column].dropna() for history in histories if column in history]
        for number, line in enumerate(line for line in lines if len(line)):
            axes.plot(line, ".-", markersize=3, color=colour, alpha=0.7, label=None if number else name)
    axes.set(xlabel="epoch", ylabel=label)
    axes.ticklabel_format(axis="y", scilimits=(-2, 4), useOffset=False)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if len(columns) > 1:
        axes.legend()


def by_count(axes: Axes, points: list[dict[str, Any]], key: str, labels: tuple[str, str]) -> None:
    """A score against the number of members or dropout samples, with its SD over runs."""
    for test, part in pd.DataFrame(points).groupby("split"):
        mean, sd = part[key].astype(float), part[f"{key}_sd"].astype(float)
        axes.errorbar(part["count"], mean, sd, fmt="o-", capsize=2, color=TEST_COLOURS[str(test)], label=test)
    axes.set(xlabel=labels[0], ylabel=labels[1])
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.legend()


def methods_by_size(axes: Axes, curves: pd.DataFrame) -> None:
    """Each model's learning curve, in a band of one SD over its runs."""
    for (name, part), (marker, colour) in zip(curves.groupby("name", sort=False), cycle(_STYLES)):
        size, mean, sd = part["train_size"], part["mean"], part["sd"]
        axes.errorbar(size, mean, sd, color=colour, marker=marker, capsize=2, label=wrapped(name, 24))
        axes.fill_between(size, mean - sd, mean + sd, color=colour, alpha=0.12, linewidth=0)
    axes.set(xscale="log", xlabel="training scans")
    sizes = np.unique(curves["train_size"])
    ticks = sizes[np.append(sizes[1:] / sizes[:-1] > _CLOSEST_TICKS, True)]
    axes.set_xticks(ticks, [str(size) for size in ticks])
    axes.minorticks_off()
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def learning_curve(axes: Axes, label: str, points: list[dict[str, Any]]) -> None:
    for test, part in pd.DataFrame(points).groupby("split"):
        for kind, colour in COLOURS.items():
            style = "o-" if test == "internal" else "o:"
            axes.plot(part["train_size"], part[kind], style, color=colour, label=f"{LABELS[kind]}, {test}")
    axes.set(xlabel="training scans", ylabel=label)
    axes.legend()


def embedding(figure: Figure, frame: pd.DataFrame, column: str, label: str, *, tsne: bool = False) -> None:
    """Each group has its own colour and marker. When those run out, the smallest groups are one, in black."""
    axes = figure.subplots()
    if tsne:
        frame = frame.assign(first=frame["tsne_first"], second=frame["tsne_second"])
    axes.set(xlabel="first t-SNE axis" if tsne else "first principal component", ylabel="second")
    axes.set(xticks=[], yticks=[])
    if pd.api.types.is_float_dtype(frame[column]):
        figure.colorbar(
            axes.scatter(frame["first"], frame["second"], 16, frame[column]), label=wrapped(label)
        )
        return
    groups, styles = frame[column].fillna("").replace("", "unknown"), _STYLES
    named = sorted(groups.value_counts().index[: len(styles)])
    parts = [(name, groups == name, *style) for name, style in zip(named, styles, strict=False)]
    if not groups.isin(named).all():
        parts.append(("others", ~groups.isin(named), ".", to_rgba("black")))
    dots = [
        axes.scatter(frame["first"][rows], frame["second"][rows], 16, color=colour, marker=marker)
        for _, rows, marker, colour in parts
    ]
    labels = [wrapped(name, 24) for name, *_ in parts]
    columns = -(-sum(name.count("\n") + 1 for name in labels) // _LEGEND_ROWS)
    figure.set_figwidth(
        max(figure.get_figwidth(), 4 + columns * (0.6 + 0.07 * min(24, max(map(len, labels)))))
    )
    figure.legend(
        dots, labels, title=wrapped(label, 24), loc="outside right upper", ncols=columns, frameon=False
    )


def brain(figure: Figure, regions: np.ndarray, importance: np.ndarray) -> None:
    """Axial slices of a RAS image of regions, with the person's left on the left."""
    inside = np.ix_(*(np.unique(axis) for axis in regions.nonzero()))
    painted = np.append(np.nan, importance)[regions[inside]]
    levels = np.linspace(0, painted.shape[2] - 1, 9)[1:-1].round().astype(int)
    axes = figure.subplots()
    strip = np.hstack([np.pad(painted[:, :, z].T, 1, constant_values=np.nan) for z in levels])
    image = axes.imshow(
        strip, "viridis", origin="lower", vmin=0, vmax=importance.max(), interpolation="nearest"
    )
    axes.set_axis_off()
    for x, side in ((0, "L"), (1, "R")):
        axes.text(x, 0.95, side, transform=axes.transAxes, ha="center")
    figure.colorbar(image, shrink=0.8, pad=0.02, label="share")
