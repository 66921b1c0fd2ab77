"""Features of a cohort on disk. `Store` reads them and `Writer` changes them.

Names load on first use, so that per-scan jobs can import the light modules without pandas or pyarrow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from featurestore.manifest import digest
    from featurestore.reader import Store
    from featurestore.schema import FEATURES, Feature
    from featurestore.writer import Writer

__all__ = ["FEATURES", "Feature", "Store", "Writer", "digest"]
_MODULES = {
    "FEATURES": "schema",
    "Feature": "schema",
    "Store": "reader",
    "Writer": "writer",
    "digest": "manifest",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
