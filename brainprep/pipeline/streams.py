"""The streams: their order, their features, and what a scan costs in each."""

from collections.abc import Iterable
from math import prod
from typing import NamedTuple

from featurestore.errors import UsageError, suggest


class Stream(NamedTuple):
    """Each stream continues from the one before it. Costs are the native engine's, for a 1 mm head."""

    features: tuple[str, ...]
    roles: tuple[str, ...]  # its files, from `layout.DERIVATIVES`
    core_seconds: float
    megabytes: float  # derivatives and store together
    files: int
    memory_mb: int
    coarsest_mm: float  # a scan with a longer voxel edge skips the stream


STREAMS = {
    "quasiraw": Stream(("quasiraw",), ("mask", "corrected", "quasiraw"), 8, 44, 9, 2000, float("inf")),
    "vbm": Stream(
        ("vbm", "vbm_roi"), ("tissues", "atlas", "scale", "warp", "vbm"), 9, 16, 7, 2000, float("inf")
    ),
    "surface": Stream(
        ("xhemi", "desikan_roi", "destrieux_roi"),
        ("white_L", "white_R", "pial_L", "pial_R", "maps_L", "maps_R", "xhemi"),
        28,
        40,
        9,
        1500,
        1.5,
    ),
}
BYTES_PER_VOXEL = 40  # the copies of a scan that a job holds at its peak


def stream_named(name: str) -> str:
    """A stream's own name, from the one that a user typed."""
    plain = name.strip().lower().replace("-", "")
    if plain not in STREAMS:
        raise UsageError(f"'{plain}' is not a stream.", suggest(plain, STREAMS))
    return plain


def with_needed(names: Iterable[str]) -> tuple[str, ...]:
    """The named streams and those that the native engine continues them from, in running order."""
    order = list(STREAMS)
    return tuple(order[: 1 + max(order.index(stream_named(name)) for name in list(names) or [""])])


def before(stream: str) -> tuple[str, ...]:
    return with_needed([stream])[:-1]


def too_coarse(stream: str, voxel_size_mm: Iterable[float], limit: float | None = None) -> str | None:
    """Why a scan with these voxels skips the stream, if it does. The limit is by default the native one."""
    longest, limit = round(float(max(voxel_size_mm)), 2), limit or STREAMS[stream].coarsest_mm
    if longest <= limit:
        return None
    return (
        f"Voxels of {longest:g} mm are too coarse for the {stream} stream, which needs {limit:g} mm or finer."
    )


def memory_mb(stream: str, shape: Iterable[int]) -> int:
    """What to reserve for a scan of this shape."""
    return STREAMS[stream].memory_mb + prod(map(int, shape)) * BYTES_PER_VOXEL // 1_000_000
