"""Bring the store up to date. Only new and changed scans are read."""

from dataclasses import replace
from typing import Any

import numpy as np

from brainprep.core.contract import Stage
from brainprep.core.layout import Layout
from brainprep.core.records import Record
from brainprep.core.scan import Scan
from brainprep.engines.imported.versions import pooled
from brainprep.engines.registry import STREAMS, stage_of, stream_features
from brainprep.steps.atlases import update_atlases
from brainprep.steps.bids import describe_derivatives
from brainprep.steps.judging import Records, set_judged_scans
from brainprep.steps.plan import Plan
from brainprep.steps.records import read_records, stored_records
from brainprep.steps.results import delete_results, scans_with_records
from featurestore import Feature, Writer
from featurestore.errors import BrainprepError
from featurestore.image_files import load_nifti
from featurestore.manifest import Recipe, canonical


def gather(plan: Plan) -> None:
    layout = plan.layout
    records = {scan_id: _compact(read_records(layout, scan)) for scan_id, scan in plan.scans.items()}
    with Writer(layout.store) as writer:
        former = _former_ids(writer, plan, records)
        decisions = writer.decisions
        writer.remove(former)
        set_judged_scans(writer, plan, records, decisions)
        for feature, stream in _suppliers(writer, records).items():
            changed = _update(writer, plan, records, stream, feature)
            _drop_embeddings(writer, feature, changed)
        update_atlases(writer, layout)
    if layout.imported:
        return
    for scan_id, scan in scans_with_records(layout).items() if former else ():
        if scan_id in former:
            delete_results(layout, scan)
    ran = {(r.engine, stream) for found in records.values() for stream, r in found.items() if r.last_success}
    describe_derivatives(layout.root, {role for stage in ran for role in stage_of(*stage).files})


def _compact(records: dict[str, Record]) -> dict[str, Record]:
    """As arrays, the tables take a quarter of the memory. These records are only read."""
    for record in records.values():
        tables: dict[str, Any] = record.result.tables
        tables.update({name: np.array(values, float) for name, values in tables.items()})
    return records


def _former_ids(writer: Writer, plan: Plan, records: Records) -> set[str]:
    """Scans that have gone from INPUT, and all of whose streams a scan with the same bytes has."""
    streams_of: dict[str, dict[str | None, str]] = {}  # by scan, each stream's input
    for name, feature in writer.features.items():
        for scan_id, sha256 in writer.stored(name).items():
            if feature.stream and sha256 and scan_id not in plan.scans:
                streams_of.setdefault(scan_id, {})[feature.stream] = sha256
    wanted = {sha256 for streams in streams_of.values() for sha256 in streams.values()}
    held = {
        (stream, record.last_success.source.sha256)
        for scan_id, found in records.items()
        if any(record.source.sha256 in wanted for record in found.values())
        for stream, record in stored_records(plan.layout, plan.scans[scan_id]).items()
        if record.last_success
    }
    moved = writer.scans.index.intersection(plan.renamed)
    return {scan_id for scan_id, streams in streams_of.items() if streams.items() <= held}.union(moved)


def _suppliers(writer: Writer, records: Records) -> dict[str, str]:
    """The stream from which the store takes each feature: the last that gives it, or the one that it has."""
    succeeded = {(s, r.engine) for found in records.values() for s, r in found.items() if r.status == "ok"}
    given = {stream: stage_of(engine, stream).feature_names for stream, engine in succeeded}
    suppliers = {feature: stream for stream in STREAMS for feature in given.get(stream, ())}
    ours = stream_features()
    for name, feature in writer.features.items():
        still_gives = feature.stream not in given or name in given[feature.stream]
        if name in ours and feature.stream and (still_gives or name not in suppliers):
            suppliers[name] = feature.stream
    return suppliers


