"""`manifest.json`: the one file whose replacement turns the old store into the new."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from featurestore.errors import BrainprepError, UsageError
from featurestore.schema import Feature

FORMAT = "brainprep-featurestore"
VERSION = 1
MANIFEST = "manifest.json"
Recipe = dict[str, Any]
Location = str | os.PathLike[str]


class DamagedStoreError(BrainprepError):
    """A file of the store is missing or is not what was written."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "`brainprep verify` lists the damage; restore those files from a copy.")


class RecipeError(UsageError):
    """Values made in two ways would have met in one feature."""


@dataclass
class Manifest:
    """Each feature's definition and recipe, and the SHA-256 of every table and resource.

    Arrays are listed in the index tables, so `digest` covers all of the store.
    """

    features: dict[str, Feature] = field(default_factory=dict)
    recipes: dict[str, Recipe] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    digest: str = field(default="", compare=False)

    def text(self) -> str:
        features = {name: asdict(f) | {"recipe": self.recipes[name]} for name, f in self.features.items()}
        body = {"format": FORMAT, "version": VERSION, "features": features, "files": self.files}
        return with_digest(body)


def canonical(value: Any) -> str:
    """JSON that is the same text for the same value."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)


def with_digest(body: dict[str, Any]) -> str:
    """The text of a manifest, with the digest of everything else in it."""
    body = {key: value for key, value in body.items() if key != "digest"}
    seal = hashlib.sha256(canonical(body).encode()).hexdigest()
    return json.dumps(body | {"digest": seal}, sort_keys=True, indent=1) + "\n"


def locate(path: Location) -> Path:
    """The store at `path`, which may also be the output folder that holds `store/`."""
    folder = Path(path).expanduser().resolve()
    for candidate in (folder, folder / "store"):
        if (candidate / MANIFEST).is_file():
            return candidate
    for candidate in (folder, folder / "store"):
        if (candidate / "tables" / "scans.parquet").is_file():
            raise DamagedStoreError(f"{candidate / MANIFEST} is missing.")
    raise UsageError(f"{path} holds no feature store.", "`brainprep run` or `brainprep import` makes one.")


def store_folder(output: Path) -> Path:
    """Where the store of an output folder is or will be. `output` may also be an existing store."""
    return output if (output / MANIFEST).is_file() else output / "store"


def parse(text: bytes, root: Path) -> Manifest:
    try:
        body = json.loads(text)
        if body.get("format") != FORMAT:
            raise UsageError(f"{root / MANIFEST} is not the manifest of a feature store.")
        if body["version"] > VERSION:
            raise UsageError(
                f"{root} has format version {body['version']}; this brainprep reads up to {VERSION}.",
                "Upgrade brainprep to open it.",
            )
        features = {name: Feature.from_json(fields) for name, fields in body["features"].items()}
        recipes = {name: fields["recipe"] for name, fields in body["features"].items()}
        return Manifest(features, recipes, body["files"], body["digest"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedStoreError(f"{root / MANIFEST} cannot be read ({error!r}).") from error


def digest(path: Location) -> str:
    """A SHA-256 of the store's whole content, read from the manifest. It changes only when that does."""
    root = locate(path)
    return parse((root / MANIFEST).read_bytes(), root).digest


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Each way in which two recipes differ, such as "warp.steps: 20 -> 40"."""
    for key in sorted({*old, *new}):
        before, after = old.get(key), new.get(key)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            yield from differences(before, after, f"{prefix}{key}.")
        elif (
            before != after
            and isinstance(before, tuple)
            and isinstance(after, tuple)
            and (before + after)[8:]
        ):
            place, pair = next((i, p) for i, p in enumerate(zip_longest(before, after)) if p[0] != p[1])
            yield f"{prefix}{key}[{place}]: {pair[0]!r} -> {pair[1]!r} (of {len(before)} -> {len(after)})"
        elif before != after or (key in old) != (key in new):
            shown = (repr(side[key]) if key in side else "(absent)" for side in (old, new))
            yield f"{prefix}{key}: {' -> '.join(shown)}"
