"""Judge a cohort from its scans' measures. No image is opened, so a new threshold costs seconds."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from featurestore.errors import BrainprepError
from qc.config import QCConfig
from qc.correlation import mean_fisher_z, similar_pairs
from qc.decisions import decide, summarise
from qc.edit_stamps import with_rated_edits
from qc.files import read_measures, read_vector
from qc.outliers import site_scores
from qc.people import SAME_PERSON_R, best_runs, link_people
from qc.ratings import read_ratings
from qc.rules import METRICS, STREAMS

MIN_REFERENCE_SCANS = 5  # Among fewer, one odd scan would pull down the correlation of the others.


class CohortQC(NamedTuple):
    """`metrics` and `scans` are by scan id, and `decisions` has a row for each scan and stream."""

    metrics: pd.DataFrame
    decisions: pd.DataFrame
    scans: pd.DataFrame


def assess_cohort(
    scans: pd.DataFrame,
    *,
    streams: Sequence[str] = STREAMS,
    engine_metrics: pd.DataFrame | None = None,
    folders: Mapping[str, Path] | None = None,
    config: QCConfig | None = None,
    ratings: Path | None = None,
    former_ids: Mapping[str, str] | None = None,
    earlier_decisions: pd.DataFrame | None = None,
    cache: Path | None = None,
) -> CohortQC:
    """Compute every metric, apply the thresholds and the ratings, and find repeated people.

    Scans are first judged alone. Those that pass are the reference with which all are then compared, so bad
    scans do not count against good ones.

    Parameters
    ----------
    scans
        By scan id: `participant_id`, `status_STREAM` and the other columns of the scans table.
    streams
        Those that have a status in `scans` are judged.
    engine_metrics
        By scan id. They take precedence over the measured ones.
    folders
        By scan id, the destination of `measure_scan`. A scan whose folder is empty is excluded.
    config
        The thresholds.
    ratings
        A `ratings.tsv`.
    former_ids
        From the old id of each renamed scan to its new one, so that its ratings follow it.
    earlier_decisions
        The store's. They tell which edits a typed rating is about.
    cache
        A folder for the sums over pairs of scans, which a later call reuses.

    Examples
    --------
    >>> scans = pd.DataFrame({"participant_id": ["a", "b"], "status_vbm": "ok"}, ["sub-a", "sub-b"])
    >>> noise = pd.DataFrame({"ncr": [2.5, 4.5]}, scans.index)
    >>> assess_cohort(scans, engine_metrics=noise).decisions["rule"].tolist()
    ['all_passed', 'max_ncr']
    """
    config = config or QCConfig()
    measured = _Measured(
        {scan_id: folders[scan_id] for scan_id in scans.index if folders and scan_id in folders}
    )
    rated = with_rated_edits(
        read_ratings(ratings, scans.index, former_ids, streams), earlier_decisions, former_ids or {}
    )
    ran = [stream for stream in streams if f"status_{stream}" in scans]
    metrics = _own_metrics(scans, measured, engine_metrics)

    # Ratings stay out of the reference: rating one scan never changes the verdict on another.
    alone = decide(scans, ran, metrics, rated.iloc[:0], config, measured.missing)
    passed_alone = summarise(scans, alone)
    for stream in ran:
        reference = passed_alone[f"qc_pass_{stream}"].fillna(False).astype(bool)
        metrics[f"{stream}_corr"] = _correlation(measured, stream, reference, cache)
    sites = scans.reindex(columns=["site"])["site"]
    metrics["site_outlier"] = site_scores(metrics, sites, passed_alone["qc_pass"])
    order = [name for name in METRICS if name in metrics] + [name for name in metrics if name not in METRICS]
    metrics = metrics[order].dropna(axis=1, how="all")

    decisions = decide(scans, ran, metrics, rated, config, measured.missing)
    summary = summarise(scans, decisions)
    summary = summary.join(link_people(scans["participant_id"], _similar_scans(measured, cache)))
    return CohortQC(
        metrics, decisions, summary.assign(best_run=best_runs(scans, metrics, summary["qc_pass"]))
    )


class _Measured:
    """What `measure_scan` left in each scan's folder."""

    def __init__(self, folders: Mapping[str, Path]) -> None:
        found = {scan_id: read_measures(folder) for scan_id, folder in folders.items()}
        self.folders = folders
        self.measures: dict[str, Any] = {scan_id: found[scan_id] for scan_id in found if found[scan_id]}
        self.missing = [scan_id for scan_id in found if not found[scan_id]]

    def vectors(self, name: str) -> tuple[list[str], list[str], np.ndarray]:
        """The scans that have this vector, their keys for the cache, and the vectors as rows."""
        ids = [scan_id for scan_id, measures in self.measures.items() if name in measures["vectors"]]
        keys = [f"{scan_id} {self.measures[scan_id]['vectors'][name]}" for scan_id in ids]
        rows = np.empty((len(ids), len(read_vector(self.folders[ids[0]], name)) if ids else 0), np.int16)
        for row, scan_id in zip(rows, ids, strict=True):
            vector = read_vector(self.folders[scan_id], name)
            if vector.shape != row.shape:
                raise BrainprepError(
                    f"{ids[0]} and {scan_id} were measured against different templates.",
                    "Process both with one recipe.",
                )
            row[:] = vector
        return ids, keys, rows


def _own_metrics(scans: pd.DataFrame, measured: _Measured, engine: pd.DataFrame | None) -> pd.DataFrame:
    """The metrics that depend on no other scan."""
    rows = [measured.measures.get(scan_id, {}).get("metrics", {}) for scan_id in scans.index]
    metrics = pd.DataFrame(rows, index=scans.index, dtype=float)
    tiv, gmv, wmv = (
        column for _, column in scans.reindex(columns=["tiv", "gmv", "wmv"]).astype(float).items()
    )
    healthy_ml = tiv - scans.reindex(columns=["lesion_ml"])["lesion_ml"].astype(float).fillna(0)
    metrics = metrics.assign(tiv=tiv, gm_fraction=gmv / healthy_ml, wm_fraction=wmv / healthy_ml)
    if engine is None:
        return metrics
    return engine.reindex(scans.index).astype(float).combine_first(metrics).reindex(scans.index)


def _correlation(measured: _Measured, stream: str, passed_alone: pd.Series, cache: Path | None) -> pd.Series:
    ids, keys, vectors = measured.vectors(stream)
    reference = passed_alone[ids].to_numpy()
    if reference.sum() < MIN_REFERENCE_SCANS:
        return pd.Series(dtype=float)
    return pd.Series(mean_fisher_z(vectors, keys, reference, cache and cache / f"{stream}.npz"), ids)


def _similar_scans(measured: _Measured, cache: Path | None) -> list[tuple[str, str, float]]:
    ids, keys, vectors = measured.vectors("fingerprint")
    pairs = similar_pairs(vectors, keys, SAME_PERSON_R, cache and cache / "people.npz")
    return [(ids[first], ids[second], r) for first, second, r in pairs]
