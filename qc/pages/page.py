"""A page that opens from disk, with each figure also as an SVG file and each table as a CSV file."""

import base64
import io
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from featurestore.files import write_text
from featurestore.openbhb.sheets import guard
from qc.pages.numbers import number, span

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT = "report.html"
REPORT_FILES = "report_files"
STYLE: Any = {
    "text.parse_math": False,  # users' labels stay text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.fontsize": 8,
    "svg.hashsalt": "brainprep",  # the same figure gives the same bytes
}
PRINT_DPI = 300
_DICT_METHODS = frozenset(dir(dict))
_OWN_FILES = ("figure-*.svg", "table-*.csv")


class Estimate(NamedTuple):
    """One cell of a page's table, and three columns of its file."""

    value: float | None
    low: float | None = None
    high: float | None = None


class Page:
    """Collects the files that a page links to, and writes them with it."""

    def __init__(self) -> None:
        self._files: dict[str, str] = {}

    def figure(self, title: str, figure: "Figure") -> dict[str, str]:
        """What the macro `figure` shows. Call it under `STYLE`."""
        text = io.StringIO()
        figure.savefig(text, format="svg", dpi=PRINT_DPI, metadata={"Creator": None, "Date": None})
        source = "data:image/svg+xml;base64," + base64.b64encode(text.getvalue().encode()).decode()
        return {"title": title, "source": source, "link": self._add("figure", title, "svg", text.getvalue())}

    def table(self, title: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
        """What the macro `table` shows. Every row has the same headings."""
        link = self._add("table", title, "csv", as_csv(pd.DataFrame(map(_flat, rows))))
        cells = [[_shown(cell) for cell in row.values()] for row in rows]
        return {"title": title, "headings": list(rows[0]), "rows": cells, "link": link}

    def write(self, folder: Path, package: str, template: str, **content: Any) -> None:
        """Write `folder`/report.html from a template of `package`, and the files that it links to."""
        text = environment(package).get_template(template).render(**content)
        for link, data in self._files.items():
            write_text(folder / link, data, durable=False)
        write_text(folder / REPORT, text)
        for file in set(linked_files(folder)) - {folder / link for link in self._files}:
            file.unlink()

    def _add(self, kind: str, title: str, suffix: str, text: str) -> str:
        words = "-".join(re.findall("[a-z0-9]+", title.lower()))[:80]
        link = f"{REPORT_FILES}/{kind}-{len(self._files) + 1:02d}-{words}.{suffix}"
        self._files[link] = text
        return link


class _Environment(Environment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Jinja reaches a dict's item only after an AttributeError, which is slow on thousands of pages."""
        if type(obj) is dict and attribute in obj and attribute not in _DICT_METHODS:
            return obj[attribute]
        return super().getattr(obj, attribute)


def environment(package: str, folder: str = ".") -> Environment:
    """For the templates in a folder of `package`. They can extend page.html and import macros.html."""
    return _Environment(
        loader=ChoiceLoader([PackageLoader(package, folder), PackageLoader("qc.pages", ".")]),
        autoescape=True,
        auto_reload=False,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def linked_files(folder: Path) -> list[Path]:
    """The figures and tables that a page in `folder` wrote."""
    return [file for pattern in _OWN_FILES for file in (folder / REPORT_FILES).glob(pattern)]


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula stays text. A missing value is an empty cell."""
    table = table.reset_index(drop=True).convert_dtypes()
    guarded = table.assign(**{name: guard(table[name]) for name in table.select_dtypes("string")})
    return str(guarded.to_csv(index=False, header=guard(table.columns.to_series()).tolist()))


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for heading, cell in row.items():
        if isinstance(cell, Estimate):
            flat |= {heading: cell.value, f"{heading}, low": cell.low, f"{heading}, high": cell.high}
        else:
            flat[heading] = cell
    return flat


def _shown(cell: Any) -> tuple[str, str]:
    """A cell's text and its range. None is an empty cell, and NaN a score that cannot be computed."""
    if isinstance(cell, Estimate):
        return number(cell.value), span(cell.low, cell.high)
    return "" if cell is None else number(cell) if isinstance(cell, float) else str(cell), ""
