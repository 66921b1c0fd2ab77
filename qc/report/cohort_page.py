"""The content of the cohort page. Its script gets the scans as columns, and draws only what is in view."""

import math
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from featurestore import Store
from qc.edit_stamps import stamps
from qc.report.embedding import embed
from qc.report.exclusions import causes, exclusions_by_group
from qc.report.findings import Findings, as_text, plain
from qc.report.layers import CAPTIONS
from qc.rules import UNITS, rounded


def cohort_content(store: Store, findings: Findings) -> dict[str, Any]:
    scans = findings.scans.assign(cause=causes(findings.decisions))
    scans["cause"] = scans["cause"].astype("str").fillna("No stream ran").mask(scans["qc_pass"])
    embedding = embed(store)
    sheets = {
        layers: number for number, layers in enumerate(dict.fromkeys([(), *findings.pictures.values()]))
    }
    scans["sheet"] = [sheets[findings.pictures.get(scan_id, ())] for scan_id in scans.index]
    data = {
        "scans": _columns(scans, findings),
        "metrics": [_metric(name, findings) for name in findings.metrics if _is_informative(name, findings)],
        "captions": CAPTIONS,
        "sheets": [[picture._asdict() for picture in layers] for layers in sheets],
        "embedding": embedding and [_numbers(embedding.points[axis].reindex(scans.index)) for axis in (0, 1)],
    }
    repeats = scans.reindex(columns=["duplicate_of", "same_person_as"]).dropna(how="all")
    return {
        "data": data,
        "total": len(scans),
        "verdicts": scans["verdict"].value_counts().to_dict(),
        "streams": _stream_counts(findings.decisions),
        "causes": scans["cause"].value_counts().to_dict(),
        "groups": exclusions_by_group(scans),
        "repeats": plain(repeats).to_dict("index"),
        "edited": scans["edits"].dropna().to_dict(),
        "pages": findings.pages,
        "embedding": embedding,
    }


def worst_first(findings: Findings) -> pd.DataFrame:
    """Each scan's `rank`, and its `weakest` metric: the one nearest to a threshold, or farthest past it.

    Distance is counted in units of the way from the threshold to the median scan that meets it. The
    page itself puts scans that are rated bad before these.
    """
    margins = pd.DataFrame({"": np.inf}, findings.scans.index)
    for rule in findings.rules:
        margin = rule.margin(findings.metrics)
        unit = margin[margin > 0].median() if (margin > 0).any() else abs(rule.threshold) or 1
        margins[rule.name] = margin / unit
    metric_of = {rule.name: rule.metric for rule in findings.rules}
    worst = margins.min(axis=1).mask(findings.scans["status"] == "failed", -np.inf)
    weakest = margins.idxmin(axis=1).map(metric_of)
    return pd.DataFrame({"rank": worst.rank(method="first").astype(int), "weakest": weakest})


def _columns(scans: pd.DataFrame, findings: Findings) -> dict[str, list]:
    decisions = findings.decisions
    table = scans[["verdict", "cause", "reason", "diagnosis", "edits", "sheet"]].assign(
        id=scans.index,
        page=pd.Series(findings.pages),
        site=as_text(scans["site"]),
        sex=as_text(scans["sex"]),
        age=scans["age"].round(1),
        streams=_streams(decisions[decisions["status"] == "ok"], scans.index),
        outdated=_streams(decisions[decisions["rating_outdated"]], scans.index),
        stamp=stamps(scans),
    )
    return plain(table.join(worst_first(findings))).to_dict("list")


def _streams(decisions: pd.DataFrame, scan_ids: pd.Index) -> list[str]:
    found = defaultdict(list)
    for scan_id, stream in zip(decisions["scan_id"].tolist(), decisions["stream"].tolist(), strict=True):
        found[scan_id].append(stream)
    return [" ".join(found[scan_id]) for scan_id in scan_ids]


def _is_informative(name: str, findings: Findings) -> bool:
    """A flag that no scan raises needs no plot."""
    return not findings.about[name].is_flag or bool(findings.metrics[name].any())


def _metric(name: str, findings: Findings) -> dict[str, Any]:
    about = findings.about[name]
    limits = {rule.name[:3]: rule.threshold for rule in findings.rules_on(name)}
    return {
        "name": name,
        "title": about.title,
        "meaning": about.meaning,
        "unit": UNITS.get(name, ""),
        "values": _numbers(findings.metrics[name], limits.values()),
        **limits,
    }


def _numbers(column: pd.Series, thresholds: Collection[float] = ()) -> list[float | None]:
    return [rounded(value, thresholds, 4) if math.isfinite(value) else None for value in column.tolist()]


def _stream_counts(decisions: pd.DataFrame) -> dict[str, dict[str, int]]:
    passed = decisions["passed"].astype("boolean").fillna(False).to_numpy(bool)
    outcome = decisions["status"].mask(decisions["status"] == "ok", np.where(passed, "passed", "excluded"))
    by_stream = outcome.groupby(decisions["stream"], sort=False)
    return {str(stream): found.value_counts().to_dict() for stream, found in by_stream}
