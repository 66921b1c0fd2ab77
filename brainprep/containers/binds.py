"""Which of the host's folders a container needs in order to read some files."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

MOST_BINDS = 32  # each costs a mount in every job
_SHALLOWEST = 3  # parts of /a/b: a higher folder could hide the image's own


def real_folder(path: Path) -> Path:
    """The same file with no symlink among its folders. Its own name stays, as that says what it holds."""
    return path.parent.resolve() / path.name


def folders_for(files: Iterable[Path], root: Path | None = None) -> list[Path]:
    """Few folders that hold the files and their siblings, and all that symlinks among them lead through."""
    holders = {path.parent for path in files}
    folders = {*holders, *filter(None, [root]), *(far for near in holders for far in _link_folders(near))}
    while len(folders := _outermost(folders)) > MOST_BINDS:
        depth = max(len(folder.parts) for folder in folders)
        if depth <= _SHALLOWEST:
            break
        folders = {folder.parent if len(folder.parts) == depth else folder for folder in folders}
    return sorted(folders)


def _link_folders(folder: Path) -> Iterator[Path]:
    with os.scandir(folder) as entries:
        links = [Path(entry) for entry in entries if entry.is_symlink() and os.path.isfile(entry)]  # noqa: PTH113
    for path in links:
        while path.is_symlink():
            target = path.parent / path.readlink()
            path = real_folder(target)
            yield from (Path(os.path.normpath(target.parent)), path.parent)


def _outermost(folders: set[Path]) -> set[Path]:
    return {folder for folder in folders if folders.isdisjoint(folder.parents)}
