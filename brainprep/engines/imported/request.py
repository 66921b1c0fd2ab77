"""What every kind of import is given, and the steps that they share."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from brainprep.cohort.key import Key
from brainprep.cohort.options import DEFAULTS, InputOptions
from brainprep.cohort.participants import KEYS, anonymous, join_participants
from brainprep.cohort.pattern import PathPattern
from brainprep.cohort.problems import Report, warn
from brainprep.cohort.roster import Roster
from brainprep.cohort.table_keys import listed_people
from brainprep.cohort.tree import Hints
from featurestore.identifiers import store_columns
from featurestore.progress import Progress

MAX_BRAIN_TO_TIV = 0.9  # from here on, FreeSurfer's fit to the atlas has usually failed
BELOW_BRAIN = "Its TIV is smaller than its brain, so it is missing."

# Columns that the store fills in itself, so a user's column of that name is renamed.
_RESERVED = re.compile(
    r"(status|qc_pass)(_(quasiraw|vbm|surface))?|reason|in_input|imported_from|tiv_(method|reason)"
)


@dataclass(frozen=True)
class ImportOptions:
    """The options of `brainprep import`."""

    source: Path
    participants: Path | None = None
    replace: bool = False
    report: Report = warn
    progress: Progress = iter
    options: InputOptions = DEFAULTS
    key: Key = field(default_factory=Key)  # `import_source` reads OUTPUT's
    # For a table
    regions: str | None = None
    # For OpenBHB
    copy: bool = False
    checksums: bool = True
    # For CAT12's and FreeSurfer's results
    pool_versions: bool = False
    cores: int | None = 1  # for reading their tables; None is all

    def anonymous(self, scans: pd.DataFrame) -> pd.DataFrame:
        """Rows of a store or an export, less the columns that can identify a person."""
        return anonymous(scans, self.report, [*store_columns(scans), *self.options.keep_columns])

    def hints(self) -> Hints:
        """What the layout and the participants table say of who is who."""
        table = self.participants or self.source / "participants.tsv"
        listed = listed_people(table) if self.participants or table.is_file() else ()
        return Hints(PathPattern.of(self.options.layout), listed)


def unreserved(rows: pd.DataFrame, also: Collection[str] = ()) -> pd.DataFrame:
    return rows.rename(
        columns=lambda name: f"participants_{name}" if _RESERVED.fullmatch(name) or name in also else name
    )


def _given(scans: pd.DataFrame, reserved: Collection[str]) -> list[str]:
    """The reserved names that an import by version 0.1.0 stored with the suffix `_given`."""
    names = [name.removesuffix("_given") for name in scans if name.endswith("_given")]
    return [name for name in names if _RESERVED.fullmatch(name) or name in reserved]


def with_participants(
    scans: pd.DataFrame, request: ImportOptions, reserved: Collection[str] = ()
) -> pd.DataFrame:
    """`scans`, by scan id, where every value that the participants table gives replaces the source's."""
    scans = scans.rename(
        columns={f"{name}_given": f"participants_{name}" for name in _given(scans, reserved)}
    )
    if sites := request.key.sites():
        known = scans.reindex(columns=["site"])["site"].astype("str")
        scans = scans.assign(site=known.fillna(pd.Series(sites, dtype="str")))
    if request.participants is None:
        return scans
    roster = Roster(scans.reindex(columns=KEYS).astype("str"), request.key.aliases())
    given = join_participants(roster, request.participants, request.report, request.options.keep_columns)
    given = unreserved(given, reserved).reindex(scans.index)
    both = pd.concat([given.dropna(axis="columns", how="all"), scans]).groupby(level=0, sort=False).first()
    return both[list(dict.fromkeys([*scans, *both]))]
