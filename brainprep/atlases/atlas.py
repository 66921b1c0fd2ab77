"""An atlas that has been read and checked: all that a store needs to measure scans with it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from featurestore.derived import ADDED_ATLAS
from featurestore.errors import UsageError
from featurestore.files import atomic, write_text
from featurestore.manifest import Recipe, differences
from featurestore.schema import Feature

if TYPE_CHECKING:
    from featurestore import Writer
    from featurestore.resources import ResourceFile

VERSION = 1  # of the way in which regions are measured; raise it whenever their numbers change
DESCRIPTION = "atlas.json"


@dataclass(frozen=True)
class Atlas:
    feature: Feature
    recipe: dict[str, Any]  # what goes under `added_atlas`
    resources: dict[str, "ResourceFile"]  # by role
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, feature: Feature, recipe: dict[str, Any], resources: dict[str, Any], notes: list[str]
    ) -> Self:
        from featurestore.resources import encode

        files = {role: encode(feature, role, resource) for role, resource in resources.items()}
        return cls(feature, recipe | {"version": VERSION}, files, notes)

    @classmethod
    def load(cls, folder: Path) -> Self:
        from featurestore.resources import ResourceFile

        fields = json.loads((folder / DESCRIPTION).read_bytes())
        files = {
            role: ResourceFile(name, (folder / name).read_bytes()) for role, name in fields["files"].items()
        }
        return cls(Feature.from_json(fields["feature"]), fields["recipe"], files)

    def save(self, folder: Path) -> None:
        """The description comes last, and so says that the folder is complete."""
        for name, content in self.resources.values():
            with atomic(folder / name) as partial:
                partial.write_bytes(content)
        files = {role: file.name for role, file in self.resources.items()}
        fields = {"feature": asdict(self.feature), "recipe": self.recipe, "files": files}
        write_text(folder / DESCRIPTION, json.dumps(fields))

    def require_room(self, held: Feature | None, recipe: Recipe, *, replace: bool, flag: str) -> None:
        """`held` and `recipe` are the store's feature of this name. `flag` is how a user sets `replace`."""
        name = self.feature.name
        if held and ADDED_ATLAS not in recipe:
            raise UsageError(f"The store's '{name}' is not that of an added atlas.", "Choose another name.")
        if held and not replace and (held, recipe[ADDED_ATLAS]) != (self.feature, self.recipe):
            changes = "; ".join(differences(recipe[ADDED_ATLAS], self.recipe)) or "its regions' names"
            raise UsageError(
                f"The store's '{name}' is of another atlas ({changes}).",
                f"Choose another name, or replace it with {flag}.",
            )

    def define_in(self, writer: "Writer") -> None:
        """In place of any other atlas of its name. The store must have the source."""
        name = self.feature.name
        if (held := writer.recipe(name)) is not None:
            if (writer.features[name], held.get(ADDED_ATLAS)) == (self.feature, self.recipe):
                return
            writer.remove_feature(name)
        writer.define(
            self.feature, {**(writer.recipe(self.recipe["source"]) or {}), ADDED_ATLAS: self.recipe}
        )
        for role, file in self.resources.items():
            writer.attach(name, role, file)
