"""Run brainprep and its peers on prepared scans. Work is kept, so a second look at accuracy costs seconds."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.harness import Cost, cost_of, real_data
from brainprep.core.layout import Layout
from brainprep.core.scan import Scan
from brainprep.templates.cache import template_array
from brainprep.templates.prepare import prepare_templates
from featurestore import Store
from featurestore.grids import QUASIRAW_GRID, VBM_GRID

ROOT = Path(__file__).parents[1]
WORK = Path(os.environ.get("BRAINPREP_BENCHMARKS", ROOT / "build/benchmarks"))
PEER_PYTHON = Path(os.environ.get("BRAINPREP_PEER_PYTHON", ROOT / ".venv-peer/bin/python"))
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")


def real_scan(name: str) -> Path:
    """`aomic`, `bert`, a MICCAI number, an IXI id, or the start of a name in another set."""
    patterns = {"aomic": "freesurfer/aomic-0001/mri/orig.mgz", "bert": "freesurfer/bert-v6/mri/norm.mgz"}
    pattern = f"ixi-2mm/sub-{name}/anat/*.nii.gz" if name.startswith("IXI") else f"*/{name}*_T1w.nii.gz"
    pattern = f"aseg-heads/{name}_T1.mgz" if name.startswith("omega") else pattern
    (path,) = real_data().glob(patterns.get(name, pattern))
    return path


def as_nifti(path: Path) -> nib.Nifti1Image:
    image = nib.load(path)
    return nib.Nifti1Image(np.asarray(image.dataobj).squeeze(), image.affine)


def input_folder(folder: Path, images: Mapping[str, nib.Nifti1Image]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, image in images.items():
        image.to_filename(folder / f"sub-{name}_T1w.nii.gz")
    return folder


def run_command(input: Path, output: Path, streams: str, *, train: bool = False) -> list[object]:
    settings = output.parent / f"{output.name}.yaml"
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text("" if train else "experiments: []\n")
    return [
        sys.executable,
        "-m",
        "brainprep",
        "run",
        input,
        output,
        "--streams",
        streams,
        "--config",
        settings,
        "--change-recipe",
    ]


def run(input: Path, output: Path, streams: str, *, train: bool = False) -> Store:
    """Failed scans are rows of the store, for the benchmark to count."""
    done = subprocess.run(
        [str(word) for word in run_command(input, output, streams, train=train)], stdout=sys.stderr
    )
    if done.returncode != 3:
        done.check_returncode()
    return Store(output, include="all")


def two_heads() -> Path:
    """An OUTPUT with all streams of two real heads, which several benchmarks share.

    `sub-aomic` is left-handed, and `sub-stroke` oblique.
    """
    folder = WORK / "two-heads"
    images = {"aomic": as_nifti(real_scan("aomic")), "stroke": as_nifti(real_scan("large-stroke"))}
    run(input_folder(folder / "input", images), folder / "output", "quasiraw,vbm,surface")
    return folder / "output"


def derivative(output: Path, name: str, role: str) -> Path:
    return Layout(output).derivative(Scan(f"sub-{name}", f"sub-{name}", None, Path()), role)


def run_peer(
    script: str, jobs: Sequence[Sequence[object]], *, processes: int, threads: int, limit: int = 3600
) -> Cost:
    """Whole processes, side by side, of `limit` seconds at most. They get our faster memory setting."""
    env = os.environ | dict.fromkeys(_THREAD_SETTINGS, str(threads)) | {"THP_MEM_ALLOC_ENABLE": "1"}
    command = [
        "timeout",
        "--foreground",
        limit,
        PEER_PYTHON,
        "-W",
        "ignore",
        ROOT / "benchmarks/peers" / script,
    ]
    start = time.perf_counter()
    with ThreadPoolExecutor(processes) as pool:
        costs = list(pool.map(lambda arguments: cost_of([*command, *arguments], env=env), jobs))
    return Cost(time.perf_counter() - start, max((cost.peak_gb for cost in costs), default=0))


def peer_templates() -> Path:
    """Our templates as files, so that both sides register to the same brain."""
    from nibabel.processing import resample_from_to

    prepare_templates()
    folder = WORK / "templates"
    folder.mkdir(parents=True, exist_ok=True)
    t1, atlas = (nib.Nifti1Image(template_array(name), QUASIRAW_GRID.affine) for name in ("t1", "atlas"))
    for name, image in (("t1", t1), ("atlas", atlas), ("t1_vbm", resample_from_to(t1, VBM_GRID, order=1))):
        image.to_filename(folder / f"{name}.nii")
    return folder
