"""The feature store's speed and memory, on simulated values: `python -m benchmarks.store`.

It needs 6 GB of scratch space. Up to 500 volumes differ; a larger store lists each several times through
hard links. All readers share those files, so "cached" figures flatter them alike; for "from disk", each
file is dropped from the page cache before it is read.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn import datasets, image

from benchmarks.harness import Scorecard
from featurestore import FEATURES, Store, Writer
from featurestore.grids import VBM_GRID
from featurestore.resources import nifti

RECIPE = {"engine": "simulated"}
TABLES = ("vbm_roi", "desikan_roi", "destrieux_roi")
NIFTI_FILES = 5  # unzipping costs the same for every scan, so nibabel reads a sample
BLOCK = 50  # readers take turns after this many scans, so that drift hits all alike
FLAT = 1.25  # "does not grow": at most this much more for ten times the scans

OPEN_AND_READ = """
import sys, time
from featurestore import Store
start = time.perf_counter()
Store(sys.argv[1]).table(sys.argv[2])
print(time.perf_counter() - start)
"""
PEAK_OF_A_PASS = """
import re, sys
from featurestore import Store
for scan in Store(sys.argv[1]).array("vbm"):
    scan.max()
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000)
"""


def printed_by(script: str, *arguments: object) -> float:
    return float(subprocess.check_output([sys.executable, "-c", script, *map(str, arguments)]))


def cohort(count: int) -> pd.DataFrame:
    """One scan in twenty fails QC, so that reading has to pick rows."""
    random = np.random.default_rng(0)
    columns = {
        "age": random.uniform(20, 80, count),
        "sex": random.choice(["female", "male"], count),
        "site": random.choice(list("ABCDEFGH"), count),
        "tiv": random.normal(1500, 120, count),
        "qc_pass": np.arange(count) % 20 > 0,
    }
    return pd.DataFrame(columns, [f"sub-{n:06}" for n in range(count)])


def tables(card: Scorecard, count: int) -> None:
    scans, random = cohort(count), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        with Writer(folder) as writer:
            writer.set_scans(scans)
            for name in TABLES:
                writer.define(name, RECIPE)
                for n, scan_id in enumerate(scans.index):
                    writer.put(name, scan_id, random.random(FEATURES[name].shape), input_sha256=f"{n:064}")
        for name in TABLES:
            seconds = statistics.median(printed_by(OPEN_AND_READ, folder, name) for _ in range(3))
            card.target(f"{count} scans: open and read {name}, s", seconds, "<", 0.3)


def grey_matter() -> Callable[[], np.ndarray]:
    """Simulated maps: the template's grey matter times noise, and exactly zero outside, which zips well."""
    grid = nifti(np.zeros(VBM_GRID.shape, np.uint8), VBM_GRID)
    prior = image.resample_to_img(datasets.load_mni152_gm_template(), grid, "linear").get_fdata(dtype="f4")
    prior, random = np.ascontiguousarray(prior * (prior > 0.01)), np.random.default_rng(0)
    return lambda: prior * (0.5 + random.random(prior.shape, np.float32))


