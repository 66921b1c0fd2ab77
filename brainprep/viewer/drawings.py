"""Edits as the viewer draws and saves them. An edit that a drawing replaces is kept in `edits/.earlier/`."""

import shutil
from datetime import datetime
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from filelock import FileLock

from brainprep.cohort.edit_files import find_edits
from brainprep.cohort.edit_images import read_edit
from brainprep.cohort.images import ScanImage, read_scan
from brainprep.core.edits import BRAIN_MASK, EDIT_KINDS, EDITS_FOLDER, edit_path
from brainprep.steps.records import stored_records
from brainprep.steps.results import former_ids
from brainprep.viewer.display import on_grid
from brainprep.viewer.output import ReviewedOutput
from brainprep.viewer.volumes import ScanView
from featurestore.errors import BrainprepError, UsageError
from featurestore.files import atomic, sha256
from featurestore.grids import Grid
from qc.images import ArrayImage

EARLIER = ".earlier"  # A run reads no hidden folder.
NO_FILE = "none"
_UNCHANGED = 255


class EditChangedError(BrainprepError):
    """Someone else has saved this edit since the drawing began."""

    def __init__(self, version: str) -> None:
        super().__init__(
            "This edit was changed elsewhere since you began.",
            f"Save again to replace it; it is kept in {EDITS_FOLDER}/{EARLIER}/.",
        )
        self.version = version


class ScanEdits:
    """A drawing is laid out as `Display.labels_file` is."""

    def __init__(self, output: ReviewedOutput, scan_id: str) -> None:
        self._output, self._scan, self._input = output, output.scan(scan_id), output.input_of(scan_id)
        plan = output.plan if self._input else None
        stages = {stream: plan.stage(stream) for stream in plan.config.streams} if plan else {}
        self.kinds = []  # those that every stream which they touch can follow
        for kind, about in EDIT_KINDS.items():
            touched = [stages[stream] for stream in about.streams if stream in stages]
            if touched and all(kind in stage.edits for stage in touched):
                self.kinds.append(kind)

    def description(self) -> dict[str, Any]:
        """For each kind that can be drawn: its title, its values, and the state of its file, if any."""
        records = stored_records(self._output.layout, self._scan).values()
        used = {item for record in records if record.status == "ok" for item in record.inputs.items()}
        files = self._files()
        return {
            kind: {
                "title": EDIT_KINDS[kind].title,
                "values": EDIT_KINDS[kind].values,
                "state": ""
                if kind not in files
                else "applied"
                if (kind, sha256(files[kind])) in used
                else "saved",
            }
            for kind in self.kinds
        }

    def drawing(self, kind: str, view: ScanView) -> tuple[bytes, str]:
        """Where drawing starts, and the version of the edit's file."""
        scan, file = self._read_scan(kind), self._files().get(kind)
        start = ArrayImage(self._start(kind, file, scan, view), scan.affine)
        return view.display.labels_file(start), _version(file)

    def save(self, kind: str, view: ScanView, drawing: bytes, version: str) -> str:
        """Returns the new version. What the view's grid does not reach stays as it was."""
        scan, grid = self._read_scan(kind), view.display.grid
        drawn = np.frombuffer(drawing, np.uint8)
        if drawn.size != np.prod(grid.shape) or drawn.max() > max(EDIT_KINDS[kind].values):
            raise UsageError("The drawing does not fit this scan.", "A run may have redone it meanwhile.")
        drawn = drawn.reshape(grid.shape, order="F")
        target = self._output.inside(edit_path(self._output.layout.root, self._scan.scan_id, kind))
        target.parent.mkdir(exist_ok=True)
        with FileLock(target.parent / ".lock"):
            earlier = self._files().get(kind)
            if _version(earlier) != version:
                raise EditChangedError(_version(earlier))
            start = ArrayImage(self._start(kind, earlier, scan, view), scan.affine)
            changes = np.where(drawn == on_grid(start, grid), _UNCHANGED, drawn).astype(np.uint8)
            changes = on_grid(ArrayImage(changes, grid.affine), start.grid, outside=_UNCHANGED)
            with atomic(target) as partial:
                _write(np.where(changes == _UNCHANGED, start.data, changes), scan.affine, partial)
                _require_valid(partial, target, kind, scan)
                if earlier:
                    self._keep(earlier)
            if earlier and earlier.exists() and not earlier.samefile(target):
                earlier.unlink()  # It has another spelling, and two files of one kind would stop the run.
            return _version(target)

    def _read_scan(self, kind: str) -> ScanImage:
        if kind not in self.kinds or self._input is None:
            raise UsageError(f"This scan cannot take the edit '{kind}'.")
        return read_scan(self._input)

    def _files(self) -> dict[str, Path]:
        layout = self._output.layout
        found = find_edits(layout.root, self._output.cohort.scans, former_ids(layout))
        return {
            kind: self._output.inside(path)
            for kind, path in found.by_scan.get(self._scan.scan_id, {}).items()
        }

    def _start(self, kind: str, file: Path | None, scan: ScanImage, view: ScanView) -> np.ndarray:
        if file:
            return read_edit(file, kind, scan)
        if kind == BRAIN_MASK and "mask" in view.readers:
            return on_grid(view.readers["mask"](), Grid(scan.data.shape, scan.affine))
        return np.zeros(scan.data.shape, np.uint8)

    def _keep(self, file: Path) -> None:
        folder = self._output.layout.root / EDITS_FOLDER / EARLIER / f"{datetime.now():%Y%m%d-%H%M%S-%f}"
        with atomic(self._output.inside(folder / file.name)) as partial:
            shutil.copy2(file, partial)


def _version(file: Path | None) -> str:
    return sha256(file) if file else NO_FILE


def _write(labels: np.ndarray, affine: np.ndarray, path: Path) -> None:
    image = nib.Nifti1Image(labels, affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.to_filename(path)


def _require_valid(file: Path, target: Path, kind: str, scan: ScanImage) -> None:
    """What a run would refuse is not saved."""
    try:
        read_edit(file, kind, scan)
    except BrainprepError as error:
        raise UsageError(error.message.replace(file.name, target.name), error.hint) from None
