"""A model's report."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from brainprep.learn.evaluation import metrics
from brainprep.learn.evaluation.explain import Explanation
from brainprep.learn.inputs.splits import TESTS
from brainprep.learn.inputs.target import Target
from brainprep.learn.reports import figures, model_tables, wording
from brainprep.learn.reports.page_file import write_page
from qc.pages import STYLE, Page

Plot = tuple[str, Callable[[Axes], None]]


class PlotData(NamedTuple):
    target: Target
    predictions: pd.DataFrame | None
    embedding: pd.DataFrame | None
    histories: list[pd.DataFrame]
    explanation: Explanation | None


def write(folder: Path, summary: dict[str, Any], data: PlotData, config: str) -> None:
    """Write the page for the content of `metrics.json`."""
    page, content = Page(), dict[str, Any]()
    content["tests"] = {test: _test(page, summary, test) for test in TESTS if test in summary}
    with matplotlib.rc_context(STYLE):
        content["plots"] = [page.figure(title, _plot(draw)) for title, draw in _plots(summary, data)]
        content["embeddings"] = [page.figure(*titled) for titled in _embeddings(data)]
        content["brains"] = [page.figure(*titled) for titled in _brains(data.explanation)]
    others = model_tables.others(summary, data.explanation)
    content["tables"] = {name: page.table(name, rows) for name, rows in others.items()}
    write_page(page, folder, summary, config, **content)


def _test(page: Page, summary: dict[str, Any], test: str) -> dict[str, Any]:
    parts = {part: model_tables.by_part(summary, test, part) for part in ("site", "seed")}
    return {
        "verdict": wording.model_verdict(summary, test),
        "scores": page.table(f"{test} test", model_tables.scores(summary, test)),
        "parts": {
            part: page.table(f"{test} test by {part}", rows) for part, rows in parts.items() if len(rows) > 1
        },
    }


def _prediction_plots(target: Target, frame: pd.DataFrame) -> Iterator[Plot]:
    given: dict[str, Any] = {"target": target, "frame": frame}
    if target.classes:
        yield "ROC, pooled over folds and seeds", partial(figures.roc, **given)
    else:
        yield "Predicted against true", partial(figures.predicted_against_true, **given)
        if "linear_predicted" in frame:
            yield (
                "The same for the linear model",
                partial(figures.predicted_against_true, **given, prefix="linear_"),
            )
        title = "Brain-age gap and its age bias" if target.is_age else "Error and its bias"
        yield title, partial(figures.gap, **given)
        if "gap_corrected" in frame:
            yield "The gap, corrected for age", partial(figures.gap, **given, column="gap_corrected")
    if target.classes or frame["sd"].notna().all():
        yield "Calibration", partial(figures.calibration, **given)


def _history_plots(target: Target, histories: list[pd.DataFrame]) -> Iterator[Plot]:
    key = metrics.headline(target)
    score = wording.heading(key, target.name)
    plots = {
        "Loss of each run": ({"train_loss": "train", "validation_loss": "validation"}, "loss"),
        "Score on the validation scans": ({f"validation_{key}": ""}, score),
        "A linear probe on the validation scans": ({f"probe_{key}": ""}, score),
        "Learning rate": ({"learning_rate": ""}, "learning rate"),
        "Time of each epoch": ({"seconds": "in all", "waiting_seconds": "waiting for data"}, "seconds"),
    }
    timed = [
        own.assign(waiting_seconds=own.get("seconds", np.nan) * own.get("waiting_share", np.nan))
        for own in histories
    ]
    for title, (columns, label) in plots.items():
        if any(history.filter(list(columns)).notna().any(axis=None) for history in timed):
            yield title, partial(figures.by_epoch, histories=timed, columns=columns, label=label)


def _count_plots(target: Target, summary: dict[str, Any]) -> Iterator[Plot]:
    calibration = "ece" if target.classes else "auce"
    for name, counted in (("by_members", "members"), ("by_samples", "dropout samples")):
        for key, what in ((metrics.headline(target), "Score"), (calibration, "Calibration")):
            if any(point.get(key) is not None for point in summary.get(name, ())):
                labels = counted, wording.heading(key, target.name)
                draw = partial(figures.by_count, points=summary[name], key=key, labels=labels)
                yield f"{what} by the number of {counted}, with the SD over runs", draw


def _plots(summary: dict[str, Any], data: PlotData) -> Iterator[Plot]:
    target = data.target
    if data.predictions is not None:
        yield from _prediction_plots(target, data.predictions)
    yield from _history_plots(target, data.histories)
    yield from _count_plots(target, summary)
    if "learning_curve" in summary:
        label = wording.heading(metrics.headline(target), target.name)
        yield "Learning curve", partial(figures.learning_curve, label=label, points=summary["learning_curve"])


def _embeddings(data: PlotData) -> Iterator[tuple[str, Figure]]:
    if (frame := data.embedding) is None:
        return
    for tsne, what in ((False, "The first run's features"), (True, "t-SNE of the first run's features")):
        if tsne and "tsne_first" not in frame:
            return
        for column, label in {"true": data.target.name, "age": "age", "site": "site"}.items():
            if column in frame and frame[column].nunique() > 1:
                figure = Figure((6.4, 4), layout="constrained")
                figures.embedding(figure, frame, column, label, tsne=tsne)
                yield f"{what} (training scans included), by {label}", figure


def _brains(explanation: Explanation | None) -> Iterator[tuple[str, Figure]]:
    if explanation and explanation.picture is not None:
        for name, values in explanation.table.fillna(0).items():
            if "_linear_" in str(name):
                continue  # of one test
            figure = Figure((11, 2), layout="constrained")
            figures.brain(figure, explanation.picture, values.to_numpy())
            yield f"Importance by {model_tables.method_name(str(name))}", figure


def _plot(draw: Callable[[Axes], None]) -> Figure:
    figure = Figure((4.2, 3.6))
    figure.subplots_adjust(0.18, 0.17, 0.96, 0.94)
    draw(figure.subplots())
    return figure
