"""Whether brainprep may write to a folder. It never replaces what someone else put there."""

import os
from collections.abc import Sequence
from pathlib import Path

from brainprep.core.layout import Layout
from brainprep.engines.imported.columns import KIND
from brainprep.engines.registry import STREAMS
from brainprep.workflow.edits import refuse_edits
from featurestore.errors import UsageError
from featurestore.manifest import MANIFEST, locate
from featurestore.snapshot import Snapshot, table_file
from qc.report.own_pages import require_own_reports

# Where a run writes. The store and the models guard their own folders.
_RUN_PATTERNS = ("dataset_description.json", "sub-*", "desc-*_*.json", "desc-*_*.tsv", "seg-*_dseg.*")
_LEFT_BY_TRAINING = {"cache", "jobs", "stamps"}  # in the private folder, which `train` also makes
_ANOTHER = "Choose another OUTPUT."


def check_run_output(input: Path, layout: Layout) -> None:
    output = layout.root
    if output.exists() and not output.is_dir():
        raise UsageError(f"The output {output} is a file.", "Name a folder.")
    if input.resolve() == output.resolve():
        raise UsageError(
            "INPUT and OUTPUT are the same folder.", "Input is only read: choose another OUTPUT."
        )
    nearest = next(folder for folder in (output, *output.parents) if folder.exists())
    if not os.access(nearest, os.W_OK) or not nearest.is_dir():
        raise UsageError(f"Cannot write to {nearest}.", _ANOTHER)
    if layout.imported:
        check_import(layout, layout.store, KIND)
    elif layout.imports.exists() or (not layout.plan.exists() and import_kinds(layout.store)):
        raise UsageError(f"{layout.store} was imported, so a run cannot add to it.", _ANOTHER)
    if (output / MANIFEST).exists() and (output / table_file("scans")).exists():
        raise UsageError(f"{output} is a store.", "Give the folder that holds it.")
    if not layout.imported and {path.name for path in layout.private.glob("*")} <= _LEFT_BY_TRAINING:
        patterns = (*_RUN_PATTERNS, *(f"logs/{step}/*" for step in (*STREAMS, "measure")))
        found = next((path for pattern in patterns for path in output.glob(pattern)), None)
        if found:
            raise UsageError(
                f"{output} holds a data set that brainprep did not make, or files that a run would replace: "
                f"{found.relative_to(output)}.",
                _ANOTHER,
            )
    require_own_reports(layout.reports)


def refuse_run_output(layout: Layout) -> None:
    """For an import or a merge. A run could not redo the scans that they add."""
    if layout.plan.exists() and not layout.imports.exists():
        raise UsageError(
            f"{layout.root} is the OUTPUT of `brainprep run`, which updates its store from its INPUT.",
            "Choose a new folder; `brainprep merge` can join both in a third.",
        )
    refuse_edits(layout)


def check_import(layout: Layout, store: Path, kind: str) -> None:
    """`kind` is what the import writes in the column `imported_from`."""
    refuse_run_output(layout)
    if _kinds(store) - {kind}:
        raise UsageError(
            f"{store} holds scans from another kind of source.",
            "Import into a new folder; `brainprep merge` can then join the two.",
        )


def check_merge(sources: Sequence[Path], store: Path) -> None:
    """A run or an import must still be able to update its own OUTPUT afterwards."""
    layout = Layout.of_store(store)
    refuse_run_output(layout)
    if layout.imports.exists():
        for source in sources:
            if import_kinds(locate(source)) != import_kinds(store):
                raise UsageError(
                    f"{source} is of another kind than the runs that were imported into {layout.root}.",
                    "Merge both into a new folder.",
                )


def import_kinds(store: Path) -> set[str]:
    """The kinds of source that a store's scans were imported from."""
    return set(filter(None, _kinds(store)))


def _kinds(store: Path) -> set[str | None]:
    """None stands for a scan that was not imported."""
    if not (store / MANIFEST).exists():
        return set()
    scans = Snapshot(store).table(table_file("scans"))
    return set(
        scans["imported_from"].to_pylist() if "imported_from" in scans.schema.names else [None] * len(scans)
    )
