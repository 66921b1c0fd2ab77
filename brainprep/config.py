"""A run's settings, from the command line, a YAML file or `snakemake --config`."""

import re
import shlex
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from brainprep.analysis.settings import NAME_PATTERN, Analysis, Norms, Stats, Table
from brainprep.atlases.settings import AtlasSettings
from brainprep.cohort.options import InputOptions
from brainprep.containers import IMAGES, Tools
from brainprep.engines.registry import (
    IMPORTED,
    NATIVE,
    REFERENCE,
    STAGES,
    STREAMS,
    default_streams,
    person_streams,
    stage_of,
    stages_for,
    stream_named,
)
from brainprep.learn.declared import resolved
from brainprep.learn.experiment import DEFAULT_EXPERIMENTS, Experiment, Listed
from brainprep.settings import checked
from featurestore.errors import UsageError, suggest
from featurestore.schema import LONG
from qc.config import QCConfig


def _engines(choice: Any, default: str = NATIVE) -> dict[str, str]:
    """Each stream's engine, from one name, a mapping, or text such as `native,surface=reference`.

    A stream that the general engine does not offer goes to the first engine that does.
    """
    if not isinstance(choice, Mapping):
        parts = choice if isinstance(choice, list) else str(choice or default).split(",")
        choice = {stream.strip(): name for stream, _, name in (str(part).rpartition("=") for part in parts)}
        if len(choice) < len(parts):
            raise UsageError("A stream is given two engines.", "Write it as in `native,surface=reference`.")
    named = {
        stream and stream_named(str(stream)): str(name).strip().lower() for stream, name in choice.items()
    }
    if unknown := [name for name in named.values() if name not in STAGES]:
        raise UsageError(f"'{unknown[0]}' is not an engine.", suggest(unknown[0], STAGES))
    engines, general = dict[str, str](), named.get("", default)
    for stream in STREAMS:
        offering = list(stages_for(stream))
        usual = engines.get(stream.removesuffix(LONG), general)  # a longitudinal stream follows its own
        engines[stream] = named.get(stream, next(e for e in (usual, general, *offering) if e in offering))
        if engines[stream] not in offering:
            raise UsageError(f"The {engines[stream]} engine has no {stream} stream.", f"Use {offering[0]}.")
    kinds = {stage_of(engines[s], s).checksum is None for s in engines if IMPORTED in stages_for(s)}
    if len(kinds) > 1:
        raise UsageError("Imported runs and scans cannot share an OUTPUT.", "Use `brainprep import`.")
    return engines


