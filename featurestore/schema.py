"""What a feature is, and the standard ones. A store keeps its own copy of each definition."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from featurestore import cortex
from featurestore.errors import UsageError
from featurestore.grids import QUASIRAW_GRID, VBM_GRID, Grid
from featurestore.neuromorphometrics import REGIONS, WHOLE_REGIONS
from featurestore.structures import STRUCTURES

# "ml/ml" is a modulated map: tissue in the head per volume of template. "volume" is in an unknown unit.
VOLUME_UNITS = ("ml", "mm^3", "ml/ml", "volume")
LABEL_UNIT = "label"
LONG = "_long"  # ends the name of a longitudinal stream, of its features, and of their TIV
COHORT_TABLES = ("scans", "qc", "decisions")


@dataclass(frozen=True, repr=False)
class Feature:
    """The shape and meaning of one scan's values.

    Parameters
    ----------
    name
        Lower-case letters, digits and "_".
    kind
        "volume", "surface", "array" or "table".
    dtype
        The type of its values.
    shape
        It starts with the channel axis.
    channels
        Their names.
    units
        One for each column of a table, or for each channel of any other kind; "" is unknown.
    stream
        The stream whose QC applies.
    columns
        Of a table. They run through the regions once for each measure.
    regions
        The names of the values 1, 2, ... of a table's atlas.
    affine
        Of a volume: voxel indices to RAS mm.

    Examples
    --------
    >>> feature = store.feature("desikan_roi")
    >>> feature.shape, feature.regions[0]
    ((7, 68), 'lh-bankssts')
    """

    name: str
    kind: Literal["volume", "surface", "array", "table"]
    shape: tuple[int, ...]
    channels: tuple[str, ...]
    units: tuple[str, ...]
    stream: str | None = None
    columns: tuple[str, ...] = ()
    regions: tuple[str, ...] = ()
    affine: tuple[tuple[float, ...], ...] = ()
    dtype: str = "float32"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", self.name) or self.name in COHORT_TABLES:
            raise UsageError(
                f"'{self.name}' cannot name a feature.",
                f"Use lower-case letters, digits and '_', and none of {', '.join(COHORT_TABLES)}.",
            )
        if len({*self.columns, "scan_id"}) <= len(self.columns):
            raise UsageError(f"The columns of '{self.name}' must differ from each other and from 'scan_id'.")
        if len(self.units) != len(self.columns or self.channels):
            raise UsageError(f"'{self.name}' needs one unit for each column or channel.")

    def __repr__(self) -> str:
        return f"Feature({self.name!r}, {self.kind}, shape={self.shape})"

    @classmethod
    def table(
        cls, name: str, columns: Sequence[str], units: Sequence[str] | None = None, *, dtype: str = "float64"
    ) -> Self:
        """A table of named numbers, such as regions or an embedding.

        Parameters
        ----------
        name
            Lower-case letters, digits and "_".
        columns
            Their names.
        units
            One for each column. Those in "ml" or "mm^3" are adjusted for TIV on reading.
        dtype
            The type in which values are stored.

        Examples
        --------
        >>> Feature.table("lesions", ["left", "right"], ["ml", "ml"]).volume_columns
        ('left', 'right')
        """
        units = [""] * len(columns) if units is None else units
        return cls(name, "table", (1, len(columns)), (name,), (*units,), columns=(*columns,), dtype=dtype)

    @classmethod
    def array(cls, name: str, shape: Sequence[int]) -> Self:
        """A block of numbers with no geometry. `shape` starts with the channel axis."""
        return cls(name, "array", (*shape,), tuple(str(i) for i in range(shape[0])), ("",) * shape[0])

    @classmethod
    def volume(
        cls, name: str, grid: Grid, channel: str, unit: str = "", *, stream: str | None = None
    ) -> Self:
        """An image of one channel on `grid`."""
        affine = _frozen(grid.affine.tolist())
        return cls(name, "volume", (1, *grid.shape), (channel,), (unit,), stream, affine=affine)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(**{key: _frozen(fields[key]) for key in cls.__dataclass_fields__})

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Axes of length 1 may be absent or extra, and a table's row may be flat; nothing is transposed."""
        flat_row = self.kind == "table" and shape == (len(self.columns),)
        return flat_row or [n for n in shape if n != 1] == [n for n in self.shape if n != 1]

    @property
    def grid(self) -> Grid:
        if self.kind != "volume":
            raise UsageError(f"'{self.name}' is a {self.kind}, so it has no voxel grid.")
        return Grid(self.shape[1:], np.array(self.affine))

    @property
    def volume_columns(self) -> tuple[str, ...]:
        """The columns that TIV adjustment applies to."""
        return tuple(c for c, unit in zip(self.columns, self.units, strict=False) if unit in VOLUME_UNITS)

    @property
    def tiv_column(self) -> str:
        """The column of the scans table that its volumes are adjusted by."""
        return f"tiv{LONG}" if self.stream and self.stream.endswith(LONG) else "tiv"

    @property
    def label_channels(self) -> tuple[int, ...]:
        """Positions of the channels that hold labels, which are never interpolated or standardised."""
        return tuple(i for i, unit in enumerate(self.units) if unit == LABEL_UNIT)

    @property
    def measure_channels(self) -> tuple[int, ...]:
        """Positions of the other channels."""
        return tuple(i for i in range(self.shape[0]) if i not in self.label_channels)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _vbm_roi(regions: tuple[str, ...]) -> Feature:
    columns = tuple(f"{region}_{tissue}_Vol" for tissue in ("GM", "CSF") for region in regions)
    count = len(columns)
    return Feature("vbm_roi", "table", (1, count), ("GM",), ("ml",) * count, "vbm", columns, regions)


