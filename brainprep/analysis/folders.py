"""An analysis's folder. It is made beside the old one, and only files that an analysis wrote are replaced."""

import csv
import json
import tempfile
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brainprep.analysis.settings import Analysis, Norms, Stats, Table
from featurestore.errors import UsageError
from featurestore.files import PARTIAL_PREFIX, write_text

if TYPE_CHECKING:
    from featurestore import Store

SUMMARY = "analysis.json"  # the settings, the store's digest, notes, and the names of the other files
SCANS = "scans.csv"  # each scan, and why it was left out if it was
NORMS_MODEL = "model.json"
_DICTIONARY = ".dictionary.csv"


def results_folder(store: "Store", settings: Analysis) -> Path:
    """Beside the store, or in it if it stands alone. A folder that holds anything else is refused."""
    output = store.path.parent if store.path.name == "store" else store.path
    folder = output / settings.kind / settings.label
    if folder.is_file() or (any(folder.glob("[!.]*")) and not (folder / SUMMARY).exists()):
        raise UsageError(f"{folder} holds something that brainprep did not make.", "Choose another --name.")
    return folder


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """An empty folder on the same disk, which is deleted afterwards."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=folder.parent) as scratch:
        yield Path(scratch)


def publish(built: Path, folder: Path, store: "Store", settings: Analysis, summary: dict[str, Any]) -> None:
    """Move the files of a finished analysis into `folder`. The summary comes first, and claims them."""
    files = sorted(str(path.relative_to(built)) for path in built.rglob("*") if path.is_file())
    earlier = set(_files_of(folder)) - set(files)
    shown = {k: v.name if isinstance(v, Path) else v for k, v in settings.model_dump().items()}
    summary = {"settings": shown, "store_digest": store.digest, **summary, "files": files}
    write_text(folder / SUMMARY, json.dumps(summary, indent=1) + "\n")
    for name in earlier:
        (folder / name).unlink(missing_ok=True)
    for name in files:
        (folder / name).parent.mkdir(exist_ok=True)
        (built / name).replace(folder / name)


def remove_scans(output: Path, scan_ids: Set[str]) -> list[str]:
    """Delete the analyses that list any of these scans, and return their names. Saved norms stay."""
    removed = []
    for kind in (Stats.kind, Norms.kind):
        for folder in (path.parent for path in output.glob(f"{kind}/*/{SUMMARY}")):
            if not scan_ids.isdisjoint(_scans_of(folder)):
                for name in [*(set(_files_of(folder)) - {NORMS_MODEL, SCANS}), SCANS]:
                    (folder / name).unlink(missing_ok=True)
                if not (folder / NORMS_MODEL).exists():
                    (folder / SUMMARY).unlink()
                for emptied in (*folder.glob("*/"), folder):
                    with suppress(OSError):  # it holds something else
                        emptied.rmdir()
                removed.append(f"{kind}/{folder.name}")
    for dictionary in output.glob(f"{Table.kind}/*{_DICTIONARY}"):
        (table := dictionary.with_name(dictionary.name.removesuffix(_DICTIONARY))).unlink(missing_ok=True)
        dictionary.unlink()
        removed.append(f"{Table.kind}/{table.name}")
    return removed


def dictionary_of(table: Path) -> Path:
    return table.with_name(table.name + _DICTIONARY)


def _scans_of(folder: Path) -> list[str]:
    if not (folder / SCANS).exists():
        return []
    with (folder / SCANS).open(encoding="utf-8", newline="") as file:
        return [row["scan_id"] for row in csv.DictReader(file)]


def _files_of(folder: Path) -> list[str]:
    if not (folder / SUMMARY).exists():
        return []
    names = json.loads((folder / SUMMARY).read_bytes())["files"]
    return [name for name in names if (folder / name).resolve().is_relative_to(folder.resolve())]
