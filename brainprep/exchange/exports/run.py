"""Update the folder of an export to match a selection of scans."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from joblib import Parallel, cpu_count, delayed, parallel_config

from brainprep.core.layout import Layout
from brainprep.exchange.exports.contract import ExportPlan, Fill, Request
from brainprep.exchange.exports.destination import COHORT, Destination
from brainprep.workflow.withdrawn import Withdrawn
from featurestore import Store
from featurestore.errors import BrainprepError, UsageError
from featurestore.manifest import Location, canonical
from featurestore.names import check_choice, listed
from featurestore.progress import Progress

FORMATS = ("openbhb", "bids", "freesurfer", "enigma")
MOST_WORKERS = 8  # by default; each takes about 1.5 GB


@dataclass
class Exported:
    """Scan ids, by what became of them."""

    written: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)  # of an earlier export, and no longer selected
    failed: dict[str, str] = field(default_factory=dict)  # with the reason
    remarks: list[str] = field(default_factory=list)


def export(
    store: Store | Location,
    destination: Location,
    format: str = "openbhb",
    *,
    features: str | Iterable[str] | None = None,
    keep_columns: Collection[str] = (),
    cores: int | None = None,
    progress: Progress = iter,
) -> Exported:
    """Write scans for other tools. A second call writes only what has changed.

    Parameters
    ----------
    store
        A selection of scans, or an OUTPUT, of which those that passed QC are taken.
    destination
        A new or empty folder, or an earlier export of this cohort in this format. Its files of scans that
        are no longer selected are deleted.
    format
        "openbhb", "bids", "freesurfer" or "enigma".
    features
        Only these; for "bids" and "freesurfer", only the files of their streams and of earlier ones.
    keep_columns
        Columns of the scans table to export although they can identify a person.
    cores
        Scans to write at once. By default one for each core, up to 8.
    progress
        Wraps the loop over scans, as `tqdm` does.

    Examples
    --------
    >>> export(Store("OUTPUT").select("age > 77"), "enigma", "enigma").failed
    {}
    >>> pd.read_csv("enigma/LandRvolumes.csv")["SubjID"].tolist()
    ['sub-59']
    """
    check_choice("format", format := format.strip().lower(), FORMATS)
    names = None if features is None else listed(features)
    store = store if isinstance(store, Store) else Store(store, features=names)
    withdrawn = Withdrawn.load(Layout.of_store(store.path))
    people = store.scans["participant_id"].items()  # A removal that was interrupted leaves their rows.
    store = store.select(ids=[str(i) for i, person in people if not withdrawn.has_id(str(i), person)])
    if not len(store):
        raise UsageError("No scan is selected, so there is nothing to export.")
    request = Request(store, names, keep_columns, progress)
    plan: ExportPlan = import_module(f"{__package__}.{format}").plan(request)

    folder, done = Destination(Path(destination).expanduser().resolve()), Exported(remarks=[*plan.remarks])
    inputs = _inputs(store.everything())
    with folder.opened(format):
        earlier = {i: sha256 for name in folder.names() for i, sha256 in folder.part(name).inputs.items()}
        _require_same_cohort(folder, earlier, inputs, withdrawn)
        wanted = store.scans.index if plan.scans is None else plan.scans
        done.deleted = sorted(earlier.keys() - set(wanted))
        for name in set(folder.names()).intersection(done.deleted):
            folder.remove(name)
        if plan.scans is not None:
            _write_scans(folder, plan.scans, inputs, cores or min(cpu_count(), MOST_WORKERS), progress, done)
        ids = [scan_id for scan_id in wanted if scan_id not in done.failed]
        key = _key(store.digest, ids, names, sorted(keep_columns))
        is_current = folder.is_current(COHORT, key)
        if ids and not is_current:
            fill = partial(plan.cohort, store.select(ids=ids))
            folder.write(COHORT, key, {scan_id: inputs[scan_id] for scan_id in ids}, fill)
        elif not ids and COHORT in folder.names():
            folder.remove(COHORT)
        done.remarks += folder.part(COHORT).remarks
        if plan.scans is None:
            (done.unchanged if is_current else done.written).extend(ids)
    if remaining := [scan_id for scan_id in done.deleted if _has_files(folder.root, scan_id)]:
        done.remarks.append(
            f"No longer exported, but files that you added or changed remain: {', '.join(remaining)}."
        )
    return done


def _inputs(store: Store) -> dict[str, str | None]:
    inputs: dict[str, str | None] = dict.fromkeys(store.scans.index)
    for name in store.features:
        inputs |= store.provenance(name)["input_sha256"].dropna().to_dict()
    return inputs


def _require_same_cohort(
    folder: Destination, earlier: dict[str, str | None], inputs: dict[str, str | None], withdrawn: Withdrawn
) -> None:
    """Another cohort's export could not be made again from this OUTPUT, so it must not be deleted."""
    known = set(inputs.values()) - {None}
    if earlier and not any(
        sha256 in known or (scan_id, sha256) in inputs.items() or withdrawn.has_input(sha256)
        for scan_id, sha256 in earlier.items()
    ):
        raise UsageError(f"{folder.root} holds an export of other scans.", "Choose a new folder.")


def _key(*facts: Any) -> str:
    return hashlib.sha256(canonical([version("brainprep"), *facts]).encode()).hexdigest()


def _write_scans(
    folder: Destination,
    scans: dict[str, tuple[Any, Fill]],
    inputs: dict[str, str | None],
    cores: int,
    progress: Progress,
    done: Exported,
) -> None:
    keys = {scan_id: _key(sources) for scan_id, (sources, _) in scans.items()}
    stale: Sequence[str] = [scan_id for scan_id in scans if not folder.is_current(scan_id, keys[scan_id])]
    done.unchanged = sorted(scans.keys() - set(stale))
    jobs = (delayed(_write_scan)(folder, i, keys[i], inputs[i], scans[i][1]) for i in stale)
    with parallel_config("loky", inner_max_num_threads=1):
        reasons = Parallel(max(1, min(cores, len(stale))), return_as="generator")(jobs)
        for scan_id, reason in zip(progress(stale), reasons, strict=True):
            if reason:
                done.failed[scan_id] = reason
            else:
                done.written.append(scan_id)
    remarks = Counter(remark for i in scans if i not in done.failed for remark in folder.part(i).remarks)
    done.remarks += [f"For {count} scan(s): {remark}" for remark, count in remarks.items()]


def _write_scan(folder: Destination, scan_id: str, key: str, sha256: str | None, fill: Fill) -> str | None:
    """Returns why it failed. A damaged file fails its own scan, but a full disk stops them all."""
    try:
        folder.write(scan_id, key, {scan_id: sha256}, fill)
    except BrainprepError as error:
        return str(error)
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        return f"Its files cannot be read ({type(error).__name__}: {error})."
    return None


def _has_files(root: Path, scan_id: str) -> bool:
    person = scan_id.partition("_")[0]
    return (root / scan_id).exists() or any((root / person).glob(f"**/{scan_id}_*"))