def _with_needed(names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    """A stream brings those that its engine continues from, unless another engine is set for them."""
    if "engine" not in info.data:  # that setting is wrong
        return names
    engine, wanted = info.data["engine"], {stream_named(name) for name in names or [""]}
    if info.data.get("longitudinal"):
        offered = {s + LONG for s in wanted | _needs(wanted, engine) if s + LONG in STAGES[engine[s]]}
        if not offered:
            raise UsageError(
                "None of these streams has a longitudinal form.",
                "The native vbm and surface streams have, and the reference surface stream.",
            )
        wanted |= offered
    for stream in wanted.intersection(person_streams()):
        if other := [n for n in stage_of(engine[stream], stream).needs if engine[n] != engine[stream]]:
            raise UsageError(
                f"The {stream} stream continues from the {engine[stream]} engine's {other[0]} stream.",
                "Use one engine for both.",
            )
    return tuple(stream for stream in STREAMS if stream in wanted | _needs(wanted, engine))


def _needs(wanted: set[str], engine: Mapping[str, str]) -> set[str]:
    return {n for s in wanted for n in stage_of(engine[s], s).needs if engine[n] == engine[s]}


def _among_streams(names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    streams = tuple(map(stream_named, names))
    if idle := [stream for stream in streams if stream not in info.data.get("streams", streams)]:
        raise UsageError(f"{idle[0]} cannot be redone, since this run leaves it out.", "Add it to --streams.")
    return streams


def _known_images(images: dict[str, Path]) -> dict[str, Path]:
    for name in images:
        if name.lower() not in IMAGES:
            raise ValueError(f"'{name}' is not an image. {suggest(name, IMAGES)}")
    return {name.lower(): path for name, path in images.items()}


def _words(text: Any) -> Any:
    return shlex.split(text) if isinstance(text, str) else text


def _experiments(entries: Any, info: ValidationInfo) -> Any:
    if isinstance(entries, list) and all(isinstance(entry, dict | Experiment) for entry in entries):
        return resolved(entries, info.data.get("output"))
    return entries


Location = Annotated[
    Path, BeforeValidator(lambda path: str(path)), AfterValidator(lambda path: path.expanduser().absolute())
]


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    input: Location
    output: Location
    participants: Location | None = None
    participant_label: Annotated[list[str], Listed] = []
    layout: str | None = Field(None, description="Who is who in INPUT: {site}/{participant}/{session}/*.")
    keep_columns: Annotated[list[str], Listed] = Field([], description="Kept though they identify people.")
    pseudonyms: bool = Field(True, description="In place of DICOM patient ids and scan dates.")
    change_ids: bool = Field(False, description="Confirms that the ids which OUTPUT holds may change.")
    engine: Annotated[dict[str, str], BeforeValidator(_engines)] = Field({}, validate_default=True)
    longitudinal: bool = Field(False, description="Adds the features _long, from each person's template.")
    growing_heads: bool = Field(False, description="For children: a longitudinal TIV is each visit's own.")
    streams: Annotated[tuple[str, ...], Listed, AfterValidator(_with_needed)] = Field(
        default_factory=default_streams, validate_default=True
    )
    device: Annotated[Literal["cpu", "cuda"], BeforeValidator(lambda name: str(name).lower())] = "cpu"
    scans_per_job: PositiveInt | None = Field(None, description="By default up to 20, in a large cohort.")
    threads: PositiveInt | None = Field(
        None, description="For each scan; by default idle cores are shared out."
    )
    retry_failed: bool = False
    redo: Annotated[tuple[str, ...], Listed, AfterValidator(_among_streams)] = ()
    hold_back: bool = Field(True, description="A stream stops at a fault that its first scans share.")
    change_recipe: bool = Field(False, description="Confirms that finished scans may be redone another way.")
    replace: bool = Field(False, description="Confirms that other files may replace finished scans.")
    images: Annotated[dict[str, Location], AfterValidator(_known_images)] = {}
    image_folder: Location | None = Field(None, description="Where `brainprep containers build` put them.")
    fs_license: Location | None = None
    container_args: Annotated[tuple[str, ...], BeforeValidator(_words)] = ()
    isolate_network: bool = Field(True, description="The reference tools run with no network.")
    tool_version: Annotated[list[str], Listed] = Field([], description="An import takes only these versions.")
    pool_versions: bool = Field(False, description="An import accepts several versions in one store.")
    pictures: bool = Field(True, description="An import draws each run's images for the report.")
    qc: QCConfig = QCConfig()
    show_faces: bool = Field(False, description="Reports show the whole head, and so identify people.")
    experiments: Annotated[list[Experiment], BeforeValidator(_experiments)] = list(DEFAULT_EXPERIMENTS)
    atlases: Annotated[list[AtlasSettings], Listed] = Field([], description="Each adds the feature NAME_roi.")
    stats: list[Stats] = []
    norms: list[Norms] = []
    tables: list[Table] = []

    @model_validator(mode="after")
    def _check_analyses(self) -> Self:
        if len(self.analyses) < len(self.stats) + len(self.norms) + len(self.tables):
            raise ValueError("Two analyses of one kind have the same name or file.")
        if odd := [table.file for table in self.tables if not re.fullmatch(NAME_PATTERN, str(table.file))]:
            raise ValueError(f"The table '{odd[0]}' needs a plain file name: it goes into OUTPUT/tables.")
        return self

    @model_validator(mode="after")
    def _check_atlases(self) -> Self:
        if len({atlas.feature for atlas in self.atlases}) < len(self.atlases):
            raise ValueError(
                "Two atlases have the same name. Give one a `name`, or list a pair as one entry."
            )
        if self.atlases and self.is_import:
            raise ValueError("An import takes no `atlases`: add them afterwards with `brainprep atlas`.")
        return self

    @property
    def analyses(self) -> dict[str, Analysis]:
        """By the name of their step in the workflow."""
        return {f"{one.kind}-{one.label}": one for one in (*self.stats, *self.norms, *self.tables)}

    @cached_property
    def is_import(self) -> bool:
        """Whether INPUT holds finished runs of other tools, and not scans."""
        return any(stage_of(engine, stream).checksum for stream, engine in self.engine.items())

    @property
    def input_options(self) -> InputOptions:
        return InputOptions(self.layout, self.keep_columns, self.pseudonyms, self.change_ids)

    @property
    def tools(self) -> Tools:
        return Tools(
            self.images, self.image_folder, self.fs_license, self.container_args, self.isolate_network
        )


def parse_config(settings: Mapping[str, Any], *, containers: bool = False) -> Config:
    """Under Snakemake's containers the default engine is the reference."""
    engines = _engines(settings.get("engine"), REFERENCE if containers else NATIVE)
    return checked(Config, {**settings, "engine": engines})
