"""Finding 10,000 scans beside pybids, and `brainprep check` on them.

    python -m benchmarks.cohort [--scans N] [--peer-python PYTHON]

The data set is simulated: real BIDS names, sidecars and tables, around small image files. `check` reads only
the two ends of a file, so its time does not depend on their size.
"""

import argparse
import gzip
import json
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np

from benchmarks.harness import Scorecard, cost_of

FIND = """
import sys, pathlib
from brainprep.cohort.find import find_scans
assert len(find_scans(pathlib.Path(sys.argv[1]))) == int(sys.argv[2])
"""
# pybids at its fastest: no validation, and no sidecar read.
PYBIDS = """
import sys
from bids import BIDSLayout, BIDSLayoutIndexer
indexer = BIDSLayoutIndexer(validate=False, index_metadata=False)
layout = BIDSLayout(sys.argv[1], validate=False, indexer=indexer)
assert len(layout.get(suffix="T1w", extension=".nii.gz", return_type="filename")) == int(sys.argv[2])
"""
LOAD = "import sys, pathlib, brainprep.cohort.load as load; load.load_cohort(pathlib.Path(sys.argv[1]))"


def write_dataset(root: Path, scans: int) -> None:
    """Two sessions a person, each with a scan, a sidecar and an age."""
    image = nib.Nifti1Image(np.zeros((40, 40, 40), np.uint8), np.diag([5.0, 5.0, 5.0, 1.0]))
    image.set_qform(image.affine, code=1)
    blank = image.to_bytes()
    rows = ["participant_id\tsex"]
    for number in range(scans):
        person, session = f"sub-{number // 2:06}", f"ses-{number % 2 + 1}"
        anat = root / person / session / "anat"
        anat.mkdir(parents=True)
        voxels = blank[:-4] + number.to_bytes(4)
        (anat / f"{person}_{session}_T1w.nii.gz").write_bytes(gzip.compress(voxels, compresslevel=1))
        sidecar = {"Manufacturer": "Simulated", "DeviceSerialNumber": number // 2 % 30, "RepetitionTime": 2.3}
        (anat / f"{person}_{session}_T1w.json").write_text(json.dumps(sidecar))
        if number % 2 == 0:
            age = 20 + number % 61
            ages = f"session_id\tage\nses-1\t{age}\nses-2\t{age + 2}\n"
            (root / person / f"{person}_sessions.tsv").write_text(ages)
            rows.append(f"{person}\t{'MF'[age % 2]}")
    (root / "participants.tsv").write_text("\n".join(rows))
    (root / "dataset_description.json").write_text(json.dumps({"Name": "Simulated", "BIDSVersion": "1.9.0"}))


def link_as_dated_tree(dataset: Path, root: Path) -> None:
    """The same scans with no BIDS label, so that person and visit are inferred and joined by date."""
    rows = ["id,scan_date,dob"]
    for number, scan in enumerate(sorted(dataset.rglob("*.nii.gz"))):
        person, day = f"P{number // 2:06}", date(2015, 1, 1) + timedelta(number % 1000)
        folder = root / f"site{number // 2 % 30}" / person / str(day) / "anat_1"
        folder.mkdir(parents=True)
        (folder / "mprage.nii.gz").hardlink_to(scan)
        rows.append(f"{person},{day},1960-01-15")
    (root / "participants.csv").write_text("\n".join(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=10_000)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has pybids")
    arguments = parser.parse_args()
    scans, card = arguments.scans, Scorecard()
    check = [sys.executable, "-m", "brainprep", "check"]
    with TemporaryDirectory() as scratch:
        root, tenth = Path(scratch, "all"), Path(scratch, "tenth")
        write_dataset(root, scans)
        write_dataset(tenth, scans // 10)
        ours = cost_of([sys.executable, "-c", FIND, root, scans])
        peer = cost_of([arguments.peer_python, "-c", PYBIDS, root, scans])
        loaded = cost_of([sys.executable, "-c", LOAD, root])
        checked = cost_of([*check, root], stdout=subprocess.DEVNULL)
        link_as_dated_tree(root, dated := Path(scratch, "dated"))
        inferred = cost_of([*check, dated], stdout=subprocess.DEVNULL)
        smaller = cost_of([*check, tenth], stdout=subprocess.DEVNULL)
    card.note(f"finding {scans:,} scans, brainprep (s)", ours.seconds)
    card.note(f"finding {scans:,} scans, pybids (s)", peer.seconds)
    card.target("finding scans, times as fast as pybids", peer.seconds / ours.seconds, ">=", 10)
    card.note("loading the cohort, with tables and sidecars (s)", loaded.seconds)
    card.target(f"check on {scans:,} scans (s)", checked.seconds, "<", 30)
    card.target(f"check on {scans:,} scans in dated folders (s)", inferred.seconds, "<", 30)
    card.note(f"check on {scans:,} scans, peak memory (GB)", checked.peak_gb)
    card.note(f"check on {scans // 10:,} scans (s)", smaller.seconds)
    card.finish()


if __name__ == "__main__":
    main()
