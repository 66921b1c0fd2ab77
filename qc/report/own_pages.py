"""Tell our pages from a user's, which are never replaced."""

from pathlib import Path

from featurestore.errors import UsageError

_BRAND = b'index.html">brainprep</a>'  # in the navigation bar of every page


def require_own_reports(destination: Path) -> None:
    """Refuse a folder in which someone else's page would be replaced."""
    index = destination / "index.html"
    if is_our_page(index):
        return
    others = [destination] if destination.is_file() else [index] if index.exists() else []
    others += [page for page in destination.glob("scans/*.html") if not is_our_page(page)]
    # A power cut can leave one of our own pages empty.
    if others := [path for path in others if path.stat().st_size]:
        raise UsageError(
            f"brainprep did not make {others[0]}, and will not replace it.",
            "Move it, or choose another OUTPUT.",
        )


def is_our_page(path: Path) -> bool:
    return path.is_file() and _BRAND in path.read_bytes()
