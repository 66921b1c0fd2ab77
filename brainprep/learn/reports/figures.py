"""The plots of a model's report. Each draws on the axes that it is given."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from brainprep.learn.evaluation import metrics
from brainprep.learn.inputs.target import Target

COLOURS = {"model": "#0b63b6", "linear": "#e08a1e", "baseline": "#7a7a7a"}
TEST_COLOURS = {"internal": "#0b63b6", "external": "#b3261e"}
LABELS = {"model": "model", "linear": "linear model", "baseline": "ignoring the image"}
MOST_IN_LEGEND = 10


def _dots(axes: Axes, frame: pd.DataFrame, column: str) -> None:
    size = float(np.clip(3000 / len(frame), 4, 22))
    for test, part in frame.groupby("split"):
        axes.scatter(
            part["true"], part[column], size, TEST_COLOURS[str(test)], alpha=0.6, linewidths=0, label=test
        )


def _diagonal(axes: Axes, start: float = 0) -> None:
    axes.axline((start, start), slope=1, color=COLOURS["baseline"], linewidth=1, linestyle="--")


def predicted_against_true(axes: Axes, target: Target, frame: pd.DataFrame, prefix: str = "") -> None:
    _dots(axes, frame, f"{prefix}predicted")
    _diagonal(axes, frame["true"].mean())
    axes.set(xlabel=f"true {target.name}", ylabel=f"predicted {target.name}")
    axes.legend()


def gap(axes: Axes, target: Target, frame: pd.DataFrame) -> None:
    _dots(axes, frame, "gap")
    for test, part in frame.groupby("split"):
        if part["true"].nunique() > 1:
            slope, intercept = np.polyfit(part["true"], part["gap"], 1)
            ends = np.array([part["true"].min(), part["true"].max()])
            axes.plot(
                ends, intercept + slope * ends, color=TEST_COLOURS[str(test)], label=f"slope {slope:.2f}"
            )
    axes.axhline(0, color=COLOURS["baseline"], linewidth=1, linestyle="--")
    axes.set(xlabel=f"true {target.name}", ylabel="predicted less true")
    axes.legend()


def roc(axes: Axes, target: Target, frame: pd.DataFrame) -> None:
    """With many classes, each scan and class is one case."""
    prefixes = {"model": ""} | ({"linear": "linear_"} if "linear_predicted" in frame else {})
    for test, part in frame.groupby("split"):
        scored = slice(1, 2) if len(target.classes) == 2 else slice(None)
        truth = np.eye(len(target.classes))[target.encode(part["true"]).astype(int), scored].ravel()
        for kind, prefix in prefixes.items() if np.ptp(truth) else ():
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
    axes.set(xlabel="stated confidence", ylabel="share that is right", xlim=(0, 1.02), ylim=(0, 1.02))
    axes.legend()


def losses(axes: Axes, histories: list[list[dict[str, float]]]) -> None:
    for number, history in enumerate(map(pd.DataFrame, histories)):
        for name, colour in zip(history, COLOURS.values(), strict=False):
            axes.plot(
                history.index + 1,
                history[name],
                ".-",
                markersize=2,
                color=colour,
                alpha=0.7,
                label=None if number else name,
            )
    axes.set(xlabel="epoch", ylabel="loss")
    axes.legend()


def learning_curve(axes: Axes, key: str, points: list[dict[str, Any]]) -> None:
    for test, part in pd.DataFrame(points).groupby("split"):
        for kind, colour in COLOURS.items():
            style = "o-" if test == "internal" else "o:"
            axes.plot(part["train_size"], part[kind], style, color=colour, label=f"{LABELS[kind]}, {test}")
    axes.set(xlabel="training scans", ylabel=key.upper())
    axes.legend()


def embedding(axes: Axes, frame: pd.DataFrame, column: str, label: str) -> None:
    if pd.api.types.is_float_dtype(frame[column]):
        axes.figure.colorbar(axes.scatter(frame["first"], frame["second"], 16, frame[column]), label=label)
    else:
        groups = frame.groupby(column)
        dots = [axes.scatter(part["first"], part["second"], 16) for _, part in groups]
        if len(dots) <= MOST_IN_LEGEND:
            axes.legend(dots, [f" {name or 'unknown'}" for name, _ in groups], title=label)
    axes.set(xlabel="first principal component", ylabel="second", xticks=[], yticks=[])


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
