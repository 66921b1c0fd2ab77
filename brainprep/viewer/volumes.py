"""One scan's volumes and surfaces, as the browser asks for them."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from brainprep.cohort.images import read_scan
from brainprep.core import gifti
from brainprep.engines.imported.images import read_images
from brainprep.viewer.display import WHITE, Display
from brainprep.viewer.layers import SURFACES, label_layers
from brainprep.viewer.output import ReviewedOutput
from featurestore.errors import UsageError
from qc.images import ArrayImage, load

CORRECTED, INPUT = "corrected", "input"
BACKGROUNDS = {CORRECTED: "As processed", INPUT: "Input, whole head"}
CACHED_SCANS = 3  # the last, this one and the next
MESHES = [f"{kind}_{side}" for kind in SURFACES for side in "LR"]
_MAKING_VIEW = threading.Lock()  # or requests that come together would each read the scan


class ScanView:
    """A scan on the grid of one background. `readers` has a function for each role that it has."""

    def __init__(self, readers: dict[str, Callable[[], Any]], background: str) -> None:
        self.readers = readers
        self.backgrounds = [name for name in BACKGROUNDS if name in readers]
        if not self.backgrounds:
            raise UsageError(
                "This scan has no volume to show: it has no result, and its input is not available."
            )
        self.background = background if background in self.backgrounds else self.backgrounds[0]
        brain = next((readers[role]() for role in ("mask", "tissues") if role in readers), None)
        self.display = Display(readers[self.background](), brain, crop=self.background == CORRECTED)

    def description(self) -> dict[str, Any]:
        display = self.display
        return {
            "background": self.background,
            "backgrounds": {name: BACKGROUNDS[name] for name in self.backgrounds},
            "white": WHITE,
            "centre": display.centre.tolist(),
            "toWorld": display.to_world.tolist(),
            "layers": {
                role: layer._asdict() for role, layer in label_layers().items() if role in self.readers
            },
            "meshes": {name: SURFACES[name[:-2]] for name in MESHES if name in self.readers},
        }

    def file(self, name: str) -> bytes:
        """Of "image", of a layer or of a mesh."""
        if name == "image":
            return self.display.image_file()
        if name in self.readers and name in MESHES:
            return self.display.mesh_file(*self.readers[name]())
        if name in self.readers and name in label_layers():
            return self.display.labels_file(self.readers[name]())
        raise UsageError(f"This scan has no '{name}'.")


def view_of(output: ReviewedOutput, scan_id: str, background: str) -> ScanView:
    """A run that redoes the scan gives a new one."""
    files, imported = output.derivatives(scan_id), output.layout.imported
    if imported:
        files = output.freesurfer_files(scan_id)
    elif source := output.input_of(scan_id):
        files[INPUT] = source
    dated = tuple((role, path, path.stat().st_mtime_ns) for role, path in files.items())
    with _MAKING_VIEW:
        return _view(dated, background or CORRECTED, imported)


@lru_cache(maxsize=CACHED_SCANS)
def _view(dated: tuple[tuple[str, Path, int], ...], background: str, imported: bool) -> ScanView:
    files = {role: path for role, path, _ in dated}
    if imported:
        return ScanView(_imported_readers(files), background)
    return ScanView({role: partial(_read, role, path) for role, path in files.items()}, background)


def _imported_readers(files: dict[str, Path]) -> dict[str, Callable[[], Any]]:
    images = read_images(files)
    meshes = images.pop("surfaces", {})
    readers: dict[str, Callable[[], Any]] = {role: partial(load, image) for role, image in images.items()}
    for side, kind in product(meshes, SURFACES):
        readers[f"{kind}_{side}"] = partial(attrgetter(kind, "faces"), meshes[side])
    return readers


def _read(role: str, path: Path) -> Any:
    if role == INPUT:
        scan = read_scan(path)
        return ArrayImage(scan.data, scan.affine)
    if role in MESHES:
        return gifti.load_surface(path)
    image = nib.Nifti1Image.from_filename(path)
    return ArrayImage(image.get_fdata(dtype=np.float32), image.affine) if role == CORRECTED else load(image)
