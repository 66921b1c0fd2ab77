"""What all offline pages share: their templates' environment, numbers, tables and figures."""

from qc.pages.numbers import number, span
from qc.pages.page import (
    PRINT_DPI,
    REPORT,
    REPORT_FILES,
    STYLE,
    Estimate,
    Page,
    as_csv,
    environment,
    linked_files,
)

__all__ = [
    "PRINT_DPI",
    "REPORT",
    "REPORT_FILES",
    "STYLE",
    "Estimate",
    "Page",
    "as_csv",
    "environment",
    "linked_files",
    "number",
    "span",
]
