"""A simulated BIDS data set from three sites, with the true volumes in its participants table."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from brainprep.simulate.head import Person, Scanner, simulate_head
from featurestore.errors import UsageError
from featurestore.files import write_text
from featurestore.image_files import save_nifti
from featurestore.progress import Progress

SITES = {  # only the first is fine enough for surfaces
    "simulated-A": Scanner(voxel_mm=1.2, bias=0.1, noise=0.02),
    "simulated-B": Scanner(voxel_mm=1.8, bias=0.3, noise=0.015),
    "simulated-C": Scanner(voxel_mm=2.0, bias=0.2, noise=0.025),
}
RESHAPING_MM = 2.6  # with less, QC finds the folds so alike that it takes the people for one


def write_cohort(folder: Path, *, people: int, seed: int = 0, progress: Progress = iter) -> None:
    """Ages run evenly from 20 to 80. The description comes last, so its presence means that all is there."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not an empty folder.", "Name a new one.")
    rng = np.random.default_rng(seed)
    rows = []
    for index, age in enumerate(progress(list(np.linspace(20, 80, people).round(1)))):
        name, site, female = f"sub-sim{index + 1:03}", list(SITES)[index % len(SITES)], index % 2
        person = Person(
            age=age,
            size=rng.normal(0.90 if female else 0.93, 0.015),
            reshaping_mm=RESHAPING_MM,
            seed=int(rng.integers(2**31)),
        )
        head = simulate_head(person, replace(SITES[site], seed=int(rng.integers(2**31))))
        save_nifti(head.image, folder / name / "anat" / f"{name}_T1w.nii.gz")
        truth = {f"true_{key}": round(ml, 2) for key, ml in (head.volumes_ml | head.nuclei_ml).items()}
        rows.append(
            {"participant_id": name, "age": age, "sex": "female" if female else "male", "site": site} | truth
        )
    write_text(folder / "participants.tsv", pd.DataFrame(rows).to_csv(sep="\t", index=False))
    description = {"Name": "Simulated by brainprep", "BIDSVersion": "1.10.0", "Simulated": True}
    write_text(folder / "dataset_description.json", json.dumps(description, indent=1) + "\n")
