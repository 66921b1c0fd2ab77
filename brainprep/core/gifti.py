"""Surfaces and their maps as GIFTI files."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from isal import isal_zlib
from nibabel.gifti import GiftiCoordSystem, GiftiDataArray, GiftiImage, GiftiMetaData
from pybase64 import b64decode

from featurestore.image_files import save_gifti

STRUCTURES = {"L": "CortexLeft", "R": "CortexRight"}
_KINDS = {  # GIFTI's AnatomicalStructureSecondary and GeometricType
    "white": ("GrayWhite", "Anatomical"),
    "pial": ("Pial", "Anatomical"),
    "midthickness": ("MidThickness", "Anatomical"),
    "inflated": ("GrayWhite", "Inflated"),
    "sphere": ("GrayWhite", "Spherical"),
}
_SCANNER = 1
_LAYOUT = (b"GZipBase64Binary", b"RowMajorOrder", b"LittleEndian")
_TYPES = {b"FLOAT32": "<f4", b"INT32": "<i4"}


def save_surface(path: Path, vertices: np.ndarray, faces: np.ndarray, side: str, kind: str) -> None:
    meta = {
        "AnatomicalStructurePrimary": STRUCTURES[side],
        "AnatomicalStructureSecondary": _KINDS[kind][0],
        "GeometricType": _KINDS[kind][1],
    }
    points = GiftiDataArray(
        vertices, "pointset", "float32", coordsys=GiftiCoordSystem(_SCANNER, _SCANNER), meta=meta
    )
    save_gifti(GiftiImage(darrays=[points, GiftiDataArray(faces, "triangle", "int32")]), path)


def save_maps(path: Path, maps: Mapping[str, np.ndarray], side: str) -> None:
    """One named array a map. Coordinates, `(n, 3)`, become three maps ending in `_x`, `_y` and `_z`."""
    flat = {name: values for name, values in maps.items() if values.ndim == 1}
    flat |= {
        f"{name}_{axis}": values[:, i]
        for name, values in maps.items()
        if values.ndim == 2
        for i, axis in enumerate("xyz")
    }
    arrays = [
        GiftiDataArray(np.float32(values), "shape", "float32", meta={"Name": name})
        for name, values in flat.items()
    ]
    save_gifti(
        GiftiImage(darrays=arrays, meta=GiftiMetaData(AnatomicalStructurePrimary=STRUCTURES[side])), path
    )


def load_surface(path: Path) -> tuple[np.ndarray, np.ndarray]:
    arrays = read_arrays(path, ("POINTSET", "TRIANGLE"))
    return arrays["POINTSET"].reshape(-1, 3).copy(), arrays["TRIANGLE"].reshape(-1, 3).copy()


def load_maps(path: Path) -> dict[str, np.ndarray]:
    maps = {name: values.copy() for name, values in read_arrays(path).items()}
    for name in [name.removesuffix("_x") for name in maps if name.endswith("_x")]:
        maps[name] = np.stack([maps.pop(f"{name}_{axis}") for axis in "xyz"], 1)
    return maps


def read_arrays(path: Path, wanted: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """Flat, read-only arrays of a file that this module wrote, by name or a mesh's by intent. All by default.

    nibabel decodes every array, through an XML parser and Python's own base64 and zlib, which are too slow.
    """
    content, end = path.read_bytes(), 0
    found: dict[str, np.ndarray] = {}
    if not content[-100:].rstrip().endswith(b"</GIFTI>"):
        raise ValueError(f"{path.name} is damaged (it ends early)")
    while (start := content.find(b"<Data>", end)) >= 0:
        start += len(b"<Data>")
        header, end = content[end:start], content.index(b"<", start)
        name = _name(header)
        if wanted is None or name in wanted:
            if not all(word in header for word in _LAYOUT):
                raise ValueError(f"{path.name} has been saved by another program")
            (kind,) = re.findall(rb"NIFTI_TYPE_(\w+)", header)
            packed = b64decode(memoryview(content)[start:end], validate=True)
            try:
                found[name] = np.frombuffer(
                    isal_zlib.decompress(packed, bufsize=4 * len(packed)), _TYPES[kind]
                )
            except isal_zlib.error as error:  # type: ignore[misc]
                raise ValueError(f"{path.name} is damaged ({error})") from None
    if missing := [name for name in wanted or () if name not in found]:
        raise ValueError(f"{path.name} has no {missing[0]}")
    return found


def _name(header: bytes) -> str:
    found = re.search(rb"NIFTI_INTENT_(POINTSET|TRIANGLE)|<Name>Name</Name><Value>([^<]+)", header)
    return (found[1] or found[2]).decode() if found else ""
