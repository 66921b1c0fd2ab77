"""Finished scans are redone by another recipe only when the user confirms, and only if all of them can be."""

from collections import Counter
from collections.abc import Set

from brainprep.core.records import Record
from brainprep.engines.registry import stream_features
from brainprep.steps.plan import Setup
from brainprep.workflow.history import History
from featurestore.errors import UsageError
from featurestore.manifest import differences

RecipeChange = tuple[str, str]  # a stream, and how its recipe differs


def changes_of(records: dict[str, Record], setup: Setup) -> list[RecipeChange]:
    return [
        (stream, "; ".join(differences(record.recipe, setup.recipes[stream])))
        for stream, record in records.items()
        if record.status == "ok" and record.recipe != setup.recipes.get(stream, record.recipe)
    ]


def confirm_changes(
    changes: Counter[RecipeChange], setup: Setup, history: History, redoable: Set[str]
) -> None:
    """`changes` counts scans. `redoable` are the scans whose input can be read."""
    manifest, lost = history.store.manifest, set()
    for name, feature in manifest.features.items():
        stream, stored = feature.stream, manifest.recipes[name]
        if name in stream_features() and stream in setup.recipes and stored != setup.recipes[stream]:
            holders = history.inputs_by_feature[name].keys()
            changes.setdefault((stream, "; ".join(differences(stored, setup.recipes[stream]))), len(holders))
            lost |= holders - redoable
    if not changes:
        return
    if setup.config.participant_label or not setup.config.change_recipe:
        lines = [
            f"  {stream} of {count:,} scans, and what is made from it ({what})"
            for (stream, what), count in changes.items()
        ]
        raise UsageError(
            "\n".join(["Finished scans were made by another recipe. This run would redo:", *lines, ""]),
            "Confirm with --change-recipe (for all participants), or choose another OUTPUT.",
        )
    if lost:
        raise UsageError(
            f"Another recipe would lose the values of {len(lost):,} scan(s) that have gone from the input or "
            f"cannot be read, and so cannot be redone: {', '.join(sorted(lost)[:5])}.",
            "Put them back, choose another OUTPUT, or delete them with `brainprep remove OUTPUT --gone`.",
        )