def _update(writer: Writer, plan: Plan, records: Records, stream: str, feature: str) -> set[str]:
    """Returns the scans whose values it has written or dropped."""
    changed = set()
    own = {scan_id: found[stream] for scan_id, found in records.items() if stream in found}
    succeeded = {scan_id: record for scan_id, record in own.items() if record.status == "ok"}
    done = {scan_id: record for scan_id, record in succeeded.items() if _gives(record, stream, feature)}
    recipe = _pooled_recipe(own, feature) if plan.config.is_import else _one_recipe(succeeded, stream)
    for scan_id in (writer.stored(feature).keys() & records.keys()) - done.keys():
        # A failure replaces nothing. Its scan is not selected, and keeps the values that it had.
        same_input = (
            r for name, r in records[scan_id].items() if name == stream or not plan.config.is_import
        )
        if all(record.status != "failed" for record in same_input):
            writer.drop(feature, scan_id)
            changed.add(scan_id)
    if not done:
        if succeeded and feature in writer.features and not writer.stored(feature):
            writer.remove_feature(feature)  # another engine has taken over, which does not give it
        return changed
    first = next(iter(done.values()))
    stage = stage_of(first.engine, stream)
    declared = replace(_edition(stage, feature, first), stream=stream)
    if plan.config.is_import and feature in writer.features:  # planning has agreed to the versions
        writer.restate(feature, recipe)
    writer.define(declared, recipe, replace=plan.config.change_recipe or plan.config.is_import)
    stored, provenance = writer.stored(feature), writer.stored(feature, "provenance")
    if not (stored and writer.resources(feature)):
        shared = plan.layout.shared(stream, first.recipe)
        for role, resource in stage.resources(declared, recipe, shared).items():
            writer.attach(feature, role, resource)
    for scan_id, record in done.items():
        sha256, origin = record.source.sha256, record.provenance(feature)
        if stored.get(scan_id) != sha256 or provenance[scan_id] != canonical(origin):
            values = _values(plan.layout, plan.scans[scan_id], record, stream, feature)
            writer.put(feature, scan_id, values, input_sha256=sha256, provenance=origin)
            changed.add(scan_id)
    return changed


def _drop_embeddings(writer: Writer, source: str, scan_ids: set[str]) -> None:
    """They were computed from values that the store no longer has. `brainprep embed` makes them again."""
    for name in writer.features:
        if source in (writer.recipe(name) or {}).get("computed_from", ()):
            for scan_id in writer.stored(name).keys() & scan_ids:
                writer.drop(name, scan_id)


def _one_recipe(records: dict[str, Record], stream: str) -> Recipe:
    first = next(iter(records), "")
    if other := next((i for i, record in records.items() if record.recipe != records[first].recipe), None):
        raise BrainprepError(
            f"The {stream} results of {first} and {other} were made by different recipes.",
            f"Run the {stream} stream with --change-recipe.",
        )
    return records[first].recipe if records else {}


def _pooled_recipe(records: dict[str, Record], feature: str) -> Recipe:
    origins = (record.last_success.result.origins for record in records.values() if record.last_success)
    return pooled(origin[feature]["recipe"] for origin in origins if feature in origin)


def _gives(record: Record, stream: str, feature: str) -> bool:
    """A record of an earlier recipe lacks the features that came later, and an imported run may lack any."""
    result = record.result
    return (
        feature in result.tables
        or feature in result.origins
        or feature in stage_of(record.engine, stream).required
    )


def _edition(stage: Stage, name: str, record: Record) -> Feature:
    editions = [feature for feature in stage.features if feature.name == name]
    size = len(record.result.tables.get(name, ()))
    return next((feature for feature in editions if len(feature.columns) == size), editions[0])


def _values(layout: Layout, scan: Scan, record: Record, stream: str, feature: str) -> np.ndarray:
    if feature in record.result.tables:
        return np.array(record.result.tables[feature], float)
    path = layout.derivative(scan, feature, stage_of(record.engine, stream).files)
    return np.load(path) if path.suffix == ".npy" else load_nifti(path).get_fdata(dtype=np.float32)
