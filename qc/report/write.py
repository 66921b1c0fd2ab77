"""Write the folder of reports, touching only the files that change."""

import os
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment

from featurestore import Store
from featurestore.errors import UsageError
from featurestore.files import atomic, write_text
from qc.config import QCConfig
from qc.files import VECTORS, read_sheet
from qc.pages import environment
from qc.report.cohort_page import cohort_content
from qc.report.findings import Findings
from qc.report.methods import methods_paragraph, references
from qc.report.scan_page import ScanRecord, flattened, scan_contents

_BRAND = b'index.html">brainprep</a>'  # in the navigation bar of every page


def write_reports(
    store: Store,
    destination: Path,
    *,
    folders: Mapping[str, Path] | None = None,
    records: Mapping[str, ScanRecord] | None = None,
    config: QCConfig | None = None,
    methods: Sequence[str] = (),
    citations: Sequence[str] = (),
    models: Sequence[str] = (),
    simulated: bool = False,
    show_faces: bool = False,
) -> Path:
    """Write a page for the cohort and one for each scan, and return the path of the first.

    Open `store` with `include="all"`. `folders` are the destinations of `measure_scan`, `config` is the one
    that the scans were judged by, and `methods` are the engines' sentences on what they did. The pages link
    to each `models/*/report.html` beside `destination`, and to those of the `models` that are yet to train.
    Pictures that were drawn with faces are left out unless `show_faces`.
    """
    require_own_reports(destination)
    folders = folders or {}
    findings = Findings(store, folders, config or QCConfig(), show_faces=show_faces)
    pages = _environment(simulated)
    for asset in (files(__package__) / "assets").iterdir():
        _write_if_changed(destination / "assets" / asset.name, asset.read_text(encoding="utf-8"))

    wanted = set()
    for content in scan_contents(findings, records or {}):
        page = destination / "scans" / f"{content['page']}.html"
        _write_if_changed(page, pages.get_template("scan.html").render(content, pages=findings.pages))
        wanted.add(page)
        if content["pictures"]:
            _copy_sheet(folders[content["scan_id"]], page.with_suffix(".webp"))
            wanted.add(page.with_suffix(".webp"))
    for page in {path.with_suffix(".html") for path in destination.glob("scans/*") if path not in wanted}:
        if _is_our_page(page):
            for path in {page.with_suffix(".webp"), page} - wanted:
                path.unlink(missing_ok=True)

    index = pages.get_template("cohort.html").render(
        cohort_content(store, findings),
        methods=methods_paragraph(store, findings, methods, simulated=simulated),
        references=references(findings, citations),
        recipes={name: list(flattened(store.recipe(name))) for name in store.features},
        models=sorted(
            {*models, *(path.parent.name for path in destination.parent.glob("models/*/report.html"))}
        ),
    )
    _write_if_changed(destination / "index.html", index)
    return destination / "index.html"


def require_own_reports(destination: Path) -> None:
    """Refuse a folder in which someone else's page would be replaced."""
    index = destination / "index.html"
    if _is_our_page(index):
        return
    others = [destination] if destination.is_file() else [index] if index.exists() else []
    others += [page for page in destination.glob("scans/*.html") if not _is_our_page(page)]
    # A power cut can leave one of our own pages empty.
    if others := [path for path in others if path.stat().st_size]:
        raise UsageError(
            f"brainprep did not make {others[0]}, and will not replace it.",
            "Move it, or choose another OUTPUT.",
        )


def _is_our_page(path: Path) -> bool:
    return path.is_file() and _BRAND in path.read_bytes()


def _environment(simulated: bool) -> Environment:
    pages = environment("qc.report", "templates")
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    pages.globals["simulated"] = simulated
    pages.filters["number"] = _number
    return pages


def _number(value: object) -> object:
    """Few digits: they are enough to read, and one more scan in the cohort then changes few pages."""
    if not isinstance(value, float):
        return value
    return f"{value:.0f}" if abs(value) >= 100 else f"{round(value, 3) + 0:.3g}"


def _write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_bytes() != text.encode():
        write_text(path, text, durable=False)


def _copy_sheet(folder: Path, copy: Path) -> None:
    """The copy bears the time of its source, so an unchanged scan is not read again."""
    source = (folder / VECTORS).stat()
    if copy.exists() and copy.stat().st_mtime_ns == source.st_mtime_ns:
        return
    if not copy.exists() or copy.read_bytes() != read_sheet(folder):
        with atomic(copy) as partial:
            partial.write_bytes(read_sheet(folder))
    os.utime(copy, ns=(source.st_atime_ns, source.st_mtime_ns))
