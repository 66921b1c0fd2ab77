"""Judge the cohort and bring the store up to date. Only new and changed scans are read."""

from collections.abc import Iterator
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from brainprep.cohort.names import Scan
from brainprep.pipeline.bids import describe_derivatives
from brainprep.pipeline.engines import stage_of
from brainprep.pipeline.layout import Layout
from brainprep.pipeline.plan import Plan
from brainprep.pipeline.records import Record, read_records
from brainprep.pipeline.streams import STREAMS
from featurestore import Writer
from featurestore.errors import BrainprepError
from featurestore.manifest import canonical
from qc.cohort import assess_cohort

Records = dict[str, dict[str, Record]]  # by scan, then by stream

# The store's own columns. A participants table's column of such a name gets the prefix `participants_`.
_OURS = (
    *(
        "tiv",
        "etiv",
        "gmv",
        "wmv",
        "csfv",
        "tiv_method",
        "stripped",
        "simulated",
        "in_input",
        "imported_from",
    ),
    *("person", "best_run", "duplicate_of", "same_person_as", "status", "reason", "qc_pass"),
    *(f"{column}_{stream}" for column in ("status", "reason", "qc_pass") for stream in STREAMS),
)


def gather(plan: Plan) -> None:
    layout = plan.layout
    records = {scan_id: read_records(layout, scan) for scan_id, scan in plan.scans.items()}
    streams = [stream for stream in STREAMS if any(stream in found for found in records.values())]
    people = pd.read_parquet(layout.participants)
    people = people.rename(columns={name: f"participants_{name}" for name in _OURS})
    scans = people.join(pd.DataFrame([dict(_row(r, streams)) for r in records.values()], list(records)))
    metrics = [
        {k: v for r in found.values() for k, v in r.result.metrics.items()} for found in records.values()
    ]
    judged = assess_cohort(
        scans,
        engine_metrics=pd.DataFrame(metrics, list(records)),
        folders={scan_id: layout.measures(scan_id) for scan_id in records},
        config=plan.config.qc,
        ratings=layout.ratings,
        cache=layout.private / "correlations",
    )
    scans = scans.drop(columns=[f"reason_{stream}" for stream in streams]).join(judged.scans)
    with Writer(layout.store) as writer:
        for stream in STREAMS:
            for feature in STREAMS[stream].features:
                _update(writer, plan, records, stream, feature)
        writer.set_scans(
            scans.assign(simulated=plan.simulated),
            qc=judged.metrics,
            decisions=judged.decisions,
            complete=not plan.config.participant_label,
        )
    ran = {
        (r.engine, stream) for found in records.values() for stream, r in found.items() if r.status == "ok"
    }
    describe_derivatives(layout.root, {role for stage in ran for role in stage_of(*stage).files})


def _row(records: dict[str, Record], streams: list[str]) -> Iterator[tuple[str, Any]]:
    yield "status", "failed" if any(record.status == "failed" for record in records.values()) else "ok"
    for stream in streams:
        record = records.get(stream)
        yield f"status_{stream}", record.status if record else "skipped"
        yield f"reason_{stream}", record.reason if record else "This stream has not been run on this scan."
        if record:
            yield from record.result.columns.items()


def _update(writer: Writer, plan: Plan, records: Records, stream: str, feature: str) -> None:
    done = {
        i: found[stream] for i, found in records.items() if stream in found and found[stream].status == "ok"
    }
    for scan_id in (writer.stored(feature).keys() & records.keys()) - done.keys():
        writer.drop(feature, scan_id)
    if not done:
        return
    first = next(iter(done.values()))
    if other := next((i for i, record in done.items() if record.recipe != first.recipe), None):
        raise BrainprepError(
            f"The {stream} results of {next(iter(done))} and {other} were made by different recipes.",
            f"Run the {stream} stream with --change-recipe.",
        )
    stage = stage_of(first.engine, stream)
    writer.define(stage.feature(feature, first.recipe), first.recipe, replace=plan.config.change_recipe)
    stored, provenance = writer.stored(feature), writer.stored(feature, "provenance")
    if not stored:
        for role, resource in stage.resources(feature, plan.layout.shared(stream, first.recipe)).items():
            writer.attach(feature, role, resource)
    for scan_id, record in done.items():
        if stored.get(scan_id) != record.source.sha256 or provenance[scan_id] != canonical(record.provenance):
            values = _values(plan.layout, plan.scans[scan_id], record, stream, feature)
            writer.put(
                feature, scan_id, values, input_sha256=record.source.sha256, provenance=record.provenance
            )


def _values(layout: Layout, scan: Scan, record: Record, stream: str, feature: str) -> np.ndarray:
    if feature in record.result.tables:
        return np.array(record.result.tables[feature], float)
    path = layout.derivative(scan, feature, stage_of(record.engine, stream).files)
    return (
        np.load(path)
        if path.suffix == ".npy"
        else nib.Nifti1Image.from_filename(path).get_fdata(dtype=np.float32)
    )
