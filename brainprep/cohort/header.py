"""Read and check a scan's header without reading its voxels.

nibabel parses the fields. `nibabel.load` is not used: it invents an orientation where a header has none,
and unpacks a whole .mgz file to reach its footer.
"""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from math import prod
from pathlib import Path

import numpy as np
from isal import igzip, isal_zlib
from nibabel.freesurfer import mghformat
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError

from brainprep.cohort import geometry
from brainprep.cohort.absent_files import POINTERS, require_content
from brainprep.cohort.names import IMAGE_EXTENSION
from featurestore.errors import ScanError

GZIP_MAGIC = b"\x1f\x8b"
COPY_AGAIN = "Copy or download it again."
_LARGEST_OFFSET = 2**32  # bytes. Beyond a file system's largest file, seeking fails as if the disk had


@dataclass(frozen=True)
class ScanHeader:
    shape: tuple[int, ...]
    voxel_size: tuple[float, ...]  # mm
    repairs: list[str]


@dataclass(frozen=True)
class FileHeader(ScanHeader):
    """The header of a NIfTI or MGH file, with what it takes to read the voxels."""

    affine: geometry.Affine
    dtype: np.dtype
    offset: int
    slope: float
    intercept: float

    @property
    def end(self) -> int:
        """Where the voxels end in the unpacked file."""
        return self.offset + prod(self.shape) * self.dtype.itemsize


def truncated() -> ScanError:
    return ScanError("The file is truncated: it ends before its last voxel.", COPY_AGAIN)


@contextmanager
def open_image(path: Path, *, whole: bool = False) -> Iterator[BufferedIOBase]:
    """The unpacked bytes of an image file. Damage found while reading them becomes a ScanError.

    ISA-L unpacks a `whole` file faster, but reads far more of it than a header needs.
    """
    unpacked = igzip.IGzipFile if whole else gzip.GzipFile
    try:
        require_content(path)
        with path.open("rb") as file:
            yield unpacked(fileobj=file) if file.peek(2)[:2] == GZIP_MAGIC else file
    except EOFError:
        raise truncated() from None
    except (gzip.BadGzipFile, zlib.error, isal_zlib.error) as error:  # type: ignore[misc]
        raise ScanError(f"The file is corrupt: {error}.", COPY_AGAIN) from None
    except PermissionError:
        raise ScanError("There is no permission to read the file.", "Ask its owner for access.") from None


def read_header(path: Path) -> ScanHeader:
    """The shape and voxel size of a scan. Raises ScanError for all that the header alone can show."""
    if IMAGE_EXTENSION.search(path.name):
        with open_image(path) as file:
            return parse_header(file)
    from brainprep.cohort.conversion import grid

    require_content(path)
    shape, sizes = grid(path)
    shape = geometry.volume_shape(shape, [])
    geometry.require_head_size(shape, sizes)
    return ScanHeader(shape, sizes, [])


def parse_header(file: BufferedIOBase, *, whole_head: bool = True) -> FileHeader:
    """Unless the image must hold a `whole_head`, any field of view will do."""
    block = file.read(Nifti2Header.sizeof_hdr)
    if not block:
        raise ScanError("The file is empty.", COPY_AGAIN)
    for start, command in POINTERS.items():
        if block.startswith(start):
            raise ScanError("The file is a pointer whose content is absent.", f"Fetch it with `{command}`.")
    try:
        with np.errstate(all="ignore"):
            header = _parse(block)
    except (HeaderDataError, KeyError, ValueError, OverflowError) as error:
        raise ScanError(f"The header is damaged ({error}).", geometry.CONVERT_AGAIN) from None
    if header.dtype.kind not in "iuf":
        raise ScanError("The voxels are colours or complex numbers.", "Give the magnitude image.")
    if whole_head:
        geometry.require_head_size(header.shape, header.voxel_size)
    return header


def _parse(block: bytes) -> FileHeader:
    if block[344:348] == b"n+1\0":
        return _nifti(Nifti1Header(block[: Nifti1Header.sizeof_hdr], check=False))
    if block[4:8] == b"n+2\0" and len(block) == Nifti2Header.sizeof_hdr:
        return _nifti(Nifti2Header(block, check=False))
    if block[:4] == b"\0\0\0\1" and len(block) >= mghformat.DATA_OFFSET:
        return _mgh(block[: mghformat.header_dtype.itemsize])
    if Nifti1Header.sizeof_hdr not in (int.from_bytes(block[:4], "little"), int.from_bytes(block[:4], "big")):
        raise ScanError("The file is not a NIfTI or MGH image.", COPY_AGAIN)
    raise truncated() if len(block) < Nifti1Header.sizeof_hdr else geometry.no_orientation()  # Analyze


def _nifti(header: Nifti1Header) -> FileHeader:
    repairs: list[str] = []
    shape = geometry.volume_shape(header.get_data_shape(), repairs)
    affine = geometry.nifti_affine(header, shape, repairs)
    slope, intercept = header.get_slope_inter()
    offset = max(header.get_data_offset(), header.single_vox_offset)
    if offset > _LARGEST_OFFSET:
        raise HeaderDataError(f"its voxels start at byte {offset:,}")
    sizes, dtype = geometry.voxel_size(affine), header.get_data_dtype()
    return FileHeader(shape, sizes, repairs, affine, dtype, offset, slope or 1.0, intercept or 0.0)


def _mgh(block: bytes) -> FileHeader:
    header = mghformat.MGHHeader(block, check=False)
    shape = geometry.volume_shape(tuple(map(int, header.get_data_shape())), [])
    affine = header.get_affine().astype(np.float64)
    if np.frombuffer(block, mghformat.header_dtype)["goodRASFlag"][0] <= 0 or not geometry.is_usable(affine):
        raise geometry.no_orientation()
    if geometry.is_default(affine):
        raise geometry.no_geometry()
    sizes, dtype = geometry.voxel_size(affine), header.get_data_dtype()
    return FileHeader(shape, sizes, [], affine, dtype, mghformat.DATA_OFFSET, 1.0, 0.0)
