"""The people and scans that an encoder has seen, so that models built on it are not tested on them."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

from brainprep.learn.inputs.data import Data
from brainprep.learn.layout import SEEN

ID, CHECKSUM, FAMILY, SITE = "id", "checksum", "family", "site"


def marks(data: Data) -> pd.DataFrame:
    """What each scan can be recognised by: a `kind`, a `mark` and its `participant_id`, by position.

    A family's value may be a surname, so only its checksum is a mark.
    """
    participants = data.scans["participant_id"].to_numpy()
    found = [(ID, data.people), (ID, participants), (SITE, data.sites)]
    found += [(CHECKSUM, checksums) for checksums in data.checksums]
    for name, values in data.families.loc[data.scans.index].items():
        hashed = [value and hashlib.sha256(f"{name}={value}".encode()).hexdigest() for value in values]
        found.append((FAMILY, np.array(hashed)))
    frame = pd.concat(
        pd.DataFrame({"kind": kind, "mark": values, "participant_id": participants}, dtype="str")
        for kind, values in found
    )
    return frame[frame["mark"].fillna("") != ""]


def read_seen(folder: Path) -> pd.DataFrame:
    """The marks that each `fold` of a saved model has seen."""
    return pd.read_parquet(folder / SEEN)


def recognised(data: Data, own: pd.DataFrame, seen: pd.DataFrame, *, same_ids: bool = True) -> np.ndarray:
    """Whether each scan is of a person in `seen` or of a relative: by id, or by any identical scan.

    `own` is `marks(data)`.
    """
    kinds = [ID, FAMILY, CHECKSUM] if same_ids else [CHECKSUM]
    theirs = seen[["kind", "mark"]].drop_duplicates()
    known = own[own["kind"].isin(kinds)].reset_index(names="row").merge(theirs, on=["kind", "mark"])
    return np.asarray(pd.Series(data.groups).isin(data.groups[known["row"]]))
