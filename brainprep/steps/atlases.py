"""Keep the features of added atlases up to date: those of the config, and those that the store has."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from brainprep.atlases.atlas import DESCRIPTION, VERSION, Atlas
from brainprep.atlases.settings import AtlasSettings
from brainprep.core.layout import Layout
from brainprep.steps.plan import Setup, key_of
from featurestore import Writer
from featurestore.errors import UsageError
from featurestore.files import sha256
from featurestore.manifest import MANIFEST
from featurestore.snapshot import Snapshot


def atlases_key(atlases: Sequence[AtlasSettings]) -> list[str]:
    """It changes with the settings, and with any file that they lead to."""
    return [key_of(VERSION, one.model_dump_json(), [sha256(path) for path in _files(one)]) for one in atlases]


def prepare_configured(setup: Setup) -> None:
    """Before any job, read and check the config's atlases, and leave them for `update_atlases`.

    So a mistake shows at once, and no job needs their files or the network.
    """
    atlases, store = setup.config.atlases, setup.layout.store
    folder, keys = _prepared(setup.layout), atlases_key(atlases)
    for stale in [path for path in folder.glob("*") if path.name not in keys]:
        shutil.rmtree(stale)
    manifest = Snapshot(store, exists=bool(atlases) and (store / MANIFEST).exists()).manifest
    for settings, key in zip(atlases, keys, strict=True):
        name, stream = settings.feature, settings.stream
        recipe = setup.recipes.get(stream) or manifest.recipes.get(settings.source)
        if not recipe:
            raise UsageError(f"The atlas of '{name}' needs the {stream} stream.", "Add it to `streams`.")
        if not (folder / key / DESCRIPTION).exists():
            from brainprep.atlases.reading import read_atlas

            atlas = read_atlas(settings, recipe.get("template"))
            for note in atlas.notes:
                print(f"{name}: {note}", file=sys.stderr)
            atlas.save(folder / key)
        Atlas.load(folder / key).require_room(
            manifest.features.get(name),
            manifest.recipes.get(name, {}),
            replace=setup.config.change_recipe,
            flag="--change-recipe",
        )


def update_atlases(writer: Writer, layout: Layout) -> None:
    """After the streams' features."""
    from brainprep.steps.atlas_values import measure_from_folders

    for description in sorted(_prepared(layout).glob(f"*/{DESCRIPTION}")):
        atlas = Atlas.load(description.parent)
        if atlas.recipe["source"] in writer.features:
            atlas.define_in(writer)
    for scan_id, reason in measure_from_folders(writer, layout).items():
        print(f"{scan_id} is left out of the added atlases. {reason}")


def _prepared(layout: Layout) -> Path:
    return layout.private / "atlases"


def _files(settings: AtlasSettings) -> list[Path]:
    """Those of its own. What is in the cache does not change."""
    if settings.labels and not settings.labels.is_file():
        raise UsageError(f"The table {settings.labels} does not exist.")
    paths = [] if settings.built_in else settings.existing_files()
    return list(filter(None, [*paths, settings.table, settings.partner]))
