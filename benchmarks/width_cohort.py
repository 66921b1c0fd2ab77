"""A simulated cohort of any size, as `brainprep run` leaves it just before it gathers the store.

Every scan links to the derivatives of one real head. Its records, tables and QC vectors are that head's with
noise. Only the first scan has a real input, and maps repeat, so a scan takes about 0.5 MB of disk.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.workflow_scale import placeholder_scans
from brainprep.config import parse_config
from brainprep.core.records import Record
from brainprep.core.scan import Scan
from brainprep.engines.registry import stage_of
from brainprep.steps.plan import Plan
from brainprep.steps.records import input_checksum, read_records
from brainprep.workflow.run import Run
from featurestore import Store, Writer
from qc.files import MEASURES, VECTORS, read_measures
from qc.vectors import pack

FIRST = "sub-00000"
SITES, MAPS = 10, 16


def repeat_head(model: Path, folder: Path, count: int) -> None:
    """Write `folder`/input and `folder`/output from the first scan of the finished OUTPUT `model`."""
    source, rng = Plan.load(model).moved_to(model.resolve()), np.random.default_rng(0)
    head = next(iter(source.scans.values()))
    _write_input(head.path, folder / "input", count, rng)
    run = Run(parse_config({"input": folder / "input", "output": folder / "output", "experiments": []}))
    run.start()
    records = {
        scan_id: _copy_scan(source, head, run.plan, scan, rng) for scan_id, scan in run.plan.scans.items()
    }
    _link_arrays(Store(model, include="all").select(ids=head.scan_id), run, records, rng)
    run.close()


def _write_input(head: Path, folder: Path, count: int, rng: np.random.Generator) -> None:
    placeholder_scans(folder, count)
    (folder / f"{FIRST}/anat/{FIRST}_T1w.nii").unlink()
    shutil.copyfile(head, folder / f"{FIRST}/anat/{FIRST}_T1w.{head.name.partition('.')[2]}")
    people = {
        "participant_id": [f"sub-{number:05}" for number in range(count)],
        "age": rng.uniform(20, 80, count).round(1),
        "sex": ["FM"[number % 2] for number in range(count)],
        "site": [f"site{n}" for n in rng.integers(min(SITES, 1 + count // 50), size=count)],
    }
    pd.DataFrame(people).to_csv(folder / "participants.tsv", sep="\t", index=False)


def _copy_scan(
    source: Plan, head: Scan, plan: Plan, scan: Scan, rng: np.random.Generator
) -> dict[str, Record]:
    """Returns its records, without their tables."""
    layout, records = plan.layout, read_records(source.layout, head)
    layout.anat(scan).mkdir(parents=True)
    for stream, record in records.items():
        files = stage_of(record.engine, stream).files
        for role in files:
            if (path := source.layout.derivative(head, role, files)).exists():
                layout.derivative(scan, role, files).symlink_to(path)
        result = record.result
        for name, values in result.tables.items():
            result.tables[name] = (np.array(values, float) * rng.normal(1, 0.05, len(values))).tolist()
        if "tiv" in result.columns:
            result.columns["tiv"] = float(result.columns["tiv"]) * rng.normal(1, 0.03)
        record.source = input_checksum(scan.path)
        record.write(layout.record(scan, stream), durable=False)
        result.tables.clear()
    own, model = layout.measures(scan.scan_id), source.layout.measures(head.scan_id)
    own.mkdir(parents=True)
    shutil.copyfile(model / MEASURES, own / MEASURES)
    with np.load(model / VECTORS) as stored:
        vectors = dict(stored)
    for name in (read_measures(model) or {})["vectors"]:
        noise = rng.normal(0, 0.5 * vectors[name].std(), len(vectors[name]))
        vectors[name] = pack(noise if name == "fingerprint" else vectors[name] + noise)
    np.savez(own / VECTORS, allow_pickle=False, **vectors)
    return records


def _link_arrays(
    head: Store, run: Run, records: dict[str, dict[str, Record]], rng: np.random.Generator
) -> None:
    """Gathering finds them in place. Maps get no checksum, by which they would be one person's."""
    with Writer(run.layout.store) as writer:
        writer.set_scans(run.cohort.table.assign(status="ok"))
        for name in ("quasiraw", "vbm", "xhemi"):
            feature, sha256 = head.feature(name), head.provenance(name)["sha256"].iloc[0]
            writer.define(feature, head.recipe(name))
            paths = [head.array(name).path(0)]
            if name != "quasiraw":
                paths, sha256 = [run.layout.root.parent / f"{name}-{n}.npy" for n in range(MAPS)], None
                values = head.array(name)[0]
                for path in paths:
                    np.save(path, values * rng.uniform(0.8, 1.2, values.shape).astype(np.float32))
            for number, (scan_id, found) in enumerate(records.items()):
                record = found[str(feature.stream)]
                writer.link(
                    name,
                    scan_id,
                    paths[number % len(paths)],
                    sha256=sha256,
                    input_sha256=record.source.sha256,
                    provenance=record.provenance(name),
                )
