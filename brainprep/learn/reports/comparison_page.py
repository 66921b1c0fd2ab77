"""A comparison as a folder: its table, its figure, and a page that holds both."""

from contextlib import suppress
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from brainprep.learn.evaluation.comparison import PROBES, Comparison
from brainprep.learn.layout import REPORT
from brainprep.learn.reports import model_page
from brainprep.learn.reports.figures import COLOURS
from featurestore.errors import UsageError
from featurestore.files import atomic, write_text

_TABLE, _FIGURE = "table.csv", "figure.png"
_PANELS_IN_A_ROW = 3
_FORMULA_STARTS = tuple("=+-@\t\r")


def compared_models(folder: Path) -> set[str]:
    """The names of the models in the comparison that `folder` holds; none if it holds no comparison."""
    try:
        table = pd.read_csv(folder / _TABLE, dtype="str")
    except (OSError, ValueError):
        return set()
    is_ours = {"target", "test", "name", "metric", "less_best_low"} <= set(table)
    return set(table["name"].str.replace(r" \(\d+\)$", "", regex=True)) if is_ours else set()


def require_own(folder: Path) -> None:
    """Refuse to write anywhere but into a new or empty folder, or over an earlier comparison."""
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise UsageError(f"{folder} is a file, or lies in one.", "Give --to a folder.")
    if folder.is_dir() and any(folder.glob("[!.]*")) and not compared_models(folder):
        raise UsageError(f"{folder} holds something other than a comparison.", "Give --to a new folder.")


def remove(folder: Path) -> None:
    for name in (REPORT, _FIGURE, _TABLE):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):  # the user has added files
        folder.rmdir()


def write(comparison: Comparison, folder: Path) -> None:
    require_own(folder)
    table = comparison.scores
    if len(comparison.probes):
        table = table.merge(comparison.probes, "left", on="name")
        table = pd.concat([table, comparison.probes[~comparison.probes["name"].isin(table["name"])]])
    write_text(folder / _TABLE, table.map(_inert).convert_dtypes().to_csv(index=False))
    with matplotlib.rc_context(model_page.STYLE):
        figure = draw(comparison)
        with atomic(folder / _FIGURE) as partial:
            figure.savefig(partial, dpi=150, metadata={"Software": None})
        picture = model_page.encoded(figure)
    page = model_page.page(
        "comparison.html", name=folder.name, comparison=comparison, probes=PROBES, picture=picture
    )
    write_text(folder / REPORT, page)


def _inert(cell: object) -> object:
    """A spreadsheet would run a label that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def draw(comparison: Comparison) -> Figure:
    """A panel for each target and test, and for each probe: a dot and an interval for each model."""
    panels = [
        (f"{target}\n{test} test", model_page.NAMES[rows["metric"].iloc[0]], rows)
        for (target, test), rows in comparison.scores.groupby(["target", "test"], sort=False)
    ]
    for name in filter(comparison.probes.__contains__, PROBES):
        rows = comparison.probes.rename(columns={name: "value", f"{name}_low": "low", f"{name}_high": "high"})
        panels.append(("Linear probe", model_page.NAMES[name], rows.dropna(subset="value")))
    columns = min(len(panels), 2 if len(panels) == 4 else _PANELS_IN_A_ROW)
    lines = -(-len(panels) // columns)
    height = 1.2 + 0.24 * max(len(rows) for *_, rows in panels)
    figure = Figure((4.6 * columns, height * lines), layout="constrained")
    for place, (title, label, rows) in enumerate(panels, 1):
        axes = figure.add_subplot(lines, columns, place, title=title, xlabel=label)
        _intervals(axes, rows)
    return figure


def _intervals(axes: Axes, rows: pd.DataFrame) -> None:
    places = range(len(rows))
    axes.hlines(places, rows["low"], rows["high"], COLOURS["model"])
    axes.plot(rows["value"], places, "o", color=COLOURS["model"])
    axes.set_yticks(places, rows["name"])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="x", alpha=0.3)
