"""Volumes and surfaces as outcomes: their mask, smoothing, neighbours, region names and files."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from joblib import cpu_count
from nibabel.affines import apply_affine, voxel_sizes
from nibabel.filebasedimages import ImageFileError
from nibabel.gifti import GiftiDataArray, GiftiImage, GiftiMetaData
from scipy import ndimage, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from brainprep.analysis.settings import Stats
from brainprep.analysis.stats.enhancement import Neighbours
from brainprep.analysis.stats.permutation import Block
from brainprep.templates.cache import template_folder
from brainprep.templates.resources import resources_of
from featurestore import FEATURES, Store
from featurestore.cortex import HEMISPHERES
from featurestore.errors import UsageError
from featurestore.names import check_choice
from featurestore.progress import Progress
from featurestore.resources import nifti
from featurestore.schema import LONG

SIGMAS_IN_FWHM = np.sqrt(8 * np.log(2))
GM_THRESHOLD = 0.2  # of the template's grey matter: below it, variance is too small for a valid t
HEMISPHERE_MM2 = 82_000.0  # an adult's white surface, which sets the length of a template's edges
_NOT_GREY = ("WM", "CSF", "LatVen", "thVen", "Vessel")  # how those regions' names end
_NEAREST_MM = 5.0
_SCANS_AT_ONCE = 32
_LEAST_SCANS_A_THREAD = 8  # on a surface, where each pass over the mesh serves them all
_BLOCK_VALUES = 2**23


class Space(ABC):
    """A feature's maps as vectors: the places inside `mask`, in C order."""

    mask: np.ndarray
    mask_text: str
    fwhm: float
    neighbours: Neighbours
    unit: str
    place: str  # what one element is called
    regions: np.ndarray  # for each place, its region's name or ""

    def __init__(self, store: Store, feature: str) -> None:
        self.store, self.feature = store, store.feature(feature)

    @abstractmethod
    def smoothed(self, scans: list[np.ndarray]) -> np.ndarray:
        """(scans, places), from the scans' arrays."""

    @abstractmethod
    def save(self, values: np.ndarray, stem: Path, background: float) -> None: ...

    @abstractmethod
    def location(self, places: np.ndarray) -> dict[str, Any]:
        """Columns that say where these places are."""

    def unmasked(self, values: np.ndarray, background: float) -> np.ndarray:
        full = np.full(self.mask.shape, background, np.float32)
        full[self.mask] = np.where(np.isnan(values), background, values)
        return full

    def blocks(self, maps: Iterator[np.ndarray], scratch: Path, progress: Progress) -> list[Block]:
        """Smooth `maps`, one for each scan of the store, into files that each hold some places of all."""
        count, size = len(self.store), int(self.mask.sum())
        width = int(np.clip(_BLOCK_VALUES // count, 256, 8192))
        files = {scratch / f"{start}.f32": slice(start, start + width) for start in range(0, size, width)}
        for first in progress(range(0, count, _SCANS_AT_ONCE)):
            values = self.smoothed(list(islice(maps, _SCANS_AT_ONCE)))
            if not (is_whole := np.isfinite(values).all(axis=1)).all():
                scan_id = self.store.scans.index[first + int(is_whole.argmin())]
                raise UsageError(
                    f"{scan_id} has missing values inside the mask.", "Leave it out with --query."
                )
            for path, columns in files.items():
                with path.open("ab") as file:
                    np.ascontiguousarray(values[:, columns]).tofile(file)
        return [
            Block(np.arange(count), columns, partial(_read, path, count)) for path, columns in files.items()
        ]

    def resource(self, feature: str, role: str) -> Any:
        """The store's own, or else that of the templates if they have been fetched, or else None."""
        if feature in self.store.features and role in self.store.resources(feature):
            return self.store.resource(feature, role)
        feature = feature.removesuffix(LONG)
        return resources_of(feature).get(role) if feature in FEATURES and template_folder().exists() else None

    def _region_names(self, table: str, labels: np.ndarray | None) -> np.ndarray:
        """From the atlas of a table feature."""
        if labels is None or labels.shape != self.mask.shape:
            return np.full(int(self.mask.sum()), "", object)
        names = np.array(["", *self._regions_of(table)], object)
        return np.asarray(names[labels[self.mask].astype(np.intp)])

    def _regions_of(self, table: str) -> tuple[str, ...]:
        is_own = table in self.store.features and "atlas" in self.store.resources(table)
        return (self.store.feature(table) if is_own else FEATURES[table]).regions


def _read(path: Path, rows: int) -> np.ndarray:
    return np.fromfile(path, np.float32).reshape(rows, -1)


class VolumeSpace(Space):
    place = "voxel"

    def __init__(self, store: Store, settings: Stats) -> None:
        super().__init__(store, settings.features[0])
        self.grid, self.unit = self.feature.grid, self.feature.units[0]
        self.fwhm = 8.0 if settings.fwhm is None else settings.fwhm
        self.mask, self.mask_text = self._mask(settings.mask)
        if not self.mask.any():
            raise UsageError("The mask is empty on the feature's grid.", "Is it in MNI space?")
        self.neighbours = Neighbours.of_voxels(self.mask)
        atlas = self.resource("vbm_roi", "atlas")
        self.regions = self._region_names("vbm_roi", None if atlas is None else self._grey_regions(atlas))
        (self._box,) = ndimage.find_objects(self.mask.astype(np.uint8))
        sigmas = self.fwhm / SIGMAS_IN_FWHM / voxel_sizes(self.grid.affine)
        self._filters = [
            ndimage.gaussian_filter(np.eye(size, dtype=np.float32), (sigma, 0))[inside]
            for size, sigma, inside in zip(self.mask.shape, sigmas, self._box, strict=True)
        ]

    def smoothed(self, scans: list[np.ndarray]) -> np.ndarray:
        """A Gaussian filter as three matrix products, which give only the mask's box."""
        along_x, along_y, along_z = self._filters
        inside = np.flatnonzero(self.mask[self._box])
        volumes = (np.tensordot(along_x, scan[0], 1) for scan in scans)
        return np.stack([(along_y @ volume @ along_z.T).take(inside) for volume in volumes])

    def save(self, values: np.ndarray, stem: Path, background: float) -> None:
        nifti(self.unmasked(values, background), self.grid).to_filename(f"{stem}.nii.gz")

    def location(self, places: np.ndarray) -> dict[str, Any]:
        return dict(zip("xyz", apply_affine(self.grid.affine, np.argwhere(self.mask)[places]).T, strict=True))

    def _grey_regions(self, atlas: Any) -> np.ndarray:
        """A grey matter voxel that the atlas calls white matter or fluid takes the nearest grey region."""
        labels = self.on_grid(atlas)
        if self.feature.channels != ("GM",):
            return labels
        names = self._regions_of("vbm_roi")
        is_grey = np.isin(labels, [n for n, name in enumerate(names, 1) if not name.endswith(_NOT_GREY)])
        distances, nearest = ndimage.distance_transform_edt(
            ~is_grey, voxel_sizes(self.grid.affine), True, True
        )
        return np.where(distances <= _NEAREST_MM, labels[tuple(nearest)], labels)

    def _mask(self, path: Path | None) -> tuple[np.ndarray, str]:
        name = self.feature.name
        if path:
            try:
                image = nib.squeeze_image(nib.load(path))
            except (OSError, ImageFileError) as error:
                raise UsageError(f"The mask {path} cannot be read: {error}") from None
            if image.ndim != 3 or not (
                image.header.get("sform_code", 1) or image.header.get("qform_code", 1)
            ):
                raise UsageError(f"{path} is not a 3D image whose header says which side is left.")
            return self.on_grid(image) > 0, f"the mask {path.name}"
        if self.feature.channels != ("GM",):
            return self.store.mask(name), "the feature's mask"
        if "template" in self.store.resources(name):
            template = self.on_grid(self.store.resource(name, "template"))
            return template > GM_THRESHOLD, f"voxels where the template's grey matter exceeds {GM_THRESHOLD}"
        mean = sum((scan[0] for scan in self.store.array(name)), np.zeros(self.grid.shape)) / len(self.store)
        return mean > GM_THRESHOLD, f"voxels where the scans' mean grey matter exceeds {GM_THRESHOLD}"

    def on_grid(self, image: Any) -> np.ndarray:
        to_image = np.linalg.inv(image.affine) @ self.grid.affine
        return np.asarray(
            ndimage.affine_transform(
                image.get_fdata(), to_image, 0, self.grid.shape, order=0, mode="grid-constant"
            )
        )


class SurfaceSpace(Space):
    """One measure on both hemispheres, left first."""

    place = "vertex"

    def __init__(self, store: Store, settings: Stats) -> None:
        super().__init__(store, settings.features[0])
        name, channels = self.feature.name, self.feature.channels
        measures = [channels[i][3:] for i in self.feature.measure_channels if channels[i].startswith("lh.")]
        check_choice("measure", settings.measure, measures)
        if settings.mask:
            raise UsageError("--mask is for volumes.")
        self._channels = [channels.index(f"{side}.{settings.measure}") for side in HEMISPHERES]
        self.unit = self.feature.units[self._channels[0]]
        self.fwhm = 15.0 if settings.fwhm is None else settings.fwhm
        self.mesh = self.resource(name, "mesh_left")
        if self.mesh is None:
            raise UsageError(f"The store has no mesh for '{name}'.", "Run `brainprep templates` once.")
        cortex = store.mask(name, self.resource(name, "mask"))
        self.mask, self.mask_text = np.stack([cortex, cortex]), "the cortex, without the medial wall"
        faces = self.mesh.agg_data("triangle")
        edges = np.stack([faces.ravel(), np.roll(faces, 1, axis=1).ravel()])
        self.neighbours = Neighbours.of_edges(np.hstack([edges, edges + len(cortex)]), self.mask.ravel(), 1.0)
        self.regions = self._region_names("desikan_roi", self.resource("desikan_roi", "atlas"))
        near = (self.neighbours.graph + sparse.eye_array(int(self.mask.sum()))).astype(np.float32)
        step = (sparse.diags_array(1 / near.sum(axis=1)) @ near).tocsr()
        # With neighbours close in memory, a step takes 0.6 of the time. Each row keeps the order of its sum.
        self._order = reverse_cuthill_mckee(step, symmetric_mode=True)
        self._places, rows = np.argsort(self._order).astype(step.indices.dtype), step[self._order]
        self._step = sparse.csr_array((rows.data, self._places[rows.indices], rows.indptr), rows.shape)
        # Averaging a vertex with its six neighbours adds 3/7 of an edge's square to each axis's variance.
        edge_mm2 = HEMISPHERE_MM2 / len(cortex) * 2 / np.sqrt(3)
        self._steps = round((self.fwhm / SIGMAS_IN_FWHM) ** 2 / (3 / 7 * edge_mm2))

    def smoothed(self, scans: list[np.ndarray]) -> np.ndarray:
        size = max(ceil(len(scans) / cpu_count()), _LEAST_SCANS_A_THREAD)
        parts = [scans[first : first + size] for first in range(0, len(scans), size)]
        with ThreadPoolExecutor(len(parts)) as pool:
            return np.concatenate(list(pool.map(self._smoothed_together, parts)))

    def _smoothed_together(self, scans: list[np.ndarray]) -> np.ndarray:
        values = np.stack([scan[self._channels][self.mask] for scan in scans], axis=1)[self._order]
        for _ in range(self._steps):
            values = self._step @ values
        return values[self._places].T

    def save(self, values: np.ndarray, stem: Path, background: float) -> None:
        for side, half in zip(("Left", "Right"), self.unmasked(values, background), strict=True):
            meta = GiftiMetaData(AnatomicalStructurePrimary=f"Cortex{side}")
            GiftiImage(meta=meta, darrays=[GiftiDataArray(half)]).to_filename(
                f"{stem}_hemi-{side[0]}.func.gii"
            )

    def location(self, places: np.ndarray) -> dict[str, Any]:
        sides, vertices = np.argwhere(self.mask)[places].T
        return {"hemisphere": np.array(HEMISPHERES)[sides], "vertex": vertices}
