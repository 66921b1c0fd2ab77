"""Taking people who withdrew their consent out of models, predictions and comparisons. It needs no torch."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brainprep.learn import layout
from brainprep.learn.evaluation.explain import Explanation
from brainprep.learn.evaluation.scores import COMPARATORS, scores
from brainprep.learn.experiment import Experiment
from brainprep.learn.history import read_histories
from brainprep.learn.inputs.data import Data
from brainprep.learn.inputs.harmonise import SiteEffects
from brainprep.learn.inputs.splits import FITTING, TESTS
from brainprep.learn.inputs.target import Target
from brainprep.learn.layout import ModelFolder, read_json, write_json, write_table
from brainprep.learn.model import SUPPORT, holds_predictions
from brainprep.learn.reports import comparison_page, model_page
from brainprep.learn.transfer import seen
from featurestore.errors import UsageError
from featurestore.files import PARTIAL_PREFIX, atomic

_WITHDRAWN = "People have withdrawn since this model was trained. Their rows are removed, and not scored."
_TRAINED_ON = "The weights were fitted on someone who has withdrawn. Train the model again to forget them."


@dataclass(frozen=True)
class _People:
    scan_ids: frozenset[str]
    participant_ids: frozenset[str]

    def rows(self, table: pd.DataFrame) -> pd.Series:
        """Whether each row is theirs."""
        scans = table["scan_id"].astype("str")
        return scans.isin(self.scan_ids) | _participant_of(scans).isin(self.participant_ids)

    def remove_rows(self, file: Path) -> None:
        """The rows of another id that was taken for one of these people stay, under that other id."""
        table = pd.read_parquet(file)
        left = table[~self.rows(table)]
        if "person" in left:
            own_ids = _participant_of(left["scan_id"].astype("str")).groupby(left["person"]).transform("min")
            left = left.assign(person=left["person"].mask(left["person"].isin(self.participant_ids), own_ids))
        if not left.equals(table):
            write_table(file, left)


def _participant_of(scan_ids: pd.Series) -> pd.Series:
    """A BIDS scan's id starts with its participant's."""
    return scan_ids.str.replace("_.*", "", regex=True)


def remove_people(output: Path, scan_ids: Collection[str], participant_ids: Collection[str]) -> list[str]:
    """Remove all that OUTPUT's models, predictions and comparisons hold of these people.

    Call it while the store still has their scans, by whose checksums models also know them. Scores and
    reports are made again without them. Fitted weights stay, but for an SVM's, which are its training scans.

    Parameters
    ----------
    output
        The folder that holds `store/` and `models/`.
    scan_ids, participant_ids
        All of their scans, and their ids such as "sub-01".

    Returns
    -------
    The names of the models that were trained on them, directly or through an encoder.
    """
    people, trained, changed = _People(frozenset(scan_ids), frozenset(participant_ids)), [], []
    for folder in map(ModelFolder, sorted(output.glob("models/*/"))):
        if folder.is_foreign:
            continue
        for leftover in folder.path.glob(f"{PARTIAL_PREFIX}*"):
            leftover.unlink()
        _discard_unfinished(folder, people)
        if folder.is_finished:
            was_used, was_fitted = _remove_from_model(output, folder, people)
            if was_used:
                changed.append(folder.path.name)
            if was_fitted:
                trained.append(folder.path.name)
    for file in output.glob("predictions/**/*.parquet"):
        if holds_predictions(file):
            people.remove_rows(file)
    for comparison in output.glob("comparisons/*/"):
        if comparison_page.compared_models(comparison) & set(changed):
            comparison_page.remove(comparison)
    return trained


def _discard_unfinished(folder: ModelFolder, people: _People) -> None:
    """Checkpoints and scratch files hold scans' features. Without these people they could not resume."""
    if (folder.path / layout.STARTED).exists():
        started = read_json(folder.path / layout.STARTED)
        scans = pd.DataFrame({"scan_id": started["scan_ids"]})
        if not people.rows(scans).any() and people.participant_ids.isdisjoint(started["people"]):
            return
    folder.discard_unpublished()


