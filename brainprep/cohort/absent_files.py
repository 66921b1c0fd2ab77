"""Links and pointers behind which there is no scan."""

from pathlib import Path

from featurestore.errors import ScanError

POINTERS = {b"/annex/objects/": "datalad get", b"version https://git-lfs": "git lfs pull"}


def require_content(path: Path) -> None:
    """Refuse a path behind which there is no file, and say why."""
    if path.is_file():
        return
    if not path.is_symlink():
        raise ScanError(
            "It is not a file." if path.exists() else "The file does not exist.", "Check its path."
        )
    if "annex/objects" in str(path.readlink()):
        raise ScanError("It is a DataLad link whose content is absent.", "Fetch it with `datalad get`.")
    raise ScanError("It is a broken link.", "Repair the link.")


def is_placeholder(path: Path) -> bool:
    """Whether a file is empty, or is the pointer that git-annex or Git LFS leaves for absent content."""
    with path.open("rb") as file:
        start = file.read(max(map(len, POINTERS)))
    return not start or start.startswith(tuple(POINTERS))
