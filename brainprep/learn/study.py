"""An experiment on one store: its labelled scans, their strata, and the split of each run."""

import hashlib
from functools import cached_property

import numpy as np
import pandas as pd

from brainprep.learn import splits
from brainprep.learn.data import Data, as_labels
from brainprep.learn.errors import LeakageError, NotEnoughDataError
from brainprep.learn.experiment import Experiment, Run
from brainprep.learn.target import Target
from featurestore.errors import suggest
from featurestore.manifest import Location, canonical

ALGORITHM_VERSION = 1  # raise it when the same experiment would give other numbers, so that runs are redone
USUAL_COVARIATES = ("age", "sex", "diagnosis")
FEWEST_IN_CLASS = 4
FEWEST_TO_FIT = 4
# Settings that leave any one run as it is: changing them reuses the finished runs.
_BESIDE_THE_FIT = {"name", "resources", "explain", "one_job", "seeds", "members", "min_people"}


class Study:
    """Raises `NotEnoughDataError` if the store cannot support the experiment."""

    def __init__(self, output: Location, experiment: Experiment) -> None:
        self.experiment = experiment
        self.data = data = Data(output, experiment)
        self.people, self.sites = data.people, data.sites
        if not len(data.scans):
            raise NotEnoughDataError(
                f"No usable scan has {', '.join(experiment.features)}.", " ".join(data.notes)
            )
        column = self.require(experiment.target)
        if experiment.target.lower() in map(str.lower, data.columns):
            raise LeakageError(f"The target '{experiment.target}' is also a column of the features.")
        self.target = Target.of(column, experiment)
        self.y = self.target.encode(column).copy()
        self.labelled = np.isfinite(self.y)
        self._check_size()
        if experiment.shuffle_labels:
            self.y[self.labelled] = np.random.default_rng(experiment.split.seed).permutation(
                self.y[self.labelled]
            )
        if experiment.harmonise:
            self.require(experiment.site_column)
        self.population = splits.Population(self.people, self.sites, self._strata())

    def require(self, name: str) -> pd.Series:
        if (column := self.data.column(name)) is None:
            hint = "Add that column to it, and give the table with --participants."
            if name.lower() not in self.data.scans:
                hint = suggest(name, self.data.scans.dropna(axis=1, how="all").columns)
            raise NotEnoughDataError(f"No scan has a value for '{name}' in the participants table.", hint)
        return column

    def variable(self, name: str) -> pd.Series | None:
        """A column of the scans table. The target is as the model sees it, so shuffled if the labels are."""
        if name.lower() != self.target.name.lower():
            return self.data.column(name)
        values = pd.Series(self.target.decode(np.nan_to_num(self.y)), self.data.scans.index, name=name)
        return values.where(self.labelled)

    @cached_property
    def covariates(self) -> pd.DataFrame:
        """What harmonisation keeps: by default age, sex, diagnosis and the target, where they exist."""
        names = self.experiment.covariates
        for name in names or ():
            self.require(name)
        names = [*USUAL_COVARIATES, self.target.name] if names is None else names
        columns = {name.lower(): self.variable(name) for name in names}
        return pd.DataFrame({k: v for k, v in columns.items() if v is not None}, self.data.scans.index)

    @cached_property
    def runs(self) -> list[Run]:
        """The runs that have scans to test. With fewer sites or people than folds, some folds have none."""
        return [run for run in self.experiment.runs() if run.fold in self._folds]

    def roles(self, run: Run) -> np.ndarray:
        split = self.experiment.split
        given = as_labels(self.require(split.column)) if split.column else None
        return splits.assign(self.population, self.labelled, split, run, given)

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever a run's result could."""
        settings = self.experiment.model_dump(mode="json", exclude=_BESIDE_THE_FIT)
        names = ["age", "sex", self.experiment.split.column or "age"]
        read = [column.to_csv() for name in names if (column := self.data.column(name)) is not None]
        cohort = [self.people.tolist(), self.sites.tolist(), self.target.classes, self.covariates.to_csv()]
        parts = [ALGORITHM_VERSION, settings, self.data.digest, read, cohort, self._own_module()]
        return hashlib.sha256(canonical(parts).encode() + self.y.tobytes()).hexdigest()

    def _own_module(self) -> str:
        if ":" not in self.experiment.model:
            return ""
        from brainprep.learn.networks import source_checksum

        return source_checksum(self.experiment.model)

    @cached_property
    def _folds(self) -> set[int]:
        folds = set()
        for fold in range(self.experiment.split.n_folds):
            for size in [0, *self.experiment.split.train_sizes]:
                roles = self.roles(Run(fold, 0, 0, size))
                if not np.isin(roles, splits.TESTS).any():
                    break
                training = roles == "train"
                if len(set(self.people[training])) < FEWEST_TO_FIT or np.ptp(self.y[training]) == 0:
                    raise NotEnoughDataError(
                        f"Fold {fold} leaves too few people, or one label only, to train on."
                    )
                folds.add(fold)
        if not folds:
            raise NotEnoughDataError("The split leaves no scan to test on.")
        return folds

    def _check_size(self) -> None:
        name, people = self.target.name, pd.Series(self.people[self.labelled])
        if people.nunique() < self.experiment.min_people:
            raise NotEnoughDataError(
                f"Too few labelled scans: {people.nunique()} people passed QC and have '{name}', "
                f"and training needs {self.experiment.min_people}.",
                " ".join(self.data.notes),
            )
        sizes = people.groupby(self.y[self.labelled]).nunique()
        if (sizes >= (FEWEST_IN_CLASS if self.target.classes else 1)).sum() < 2:
            needed = (
                f"two classes of {FEWEST_IN_CLASS} people" if self.target.classes else "values that differ"
            )
            raise NotEnoughDataError(f"Predicting '{name}' needs {needed}.")
        if unlabelled := int((~self.labelled).sum()):
            self.data.notes.append(f"{unlabelled} scan(s) have no {name} and are left out.")

    def _strata(self) -> np.ndarray:
        strata = [pd.factorize(self.sites, sort=True)[0]]
        for name in dict.fromkeys(["age", "sex", self.target.name.lower()]):
            if (column := self.variable(name)) is not None:
                numeric = pd.api.types.is_float_dtype(column)
                strata.append(splits.bands(column.to_numpy(float)) if numeric else pd.factorize(column)[0])
        return np.column_stack(strata)
