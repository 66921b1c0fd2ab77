"""Who trains and who tests. The unit of every split is the person or the family, never the scan."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from brainprep.learn.errors import LeakageError, NotEnoughDataError
from brainprep.learn.experiment import TrainingRun
from brainprep.learn.sections import Split
from featurestore.errors import UsageError, suggest

TESTS = ("internal", "external")
FITTING = ("train", "validation")
_ROLE_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "val", "valid"),
    "internal": ("test", "internal", "internal_test"),
    "external": ("external", "external_test"),
    "unused": ("unused", ""),
}
_SPELLINGS = {name: role for role, names in _ROLE_NAMES.items() for name in names}


class Population(NamedTuple):
    """For each scan: its group (a person or a family), its site, and a row of its strata (age band, ...)."""

    groups: np.ndarray
    sites: np.ndarray
    strata: np.ndarray

    def divide(self, rows: np.ndarray, shares: list[float], seed: int) -> np.ndarray:
        """For each of `rows`, the position in `shares` of the part that its group goes to."""
        _, first, group = np.unique(self.groups[rows], return_index=True, return_inverse=True)
        return np.asarray(stratify(self.strata[rows[first]], shares, seed)[group])

    def folds(self, rows: np.ndarray, count: int, seed: int) -> np.ndarray:
        return self.divide(rows, [1 / count] * count, seed)


def bands(values: np.ndarray, count: int = 5) -> np.ndarray:
    """The quantile band of each value; -1 where it is missing."""
    return np.asarray(np.ceil(pd.Series(values).rank(pct=True) * count).fillna(-1), int)


def stratify(strata: np.ndarray, shares: list[float], seed: int) -> np.ndarray:
    """Iterative stratification (Sechidis et al., 2011) of rows that have one label in each column.

    The rarest label is assigned first. A row goes to the part that most lacks its labels, among the parts
    that are not yet full, so the sizes are right to within one row.
    """
    rng = np.random.default_rng(seed)
    labels = np.unique(strata + np.arange(strata.shape[1]) * (strata.max() + 2), return_inverse=True)[1]
    labels = labels.reshape(strata.shape)
    left = np.bincount(labels.ravel())
    wanted = np.outer(left, shares)
    room = np.diff(np.round(np.cumsum([0, *shares]) * len(labels)))
    parts = np.full(len(labels), -1)
    while left.any():
        rarest = np.where(left > 0, left, np.inf).argmin()
        for row in rng.permutation(np.flatnonzero((labels == rarest).any(1) & (parts < 0))):
            own = labels[row]
            lack = (wanted[own] / left[own, None]).sum(0) + wanted[rarest]
            parts[row] = part = np.where(room > 0, lack + rng.random(len(room)) * 1e-9, -np.inf).argmax()
            wanted[own, part] -= 1
            left[own] -= 1
            room[part] -= 1
    return parts


def assign(
    population: Population,
    labelled: np.ndarray,
    split: Split,
    run: TrainingRun,
    given: np.ndarray | None = None,
    seen: np.ndarray | None = None,
) -> np.ndarray:
    """Each scan's role in a run: train, validation, internal, external or unused.

    `seen` marks, for each fold, the scans of people whom an earlier model saw. They are never tested.
    """
    roles = np.where(labelled, "train", "unused").astype("U10")
    seen = np.zeros((split.n_folds, len(roles)), bool) if seen is None else seen
    if given is not None:
        roles[labelled] = _roles_of(given[labelled])
    else:
        _hold_out_sites(roles, population, split, run.fold)
        _hold_out_people(roles, population, split, run.fold, seen)
    roles[np.isin(roles, TESTS) & seen[run.fold]] = "unused"
    if "validation" not in roles and split.validation:
        rows = np.flatnonzero(roles == "train")
        if len(rows):
            parts = population.divide(rows, [1 - split.validation, split.validation], split.seed + 1)
            roles[rows[parts == 1]] = "validation"
    if run.size:
        _subsample(roles, population, run)
    refuse_leakage(roles, population)
    return roles


def add_unlabelled(
    roles: np.ndarray, unlabelled: np.ndarray, population: Population, split: Split, given: np.ndarray | None
) -> None:
    """Let scans without a label pre-train, unless their group, or their site, is held out."""
    people, sites = population.groups, population.sites
    held = np.isin(people, people[np.isin(roles, (*TESTS, "validation"))])
    if len(external := sites[roles == "external"]):
        held |= np.isin(people, people[np.isin(sites, [*external, *split.external_sites])]) | (sites == "")
    if given is not None:
        held |= np.isin(people, people[np.isin(_roles_of(given), (*TESTS, "validation"))])
        held |= np.array(_roles_of(given)) == "unused"
    roles[unlabelled & ~held] = "train"


def refuse_leakage(roles: np.ndarray, population: Population) -> None:
    """One group has one role, and no site of the external test is fitted on."""
    used = pd.DataFrame({"person": population.groups, "role": roles})[roles != "unused"].drop_duplicates()
    if len(torn := used[used["person"].duplicated(keep=False)]):
        person = torn["person"].iloc[0]
        sides = " and ".join(torn["role"][torn["person"] == person])
        raise LeakageError(
            f"{torn['person'].nunique()} people or families have two roles in the split, such as that of "
            f"{person} ({sides}).",
            "Give one role to all scans of a person, to identical scans, and to the members of a family.",
        )
    fitted = population.sites[np.isin(roles, FITTING)]
    if shared := sorted({*fitted.tolist()} & {*population.sites[roles == "external"].tolist()} - {""}):
        raise LeakageError(
            f"The external test shares the site(s) {', '.join(shared)} with training.",
            "Hold those sites out whole, or call these scans an internal test.",
        )


def _roles_of(given: np.ndarray) -> list[str]:
    words = ["_".join(word.lower().replace("-", " ").split()) for word in given.tolist()]
    if unknown := sorted(set(words) - set(_SPELLINGS)):
        raise UsageError(
            f"'{unknown[0]}' is not a role in a split.", suggest(unknown[0], filter(None, _SPELLINGS))
        )
    return [_SPELLINGS[word] for word in words]


def _hold_out_sites(roles: np.ndarray, population: Population, split: Split, fold: int) -> None:
    names, sizes = np.unique(
        population.sites[(roles == "train") & (population.sites != "")], return_counts=True
    )
    if split.scheme == "leave-site-out":
        if len(names) < 2:
            raise NotEnoughDataError(f"Leaving sites out needs two or more of them; there are {len(names)}.")
        held = names[_balanced_groups(sizes, split.folds) == fold].tolist()
    else:
        held = split.external_sites
        if absent := [site for site in held if site not in names]:
            raise NotEnoughDataError(
                f"No labelled scan is from '{absent[0]}'.", suggest(absent[0], names.tolist())
            )
    if held:
        roles[(roles == "train") & np.isin(population.sites, held)] = "external"
        # A person who travelled between sites must not train, nor may a scan that could be from a held site.
        ambiguous = np.isin(population.groups, population.groups[roles == "external"]) | (
            population.sites == ""
        )
        roles[(roles == "train") & ambiguous] = "unused"


def _balanced_groups(sizes: np.ndarray, count: int) -> np.ndarray:
    groups, totals = np.empty(len(sizes), int), np.zeros(count)
    for site in np.argsort(-sizes, kind="stable"):
        groups[site] = totals.argmin()
        totals[groups[site]] += sizes[site]
    return groups


def _hold_out_people(
    roles: np.ndarray, population: Population, split: Split, fold: int, seen: np.ndarray
) -> None:
    rows, unseen = np.flatnonzero(roles == "train"), np.asarray(~seen.any(0))
    if not len(rows) or split.scheme == "leave-site-out":
        return
    if split.scheme == "kfold":
        # Those whom only the other folds' encoders saw can be tested here alone. The unseen are divided.
        roles[rows[~seen[fold, rows] & ~unseen[rows]]] = "internal"
        if len(rows := rows[unseen[rows]]):
            roles[rows[population.folds(rows, split.folds, split.seed) == fold]] = "internal"
        return
    test = rows[population.divide(rows, [split.test, 1 - split.test], split.seed) == 0]
    if not unseen[test].all():
        wanted, test = len(set(population.groups[test])), rows[unseen[rows]]
        if (available := len(set(population.groups[test]))) > wanted:
            shares = [wanted / available, 1 - wanted / available]
            test = test[population.divide(test, shares, split.seed) == 0]
    roles[test] = "internal"
    if split.scheme == "holdout-kfold" and len(rows := np.flatnonzero(roles == "train")):
        roles[rows[population.folds(rows, split.folds, split.seed + 1) == fold]] = "validation"


def _subsample(roles: np.ndarray, population: Population, run: TrainingRun) -> None:
    available = np.isin(roles, FITTING).sum()
    if run.size > available:
        raise NotEnoughDataError(
            f"The learning curve asks for {run.size} training scans; there are {available}."
        )
    share = run.size / available
    for role in FITTING:
        if len(rows := np.flatnonzero(roles == role)):
            roles[rows[population.divide(rows, [share, 1 - share], run.seed) == 1]] = "unused"
