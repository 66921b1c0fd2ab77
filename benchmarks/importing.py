"""Importing many runs, and every command on the stores that result: `python -m benchmarks.importing`.

Each simulated cohort repeats the real files of one FreeSurfer 7.4.1 subject and one CAT12.9 run under many
names, as links, so they are read from the page cache. Commands run as users call them, start-up included.
It needs 2 GB of scratch space.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import nibabel as nib
import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import Cost, Scorecard, cost_of, real_data
from featurestore import FEATURES, Store, Writer

TOOLS = ("freesurfer", "cat12")
STEM = "IXI170-Guys-0843-T1"
LINEAR = 1.25  # ten times the runs may take at most this much longer for each


def brainprep(*words: object) -> Cost:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return cost_of([sys.executable, "-m", "brainprep", *words], **quiet)


def name(number: int) -> str:
    return f"sub-{number:05}"


def write_runs(folder: Path, numbers: range, subject: str = "stats-v7.4.1") -> None:
    for subfolder in ("cat12/report", "cat12/label", *(f"freesurfer/{name(n)}" for n in numbers)):
        (folder / subfolder).mkdir(parents=True, exist_ok=True)
    parts = list((real_data() / "freesurfer" / subject).iterdir())
    run = real_data() / "cat12" / STEM
    for n in numbers:
        for part in parts:
            (folder / "freesurfer" / name(n) / part.name).symlink_to(part)
        for prefix in ("report/cat", "label/catROI"):
            (folder / f"cat12/{prefix}_{name(n)}_T1w.xml").symlink_to(run / f"{prefix}_{STEM}.xml")


def imports(folder: Path, count: int) -> dict[str, Cost]:
    write_runs(folder, range(count))
    rows = (f"{name(n)}\t{20 + n % 60}\t{'FM'[n % 2]}\tsite{n % 7}\n" for n in range(count))
    (folder / "people.tsv").write_text("participant_id\tage\tsex\tsite\n" + "".join(rows))
    out, table = folder / "out", ("--participants", folder / "people.tsv")
    costs = {
        "import FreeSurfer": brainprep("import", folder / "freesurfer", out, *table),
        "import CAT12 into the same": brainprep("import", folder / "cat12", out),
    }
    write_runs(folder, range(count, count + 1))
    return costs | {"import again, with one more subject": brainprep("import", folder / "freesurfer", out)}


def commands(folder: Path) -> dict[str, Cost]:
    out = folder / "out"
    regions = Store(out).table("desikan_roi").rename_axis("participant_id").reset_index()
    pyarrow.csv.write_csv(pa.Table.from_pandas(regions), folder / "regions.csv")
    return {
        "verify": brainprep("verify", out),
        "export": brainprep("export", out, folder / "export"),
        "import that export": brainprep("import", folder / "export", folder / "back"),
        "import a table of 476 regions": brainprep("import", folder / "regions.csv", folder / "table"),
        "merge two": brainprep(
            "merge", out, folder / "back", "--prefix", "A", "--prefix", "B", "--into", folder / "both"
        ),
        "remove one scan": brainprep("remove", folder / "back", name(0)),
    }


def add_maps(out: Path) -> None:
    """One simulated map, which every scan links to."""
    path = out.parent / "map.npy"
    np.save(path, np.ones(FEATURES["vbm"].shape, np.float32))
    with Writer(out / "store") as writer:
        writer.define("vbm", {"engine": "simulated"})
        for scan_id in writer.scans.index:
            writer.link("vbm", scan_id, path, sha256=None, input_sha256=None)


def functions(out: Path) -> dict[str, float]:
    """Seconds for each public call. `benchmarks.store` compares the reading of arrays with peers."""
    add_maps(out)
    store = Store(out)
    calls: dict[str, Callable[[], object]] = {
        "Store": lambda: Store(out),
        "Store(features=)": lambda: Store(out, features=["vbm_roi", "desikan_roi"]),
        "repr": lambda: repr(store),
        "select": lambda: store.select("age > 40 and sex == 'female'"),
        "qc, decisions": lambda: (store.qc, store.decisions),
        "provenance": lambda: store.provenance("desikan_roi"),
        "table": lambda: store.table("destrieux_roi"),
        "matrix": lambda: store.matrix("destrieux_roi"),
        "array, and one scan of it": lambda: store.array("vbm")[0],
        "image": lambda: store.image("vbm", name(1)),
        "a pass over dataset": lambda: list(Store(out, features="vbm_roi").dataset("vbm_roi", "age")),
    }
    seconds = {}
    for title, call in calls.items():
        start = time.perf_counter()
        call()
        seconds[title] = time.perf_counter() - start
    return seconds


def with_images(card: Scorecard, folder: Path, count: int = 10) -> None:
    """What images add to each run. CAT12's real warped label map, cut to grey matter, stands in for mwp1."""
    write_runs(folder, range(count), "aomic-0001")
    mri = real_data() / "cat12" / STEM / "mri"
    labels = nib.Nifti1Image.from_filename(mri / f"wp0{STEM}.nii.gz")
    grey = np.clip(1 - abs(labels.get_fdata(dtype=np.float32) - 2), 0, 1)
    nib.Nifti1Image(grey, labels.affine).to_filename(folder / "grey.nii")
    without = {
        tool: brainprep("import", folder / tool, folder / f"bare-{tool}", "--no-pictures") for tool in TOOLS
    }
    (folder / "cat12/mri").mkdir()
    for n in range(count):
        (folder / f"cat12/mri/mwp1{name(n)}_T1w.nii").symlink_to(folder / "grey.nii")
        (folder / f"cat12/mri/wm{name(n)}_T1w.nii.gz").symlink_to(mri / f"wm{STEM}.nii.gz")
    for tool, bare in without.items():
        seconds = (
            brainprep("import", folder / tool, folder / f"out-{tool}", "--cores", 1).seconds - bare.seconds
        )
        card.note(f"{tool}: images, s a run on one core", seconds / count)


def linearity(card: Scorecard, seconds_at: dict[int, dict[str, float]]) -> None:
    """The smallest cohort's time is taken off, or start-up would hide a growth that is faster than linear."""
    least, *_, small, large = sorted(seconds_at)
    for title, start in seconds_at[least].items():
        before, after = ((seconds_at[count][title] - start) / (count - least) for count in (small, large))
        card.target(f"{title}: time a run, {large} over {small}", after / before, "<=", LINEAR)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="*", default=[10, 1000, 10_000])
    parser.add_argument("--no-images", action="store_true")
    options, card = parser.parse_args(), Scorecard()
    seconds_at: dict[int, dict[str, float]] = {}
    for count in options.runs:
        with tempfile.TemporaryDirectory() as scratch:
            costs = imports(Path(scratch), count)
            for title, cost in (costs | commands(Path(scratch))).items():
                card.note(f"{count} runs: {title}, s (peak {cost.peak_gb:.2f} GB)", cost.seconds)
            for title, seconds in functions(Path(scratch, "out")).items():
                card.note(f"{count} scans: {title}, ms", 1000 * seconds)
            seconds_at[count] = {title: cost.seconds for title, cost in costs.items()}
    if len(options.runs) >= 3:
        linearity(card, seconds_at)
    if not options.no_images:
        with tempfile.TemporaryDirectory() as scratch:
            with_images(card, Path(scratch))
    card.finish()


if __name__ == "__main__":
    main()
