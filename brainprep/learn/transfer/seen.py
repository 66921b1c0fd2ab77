"""Whom and what an encoder has seen, so that they stay out of the tests of whatever is built on it."""

from pathlib import Path

import numpy as np
import pandas as pd

from brainprep.learn.inputs.data import Data
from brainprep.learn.inputs.splits import FITTING
from brainprep.learn.layout import SEEN, SPLITS

ID, CHECKSUM, SITE = "id", "checksum", "site"


def marks(data: Data) -> pd.DataFrame:
    """What each scan can be recognised by: a `kind` and a `mark`, indexed by the scan's position."""
    found = [(ID, data.people), (ID, data.scans["participant_id"].to_numpy()), (SITE, data.sites)]
    found += [(CHECKSUM, checksums) for checksums in data.checksums()]
    frame = pd.concat(pd.DataFrame({"kind": kind, "mark": values}, dtype="str") for kind, values in found)
    return frame[frame["mark"].fillna("") != ""]


def read_seen(folder: Path) -> pd.DataFrame:
    """The marks that each `fold` of a saved model has seen. A model of format 1 recorded ids alone."""
    if (folder / SEEN).exists():
        return pd.read_parquet(folder / SEEN)
    fitted = pd.read_parquet(folder / SPLITS).query("role in @FITTING", local_dict={"FITTING": FITTING})
    return pd.DataFrame({"fold": fitted["fold"], "kind": ID, "mark": fitted["person"]}).drop_duplicates()


def recognised(data: Data, own: pd.DataFrame, seen: pd.DataFrame, *, same_ids: bool = True) -> np.ndarray:
    """Whether each scan is of a person in `seen`, by id or by any identical scan. `own` is `marks(data)`."""
    kinds = [ID, CHECKSUM] if same_ids else [CHECKSUM]
    known = own[own["kind"].isin(kinds)].reset_index(names="row").merge(seen, on=["kind", "mark"])
    return np.asarray(pd.Series(people := data.people).isin(people[known["row"]]))
