"""A model's report: one HTML file that opens from disk."""

import base64
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from brainprep.learn.evaluation import metrics
from brainprep.learn.evaluation.explain import Explanation
from brainprep.learn.inputs.splits import TESTS
from brainprep.learn.inputs.target import Target
from brainprep.learn.layout import REPORT
from brainprep.learn.reports import figures
from featurestore.files import write_text

TOP_REGIONS = 15
Plot = tuple[str, Callable[[Axes], None]]
NAMES = {
    "mae": "Mean absolute error",
    "rmse": "Root mean squared error",
    "r2": "R²",
    "mean_error": "Mean error (predicted less true)",
    "bias_slope": "Slope of error against target",
    "auce": "Calibration error (AUCE)",
    "auc": "AUC",
    "balanced_accuracy": "Balanced accuracy",
    "ece": "Calibration error (ECE)",
    "age_mae_internal": "Age error, internal test",
    "age_mae_external": "Age error, external test",
    "site_balanced_accuracy": "Site balanced accuracy",
    "site_chance": "Site accuracy by chance",
    "openbhb_score": "OpenBHB score (lower is better)",
    "constant_age_mae_internal": "Age error of a constant encoder, internal test",
    "constant_age_mae_external": "Age error of a constant encoder, external test",
    "constant_openbhb_score": "OpenBHB score of a constant encoder",
}
STYLE: Any = {
    "text.parse_math": False,  # users' labels stay text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.fontsize": 8,
}


class Evidence(NamedTuple):
    target: Target
    predictions: pd.DataFrame | None
    embedding: pd.DataFrame | None
    histories: list[list[dict[str, float]]]
    explanation: Explanation | None


def page(template: str, **content: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__name__.rpartition(".")[0], "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["figure"] = _figure
    return environment.get_template(template).render(names=NAMES, span=_span, **content)


def _figure(value: float | None) -> str:
    return "n/a" if pd.isna(value) else f"{value:.3g}"


def _span(low: float | None, high: float | None) -> str:
    return "" if pd.isna(low) else f"{_figure(low)} to {_figure(high)}"


def write(folder: Path, summary: dict[str, Any], evidence: Evidence | None = None, config: str = "") -> None:
    """Write the page for the content of `metrics.json`. A skipped experiment has no evidence."""
    content: dict[str, Any] = {}
    if evidence:
        with matplotlib.rc_context(STYLE):
            content = {
                "key": metrics.headline(evidence.target),
                "tests": [test for test in TESTS if test in summary],
                "plots": {title: _plot(draw) for title, draw in _plots(summary, evidence)},
                "brains": dict(_brains(evidence.explanation)),
            }
        if evidence.explanation:
            content["regions"] = evidence.explanation.table.nlargest(TOP_REGIONS, "occlusion")
    write_text(
        folder / REPORT, page("report.html", name=summary["name"], summary=summary, config=config, **content)
    )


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
        title = "Brain-age gap and its age bias" if target.name == "age" else "Error and its bias"
        yield title, partial(figures.gap, **given)
    if target.classes or frame["sd"].notna().all():
        yield "Calibration", partial(figures.calibration, **given)


def _plots(summary: dict[str, Any], evidence: Evidence) -> Iterator[Plot]:
    target = evidence.target
    if evidence.predictions is not None:
        yield from _prediction_plots(target, evidence.predictions)
    if evidence.histories:
        yield "Loss of each run", partial(figures.losses, histories=evidence.histories)
    if "learning_curve" in summary:
        yield (
            "Learning curve",
            partial(figures.learning_curve, key=metrics.headline(target), points=summary["learning_curve"]),
        )
    for column, label in {"true": target.name, "site": "site"}.items():
        if evidence.embedding is not None and evidence.embedding[column].nunique() > 1:
            draw = partial(figures.embedding, frame=evidence.embedding, column=column, label=label)
            yield f"Embedding of the first run (training scans included), by {label}", draw


def _brains(explanation: Explanation | None) -> Iterator[tuple[str, str]]:
    if explanation and explanation.picture is not None:
        for name, values in explanation.table.fillna(0).items():
            figure = Figure((11, 2), layout="constrained")
            figures.brain(figure, explanation.picture, values.to_numpy())
            yield str(name).replace("_", " "), encoded(figure)


def _plot(draw: Callable[[Axes], None]) -> str:
    figure = Figure((4.2, 3.4))
    figure.subplots_adjust(0.15, 0.14, 0.95, 0.97)
    draw(figure.subplots())
    return encoded(figure)


def encoded(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
