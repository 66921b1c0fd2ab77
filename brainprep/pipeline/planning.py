"""Decide what is left to do, from checksums and recipes. File times and folders decide nothing."""

import uuid
from collections import Counter
from importlib.metadata import version

import pyarrow.parquet as pq

from brainprep.cohort.companions import read_json
from brainprep.cohort.find import Scan, find_scans
from brainprep.cohort.load import Cohort
from brainprep.config import Config
from brainprep.native.recipes import RECIPES
from brainprep.pipeline.layout import Layout
from brainprep.pipeline.plan import MEASURE, REPORT, STORE, Plan, key_of, model_step
from brainprep.pipeline.records import Record, Source, read_records
from brainprep.pipeline.streams import STREAMS
from featurestore.errors import UsageError
from featurestore.files import sha256
from featurestore.manifest import MANIFEST, differences, parse
from qc.files import read_measures
from qc.measure import VERSION as MEASURES_VERSION


def make_plan(config: Config, cohort: Cohort) -> tuple[Plan, dict[str, str]]:
    """The plan; and for each scan with outdated results, the first stream from which they are."""
    layout = Layout(config.output)
    chosen = set(
        find_scans(config.input, config.participant_label) if config.participant_label else cohort.scans
    )
    jobs: dict[str, list[str]] = {step: [] for step in (*config.streams, MEASURE)}
    scans, outdated, states = {}, {}, []
    changes = _changes_to_store(layout, config)
    for scan in cohort.scans:
        records = read_records(layout, scan)
        if not records and scan not in chosen:
            continue
        scans[scan.scan_id] = scan
        changes.update(_recipe_changes(records, config))
        current = _still_current(layout, scan, records, config, retry=scan in chosen)
        if len(current) < len(records):
            outdated[scan.scan_id] = list(records)[len(current)]
        waiting = config.streams[len(current) :] if scan in chosen else ()
        for stream in waiting:
            jobs[stream].append(scan.scan_id)
        measures = read_measures(layout.measures(scan.scan_id)) or {}
        if waiting or scan.scan_id in outdated or measures.get("version") != MEASURES_VERSION:
            jobs[MEASURE].append(scan.scan_id)
        states.append((scan.scan_id, max(len(current), len(config.streams) if waiting else 0)))
    _require_confirmation(changes, config)

    simulated = bool(read_json(config.input / "dataset_description.json").get("Simulated"))
    ratings = layout.ratings.exists() and sha256(layout.ratings)
    table = cohort.table.loc[list(scans)].to_csv()
    keys = {
        STORE: key_of(version("brainprep"), states, table, config.qc.model_dump_json(), ratings, simulated)
    }
    keys |= {model_step(e.name): key_of(e.model_dump_json(exclude={"resources"})) for e in config.experiments}
    keys[REPORT] = key_of(keys[STORE], *keys)
    plan = Plan(
        config=config, token=uuid.uuid4().hex[:12], simulated=simulated,
        scans=scans, scan_jobs=jobs, keys=keys, cohort_jobs=[],
    )  # fmt: skip
    plan.cohort_jobs = _cohort_jobs(plan)
    return plan, outdated


def _still_current(
    layout: Layout, scan: Scan, records: dict[str, Record], config: Config, *, retry: bool
) -> list[str]:
    """The leading streams whose results still stand."""
    current: list[str] = []
    source = None
    for stream, record in records.items():
        source = source or Source.of(scan.path, record.source)
        requested = stream in config.streams
        again = (
            retry and requested and record.status == "failed" and (record.transient or config.retry_failed)
        )
        roles = STREAMS[stream].roles if record.status == "ok" else ()
        if (
            again
            or source.sha256 != record.source.sha256
            or (requested and record.recipe != RECIPES[stream])
            or not all(layout.derivative(scan, role).exists() for role in roles)
        ):
            break
        if source != record.source:  # touched or copied: spare the next run the checksum
            record.model_copy(update={"source": source}).write(layout.record(scan, stream))
        current.append(stream)
    return current


def _recipe_changes(records: dict[str, Record], config: Config) -> list[tuple[str, str]]:
    return [
        (stream, "; ".join(differences(record.recipe, RECIPES[stream])))
        for stream, record in records.items()
        if stream in config.streams and record.status == "ok" and record.recipe != RECIPES[stream]
    ]


def _changes_to_store(layout: Layout, config: Config) -> Counter[tuple[str, str]]:
    manifest = layout.store / MANIFEST
    if not manifest.exists():
        return Counter()
    if "imported_from" in pq.read_schema(layout.store / "tables/scans.parquet").names:
        raise UsageError(f"{layout.store} was imported, so a run cannot add to it.", "Choose another OUTPUT.")
    stored = parse(manifest.read_bytes(), layout.store).recipes
    return Counter(
        {
            (stream, "; ".join(differences(stored[feature], RECIPES[stream]))): 0
            for stream in config.streams
            for feature in STREAMS[stream].features
            if stored.get(feature, RECIPES[stream]) != RECIPES[stream]
        }
    )


def _require_confirmation(changes: Counter[tuple[str, str]], config: Config) -> None:
    if changes and (config.participant_label or not config.change_recipe):
        lines = [
            f"  {stream} of {count:,} scans, and what follows it ({what})"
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
