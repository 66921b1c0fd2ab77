"""How a store shows itself at a prompt and in a notebook."""

from html import escape
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from featurestore.reader import Store

_PREVIEW_COLUMNS = ["participant_id", "session", "age", "sex", "site", "tiv", "status", "qc_pass", "reason"]


def as_text(store: "Store") -> str:
    lines = [f"Store at {store.path}", _cohort(store)]
    return "\n".join([*lines, _features(store).to_string()] if store.features else lines)


def as_html(store: "Store") -> str:
    preview = store.scans[_PREVIEW_COLUMNS].dropna(axis="columns", how="all")
    return (
        f"<div><p><b>Feature store</b> <code>{escape(str(store.path))}</code><br>"
        f"{escape(_cohort(store))}</p>{_features(store).to_html(border=0)}"
        f"{preview.to_html(max_rows=6, border=0, na_rep='', float_format='{:.1f}'.format)}</div>"
    )


def _cohort(store: "Store") -> str:
    scans, total = store.scans, len(store.everything())
    facts = [f"{len(scans):,} of {total:,} scans selected", f"{scans['person'].nunique():,} people"]
    if scans["age"].notna().any():
        facts.append(f"ages {scans['age'].min():.0f} to {scans['age'].max():.0f}")
    facts += [f"{count:,} {sex}" for sex, count in scans["sex"].value_counts().head(3).items()]
    if sites := scans["site"].nunique():
        facts.append(f"{sites} site(s)")
    if gone := (~scans["in_input"]).sum():
        facts.append(f"{gone:,} gone from the input")
    return ", ".join(facts)


def _features(store: "Store") -> pd.DataFrame:
    rows = {
        name: {
            "kind": feature.kind,
            "shape": "x".join(map(str, feature.shape)),
            "scans": store.has(name).sum(),
            "engine": store.recipe(name).get("engine", ""),
            "template": store.recipe(name).get("template", ""),
        }
        for name, feature in store.features.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index")
