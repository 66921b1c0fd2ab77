"""What every kind of import is given, and the steps that they share."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from brainprep.cohort.participants import KEYS, join_rows, read_participants
from brainprep.cohort.problems import Report, warn
from featurestore.verify import Progress

# Columns that the store fills in itself, so a user's own of that name must step aside.
_RESERVED = re.compile(r"(status|qc_pass)(_(quasiraw|vbm|surface))?|reason|in_input|imported_from|tiv_method")


@dataclass(frozen=True)
class Request:
    """`regions` is a pattern for a table's region columns. The rest are `brainprep import`'s options."""

    source: Path
    participants: Path | None = None
    regions: str | None = None
    replace: bool = False
    copy: bool = False
    checksums: bool = True
    report: Report = warn
    progress: Progress = iter


def unreserved(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.rename(columns=lambda name: f"{name}_given" if _RESERVED.fullmatch(name) else name)


def with_participants(scans: pd.DataFrame, request: Request) -> pd.DataFrame:
    """`scans`, by scan id, where every value that the participants table gives replaces the source's."""
    if request.participants is None:
        return scans
    rows = unreserved(read_participants(request.participants, request.report))
    given = join_rows(scans.reindex(columns=KEYS).astype("str"), rows, request.report).drop(columns=KEYS)
    both = pd.concat([given.dropna(axis="columns", how="all"), scans]).groupby(level=0, sort=False).first()
    return both[list(dict.fromkeys([*scans, *both]))]
