"""What is wrong with the input, and how to fix it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, slots=True)
class Problem:
    """An error makes a scan fail; a warning means that data is left out; a note says how data was read.

    `scan` names the scan, person or file concerned, and is None for the cohort as a whole.
    """

    severity: Severity
    scan: str | None
    message: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{f'{self.scan}: ' if self.scan else ''}{self.message} {self.fix}".strip()


Report = Callable[[Problem], None]


def ignore(problem: Problem) -> None:
    """A `Report` for callers that want only the result."""


def warn(problem: Problem) -> None:
    """A `Report` that turns errors and warnings into Python warnings."""
    if problem.severity != "note":
        warnings.warn(str(problem), stacklevel=2)