def write_volumes(folder: Path, count: int, volume: Callable[[], np.ndarray], like: Path | None) -> None:
    scans = cohort(count).assign(qc_pass=True)
    sources = list(like.glob("arrays/vbm/*.npy")) if like else []
    with Writer(folder) as writer:
        writer.set_scans(scans)
        writer.define("vbm", RECIPE)
        for n, scan_id in enumerate(scans.index):
            if sources:
                writer.link(
                    "vbm", scan_id, sources[n % len(sources)], sha256=f"{n:064}", input_sha256=f"{n:064}"
                )
            else:
                writer.put("vbm", scan_id, volume(), input_sha256=f"{n:064}")
    for link in folder.glob("arrays/vbm/*.npy") if sources else ():
        source = link.resolve()
        link.unlink()
        link.hardlink_to(source)


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def shuffled_pass(card: Scorecard, folder: Path, zipped: list[Path], *, cached: bool) -> None:
    """Each reader must produce every voxel: it takes the maximum of what it read.

    The targets apply to indexing for cached files, and to `stream`, which reads ahead, for those on disk.
    """
    array = Store(folder).array("vbm")
    paths = [Path(str(array.path(row))) for row in range(len(array))]
    readers: dict[str, Callable[[list[int]], Iterable[Any]]] = {
        "array[i]": lambda rows: (array[row] for row in rows),
        "array.stream": array.stream,
        "numpy.load": lambda rows: (np.load(paths[row]) for row in rows),
        "nibabel": lambda rows: (np.asarray(nib.Nifti1Image.from_filename(path).dataobj) for path in zipped),
    }
    random = np.random.default_rng(0)
    orders = {name: random.permutation(len(array)).tolist() for name in readers}
    seconds: dict[str, list[float]] = {name: [] for name in readers}
    for start in range(0, len(array), BLOCK):
        for name in random.permutation(list(readers)):
            rows = orders[name][start : start + BLOCK]
            for path in [] if cached else [*zipped, *(paths[row] for row in rows)]:
                evict(path)
            began = time.perf_counter()
            maxima = [scan.max() for scan in readers[name](rows)]
            seconds[name].append((time.perf_counter() - began) / len(maxima))
    ms = {name: 1000 * statistics.mean(times) for name, times in seconds.items()}
    title = f"{len(array)} scans, {'cached' if cached else 'from disk'}"
    for name, value in ms.items():
        card.note(f"{title}: {name}, ms a scan", value)
    ours = "array[i]" if cached else "array.stream"
    for peer, target in (("nibabel", 10), ("numpy.load", 1)):
        card.target(f"{title}: {ours}, times faster than {peer}", ms[peer] / ms[ours], ">=", target)


def seconds_to_add(folder: Path, scan_id: str, values: np.ndarray) -> tuple[float, float]:
    """The time to put one volume, and that of the whole update, which also rewrites the tables."""
    began = time.perf_counter()
    with Writer(folder) as writer:
        before_put = time.perf_counter()
        writer.put("vbm", scan_id, values, input_sha256="0" * 64)
        put = time.perf_counter() - before_put
        writer.set_scans(pd.DataFrame({"age": [50.0]}, [scan_id]), complete=False)
    return put, time.perf_counter() - began


def growth(card: Scorecard, folders: dict[int, Path], volume: Callable[[], np.ndarray]) -> None:
    peaks = [printed_by(PEAK_OF_A_PASS, folder) for folder in folders.values()]
    rounds = [[seconds_to_add(f, f"sub-new{n}", volume()) for f in folders.values()] for n in range(15)]
    put_ms, update_ms = 1000 * np.median(rounds, axis=0).T
    measures = {
        "peak memory of a pass, MB": peaks,
        "putting a volume, ms": put_ms,
        "whole update, ms": update_ms,
    }
    for measure, values in measures.items():
        for count, value in zip(folders, values, strict=True):
            card.note(f"{count} scans: {measure}", value)
    for measure in ("peak memory of a pass, MB", "putting a volume, ms"):
        small, large = measures[measure]
        card.target(f"{measure.split(',')[0]}: large store over small", large / small, "<=", FLAT)


def volumes(card: Scorecard, count: int) -> None:
    volume = grey_matter()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {size: Path(scratch, str(size)) for size in (count, 10 * count)}
        write_volumes(folders[count], count, volume, None)
        write_volumes(folders[10 * count], 10 * count, volume, folders[count])
        zipped = [Path(scratch, f"{n}.nii.gz") for n in range(NIFTI_FILES)]
        for path in zipped:
            nifti(volume(), VBM_GRID).to_filename(path)
        os.sync()
        for folder in folders.values():
            shuffled_pass(card, folder, zipped, cached=True)
        shuffled_pass(card, folders[count], zipped, cached=False)
        growth(card, folders, volume)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=500, help="the smallest cohort")
    parser.add_argument("--only", choices=["tables", "volumes"])
    options, card = parser.parse_args(), Scorecard()
    if options.only != "volumes":
        for factor in (1, 10, 100):
            tables(card, options.scans * factor)
    if options.only != "tables":
        volumes(card, options.scans)
    card.finish()


if __name__ == "__main__":
    main()
