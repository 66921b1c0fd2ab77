"""Write the folder of reports, touching only the files that change."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment

from featurestore import Store
from featurestore.files import atomic, write_text
from featurestore.schema import LONG
from qc.config import QCConfig
from qc.files import VECTORS, read_outlines, read_sheet
from qc.outlines import as_svg
from qc.pages import environment
from qc.report.change_page import change_contents
from qc.report.cohort_page import cohort_content
from qc.report.findings import Findings
from qc.report.methods import methods_paragraph, references
from qc.report.model_pages import copy_model_pages
from qc.report.own_pages import is_our_page, require_own_reports
from qc.report.ratings_data import write_ratings_script
from qc.report.scan_page import ScanRecord, flattened, scan_contents, short

_ASSETS = files(__package__) / "assets"
_PICTURES = {".webp": read_sheet, ".svg": lambda folder: as_svg(read_outlines(folder)).encode()}


def write_reports(
    store: Store,
    destination: Path,
    *,
    folders: Mapping[str, Path] | None = None,
    records: Mapping[str, ScanRecord] | None = None,
    slices: Mapping[str, Path] | None = None,
    config: QCConfig | None = None,
    ratings: Path | None = None,
    former_ids: Mapping[str, str] | None = None,
    methods: Sequence[str] = (),
    citations: Sequence[str] = (),
    models: Sequence[str] = (),
    simulated: bool = False,
    show_faces: bool = False,
) -> Path:
    """Write a page for the cohort and one for each scan, and return the path of the first.

    Parameters
    ----------
    store
        Opened with `include="all"`.
    destination
        The folder for the pages. Only those that change are written.
    folders
        By scan id, the destination of `measure_scan`.
    records
        By scan id, what the pipeline knows beyond the store.
    slices
        By scan id, the planes that a longitudinal stream left for the picture of a person's change.
    config, ratings, former_ids
        As `assess_cohort` had them. By default, `ratings` is the `ratings.tsv` beside `destination`.
    methods
        The engines' sentences on what they did.
    citations
        The works that those sentences cite.
    models
        Names of those that are yet to train. Each `models/*/report.html` beside `destination` is copied in.
    simulated
        Every page says that the scans are simulated.
    show_faces
        Without it, pictures that were drawn with faces are left out.

    Examples
    --------
    >>> write_reports(Store("OUTPUT", include="all"), Path("OUTPUT/reports")).name
    'index.html'
    """
    require_own_reports(destination)
    folders = folders or {}
    findings = Findings(store, folders, config or QCConfig(), show_faces=show_faces)
    pages = _environment(simulated)
    for asset in _ASSETS.iterdir():
        _write_if_changed(destination / "assets" / asset.name, asset.read_text(encoding="utf-8"))

    wanted = set()
    for content in scan_contents(findings, records or {}):
        page = destination / "scans" / f"{content['page']}.html"
        _write_if_changed(page, pages.get_template("scan.html").render(content, pages=findings.pages))
        wanted.add(page)
        if content["pictures"]:
            has_outlines = any(picture["outline"] is not None for picture in content["pictures"])
            for suffix in (".webp", ".svg") if has_outlines else (".webp",):
                _copy_picture(folders[content["scan_id"]], page.with_suffix(suffix))
                wanted.add(page.with_suffix(suffix))
    for page in {path.with_suffix(".html") for path in destination.glob("scans/*") if path not in wanted}:
        if is_our_page(page):
            for path in {page.with_suffix(suffix) for suffix in (*_PICTURES, ".html")} - wanted:
                path.unlink(missing_ok=True)

    has_change = _write_change(store, destination, pages, findings.pages, slices or {})
    write_ratings_script(
        destination, ratings or destination.parent / "ratings.tsv", findings.decisions, former_ids
    )
    paragraph = methods_paragraph(store, findings, methods, simulated=simulated)
    index = pages.get_template("cohort.html").render(
        cohort_content(store, findings),
        has_change=has_change,
        methods=paragraph,
        references=references(paragraph, citations),
        recipes={name: list(flattened(store.recipe(name))) for name in store.features},
        models=copy_model_pages(destination, models),
    )
    _write_if_changed(destination / "index.html", index)
    return destination / "index.html"


def _write_change(
    store: Store, destination: Path, pages: Environment, names: Mapping[str, str], slices: Mapping[str, Path]
) -> bool:
    """The pages of change, if the store has longitudinal features. `names` are those of the scans' pages."""
    wanted = set()
    if any(name.endswith(LONG) for name in store.features):
        for path, content in change_contents(store, names, slices):
            template = pages.get_template("person.html" if path.startswith("people/") else path)
            _write_if_changed(destination / path, template.render(content, pages=names))
            wanted.add(destination / path)
    for page in {destination / "change.html", *destination.glob("people/*.html")} - wanted:
        if is_our_page(page):
            page.unlink()
    return bool(wanted)


def has_current_scripts(destination: Path) -> bool:
    """Whether this version of brainprep wrote the folder."""
    copies = {destination / "assets" / asset.name: asset for asset in _ASSETS.iterdir()}
    return all(copy.is_file() and copy.read_bytes() == asset.read_bytes() for copy, asset in copies.items())


@cache  # it keeps the compiled templates
def _environment(simulated: bool) -> Environment:
    pages = environment("qc.report", "templates")
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    pages.globals["simulated"] = simulated
    pages.filters["number"] = short
    return pages


def _write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_bytes() != text.encode():
        write_text(path, text, durable=False)


def _copy_picture(folder: Path, copy: Path) -> None:
    """The copy bears the time of its source, so an unchanged scan is not read again."""
    source = (folder / VECTORS).stat()
    if copy.exists() and copy.stat().st_mtime_ns == source.st_mtime_ns:
        return
    content = _PICTURES[copy.suffix](folder)
    if not copy.exists() or copy.read_bytes() != content:
        with atomic(copy) as partial:
            partial.write_bytes(content)
    os.utime(copy, ns=(source.st_atime_ns, source.st_mtime_ns))
