"""The one record of decisions: a row for each scan and stream."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from qc.config import QCConfig
from qc.edit_stamps import checksums
from qc.paths import without_folders
from qc.ratings import PASS
from qc.rules import rules_of

# What decided, when no threshold did.
PASSED, RATING, FAILED, SKIPPED, UNMEASURED = "all_passed", "rating", "failed", "skipped", "unmeasured"


def decide(
    scans: pd.DataFrame,
    streams: Collection[str],
    metrics: pd.DataFrame,
    ratings: pd.DataFrame,
    config: QCConfig,
    unmeasured: Collection[str] = (),
) -> pd.DataFrame:
    """Judge each stream of each scan. A rating overrules the thresholds, but cannot pass what has no output.

    `value` and `threshold` are those of the first threshold that the scan fails, even if a rating overrules
    it; `automatic` names what would have decided without a rating. Once a stream's edits have changed, a good
    rating no longer counts, and a bad one still does. `ratings` come from `with_rated_edits`.
    """
    columns = ["scan_id", "stream", "status", "passed", "rule", "value", "threshold", "automatic"]
    columns += ["rating", "note", "reason", "edits", "rated_edits", "rating_outdated"]
    if not streams:
        return pd.DataFrame(columns=columns)

    def stacked(of_stream: Callable[[str], Any]) -> Any:
        return pd.concat({stream: of_stream(stream) for stream in streams}, names=["stream", "scan_id"])

    table = stacked(partial(_by_thresholds, metrics, config))
    missing = table.index.isin(unmeasured, level="scan_id")
    table.loc[missing, ["rule", "reason"]] = UNMEASURED, "QC could not measure this scan."
    table = _by_status(table, stacked(partial(_outcomes, scans)))
    table = _by_rating(table, ratings.set_index(["stream", "scan_id"]), stacked(partial(checksums, scans)))
    return table.reset_index()[columns].sort_values("scan_id", kind="stable", ignore_index=True)


def _by_thresholds(metrics: pd.DataFrame, config: QCConfig, stream: str) -> pd.DataFrame:
    table = pd.DataFrame({"rule": PASSED, "value": np.nan, "threshold": np.nan, "reason": ""}, metrics.index)
    for rule in rules_of(config, metrics, [stream]):
        is_broken = rule.margin({rule.metric: metrics[rule.metric].to_numpy()}) <= 0
        if not is_broken.any():
            continue
        values = metrics.loc[is_broken & (table["rule"] == PASSED), rule.metric]
        table.loc[values.index, ["rule", "threshold"]] = rule.name, rule.threshold
        table.loc[values.index, "value"] = values
        table.loc[values.index, "reason"] = values.map(rule.explain).astype("str")
    return table


def _outcomes(scans: pd.DataFrame, stream: str) -> pd.DataFrame:
    return pd.DataFrame(
        {"status": scans[f"status_{stream}"], "why": scans.get(f"reason_{stream}")}, dtype="str"
    )


def _by_status(table: pd.DataFrame, outcomes: pd.DataFrame) -> pd.DataFrame:
    status = outcomes["status"].fillna(SKIPPED)
    why = outcomes["why"].fillna("").map(without_folders).astype("str")
    plain = (
        "The "
        + outcomes.index.get_level_values("stream")
        + " stream "
        + status.replace(SKIPPED, "was skipped")
    )
    ok = status == "ok"
    return table.assign(
        status=status,
        rule=table["rule"].where(ok, status),
        reason=table["reason"].where(ok, why.where(why != "", plain + ".")),
        value=table["value"].where(ok),
        threshold=table["threshold"].where(ok),
    )


def _by_rating(table: pd.DataFrame, ratings: pd.DataFrame, edits: pd.Series) -> pd.DataFrame:
    said = ratings[["rating", "note", "rated_edits"]].astype("str").reindex(table.index)
    rating = said["rating"].mask(table["status"] == SKIPPED)
    rated_edits = said["rated_edits"].fillna(edits).where(rating.notna())
    outdated = rating.notna() & (rated_edits != edits)
    decides = rating.notna() & (table["status"] == "ok") & ~(outdated & (rating == PASS))
    passed = (table["rule"] == PASSED).mask(decides, rating == PASS)
    note = said["note"].fillna("")
    verdict = outdated.map({False: "Rated as bad", True: "Rated as bad before its edits changed"})
    rejection = verdict.astype("str") + (": " + note).where(note != "", ".")
    return table.assign(
        rating=rating,
        note=said["note"],
        automatic=table["rule"],
        edits=edits.mask(edits == ""),
        rated_edits=rated_edits.mask(rated_edits == ""),
        rating_outdated=outdated,
        passed=passed.astype("boolean").mask(table["status"] == SKIPPED),
        rule=table["rule"].mask(decides, RATING),
        reason=table["reason"].mask(decides, rejection.mask(passed, "")),
    )


def summarise(scans: pd.DataFrame, decisions: pd.DataFrame) -> pd.DataFrame:
    """By scan: `qc_pass_<stream>`; `qc_pass` if a stream ran and all that ran passed; else the `reason`."""
    summary = pd.DataFrame(index=scans.index)
    for stream, rows in decisions.groupby("stream", sort=False):
        summary[f"qc_pass_{stream}"] = rows.set_index("scan_id")["passed"]
    passed = summary.notna().any(axis=1) & summary.fillna(True).all(axis=1)
    # An exclusion explains more than a skipped stream does, and NA sorts last.
    blamed = decisions[~decisions["passed"].fillna(False).astype(bool)].sort_values("passed", kind="stable")
    reason = blamed.drop_duplicates("scan_id").set_index("scan_id")["reason"].reindex(scans.index)
    return summary.assign(
        qc_pass=passed.astype(bool), reason=reason.mask(passed, "").fillna("").astype("str")
    )
