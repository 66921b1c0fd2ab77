"""An atlas as the command line or the config names it."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from brainprep.core.region_names import table_beside
from brainprep.templates.atlases import SURFACE_ATLASES, VOLUME_ATLASES
from featurestore.errors import UsageError, suggest
from featurestore.tabular import bare

SUFFIX = "_roi"
_LONGEST_NAME = 60
_EXTENSION = re.compile(r"\.(nii(\.gz)?|mg[hz]|img|hdr|annot|(label\.)?gii(\.gz)?)$", re.IGNORECASE)
_HEMISPHERE = re.compile(r"(?<![a-z0-9])(hemi-[lr]|[lr]h|left|right|[lr])(?![a-z0-9])", re.IGNORECASE)
_OTHER_SIDE = {"l": "r", "r": "l", "lh": "rh", "rh": "lh", "left": "right", "right": "left"}
_BUILT_IN = {bare(name): name for name in (*VOLUME_ATLASES, *SURFACE_ATLASES)}


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


def _absolute(path: Path) -> Path:
    return path.expanduser().absolute()


def _name_or_path(path: Path) -> Path:
    """A cached atlas's own name, unless an extension or a folder shows a file."""
    is_word = len(path.parts) == 1 and bare(path.name) in _BUILT_IN
    return Path(_BUILT_IN[bare(path.name)]) if is_word else _absolute(path)


Source = Annotated[Path, AfterValidator(_name_or_path)]


class AtlasSettings(BaseModel):
    """In the config, a name or a path on its own stands for `atlas`."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    atlas: Annotated[tuple[Source, ...], BeforeValidator(_listed)] = Field(min_length=1, max_length=2)
    name: str | None = None
    labels: Annotated[Path, AfterValidator(_absolute)] | None = Field(
        None, description="A table of the regions' names."
    )
    space: str | None = None
    probabilistic: bool = Field(False, description="A 3D image is the probability of one region.")

    @model_validator(mode="before")
    @classmethod
    def _from_atlas_alone(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"atlas": given}

    @property
    def built_in(self) -> str | None:
        """Its name, if it is one of the cached atlases."""
        first, *others = self.atlas
        return None if others or first.is_absolute() else first.name

    def existing_files(self) -> list[Path]:
        for path in self.atlas:
            if not path.is_file():
                hint = "" if path.suffix else suggest(path.name, _BUILT_IN.values())
                raise UsageError(f"'{path}' is neither a file nor the name of an atlas.", hint)
        return list(self.atlas)

    @property
    def is_surface(self) -> bool:
        if self.built_in:
            return self.built_in in SURFACE_ATLASES
        return self.atlas[0].name.lower().endswith((".annot", ".gii", ".gii.gz"))

    @property
    def stream(self) -> str:
        return "surface" if self.is_surface else "vbm"

    @property
    def source(self) -> str:
        """The feature that it follows. For a surface, that only tells when a scan has been redone."""
        return "desikan_roi" if self.is_surface else "vbm"

    @property
    def table(self) -> Path | None:
        """`labels`, or else a table beside the image with its stem."""
        if self.labels or self.is_surface or self.built_in:
            return self.labels
        return table_beside(self.atlas[0], stem_of(self.atlas[0]))

    @property
    def partner(self) -> Path | None:
        """The other hemisphere's file, if only one is given and the other lies beside it."""
        path = self.atlas[0]
        for mark in hemisphere_marks(path.name) if self.is_surface and len(self.atlas) == 1 else ():
            word = mark[0].rpartition("-")[2]
            other = _OTHER_SIDE[word.lower()]
            other = other.upper() if word.isupper() else other.title() if word.istitle() else other
            partner = path.with_name(path.name[: mark.end() - len(word)] + other + path.name[mark.end() :])
            if partner.is_file():
                return partner
        return None

    @property
    def feature(self) -> str:
        """`NAME_roi`, in the lower-case letters, digits and `_` that a feature's name may hold."""
        own = stem_of(self.atlas[0])
        if self.is_surface and (marks := hemisphere_marks(own)):
            own = own[: marks[0].start()] + own[marks[0].end() :]
        return feature_name(self.name or self.built_in or own)


def feature_name(name: str) -> str:
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_").removesuffix(SUFFIX)
    plain = plain if plain[:1].isalpha() else f"atlas_{plain}"
    return plain[:_LONGEST_NAME].rstrip("_") + SUFFIX


def stem_of(path: Path) -> str:
    return _EXTENSION.sub("", path.name)


def hemisphere_marks(name: str) -> list[re.Match[str]]:
    """The words of a file's name that name a side, such as `lh`, `hemi-L` or `right`; the plainest first."""
    return sorted(_HEMISPHERE.finditer(name), key=lambda mark: len(mark[0]) == 1)
