"""Copies of the models' pages inside reports/, so that the folder is complete when it is copied alone."""

import shutil
from collections.abc import Collection
from pathlib import Path

from featurestore.files import atomic, write_text
from qc.pages import REPORT, environment, linked_files

_MODELS = "models"
_TITLE_END = " · brainprep</title>".encode()


def copy_model_pages(reports: Path, untrained: Collection[str] = ()) -> list[str]:
    """Update the copies to match the `models` folder beside `reports`, and return the models' names."""
    models, copies = reports.parent / _MODELS, reports / _MODELS
    # First, so that a model that finishes meanwhile is either copied below or finds its copy to replace.
    for name in untrained:
        if not (models / name / REPORT).exists():
            text = environment("qc.report", "templates").get_template("untrained.html").render(name=name)
            write_text(copies / name / REPORT, text, durable=False)
    trained = {page.parent.name for page in models.glob(f"*/{REPORT}")}
    for name in trained:
        _copy(models / name, copies / name)
    for page in list(copies.glob(f"*/{REPORT}")):
        if page.parent.name not in {*trained, *untrained} and _TITLE_END in page.read_bytes():
            shutil.rmtree(page.parent)
    return sorted({*trained, *untrained})


def update_model_page(model: Path) -> None:
    """After training: replace the copy that the cohort page links to, if there is one."""
    copy = model.parent.parent / "reports" / _MODELS / model.name
    if model.parent.name == _MODELS and copy.is_dir():
        _copy(model, copy)


def _copy(model: Path, copy: Path) -> None:
    targets = {copy / file.relative_to(model): file for file in (*linked_files(model), model / REPORT)}
    for target, file in targets.items():
        if not target.exists() or target.read_bytes() != file.read_bytes():
            with atomic(target, durable=False) as partial:
                shutil.copyfile(file, partial)
    for file in set(linked_files(copy)) - targets.keys():
        file.unlink()
