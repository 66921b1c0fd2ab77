"""A run's settings, from the command line, a YAML file or `snakemake --config`."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
)

from brainprep.containers import IMAGES, Tools
from brainprep.learn.declared import validated
from brainprep.learn.experiment import DEFAULT_EXPERIMENTS, Experiment, Listed
from brainprep.pipeline.streams import STREAMS, with_needed
from brainprep.settings import checked
from featurestore.errors import suggest
from qc.config import QCConfig


def _native_only(engine: Any) -> str:
    engine = str(engine).lower()
    if engine == "reference":
        raise ValueError("this version has no reference engine; use `native`.")
    return engine


def _known_images(images: dict[str, Path]) -> dict[str, Path]:
    for name in images:
        if name.lower() not in IMAGES:
            raise ValueError(f"'{name}' is not an image. {suggest(name, IMAGES)}")
    return {name.lower(): path for name, path in images.items()}


def _words(text: Any) -> Any:
    return shlex.split(text) if isinstance(text, str) else text


def _named(entry: Any) -> Any:
    return validated(entry) if isinstance(entry, dict) else entry


def _distinct(experiments: list[Experiment]) -> list[Experiment]:
    names = [experiment.name.lower() for experiment in experiments]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two experiments are named '{twice[0]}'.")
    return experiments


Location = Annotated[
    Path, BeforeValidator(lambda path: str(path)), AfterValidator(lambda path: path.expanduser().absolute())
]


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    input: Location
    output: Location
    participants: Location | None = None
    participant_label: Annotated[list[str], Listed] = []
    streams: Annotated[tuple[str, ...], Listed, AfterValidator(with_needed)] = tuple(STREAMS)
    engine: Annotated[Literal["native"], BeforeValidator(_native_only)] = "native"
    threads: PositiveInt | None = Field(
        None, description="For each scan; by default spare cores are shared out."
    )
    retry_failed: bool = False
    change_recipe: bool = Field(False, description="Confirms that finished scans may be redone another way.")
    images: Annotated[dict[str, Location], AfterValidator(_known_images)] = {}
    image_folder: Location | None = Field(None, description="Where `brainprep containers build` put them.")
    fs_license: Location | None = None
    container_args: Annotated[tuple[str, ...], BeforeValidator(_words)] = ()
    qc: QCConfig = QCConfig()
    experiments: Annotated[
        list[Annotated[Experiment, BeforeValidator(_named)]], AfterValidator(_distinct)
    ] = list(DEFAULT_EXPERIMENTS)

    @property
    def tools(self) -> Tools:
        return Tools(self.images, self.image_folder, self.fs_license, self.container_args)


def parse_config(settings: Mapping[str, Any]) -> Config:
    return checked(Config, settings)