def _structures() -> Feature:
    columns = tuple(structure.name for structure in STRUCTURES)
    count = len(columns)
    return Feature("structures", "table", (1, count), ("volume",), ("ml",) * count, "vbm", columns)


def _cortical(name: str, parcels: tuple[str, ...]) -> Feature:
    regions = tuple(f"{side}-{parcel}" for side in cortex.HEMISPHERES for parcel in parcels)
    channels = tuple(cortex.CHANNEL_UNITS)
    columns = tuple(f"{region}_{channel}" for channel in channels for region in regions)
    units = tuple(unit for unit in cortex.CHANNEL_UNITS.values() for _ in regions)
    return Feature(name, "table", (len(channels), len(regions)), channels, units, "surface", columns, regions)


def _xhemi() -> Feature:
    channels = tuple(f"{side}.{measure}" for side in cortex.HEMISPHERES for measure in cortex.XHEMI_UNITS)
    units = (*cortex.XHEMI_UNITS.values(),) * 2
    return Feature("xhemi", "surface", (len(channels), cortex.XHEMI_VERTICES), channels, units, "surface")


FEATURES = {
    feature.name: feature
    for feature in (
        Feature.volume("quasiraw", QUASIRAW_GRID, "T1w", stream="quasiraw"),
        Feature.volume("vbm", VBM_GRID, "GM", "ml/ml", stream="vbm"),
        _vbm_roi(tuple(region.name for region in REGIONS)),
        _cortical("desikan_roi", cortex.DESIKAN),
        _cortical("destrieux_roi", cortex.DESTRIEUX),
        _xhemi(),
        _structures(),
    )
}
VBM_ROI_272 = _vbm_roi(tuple(WHOLE_REGIONS.values()))
DKT_ROI = _cortical("dkt_roi", cortex.DKT)  # only an import of FastSurfer gives it


def features_of(stream: str) -> tuple[Feature, ...]:
    """The standard features of a stream."""
    return tuple(feature for feature in FEATURES.values() if feature.stream == stream)


def longitudinal(feature: Feature, stream: str | None = None) -> Feature:
    """The same values, measured from the person's template by the longitudinal form of `stream`."""
    return replace(feature, name=feature.name + LONG, stream=f"{stream or feature.stream}{LONG}")
