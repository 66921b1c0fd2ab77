"""Fill in a model's page. That of a skipped experiment has no plots, and needs no matplotlib."""

from pathlib import Path
from typing import Any

from qc.pages import Page


def write_page(page: Page, folder: Path, summary: dict[str, Any], config: str = "", **content: Any) -> None:
    page.write(
        folder,
        "brainprep.learn.reports",
        "report.html",
        name=summary["name"],
        summary=summary,
        config=config,
        **content,
    )
