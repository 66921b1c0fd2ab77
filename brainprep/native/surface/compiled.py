"""How our kernels are compiled: once, into brainprep's cache, and free to run side by side in threads."""

import os
from collections.abc import Callable
from typing import Any

import numba

from brainprep.templates.cache import cache_root

# Numba refuses to compile a cached kernel when it has nowhere to write, as on a node with a read-only home.
_WRITABLE = os.access(cache_root(), os.W_OK)
if _WRITABLE:
    numba.config.CACHE_DIR = str(cache_root() / "kernels")  # type: ignore[attr-defined]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    return numba.njit(cache=_WRITABLE, nogil=True, error_model="numpy")(function)
