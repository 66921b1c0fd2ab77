"""A run's settings, from the command line, a YAML file or `snakemake --config`."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
)

from brainprep.learn.experiment import DEFAULT_EXPERIMENTS, Experiment, Listed
from brainprep.pipeline.streams import STREAMS, with_needed
from featurestore.errors import UsageError, suggest
from qc.config import QCConfig


def _native_only(engine: Any) -> str:
    engine = str(engine).lower()
    if engine == "reference":
        raise ValueError("this version has no reference engine; use `native`.")
    return engine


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
    qc: QCConfig = QCConfig()
    experiments: Annotated[list[Experiment], AfterValidator(_distinct)] = list(DEFAULT_EXPERIMENTS)


def parse_config(settings: Mapping[str, Any]) -> Config:
    """Validate settings. A key with no value, such as an empty `qc:` section, is left at its default."""
    try:
        return Config.model_validate({key: value for key, value in settings.items() if value is not None})
    except ValidationError as error:
        raise UsageError("\n".join(_complaints(error))) from None


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and keeps ids as typed: to YAML, 010 is the octal number 8."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"'{twice[0]}' is given twice.")
        return super().construct_mapping(node, deep)


_Loader.add_constructor(
    "tag:yaml.org,2002:int",
    lambda _, node: int(node.value) if re.fullmatch(r"0|-?[1-9]\d*", node.value) else node.value,
)


def read_settings(path: Path) -> dict[str, Any]:
    """The settings in a YAML or JSON file."""
    try:
        settings = yaml.load(path.read_bytes(), _Loader) or {}
    except (OSError, yaml.YAMLError) as error:
        raise UsageError(f"Cannot read the config file {path}: {error}") from None
    if not isinstance(settings, dict):
        raise UsageError(f"{path} must hold settings as `name: value` lines.")
    return settings


def _complaints(error: ValidationError) -> Iterator[str]:
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            *section, key = problem["loc"]
            yield f"'{place}' is not a setting. {suggest(str(key), _section(section).model_fields)}"
        else:
            yield f"Setting '{place}': {problem['msg'].removeprefix('Value error, ')}"


def _section(keys: list[str | int]) -> type[BaseModel]:
    model: type[BaseModel] = Config
    for key in keys:
        if key in model.model_fields:
            kind = model.model_fields[str(key)].annotation
            model = next(
                k for k in (kind, *get_args(kind)) if isinstance(k, type) and issubclass(k, BaseModel)
            )
    return model
