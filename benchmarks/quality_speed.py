"""What QC costs: for one real 256-cubed head, and for simulated cohorts that scatter around it."""

import json
import os
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import nibabel as nib
import numpy as np
import pandas as pd
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from benchmarks.browsers import browser, installed_browsers
from benchmarks.harness import Scorecard, cost_of, real_data
from benchmarks.quality_cohort import simulated_store
from benchmarks.quality_scans import Case, is_done, run
from brainprep.cohort.names import scan_of
from brainprep.core.layout import Layout
from brainprep.core.scan import Scan
from brainprep.steps import measure
from qc.correlation import mean_fisher_z
from qc.files import MEASURES, VECTORS, read_measures
from qc.measure import CorticalMesh
from qc.report import write_reports
from qc.vectors import pack

CORRELATED_SCANS, REPORTED_SCANS, SITES, LOOPED_PAIRS = 5000, 10_000, 60, 5000
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

MEASURE_SCRIPT = """
import pathlib, pickle, sys, qc.measure
folder = pathlib.Path(sys.argv[1])
qc.measure.measure_scan(qc.measure.ScanImages(**pickle.loads((folder / "images").read_bytes())), folder)
"""
JUDGE_SCRIPT = """
import pathlib, sys, pandas, qc.cohort
root, ids = pathlib.Path(sys.argv[1]), [str(number) for number in range(int(sys.argv[2]))]
scans = pandas.DataFrame({"participant_id": ids, "status_quasiraw": "ok", "status_vbm": "ok"}, ids)
result = qc.cohort.assess_cohort(scans, folders={i: root / i for i in ids}, cache=root / "cache")
assert result.metrics[["quasiraw_corr", "vbm_corr"]].notna().all(axis=None)
"""


def speed(work: Path, card: Scorecard) -> None:
    layout, subject = Layout(work / "output"), real_data() / "freesurfer/aomic-0001"
    case = Case(scan_of({"sub": "aomic"}, subject / "mri/orig.mgz"), "AOMIC", "clean")
    if not is_done(layout, case, ["quasiraw", "vbm"]):
        run(layout, case, ["quasiraw", "vbm"])
    with TemporaryDirectory(dir=work) as scratch:
        folder = Path(scratch)
        measuring = one_scan(layout, case.scan, subject, folder, card)
        correlations(folder, folder / "cohort", card)
        pages(folder, measuring, card)


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def one_scan(layout: Layout, scan: Scan, subject: Path, folder: Path, card: Scorecard) -> float:
    """Time a process that is handed the images uncompressed. Returns its seconds with surfaces."""
    with mock.patch.object(measure, "measure_scan") as called:
        measure.measure(layout, scan)
    images = {
        name: nib.Nifti1Image(np.asarray(value.dataobj), value.affine) if hasattr(value, "dataobj") else value
        for name, value in vars(called.call_args.args[0]).items()
    }
    surfaces = {"surfaces": {side: _hemisphere(subject, side) for side in "LR"}}
    for title, extra in (("volumes", {}), ("volumes and surfaces", surfaces)):
        (folder / "images").write_bytes(pickle.dumps(images | extra, protocol=5))
        best = min(cost_of([sys.executable, "-c", MEASURE_SCRIPT, folder], env=ONE_THREAD) for _ in range(3))
        card.target(f"Measuring one scan's {title}, imports included, s", best.seconds, "<", 1.5)
    return best.seconds


def _hemisphere(subject: Path, side: str) -> CorticalMesh:
    (white, faces), (pial, _) = (
        nib.GiftiImage.load(subject / f"gifti/sub-0001_hemi-{side}_{name}.surf.gii").agg_data()
        for name in ("smoothwm", "pial")
    )
    return CorticalMesh(
        white, pial, faces, white, nib.freesurfer.read_morph_data(subject / f"surf/{side.lower()}h.thickness")
    )


def correlations(model: Path, root: Path, card: Scorecard) -> None:
    rng, measures, like = np.random.default_rng(0), read_measures(model) or {}, dict(np.load(model / VECTORS))
    quasiraw = []
    for number in range(CORRELATED_SCANS + 1):
        vectors = {
            name: pack(vector * (name != "fingerprint") + rng.standard_normal(len(vector), np.float32) * 15)
            for name, vector in like.items()
            if name in measures["vectors"]
        }
        (folder := root / str(number)).mkdir(parents=True)
        np.savez(folder / VECTORS, allow_pickle=False, **vectors)
        (folder / MEASURES).write_text(json.dumps(measures))
        quasiraw.append(vectors["quasiraw"])

    rows, keys = np.stack(quasiraw[:-1]), [str(number) for number in range(CORRELATED_SCANS)]
    ours = seconds(lambda: mean_fisher_z(rows, keys, np.ones(len(rows), bool)))
    pairs = rng.integers(len(rows), size=(LOOPED_PAIRS, 2))
    loop = seconds(lambda: [np.corrcoef(rows[i], rows[j]) for i, j in pairs])
    loop *= len(rows) * (len(rows) - 1) / 2 / LOOPED_PAIRS
    card.note(f"Mean Fisher z of {len(rows):,} quasi-raw vectors, s", ours)
    card.target("  times faster than numpy.corrcoef by pairs (scaled from a sample)", loop / ours, ">=", 10)
    first, second = (cost_of([sys.executable, "-c", JUDGE_SCRIPT, root, len(rows) + more]) for more in (0, 1))
    card.note("Judging them from their files, with VBM and the search for repeats, s", first.seconds)
    card.target("  peak memory, GB", first.peak_gb, "<", 4)
    card.note("  again with one more scan, s", second.seconds)


def pages(model: Path, measuring_seconds: float, card: Scorecard) -> None:
    like = pd.Series((read_measures(model) or {})["metrics"])
    store, reports = simulated_store(model / "store", REPORTED_SCANS, SITES, like), model / "reports"
    folders = dict.fromkeys(store.scans.query("not qc_pass").index, model)  # The gallery opens on these.
    first, again = (
        seconds(lambda: write_reports(store, reports, folders=folders, simulated=True)) for _ in range(2)
    )
    card.note(f"Writing the pages of {len(store):,} scans, s", first)
    card.note("  again with nothing changed, s", again)
    card.target(
        "One scan's page with its pictures and metrics, s", measuring_seconds + first / len(store), "<", 2
    )
    parts = [*reports.glob(f"scans/{next(iter(folders))}.*"), reports / "assets/report.css"]
    card.target("  kB", sum(part.stat().st_size for part in parts) / 1000, "<", 500)

    for name in installed_browsers():
        cohort_page(name, reports / "index.html", store.scans.index[-1], card)


def cohort_page(name: str, index: Path, scan_id: str, card: Scorecard) -> None:
    with browser(name, index.parent) as driver:

        def load_and_filter() -> None:
            driver.get(index.as_uri())
            driver.find_element(By.ID, "search").send_keys(scan_id)
            assert driver.find_element(By.CSS_SELECTOR, "#gallery a").text == scan_id

        card.target(f"The cohort page in {name}, opened and filtered, s", seconds(load_and_filter), "<", 2)
        driver.find_element(By.ID, "clear").click()
        order = Select(driver.find_element(By.ID, "order"))
        card.note("  sorting it by id, s", seconds(lambda: order.select_by_value("id")))
