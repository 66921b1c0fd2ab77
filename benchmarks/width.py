"""Every command and public function, on simulated cohorts with images of 10, 1,000 and 10,000 scans.

    python -m benchmarks.width [SCANS ...] [--model OUTPUT] [--only WORD ...] [--images-up-to SCANS]

`width_cohort` says how they are made; images come from the page cache. 10,000 scans need 10 GB of scratch
space. A command that reads every scan's images is left out above `--images-up-to`, and one that writes images
gets a few scans alone. `benchmarks.importing` times imports, and `benchmarks.one_scan` the engine.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from benchmarks.browsers import served
from benchmarks.harness import Scorecard, cost_of
from benchmarks.runs import two_heads
from benchmarks.width_cohort import FIRST, repeat_head
from featurestore import Store

RUN = "run input output --config run.yaml"
FEW = f"--participant-label {FIRST},sub-00001"  # an export takes 40 to 90 MB a scan
TABLES = "vbm_roi,structures,desikan_roi,destrieux_roi"
STATS = "stats output --formula 'age + sex + tiv' --test age"
LEARN = "output --config learn.yaml"


class Command(NamedTuple):
    title: str
    words: str
    reads_images: bool = False  # those of every scan
    before: Callable[[Path], object] = lambda _folder: None


def _rate(folder: Path) -> None:
    (folder / "rated.tsv").write_text("scan_id\tstream\trating\nsub-00002\tvbm\tpass\n")


def _edit(folder: Path) -> None:
    (edits := folder / "output/edits").mkdir()
    shutil.copy(folder / f"output/{FIRST}/anat/{FIRST}_desc-brain_mask.nii.gz", edits)


# In order: the first makes the store, and the last two change it.
COMMANDS = (
    Command("run: QC, tables and report", RUN),
    Command("run, with nothing to do", RUN),
    Command("status", "status output"),
    Command("ratings", "ratings output rated.tsv", before=_rate),
    Command("run, after that rating", RUN),
    Command("verify", "verify output", reads_images=True),
    Command("table, 1,824 columns", f"table output wide.csv --features {TABLES}"),
    Command("stats, Desikan", f"{STATS} --features desikan_roi --name regions"),
    Command("stats, VBM, 100 permutations", f"{STATS} --features vbm --permutations 100 --name maps", True),
    Command(
        "stats, xhemi, 100 permutations", f"{STATS} --features xhemi --permutations 100 --name mesh", True
    ),
    Command("norms, Desikan", "norms output --features desikan_roi"),
    Command("train, ridge on vbm_roi", f"train {LEARN} --name regions"),
    Command("predict with it", "predict output/models/regions output"),
    Command("train, ridge on VBM at 6 mm", f"train {LEARN} --name maps", reads_images=True),
    Command("compare the two", "compare output/models/regions output/models/maps", reads_images=True),
    Command("pretrain, small-cnn at 6 mm, 1 epoch", f"pretrain {LEARN} --name encoder", reads_images=True),
    Command("embed with it", "embed output/models/encoder output --feature embedded", reads_images=True),
    Command("atlas, Schaefer's 400 as a volume", "atlas output schaefer400", reads_images=True),
    Command("atlas, the same on the surface", "atlas output schaefer400_surface", reads_images=True),
    Command("export as ENIGMA", "export output enigma --format enigma"),
    Command("export as OpenBHB, tables", f"export output tables --features {TABLES}"),
    Command("export as OpenBHB, 2 scans", f"export output openbhb {FEW}"),
    Command("export as BIDS, 2 scans", f"export output bids --format bids {FEW}"),
    Command("export as FreeSurfer, 2 scans", f"export output freesurfer --format freesurfer {FEW}"),
    Command("merge into a new store", "merge output --into merged --prefix A"),
    Command("run, after an edit of one brain mask", RUN, before=_edit),
    Command("remove one person", "remove output sub-00003"),
)
LEARN_CONFIG = """\
experiments:
  - {name: regions, features: vbm_roi, min_people: 8}
  - {name: maps, features: vbm, inputs: {voxel_mm: 6}, min_people: 8, one_job: true}
  - name: encoder
    features: vbm
    model: small-cnn
    objective: y-aware
    inputs: {voxel_mm: 6}
    training: {epochs: 1}
    min_people: 8
"""


def time_command(card: Scorecard, folder: Path, count: int, command: Command) -> None:
    command.before(folder)
    words, before = [sys.executable, "-m", "brainprep", *shlex.split(command.words)], os.times()
    with (folder / "log").open("w+") as log:
        try:
            cost = cost_of(words, cwd=folder, stdout=log, stderr=log)
        except subprocess.CalledProcessError as error:
            log.seek(0)
            print(f"{count:,} scans, {command.title}: {log.read()[-300:].strip()}", flush=True)
            if error.returncode != 2 or count >= 100:  # a few scans may be too few for a model
                card.missed.append(command.title)
            return
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    card.note(f"{count:,} scans, {command.title} ({cpu:.1f} CPU s, {cost.peak_gb:.2f} GB), s", cost.seconds)


def time_functions(card: Scorecard, output: Path, count: int) -> None:
    """Those that no command calls. `benchmarks.importing` times the rest of `Store`."""
    from brainprep.exchange import load_surface_image, to_scan, to_template

    store, mask = Store(output), output / f"{FIRST}/anat/{FIRST}_desc-brain_mask.nii.gz"
    calls: dict[str, Callable[[], object]] = {
        "Store": lambda: Store(output),
        "Store.image": lambda: store.image("quasiraw", FIRST).get_fdata(),
        "to_template": lambda: to_template(output, FIRST, mask),
        "to_scan": lambda: to_scan(output, FIRST, store.image("vbm", FIRST)),
        "load_surface_image": lambda: load_surface_image(output, FIRST),
    }
    for title, call in calls.items():
        start = time.perf_counter()
        call()
        card.note(f"{count:,} scans, {title}, s", time.perf_counter() - start)


def time_viewer(card: Scorecard, output: Path, count: int) -> None:
    start = time.perf_counter()
    with served(output):
        card.note(f"{count:,} scans, view, until it gives its address, s", time.perf_counter() - start)


def apart(work: Callable[..., None], *arguments: object) -> None:
    """In another process, since a command's peak memory counts that of the process which starts it."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sizes", nargs="*", type=int, default=[10, 1000, 10_000])
    parser.add_argument("--model", type=Path, help="a finished OUTPUT with all streams")
    parser.add_argument("--only", nargs="+", default=[""], help="the commands whose titles hold these words")
    parser.add_argument("--images-up-to", type=int, default=1000)
    options, card = parser.parse_args(), Scorecard()
    model = options.model or two_heads()
    for count in options.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            apart(repeat_head, model, folder := Path(scratch), count)
            (folder / "run.yaml").write_text("experiments: []\n")
            (folder / "learn.yaml").write_text(LEARN_CONFIG)
            time_command(card, folder, count, COMMANDS[0])
            for title, timer in (("functions", time_functions), ("view", time_viewer)):
                if any(word in title for word in options.only):
                    apart(timer, card, folder / "output", count)
            for command in COMMANDS[1:]:
                is_chosen = any(word in command.title for word in options.only)
                if is_chosen and (count <= options.images_up_to or not command.reads_images):
                    time_command(card, folder, count, command)
    card.finish()


if __name__ == "__main__":
    main()
