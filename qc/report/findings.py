"""What the pages show: the store's record of QC, read once."""

import re
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore import Store
from featurestore.tabular import find_column
from qc.config import QCConfig
from qc.files import pictures_to_show, read_measures
from qc.report.layers import Layers, layers_of
from qc.rules import METRICS, Metric, Rule, rules_of
from qc.structures import CONTRASTS

DIAGNOSIS_NAMES = ("diagnosis", "dx", "dx_group", "group")
_DECISIONS = (
    *("scan_id", "stream", "status", "passed", "rule", "automatic"),
    *("rating", "rating_outdated", "note", "reason"),
)


class Findings:
    """Every scan's row, metrics, decisions and pictures. Pages take verdicts from here and make none."""

    def __init__(
        self, store: Store, folders: Mapping[str, Path], config: QCConfig, *, show_faces: bool = False
    ) -> None:
        scans = store.scans
        diagnosis = find_column(scans.columns, DIAGNOSIS_NAMES)
        self.scans = scans.assign(
            edits=scans.reindex(columns=["edits"])["edits"].map(_edits_in_words, na_action="ignore"),
            diagnosis=as_text(scans[diagnosis]) if diagnosis else None,
            verdict=np.select(
                [scans["qc_pass"], scans["status"] == "failed"], ["passed", "failed"], "excluded"
            ),
        )
        metrics = store.qc.select_dtypes("number").astype(float).dropna(axis=1, how="all")
        self.metrics = metrics.drop(columns=list(CONTRASTS.values()), errors="ignore")
        self.contrasts = metrics.reindex(columns=list(CONTRASTS.values()))
        self.structures_ml = (
            store.table("structures", tiv="raw") if "structures" in store.features else scans[[]]
        )
        self.about = {name: METRICS.get(name, Metric(name, "Given by the engine.")) for name in self.metrics}
        self.decisions = store.decisions.reindex(columns=_DECISIONS)
        self.decisions["rating_outdated"] = self.decisions["rating_outdated"].eq(True).fillna(False)
        self.streams: list[str] = list(self.decisions["stream"].unique())
        self.rules = rules_of(config, self.metrics, set(self.decisions.query("status == 'ok'")["stream"]))
        self.decisions_of: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for row in plain_rows(self.decisions.reset_index(drop=True)).values():
            self.decisions_of[row["scan_id"]].append(row)
        self.pages = {scan_id: page_name(scan_id) for scan_id in scans.index}
        measures = {scan_id: read_measures(folders[scan_id]) for scan_id in scans.index if scan_id in folders}
        self.pictures: dict[str, tuple[Layers, ...]] = {
            scan_id: layers_of(found)
            for scan_id, found in measures.items()
            if found and pictures_to_show(found, show_faces=show_faces)
        }

    def rules_on(self, metric: str) -> list[Rule]:
        return [rule for rule in self.rules if rule.metric == metric]


def _edits_in_words(kinds: object) -> str:
    return str(kinds).replace("_", " ")


def page_name(scan_id: str) -> str:
    """A file name, without its ending, that is safe on any system and in any link."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", scan_id)[:150]
    return safe if safe == scan_id else f"{safe}-{zlib.crc32(scan_id.encode()):08x}"


def plain(table: pd.DataFrame) -> pd.DataFrame:
    """The table as Python objects, with None for what is missing."""
    return table.astype(object).where(table.notna(), None)


def plain_rows(table: pd.DataFrame) -> dict[Any, dict[str, Any]]:
    """Like `plain(table).to_dict("index")`, which is several times slower."""
    names = table.columns.tolist()
    rows = plain(table).to_numpy().tolist()
    return {i: dict(zip(names, row, strict=True)) for i, row in zip(table.index.tolist(), rows, strict=True)}


def as_text(column: pd.Series) -> pd.Series:
    """Codes as people wrote them: 1, not 1.0."""
    return column.map(
        lambda value: f"{value:g}" if isinstance(value, float) else str(value), na_action="ignore"
    )
