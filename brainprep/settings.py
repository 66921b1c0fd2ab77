"""Read a settings file, and turn mistakes in it into errors that name the setting."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from featurestore.errors import UsageError, suggest

Model = TypeVar("Model", bound=BaseModel)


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


def checked(model: type[Model], settings: Mapping[str, Any]) -> Model:
    """Validate settings. A key with no value, such as an empty `qc:` section, is left at its default."""
    try:
        return model.model_validate({key: value for key, value in settings.items() if value is not None})
    except ValidationError as error:
        raise UsageError("\n".join(_error_messages(error, model))) from None


def _error_messages(error: ValidationError, model: type[BaseModel]) -> Iterator[str]:
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            *section, key = problem["loc"]
            yield f"'{place}' is not a setting. {suggest(str(key), _section(model, section).model_fields)}"
        else:
            yield f"Setting '{place}': " * bool(place) + problem["msg"].removeprefix("Value error, ")


def _section(model: type[BaseModel], keys: list[str | int]) -> type[BaseModel]:
    for key in keys:
        if key in model.model_fields:
            kind = model.model_fields[str(key)].annotation
            model = next(
                k for k in (kind, *get_args(kind)) if isinstance(k, type) and issubclass(k, BaseModel)
            )
    return model
