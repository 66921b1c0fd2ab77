"""The scans table as OpenBHB's `participants.tsv`, whose ids, sites and settings are whole numbers."""

import hashlib

import pandas as pd

from featurestore.errors import UsageError
from featurestore.openbhb.layout import ORIGINAL_PREFIX, PARTICIPANT_COLUMNS, SPLITS

_SPLIT_NAMES = (
    {name: name for name in SPLITS}
    | dict.fromkeys(("test", "val", "validation", "internal"), "internal_test")
    | {"training": "train", "external": "external_test"}
)
_WHOLE_NUMBER = r"0|[1-9]\d{0,17}"  # survives a loader's int()


def to_openbhb(scans: pd.DataFrame, all_scans: pd.DataFrame) -> pd.DataFrame:
    """OpenBHB's columns, then the others, then the originals of those that had to be rewritten.

    Ids and codes come from `all_scans`, so that two exports of one store agree.
    """
    text = all_scans.reindex(columns=["site", "acquisition_setting", "siteXacq"]).astype("str")
    text = text.apply(lambda column: column.str.removesuffix(".0"))
    pairs = text["site"].fillna("unknown") + (" | " + text["acquisition_setting"]).fillna("")
    rewritten = {
        "participant_id": _numeric_ids(all_scans),
        "site": _codes(text["site"]),
        "acquisition_setting": _codes(text["acquisition_setting"]),
        "siteXacq": _codes(text["siteXacq"].fillna(pairs)),
        "split": _splits(scans),
    }
    table = scans.reindex(columns=list(dict.fromkeys([*PARTICIPANT_COLUMNS, *scans]))).assign(**rewritten)
    originals = [
        name for name in rewritten if name in scans and not scans[name].equals(table[name].astype("str"))
    ]
    return table.assign(scan_id=scans.index).join(scans[originals].add_prefix(ORIGINAL_PREFIX))


def restored(table: pd.DataFrame, dtypes: dict[str, str]) -> pd.DataFrame:
    """The scans table that `to_openbhb` was given, from its text. Columns added since then stay."""
    originals = {
        name.removeprefix(ORIGINAL_PREFIX): table[name] for name in table.filter(regex=f"^{ORIGINAL_PREFIX}")
    }
    originals = {name: column for name, column in originals.items() if name in PARTICIPANT_COLUMNS}
    table = table.drop(columns=[ORIGINAL_PREFIX + name for name in originals]).assign(**originals)
    added = [name for name in table if name not in (*dtypes, *PARTICIPANT_COLUMNS)]
    table = table.reindex(columns=[*dtypes, *added])
    for name, dtype in dtypes.items():
        column = (
            table[name].str.lower().map({"true": True, "false": False}) if "bool" in dtype else table[name]
        )
        table[name] = column.astype(dtype)
    return table


def _numeric_ids(scans: pd.DataFrame) -> pd.Series:
    """OpenBHB has one scan a participant. Other ids become 12 digits that depend on the scan's id alone."""
    labels = scans["participant_id"].str.removeprefix("sub-")
    if labels.str.fullmatch(_WHOLE_NUMBER).all() and labels.is_unique:
        return labels
    taken: dict[int, None] = {}
    for scan_id in scans.index:
        number = 10**11 + int.from_bytes(hashlib.sha256(scan_id.encode()).digest()) % (9 * 10**11)
        while number in taken:
            number += 1
        taken[number] = None
    return pd.Series(list(taken), scans.index).astype("str")


def _codes(names: pd.Series) -> pd.Series:
    if names.dropna().str.fullmatch(_WHOLE_NUMBER).all():
        return names
    return names.map({name: str(code) for code, name in enumerate(sorted(names.dropna().unique()))})


def _splits(scans: pd.DataFrame) -> pd.Series:
    if "split" not in scans or scans["split"].isna().all():
        return pd.Series("train", scans.index)
    splits = scans["split"].astype("str").str.lower().map(_SPLIT_NAMES)
    if splits.isna().any():
        scan_id = splits.isna().idxmax()
        raise UsageError(
            f"{scan_id} has the split '{scans.loc[scan_id, 'split']}', and OpenBHB has {', '.join(SPLITS)}.",
            "Correct the participants table, or leave such scans out with --query.",
        )
    return splits
