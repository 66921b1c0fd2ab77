"""NIfTI and GIFTI files, compressed by ISA-L. nibabel uses zlib, which is several times slower."""

import re
from copy import copy
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from pybase64 import b64encode

from featurestore.files import atomic

_LEVEL = 1  # of 0 to 3: the files are about as large as nibabel's


def gzipped(content: bytes) -> bytes:
    return igzip.compress(content, _LEVEL, mtime=0)


def nifti_gz_bytes(image: nib.Nifti1Image, dtype: Any = None) -> bytes:
    """The content of a .nii.gz file. An integer `dtype` scales the values to fit it."""
    return gzipped(image.to_bytes(dtype=dtype))


def save_nifti(image: nib.Nifti1Image, path: Path, dtype: Any = None) -> None:
    """Write a .nii.gz or .nii file atomically."""
    with atomic(path) as partial:
        partial.write_bytes(
            nifti_gz_bytes(image, dtype) if path.suffix == ".gz" else image.to_bytes(dtype=dtype)
        )


def load_nifti(path: Path) -> nib.Nifti1Image:
    """A .nii.gz or .nii file, read into memory."""
    content = path.read_bytes()
    return nib.Nifti1Image.from_bytes(igzip.decompress(content) if path.suffix == ".gz" else content)


def gifti_bytes(image: nib.GiftiImage) -> bytes:
    """The content of a .gii file: nibabel writes its XML, with arrays that are empty, and we fill them in."""
    outline, packed = copy(image), []
    outline.darrays = [copy(array) for array in image.darrays]
    for array in outline.darrays:
        values = np.asarray(array.data, str(nib.nifti1.data_type_codes.label[array.datatype]))
        packed.append(b64encode(isal_zlib.compress(values.tobytes(), _LEVEL)))
        array.data = values[:0]
        array.encoding = nib.gifti.util.gifti_encoding_codes.code["B64GZ"]
        array.ind_ord = nib.gifti.util.array_index_order_codes.code["C"]
    return re.sub(rb"(?<=<Data>)[^<]*", lambda _: packed.pop(0), outline.to_bytes())


def save_gifti(image: nib.GiftiImage, path: Path) -> None:
    """Write a .gii file atomically."""
    with atomic(path) as partial:
        partial.write_bytes(gifti_bytes(image))
