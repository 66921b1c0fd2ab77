"""The errors of all three packages. They live here because every layer may import this one."""

from collections.abc import Iterable
from difflib import get_close_matches


class BrainprepError(Exception):
    """A problem that a user can act on: what is wrong and, in `hint`, what to do about it."""

    exit_status = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(f"{message} {hint}".strip())
        self.message = message
        self.hint = hint


class UsageError(BrainprepError):
    """A wrong call or unusable input. Nothing was started."""

    exit_status = 2


class ScanError(BrainprepError):
    """One scan cannot be processed. It becomes a row with this reason, and the cohort goes on."""


class SetupError(BrainprepError):
    """A tool or its image does not behave as brainprep expects, so other scans would fail the same way."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """A hint for a misspelt name: the nearest right one, or else the first few choices."""
    known = {choice.lower(): choice for choice in choices}
    if nearest := get_close_matches(name.lower(), known, n=1):
        return f"Did you mean '{known[nearest[0]]}'?"
    shown = list(known.values())[:12]
    return f"Choose from: {', '.join(shown)}{', ...' if len(known) > len(shown) else '.'}"
