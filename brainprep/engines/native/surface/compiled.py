"""How our kernels are compiled: once, into a cache, and free to run side by side in threads.

Kernels hold plain loops, and their callers allocate the arrays: Numba takes up to seconds to compile one
array expression or slice assignment. Indices are unsigned where that spares the test for a negative one.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from platformdirs import user_cache_path

from brainprep.shipped import cache_root


def kernel_folder() -> Path | None:
    """Beside the templates or, where those are read-only, in the user's cache, which a run puts in OUTPUT."""
    writable = (folder for folder in (cache_root(), user_cache_path()) if os.access(folder, os.W_OK))
    return next((folder / "brainprep-kernels" for folder in writable), None)


# Numba refuses to compile a cached kernel when it has nowhere to write.
_FOLDER = kernel_folder()
if _FOLDER:
    numba.config.CACHE_DIR = str(_FOLDER)  # type: ignore[attr-defined]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    return numba.njit(cache=bool(_FOLDER), nogil=True, error_model="numpy")(function)
