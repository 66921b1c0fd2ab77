"""A folder as one file, to save on a cluster's quota of inodes."""

import tarfile
from pathlib import Path

from featurestore.files import atomic


def pack(folder: Path, archive: Path, name: str) -> None:
    """Store `folder` as `name`, with its links and its file times, by which recon-all knows what is done."""
    with atomic(archive) as partial, tarfile.open(partial, "w:gz", compresslevel=1) as tar:
        tar.add(folder, name)


def unpack(archive: Path, parent: Path) -> None:
    with tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "tar_filter", None)  # Debian 12's Python has no filters
        tar.extractall(parent)
