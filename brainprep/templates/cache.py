"""Where prepared templates lie, and how jobs read them. Nothing here touches the network."""

from pathlib import Path

import numpy as np

from brainprep.shipped import cache_root
from featurestore.errors import UsageError

EDITION = "1"  # of the cache's content: raise it when `prepare` writes anything else
ATLAS_EDITION = "1"  # likewise


def template_folder() -> Path:
    """The folder of prepared templates. It is written atomically."""
    return cache_root() / f"templates-{EDITION}"


def atlas_folder() -> Path:
    """The wheels' atlases, with their terms of use. A run that adds no atlas does not need it."""
    return cache_root() / f"atlases-{ATLAS_EDITION}"


def template_path(name: str) -> Path:
    path = template_folder() / name
    if not path.exists():
        raise UsageError(
            f"The template {path} is missing.",
            "Run `brainprep templates` on a machine with network access, "
            "and set BRAINPREP_CACHE if that machine has another home folder.",
        )
    return path


def template_array(name: str) -> np.ndarray:
    return np.load(template_path(f"{name}.npy"))