def _remove_from_model(output: Path, folder: ModelFolder, people: _People) -> tuple[bool, bool]:
    """Whether the model knew them at all, and whether it was fitted on them.

    The lists of who was used are changed last, so that a removal that is cut short can be run again.
    """
    card = layout.read_card(folder.path)
    splits, marks = (pd.read_parquet(folder.path / name) for name in (layout.SPLITS, layout.SEEN))
    data = _stored_scans(output, Experiment.model_validate(card["experiment"]))
    their_rows, their_marks = people.rows(splits), _their_marks(marks, people, data)
    if not (their_rows.any() or their_marks.any()):
        return False, False
    was_fitted = bool(splits["role"][their_rows].isin(FITTING).any() or their_marks.any())
    card["fingerprint"] = None  # so that no run of it is taken for one on today's store
    if was_fitted and card["experiment"]["model"] == "svm":
        card["unusable"] = "Its support vectors held the scans of someone who has withdrawn."
    write_json(folder.path / layout.CARD, card)
    for run in folder.run_folders():
        _remove_from_run(
            run, people, _sites_left_too_small(people, data), keep_support="unusable" not in card
        )
    _report_again(folder, card, people, [_WITHDRAWN, _TRAINED_ON] if was_fitted else [_WITHDRAWN])
    write_table(folder.path / layout.SEEN, marks[~their_marks])
    people.remove_rows(folder.path / layout.SPLITS)
    return True, was_fitted


def _stored_scans(output: Path, experiment: Experiment) -> Data | None:
    """All scans that have the model's features, whatever QC now says of them."""
    try:
        return Data(output, experiment, everything=True)
    except UsageError:
        return None


def _their_marks(marks: pd.DataFrame, people: _People, data: Data | None) -> pd.Series:
    theirs = marks["mark"].isin(people.participant_ids) & (marks["kind"] == seen.ID)
    if "participant_id" in marks:
        theirs |= marks["participant_id"].isin(people.participant_ids)
    if data:
        checksums = seen.marks(data).query("kind == @seen.CHECKSUM")["mark"]
        is_theirs = people.rows(data.scans.reset_index()).to_numpy()[checksums.index]
        theirs |= marks["mark"].isin(set(checksums[is_theirs]) - set(checksums[~is_theirs]))
    return theirs


def _sites_left_too_small(people: _People, data: Data | None) -> set[str]:
    """The site effect of a site with one or two scans gives those scans away."""
    if not data:
        return set()
    theirs = people.rows(data.scans.reset_index()).to_numpy()
    return {site for site in data.sites[theirs].tolist() if (data.sites[~theirs] == site).sum() < 2}


def _remove_from_run(run: Path, people: _People, sites: set[str], *, keep_support: bool) -> None:
    (run / layout.EMBEDDING).unlink(missing_ok=True)  # its rows have no ids
    (run / layout.LAST_EPOCH).unlink(missing_ok=True)  # MoCo's holds a queue of scans' features
    if (run / layout.PREDICTIONS).exists():
        people.remove_rows(run / layout.PREDICTIONS)
    if (run / layout.RESULT).exists():
        write_json(run / layout.RESULT, read_json(run / layout.RESULT) | {"fingerprint": None})
    if not keep_support and (run / SUPPORT).exists():
        shutil.rmtree(run / SUPPORT)
    if sites:
        for file in run.glob("*.npz"):
            _remove_site_effects(file, sites)


def _remove_site_effects(file: Path, sites: set[str]) -> None:
    with np.load(file, allow_pickle=False) as saved:
        if "input/sites" not in saved:
            return
        arrays = dict(saved)
    kept = ~np.isin(arrays["input/sites"], list(sites))
    arrays |= {f"input/{name}": arrays[f"input/{name}"][kept] for name in SiteEffects._fields}
    with atomic(file) as partial:
        np.savez(partial, allow_pickle=False, **arrays)


def _report_again(folder: ModelFolder, card: dict[str, Any], people: _People, notes: list[str]) -> None:
    summary, tested = read_json(folder.path / layout.METRICS), None
    target = Target(card["target"], tuple(card["classes"]))
    experiment = Experiment.model_validate(card["experiment"])
    summary["remarks"] = experiment.remarks()
    summary["notes"] = list(dict.fromkeys([*summary["notes"], *notes]))
    if (file := folder.path / layout.PREDICTIONS).exists():
        people.remove_rows(file)
        summary = {key: value for key, value in summary.items() if key not in (*TESTS, *COMPARATORS)}
        if len(left := pd.read_parquet(file)):
            summary, tested = summary | scores(target, left), left
    explanation = None
    if (file := folder.path / layout.IMPORTANCE).exists():
        explanation = Explanation(pd.read_parquet(file).set_index("region"), None)
    histories = read_histories(folder.run_folders())
    summary = layout.without_nan(summary)
    config = layout.as_config(experiment.shareable(folder.path.parent))
    evidence = model_page.PlotData(target, tested, None, histories, explanation)
    model_page.write(folder.path, summary, evidence, config)
    write_json(folder.path / layout.METRICS, summary)
