"""Hand the store and the records to QC's report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from brainprep.cohort.names import SCAN_EXTENSION
from brainprep.cohort.parts import has_date
from brainprep.config import parse_config
from brainprep.core.layout import CHANGE_SLICES, Layout
from brainprep.engines.imported.tools import TOOLS
from brainprep.engines.registry import IMPORTED, IMPORTED_XHEMI, STREAMS, stage_of, stages_for
from brainprep.steps.edits import edit_methods
from brainprep.steps.plan import Plan
from brainprep.steps.records import read_records
from brainprep.steps.results import former_ids
from featurestore import Store
from qc.config import QCConfig
from qc.report import ScanRecord, write_reports
from qc.report.findings import plain_rows


def report(plan: Plan) -> None:
    layout = plan.layout
    store = Store(layout.store, include="all")
    described = [*_described(store, imported=plan.config.is_import), *edit_methods(store.scans)]
    if plan.config.is_import:
        records = {i: _run_record(plan, i, row) for i, row in plain_rows(store.scans).items()}
    else:
        records = {scan_id: _scan_record(plan, scan_id) for scan_id in plan.scans}
    write_reports(
        store,
        layout.reports,
        folders={scan_id: layout.measures(scan_id) for scan_id in store.scans.index},
        records=records,
        slices={i: layout.derivative(scan, "change_slices", CHANGE_SLICES) for i, scan in plan.scans.items()},
        config=plan.config.qc,
        ratings=layout.ratings,
        former_ids=former_ids(layout),
        methods=[methods for methods, _ in described],
        citations=[citation for _, citations in described for citation in citations],
        models=[experiment.name for experiment in plan.config.experiments],
        simulated=plan.simulated,
        show_faces=plan.config.show_faces,
    )


def rewrite_report(layout: Layout) -> None:
    """Of a finished OUTPUT, by the settings of its last run or import."""
    if layout.plan.exists():
        report(Plan.load(layout.root).moved_to(layout.root))
    elif layout.imported:  # by version 0.1.0, which kept no plan
        settings = {"input": layout.root, "output": layout.root, "engine": IMPORTED, "experiments": []}
        config = parse_config(settings | {"qc": stored_thresholds(layout)})
        report(Plan(config=config))


def stored_thresholds(layout: Layout) -> QCConfig:
    """Those of the last import. They apply until a config gives others."""
    return QCConfig.model_validate_json(
        layout.thresholds.read_bytes() if layout.thresholds.exists() else "{}"
    )


def _described(store: Store, *, imported: bool) -> Iterator[tuple[str, Sequence[str]]]:
    """Methods and citations of each stream in the store, and of those that an engine made only for itself."""
    recipes = {
        stream: store.recipe(name)
        for stream in STREAMS
        for stage in stages_for(stream).values()
        for name in stage.feature_names
        if name in store.features and store.features[name].stream == stream
    }
    if imported:
        for stream, recipe in recipes.items():
            has_xhemi = stream == "surface" and "xhemi" in store.features
            stage = stage_of(IMPORTED_XHEMI if has_xhemi else IMPORTED, stream)
            text = stage.methods(recipe)
            yield text, [citation for citation in stage.citations if f"({citation.split()[0]}" in text]
        return
    told = {(recipe["engine"], stream) for stream, recipe in recipes.items()}
    for stream, recipe in recipes.items():
        engine = recipe["engine"]
        stage = stage_of(engine, stream)
        for need in stage.needs:
            if (engine, need) not in told:
                told.add((engine, need))
                earlier = stage_of(engine, need)
                yield (
                    f"As a step towards the {stream} stream only: {earlier.methods(recipe)}",
                    earlier.citations,
                )
        yield stage.methods(recipe), stage.citations


def _scan_record(plan: Plan, scan_id: str) -> ScanRecord:
    scan = plan.scans[scan_id]
    records = read_records(plan.layout, scan)
    return ScanRecord(
        notes=[note for record in records.values() for note in record.result.notes],
        provenance={"input": _shown_name(scan.path.name)},
        logs={stream: plan.layout.log(stream, scan_id) for stream in records},
    )


def _run_record(plan: Plan, scan_id: str, row: Mapping[str, Any]) -> ScanRecord:
    """An imported scan's row says all of it, which avoids reading its status records."""
    versions = {tool.name: row.get(f"version_{stream}") for stream, tool in TOOLS.items()}
    failed = [
        stream
        for stream in plan.runs
        if row.get(f"status_{stream}") == "failed" and scan_id in plan.runs[stream]
    ]
    return ScanRecord(
        notes=[note for stream in TOOLS for note in (row.get(f"notes_{stream}") or "").splitlines()],
        provenance={name: {"version": label} for name, label in versions.items() if label},
        logs={stream: TOOLS[stream].log(plan.runs[stream][scan_id]) for stream in failed},
    )


def _shown_name(name: str) -> str:
    """Scanners name DICOM files after the patient and the date, and converters pass the date on."""
    if not SCAN_EXTENSION.search(name):
        return "DICOM series"
    return "a file whose name holds a date" if has_date(name) else name
