"""Hand the store and the records to QC's report."""

from brainprep.native.recipes import CITATIONS, METHODS
from brainprep.pipeline.plan import Plan
from brainprep.pipeline.records import read_records
from brainprep.pipeline.streams import STREAMS
from featurestore import Store
from qc.report import ScanRecord, write_reports


def report(plan: Plan) -> None:
    layout = plan.layout
    store = Store(layout.store, include="all")
    ran = [stream for stream in STREAMS if STREAMS[stream].features[0] in store.features]
    write_reports(
        store,
        layout.reports,
        folders={scan_id: layout.measures(scan_id) for scan_id in store.scans.index},
        records={scan_id: _scan_record(plan, scan_id) for scan_id in plan.scans},
        config=plan.config.qc,
        methods=[METHODS[stream] for stream in ran],
        citations=[citation for stream in ran for citation in CITATIONS[stream]],
        models=[experiment.name for experiment in plan.config.experiments],
        simulated=plan.simulated,
    )


def _scan_record(plan: Plan, scan_id: str) -> ScanRecord:
    scan = plan.scans[scan_id]
    records = read_records(plan.layout, scan)
    return ScanRecord(
        notes=[note for record in records.values() for note in record.result.notes],
        provenance={"input": scan.path.name},
        logs={stream: plan.layout.log(stream, scan_id) for stream in records},
    )
