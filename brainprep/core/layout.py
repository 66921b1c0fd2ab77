"""Every path under OUTPUT."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from brainprep.core.scan import Scan

PRIVATE = ".brainprep"
SPACE = "MNI152NLin2009cAsym"  # of the native engine's templates

# The native engine's derivatives, by role. Those with no `space` are in the scan's own world coordinates.
DERIVATIVES = {
    "mask": "desc-brain_mask.nii.gz",
    "lesion": "desc-lesion_mask.nii.gz",
    "corrected": "desc-preproc_T1w.nii.gz",
    "quasiraw": f"space-{SPACE}_desc-quasiraw_T1w.nii.gz",
    "tissues": "desc-tissue_dseg.nii.gz",
    "atlas": "seg-neuromorphometrics_dseg.nii.gz",
    "structures": "seg-structures_dseg.nii.gz",
    "scale": "desc-tissuescale_T1w.nii.gz",
    "warp": f"from-{SPACE}_to-T1w_mode-points_xfm.nii.gz",
    "vbm": f"space-{SPACE}_label-GM_desc-modulated_probseg.nii.gz",
    "lesion_vbm": f"space-{SPACE}_label-L_probseg.nii.gz",
    **{f"{kind}_{side}": f"hemi-{side}_{kind}.surf.gii" for kind in ("white", "pial") for side in "LR"},
    **{f"maps_{side}": f"hemi-{side}_morph.shape.gii" for side in "LR"},
    "xhemi": "space-fsaverage_desc-xhemi_morph.npy",
}
# Those of the longitudinal streams that do not depend on the engine.
LONG_SURFACES = {
    f"{kind}_long_{side}": f"hemi-{side}_desc-long_{ending}.gii"
    for kind, ending in (("white", "white.surf"), ("pial", "pial.surf"), ("maps", "morph.shape"))
    for side in "LR"
}
CHANGE_SLICES = {"change_slices": "desc-long_slices.npy"}


def derivatives(*roles: str, **own: str) -> dict[str, str]:
    """A stage's `files`: standard roles, and the endings of its own."""
    return {role: DERIVATIVES[role] for role in roles} | own


@dataclass(frozen=True)
class Layout:
    root: Path
    imported: bool = False  # of other tools' runs: it has no derivatives to show, so its records are private

    @classmethod
    def at(cls, root: Path) -> "Layout":
        """The layout of an existing OUTPUT."""
        return cls(root, cls(root).imports.exists())

    @classmethod
    def of_store(cls, store: Path) -> "Layout":
        """The OUTPUT that holds a store. One under another name than `store` stands on its own."""
        store = store.expanduser().absolute()
        return cls.at(store.parent if store.name == "store" else store)

    @property
    def store(self) -> Path:
        return self.root / "store"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def ratings(self) -> Path:
        return self.root / "ratings.tsv"

    @cached_property
    def private(self) -> Path:
        return self.root / PRIVATE

    @property
    def plan(self) -> Path:
        return self.private / "plan.json"

    @property
    def participants(self) -> Path:
        return self.private / "participants.parquet"

    @property
    def labels(self) -> Path:
        return self.private / "labels.parquet"

    @cached_property
    def imports(self) -> Path:
        """It exists only where other tools' runs were imported."""
        return self.private / "import"

    @property
    def thresholds(self) -> Path:
        """Those of the last import, which still apply."""
        return self.imports / "qc.json"

    @property
    def renamed(self) -> Path:
        return self.private / "renamed.json"

    @property
    def withdrawn(self) -> Path:
        return self.private / "withdrawn.json"

    @property
    def correlations(self) -> Path:
        """QC's cache."""
        return self.private / "correlations"

    @property
    def markers(self) -> Path:
        return self.private / "markers"

    @property
    def submitted(self) -> Path:
        """Exists while a run may have jobs in Slurm."""
        return self.private / "submitted"

    def shared(self, stream: str, recipe: Mapping[str, Any]) -> Path:
        key = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()
        return self.private / "shared" / f"{stream}-{key[:16]}"

    def work(self, scan_id: str, stream: str) -> Path:
        return self.private / "work" / f"{scan_id}.{stream}"

    def model(self, name: str) -> Path:
        return self.root / "models" / name

    def stamp(self, step: str) -> Path:
        return self.private / "stamps" / step

    def measures(self, scan_id: str) -> Path:
        return self.private / f"measures/{scan_id}"

    def log(self, step: str, name: str) -> Path:
        return self.root / "logs" / step / f"{name}.log"

    def anat(self, scan: Scan) -> Path:
        if self.imported:
            return self.imports / "scans"
        session = [f"ses-{scan.session}"] if scan.session else []
        return self.root.joinpath(scan.participant_id, *session, "anat")

    def derivative(self, scan: Scan, role: str, files: Mapping[str, str] = DERIVATIVES) -> Path:
        return self.anat(scan) / f"{scan.scan_id}_{files[role]}"

    def record(self, scan: Scan, stream: str) -> Path:
        return self.anat(scan) / record_name(scan, stream)


def record_name(scan: Scan, stream: str) -> str:
    return f"{scan.scan_id}_desc-{stream}_status.json"
