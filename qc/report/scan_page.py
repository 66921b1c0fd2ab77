"""The content of one scan's page."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from featurestore.structures import STRUCTURES
from qc.paths import without_folders
from qc.report.findings import Findings, plain_rows
from qc.report.layers import CAPTIONS
from qc.rules import UNITS, rounded
from qc.structures import CONTRASTS

LOG_BYTES = 8000  # The end of a log, where the error is.
_FACTS = {"participant_id": "Participant", "session": "Session", "age": "Age", "sex": "Sex", "site": "Site"}
_FACTS |= {"diagnosis": "Diagnosis", "tiv": "TIV, ml", "gmv": "GM, ml", "wmv": "WM, ml", "csfv": "CSF, ml"}


@dataclass(frozen=True, kw_only=True)
class ScanRecord:
    """What the pipeline knows of a scan beyond the store. The log of a stream is shown if it failed."""

    notes: Sequence[str] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)
    logs: Mapping[str, Path] = field(default_factory=dict)


def scan_contents(findings: Findings, records: Mapping[str, ScanRecord]) -> Iterator[dict[str, Any]]:
    metrics = plain_rows(findings.metrics)
    volumes, contrasts = (plain_rows(t) for t in (findings.structures_ml, findings.contrasts))
    for scan_id, scan in plain_rows(findings.scans).items():
        record = records.get(scan_id, ScanRecord())
        decisions = findings.decisions_of[scan_id]
        fine = {row["stream"] for row in decisions if row["status"] != "failed"}
        logs = record.logs if scan["status"] == "failed" else {}
        yield {
            "scan_id": scan_id,
            "page": findings.pages[scan_id],
            "scan": scan,
            "facts": {title: scan[name] for name, title in _FACTS.items() if scan.get(name) is not None},
            "decisions": decisions,
            "pictures": [picture._asdict() for picture in findings.pictures.get(scan_id, ())],
            "captions": CAPTIONS,
            "metrics": list(_metric_rows(metrics[scan_id], findings)),
            "structures": _structure_rows(volumes[scan_id], contrasts[scan_id]),
            "notes": [without_folders(note) for note in dict.fromkeys(record.notes)],
            "provenance": list(flattened(record.provenance)),
            "logs": {name: _tail(path) for name, path in logs.items() if name not in fine and path.exists()},
        }


def _metric_rows(values: Mapping[str, float | None], findings: Findings) -> Iterator[dict[str, Any]]:
    for name, value in values.items():
        if value is not None:
            rules = findings.rules_on(name)
            yield {
                "about": findings.about[name],
                "value": _shown(value, [rule.threshold for rule in rules]) + UNITS.get(name, ""),
                "demand": " and ".join(rule.demand for rule in rules),
                "broken": any(rule.margin(values) <= 0 for rule in rules),
            }


def short(value: object) -> object:
    """Few digits: they are enough to read, and one more scan in the cohort then changes few pages."""
    if not isinstance(value, float):
        return value
    return f"{value:.0f}" if abs(value) >= 100 else f"{round(value, 3) + 0:.3g}"


def _shown(value: float, thresholds: list[float]) -> str:
    """With more digits where it would seem to lie on or across a threshold."""
    text = str(short(value))
    low, high = sorted((value, float(text)))
    if any(low <= limit <= high for limit in thresholds):
        return f"{rounded(value, thresholds, 4):.15g}"
    return text


def _structure_rows(
    volumes_ml: Mapping[str, float | None], contrasts: Mapping[str, float | None]
) -> list[dict[str, Any]]:
    """A row for each kind of structure, with its one or two sides. There are none if no volume is known."""
    if all(ml is None for ml in volumes_ml.values()):
        return []
    sides = defaultdict(list)
    for structure in STRUCTURES:
        contrast = contrasts.get(CONTRASTS.get(structure.name, ""))
        sides[structure.kind].append({"ml": volumes_ml.get(structure.name), "contrast": contrast})
    return [{"name": kind.replace("_", " "), "sides": values} for kind, values in sides.items()]


def flattened(tree: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, str]]:
    """The leaves of nested dicts as text, each with its dotted path."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{path}{key}.")
        else:
            yield f"{path}{key}", without_folders(str(value))


def _tail(path: Path) -> str:
    with path.open("rb") as log:
        if log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_BYTES)):
            log.readline()  # A path that has lost its start would not be recognised.
        return without_folders(log.read().decode(errors="replace"))
