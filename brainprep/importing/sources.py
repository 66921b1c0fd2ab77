"""Telling what a source is, and importing it in one atomic update."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from brainprep.importing import openbhb, regions
from brainprep.importing.request import Request
from featurestore import Writer
from featurestore.errors import UsageError
from featurestore.manifest import RecipeError, store_folder


class Kind(NamedTuple):
    """`load` puts the source's values and sets its scans, with `name` in their `imported_from` column."""

    name: str
    description: str
    recognises: Callable[[Path], bool]
    load: Callable[[Request, Writer], None]


KINDS = (
    Kind(regions.NAME, "a table of regions", Path.is_file, regions.load),
    Kind(openbhb.NAME, "a folder in OpenBHB's layout", openbhb.recognises, openbhb.load),
)


def import_source(request: Request, output: Path) -> Path:
    """Make or update the store of `output`, and return its path."""
    source, path = request.source, store_folder(output)
    if not source.exists():
        raise UsageError(f"{source} does not exist.")
    kind = next((kind for kind in KINDS if kind.recognises(source)), None)
    if kind is None:
        choices = " or ".join(kind.description for kind in KINDS)
        raise UsageError(f"Nothing in {source} can be imported.", f"Give {choices}.")
    try:
        with Writer(path) as writer:
            _update(kind, request, writer)
    except RecipeError as error:
        hint = error.hint if request.replace else "Add --replace, or import into a new folder."
        raise RecipeError(error.message, hint) from None
    return path


def _update(kind: Kind, request: Request, writer: Writer) -> None:
    if not writer.scans.reindex(columns=["imported_from"])["imported_from"].isin([kind.name]).all():
        raise UsageError(
            f"{writer.path} holds scans from another kind of source.",
            "Import into a new folder; `brainprep merge` can then join the two.",
        )
    before = {name: writer.stored(name) for name in writer.features}
    kind.load(request, writer)
    if not request.replace:
        _refuse_overwriting(before, writer)


def _refuse_overwriting(before: dict[str, dict[str, str]], writer: Writer) -> None:
    for name, inputs in before.items():
        now = writer.stored(name)
        if changed := [scan_id for scan_id, sha256 in inputs.items() if sha256 not in (None, now[scan_id])]:
            raise UsageError(
                f"'{name}' of {len(changed)} scan(s), such as {changed[0]}, came from another file.",
                "Add --replace if this one corrects it, or import into a new folder.",
            )
