"""Names that users type. A misspelt one gets the nearest right one."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from featurestore.errors import UsageError, suggest


def listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def check_choice(option: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UsageError(f"`{option}` cannot be {value!r}.", suggest(str(value), choices))


def positions(known: pd.Index, wanted: Sequence[str] | pd.Index, what: str = "scan") -> np.ndarray:
    """Where each wanted name is in `known`."""
    found: np.ndarray = known.get_indexer(pd.Index(wanted))
    if (found < 0).any():
        name = str(wanted[int(found.argmin())])
        raise UsageError(f"There is no {what} '{name}' here.", suggest(name, known))
    return found
