"""Decide what is left to do, from checksums and recipes. File times and folders decide nothing."""

import os
from collections import Counter
from dataclasses import replace
from importlib.metadata import version

import pyarrow.parquet as pq

from brainprep.cohort.companions import read_json
from brainprep.cohort.find import Scan, find_scans
from brainprep.cohort.load import Cohort
from brainprep.config import Config
from brainprep.containers.binds import real_folder
from brainprep.learn.declared import lineage
from brainprep.pipeline.engines import stage_of
from brainprep.pipeline.measure import is_measured
from brainprep.pipeline.plan import MEASURE, REPORT, STORE, Plan, Setup, key_of, model_step
from brainprep.pipeline.records import Record, Source, read_records
from brainprep.pipeline.streams import STREAMS
from brainprep.pipeline.survivors import new_token
from featurestore.errors import UsageError
from featurestore.files import sha256
from featurestore.manifest import MANIFEST, differences, parse


def make_plan(setup: Setup, cohort: Cohort) -> tuple[Plan, dict[str, list[str]]]:
    """The plan; and by scan, the streams whose results are outdated."""
    config, layout = setup.config, setup.layout
    chosen = set(
        find_scans(config.input, config.participant_label) if config.participant_label else cohort.scans
    )
    jobs: dict[str, list[str]] = {step: [] for step in (*config.streams, MEASURE)}
    scans, outdated, states = {}, {}, []
    changes = _changes_to_store(setup)
    for scan in cohort.scans:
        records = read_records(layout, scan)
        if not records and scan not in chosen:
            continue
        # Inside a container, a folder that is a symlink would lead nowhere.
        inside = setup.deployment.containers
        scans[scan.scan_id] = replace(scan, path=real_folder(scan.path)) if inside else scan
        changes.update(_recipe_changes(records, setup))
        current = _still_current(setup, scan, records, is_chosen=scan in chosen)
        if len(current) < len(records):
            outdated[scan.scan_id] = [stream for stream in records if stream not in current]
        waiting = [stream for stream in config.streams if stream not in current and scan in chosen]
        for stream in waiting:
            jobs[stream].append(scan.scan_id)
        measured = is_measured(layout, scan.scan_id, show_faces=config.show_faces)
        if waiting or scan.scan_id in outdated or not measured:
            jobs[MEASURE].append(scan.scan_id)
        states.append((scan.scan_id, sorted([*current, *waiting])))
    _require_confirmation(changes, config)

    simulated = bool(read_json(config.input / "dataset_description.json").get("Simulated"))
    ratings = layout.ratings.exists() and sha256(layout.ratings)
    table = cohort.table.loc[list(scans)].to_csv()
    keys = {
        STORE: key_of(version("brainprep"), states, table, config.qc.model_dump_json(), ratings, simulated)
    }
    for experiment in config.experiments:
        keys[model_step(experiment.name)] = key_of(*lineage(experiment, config.experiments, config.output))
    keys[REPORT] = key_of(keys[STORE], config.show_faces, *keys)
    plan = Plan(
        **dict(setup),
        token=new_token(config.output),
        simulated=simulated,
        scans=scans,
        scan_jobs=jobs,
        keys=keys,
        cohort_jobs=[],
    )
    plan.cohort_jobs = _cohort_jobs(plan)
    return plan, outdated


def _still_current(setup: Setup, scan: Scan, records: dict[str, Record], *, is_chosen: bool) -> list[str]:
    """The streams whose results still stand."""
    config, layout = setup.config, setup.layout
    present = set(os.listdir(layout.anat(scan))) if records else set()  # noqa: PTH208
    current: list[str] = []
    source = None
    for stream, record in records.items():
        source = source or Source.of(scan.path, record.source)
        stage, requested = stage_of(record.engine, stream), stream in config.streams
        retry = record.status == "failed" and (record.transient or config.retry_failed)
        roles = stage.required if record.status == "ok" else ()
        made_from = [
            need
            for need in stage.needs
            if config.engine[need] == record.engine and (need in records or need in config.streams)
        ]
        if (
            (retry and requested and is_chosen)
            or source.sha256 != record.source.sha256
            or (requested and record.recipe != setup.recipes[stream])
            or not all(f"{scan.scan_id}_{stage.files[role]}" in present for role in roles)
            or not all(need in current for need in made_from)
        ):
            continue
        if source != record.source:  # touched or copied: spare the next run the checksum
            record.model_copy(update={"source": source}).write(layout.record(scan, stream))
        current.append(stream)
    return current


def _recipe_changes(records: dict[str, Record], setup: Setup) -> list[tuple[str, str]]:
    return [
        (stream, "; ".join(differences(record.recipe, setup.recipes[stream])))
        for stream, record in records.items()
        if record.status == "ok" and record.recipe != setup.recipes.get(stream, record.recipe)
    ]


def _changes_to_store(setup: Setup) -> Counter[tuple[str, str]]:
    store = setup.layout.store
    if not (store / MANIFEST).exists():
        return Counter()
    if "imported_from" in pq.read_schema(store / "tables/scans.parquet").names:
        raise UsageError(f"{store} was imported, so a run cannot add to it.", "Choose another OUTPUT.")
    stored = parse((store / MANIFEST).read_bytes(), store).recipes
    return Counter(
        {
            (stream, "; ".join(differences(stored[feature], recipe))): 0
            for stream, recipe in setup.recipes.items()
            for feature in STREAMS[stream].features
            if stored.get(feature, recipe) != recipe
        }
    )


def _require_confirmation(changes: Counter[tuple[str, str]], config: Config) -> None:
    if changes and (config.participant_label or not config.change_recipe):
        lines = [
            f"  {stream} of {count:,} scans, and what is made from it ({what})"
            for (stream, what), count in changes.items()
        ]
        raise UsageError(
            "\n".join(["Finished scans were made by another recipe. This run would redo:", *lines, ""]),
            "Confirm with --change-recipe (for all participants), or choose another OUTPUT.",
        )


def _cohort_jobs(plan: Plan) -> list[str]:
    if plan.scan_jobs[MEASURE] or not plan.is_current(STORE):
        return list(plan.keys)
    products = {
        model_step(e.name): plan.layout.model(e.name) / "metrics.json" for e in plan.config.experiments
    }
    models = [step for step, product in products.items() if not (plan.is_current(step) and product.exists())]
    report_stands = plan.is_current(REPORT) and (plan.layout.reports / "index.html").exists()
    return models if report_stands else [*models, REPORT]
