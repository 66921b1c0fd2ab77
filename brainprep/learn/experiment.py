"""What to train, as declared in config. The Snakefile reads this module, so it imports nothing heavy."""

from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from brainprep.learn.paths import with_paths_changed, without_paths, without_publisher
from brainprep.learn.pretraining.settings import Objective
from brainprep.learn.sections import (
    ARTEFACTS,
    Explain,
    Inputs,
    Listed,
    Resources,
    Section,
    Split,
    Training,
    is_own_code,
    listed,
    optional,
)
from featurestore.errors import suggest

# Each classical model, with the hyperparameters that its nested search covers.
CLASSICAL = {
    "ridge": {"alpha"},
    "logistic": {"C"},
    "elastic-net": {"alpha", "l1_ratio"},
    "svm": {"C", "gamma"},
}
CNNS = ("small-cnn", "alexnet", "resnet18", "densenet121", "tiny-densenet", "sfcn")
INFOMAX_CNNS = ("dim-alexnet", "dim-resnet")
SLICE_CNNS = ("resnet18-2d", "densenet121-2d")
FOR_VOLUMES = (*CNNS, "unet", *INFOMAX_CNNS, *SLICE_CNNS)
MODELS = (*CLASSICAL, "mlp", *FOR_VOLUMES)
VOLUMES = ("vbm", "vbm_long", "quasiraw")
ARRAYS = (*VOLUMES, "xhemi")
ALL_RUNS = "all"
BASELINE_JOB, EXPLAIN_JOB = "baseline-", "explain"
_TABLE_AUGMENTATIONS = {"cutout", "noise"}
_PRETRAINING_BATCH = 64
_PROBE_VALIDATION = 0.1
_CROP, _CONTRASTIVE_CROP = 0.7, 0.75  # Dufumier (2022), table 2.5 and figure 3.8
# Settings that leave any one run as it is: changing them reuses the finished runs.
_BESIDE_THE_FIT = {
    "name",
    "resources",
    "explain",
    "one_job",
    "seeds",
    "members",
    "min_people",
    "replace",
    "probe_every",
}


def _any_case(model: Any) -> Any:
    """Our models' names in any letter case. The path of a user's own module stays as typed."""
    return str(model).lower() if str(model).lower() in MODELS else model


def _given(settings: dict[str, Any], name: str) -> dict[str, Any]:
    """What the user set in a section, whether as a mapping or as an object."""
    section = settings.get(name) or {}
    if isinstance(section, Section):
        return section.model_dump(exclude_unset=True)
    if not isinstance(section, dict):
        raise ValueError(f"`{name}` must hold settings, as in `{name}: {{NAME: VALUE}}`.")
    return section


class TrainingRun(NamedTuple):
    """One fitted model. `size` is a point of the learning curve, or 0 for all training scans."""

    fold: int
    seed: int
    member: int
    size: int

    @property
    def name(self) -> str:
        return f"fold{self.fold}-seed{self.seed}-member{self.member}" + (
            f"-n{self.size}" if self.size else ""
        )


class Experiment(Section):
    """One target, one input and one model, with the way in which it is evaluated.

    With an `objective` the model is pre-trained, and the target is that of its linear probe.

    Parameters
    ----------
    name
        Of the model's folder in OUTPUT/models.
    target
        A column of the participants table.
    features
        Features of the store.
    model
        Such as "ridge" or "densenet121", or your own as "file.py:Name".
    **settings
        Any other setting of an experiment in a config file; docs/training.md lists them.

    Examples
    --------
    >>> Experiment(name="age", features=["vbm_roi"], model="svm", split={"folds": 2}).jobs()
    ['fold0-seed0-member0', 'fold1-seed0-member0']
    """

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=100)
    target: str = "age"
    features: Annotated[list[str], Listed] = Field(default=["vbm"], min_length=1)
    model: Annotated[str, BeforeValidator(_any_case)] = "ridge"
    hidden: Annotated[list[PositiveInt], Listed, Field(min_length=1)] | None = None
    layer: Literal["conv", "fc", "z"] | None = None
    imagenet: Annotated[str | None, BeforeValidator(without_publisher)] = optional(None)
    objective: Objective | None = None
    init: str | None = None
    transfer: Literal["fine-tune", "linear", "mlp"] = "fine-tune"
    only: dict[str, Annotated[list[str], Listed, Field(min_length=1)]] = Field(default={})
    task: Literal["regression", "classification"] | None = None
    inputs: Inputs = Inputs()
    split: Split = Split()
    site_column: str = "site"
    harmonise: Literal["linear", "combat"] | None = None
    covariates: Annotated[list[str], Listed] | None = None
    grid: dict[str, Annotated[list[PositiveFloat], Listed, Field(min_length=1)]] = Field(default={})
    inner_folds: int = Field(default=5, ge=2)
    training: Training = Training()
    seeds: Annotated[list[NonNegativeInt], Listed] = Field(default=[0], min_length=1)
    members: int = Field(default=1, ge=1, le=100)
    gaussian: bool = False
    mc_dropout: NonNegativeInt = 0
    probes: bool = False
    probe_every: PositiveInt | None = optional(None)
    explain: Explain | None = None
    shuffle_labels: bool = False
    min_people: int = Field(default=12, ge=8)
    one_job: bool = False
    replace: bool = False
    resources: Resources = Resources()

    @model_validator(mode="before")
    @classmethod
    def _fill_for_pretraining(cls, given: Any) -> Any:
        """Unless told otherwise, pre-train once, on all but a held-out test, with the thesis's views."""
        if not isinstance(given, dict) or not given.get("objective"):
            return given
        try:
            objective = Objective.model_validate(given["objective"])
        except ValueError:
            return given  # the field's own validation names the mistake
        split, training = _given(given, "split"), _given(given, "training")
        volume = listed(given.get("features", "vbm")) in ([feature] for feature in VOLUMES)
        network = {"genesis": "unet", "dim-jsd": "dim-alexnet", "dim-nce": "dim-alexnet"}
        views = {"augment": ["cutout"], "augment_probability": 1}
        usual = views if objective.needs_views and "augment" not in training else {}
        validation = _PROBE_VALIDATION if given.get("probe_every") else 0
        return (
            {"model": network.get(objective.name, "densenet121") if volume else "mlp", "probes": True}
            | given
            | {
                "split": {"scheme": "kfold" if "folds" in split else "holdout", "validation": validation}
                | split
            }
            | {"training": {"batch_size": _PRETRAINING_BATCH} | usual | training}
        )

    @property
    def needs(self) -> list[str]:
        """The models that must be finished first: names in OUTPUT/models, or paths."""
        named = [self.init, self.objective and self.objective.prior, *self.split.unseen_by]
        return list(dict.fromkeys(name for name in named if isinstance(name, str)))

    @property
    def has_linear_head(self) -> bool:
        """Whether the head is ridge or logistic regression on a frozen encoder."""
        return bool(self.objective) or self.transfer == "linear"

    @property
    def is_network(self) -> bool:
        return self.model not in CLASSICAL

    @property
    def is_quick(self) -> bool:
        """Whether it is cheap enough to be trained again, unasked, whenever the store changes."""
        is_local_probe = self.transfer == "linear" and "/" not in str(self.init)
        defaults = (default.fit_settings() for default in DEFAULT_EXPERIMENTS)
        return not self.is_network or is_local_probe or (self.fit_settings() in defaults and self.one_job)

    def fit_settings(self) -> dict[str, Any]:
        """The settings that make one fitted run differ from another. Of a path, only its last part counts."""
        settings = self.model_dump(mode="json", exclude=_BESIDE_THE_FIT)
        return with_paths_changed(settings, lambda path: Path(path).name)

    def with_extent_of(self, other: "Experiment") -> Self:
        """This experiment with the other's `epochs` and `probes`."""
        training = self.training.model_copy(update={"epochs": other.training.epochs})
        return self.model_copy(update={"training": training, "probes": other.probes})

    def extends(self, earlier: "Experiment") -> bool:
        """Whether it is `earlier` with more epochs, or with probes, or both."""
        if self.with_extent_of(earlier).fit_settings() != earlier.fit_settings():
            return False
        if self.probes != earlier.probes and (earlier.probes or (self.harmonise and self.covariates)):
            return False  # probes keep age out of the covariates, which changes the fit
        return (
            self.training.epochs >= earlier.training.epochs and self.fit_settings() != earlier.fit_settings()
        )

    def continues(self, earlier: "Experiment") -> bool:
        """Whether it `extends` it and can take up its training."""
        is_as_long = self.training.epochs == earlier.training.epochs
        return self.extends(earlier) and (is_as_long or self.training.can_continue)

    def remarks(self) -> list[str]:
        """What makes its scores mean something else than its target and model suggest."""
        remarks = [f"only {name} {' or '.join(values)}" for name, values in self.only.items()]
        if self.shuffle_labels:
            remarks.append("shuffled labels")
        if self.harmonise:
            remarks.append(f"{self.harmonise} harmonisation")
        return remarks

    def shareable(self, models: Path) -> dict[str, Any]:
        """The settings as a model's folder in `models` records them."""
        return without_paths(self.model_dump(mode="json", exclude={"replace"}), models)

    @property
    def is_volume(self) -> bool:
        return len(self.features) == 1 and self.features[0] in VOLUMES

    @property
    def crop_share(self) -> float:
        return self.training.strengths.crop or (_CONTRASTIVE_CROP if self.objective else _CROP)

    @property
    def revised_defaults(self) -> list[str]:
        """Those of its defaults under which a saved run may have been fitted otherwise."""
        training, revised = self.training, []
        if training.preset and training.recompute_batch_norm is None and self.model != "mlp":
            revised.append("`recompute_batch_norm: true`")
        if self.objective and "crop" in training.augment and training.strengths.crop is None:
            revised.append(f"`strengths: {{crop: {_CROP}}}`")
        return revised

    @property
    def own_code(self) -> list[str]:
        """The model, objective and augmentations that the user wrote."""
        names = [self.model, self.objective.name if self.objective else "", *self.training.augment]
        return list(filter(is_own_code, names))

    @model_validator(mode="after")
    def _check(self) -> Self:
        augment, searched = self.training.augment, CLASSICAL.get(self.model, set())
        volumes = set(self.features) & set(VOLUMES)
        for_networks = self.members > 1 or self.gaussian or self.mc_dropout or self.training != Training()
        problems = {
            f"There is no model '{self.model}'. {suggest(self.model, MODELS)}": (
                self.model not in MODELS and not is_own_code(self.model)
            ),
            "`explain` needs one array, or tables alone.": (
                self.explain and len(self.features) > 1 and set(self.features) & set(ARRAYS)
            ),
            f"{self.model} needs vbm or quasiraw. Try mlp.": self.model in FOR_VOLUMES and not volumes,
            f"{self.model} reads one volume. Join its features to others with `brainprep embed`.": (
                self.model in FOR_VOLUMES and volumes and not self.is_volume
            ),
            "mlp needs a table or xhemi. Try small-cnn.": self.model == "mlp" and volumes,
            f"`imagenet` applies to {' and '.join(SLICE_CNNS)}, without `init`.": (
                self.imagenet and (self.model not in SLICE_CNNS or self.init)
            ),
            f"{self.model} is trained on its target, without `objective`, `transfer` or `mc_dropout`.": (
                self.model in SLICE_CNNS
                and (self.objective or self.transfer != "fine-tune" or self.mc_dropout)
            ),
            "`probe_every` follows a pre-training on its validation scans: it needs `objective` and those.": (
                self.probe_every and not (self.objective and self._has_validation)
            ),
            "`voxel_mm`, `smooth_mm` and `zscore` need vbm or quasiraw.": (
                (self.inputs.voxel_mm or self.inputs.smooth_mm or self.inputs.zscore) and not volumes
            ),
            "Of the augmentations, only cutout and noise work without vbm or quasiraw.": (
                set(augment) - _TABLE_AUGMENTATIONS - set(self.own_code) and not self.is_volume
            ),
            "`hidden` applies to mlp only.": self.hidden and self.model != "mlp",
            f"`layer` applies to {' and '.join(INFOMAX_CNNS)} only.": (
                self.layer and self.model not in INFOMAX_CNNS
            ),
            f"{', '.join(ARTEFACTS)} are artefacts of MR images, and apply to quasiraw only.": (
                set(augment) & set(ARTEFACTS) and self.features != ["quasiraw"]
            ),
            "`members`, `gaussian`, `mc_dropout` and `training` apply to networks only.": (
                for_networks and not self.is_network
            ),
            f"The grid of {self.model} may hold: {', '.join(sorted(searched)) or 'nothing'}.": (
                set(self.grid) - searched
            ),
            "Harmonising reads each scan's site, which would leak the target. Use `probes: true`.": (
                self.harmonise and self.target.lower() == self.site_column.lower()
            ),
            "A seed or a training size is listed twice.": len(set(self.runs())) < len(self.runs()),
        }
        self.refuse(problems | self._pretraining_problems() | self._transfer_problems())
        return self

    @property
    def _has_validation(self) -> bool:
        return bool(self.split.validation) or self.split.scheme in ("column", "holdout-kfold")

    def _pretraining_problems(self) -> dict[str, Any]:
        if not self.objective:
            return {}
        name, training = self.objective.name, self.training
        return {
            f"{self.model} has no encoder to pre-train. Try mlp or a CNN.": not self.is_network,
            "Models Genesis restores volumes with `model: unet`.": name == "genesis" and self.model != "unet",
            "Deep InfoMax compares patches of a volume, so it needs a CNN on vbm or quasiraw.": (
                name.startswith("dim-") and not self.is_volume
            ),
            f"{name} needs views that differ: name an augmentation.": (
                self.objective.needs_views and not (training.augment and training.augment_probability)
            ),
            "Pre-training keeps its last epoch, so `patience` and `select` do not apply.": (
                training.patience or training.select != "loss"
            ),
            "`transfer` and `train_sizes` belong to the experiment that starts from this one.": (
                self.transfer != "fine-tune" or self.split.train_sizes
            ),
        }

    def _transfer_problems(self) -> dict[str, Any]:
        return {
            f"`transfer: {self.transfer}` needs `init`.": self.transfer != "fine-tune" and not self.init,
            f"With `init`, `model` is the encoder's. For {self.model} on its features, see `embed`.": (
                self.init and not self.is_network
            ),
            "With `init`, the input is prepared as in pre-training, so `harmonise` does not apply.": (
                self.init and self.harmonise
            ),
            "A linear probe has no `members`, `gaussian` or `mc_dropout`.": (
                self.has_linear_head and (self.members > 1 or self.gaussian or self.mc_dropout)
            ),
            "`transfer: linear` fits ridge or logistic regression, so `training` does not apply.": (
                self.transfer == "linear" and self.training != Training()
            ),
            "`transfer: mlp` trains on fixed features, so it has no `augment` or `mc_dropout`.": (
                self.transfer == "mlp" and (self.training.augment or self.mc_dropout)
            ),
        }

    def runs(self) -> list[TrainingRun]:
        """Every model to fit."""
        axes = range(self.split.n_folds), self.seeds, range(self.members), [0, *self.split.train_sizes]
        return [TrainingRun(*point) for point in product(*axes)]

    def jobs(self) -> list[str]:
        """The names of the jobs, which may run side by side: one a run, or one for all with `one_job`."""
        return [ALL_RUNS] if self.one_job else [run.name for run in self.runs()]

    def baseline_jobs(self) -> dict[str, str]:
        """The jobs that fit a network's linear baseline on the CPU, each with the job that it follows.

        Where that is quick and keeps no GPU waiting, the network's own job does it.
        """
        is_slow = bool(set(self.features) & set(ARRAYS)) and not self.one_job
        if not (self.is_network and (is_slow or self.resources.gpus)):
            return {}
        names = [ALL_RUNS] if self.one_job else [run.name for run in self.runs() if run.member == 0]
        return {BASELINE_JOB + name: name for name in names}

    def all_jobs(self) -> list[str]:
        """The fits, their baselines, and the job that explains the model."""
        explaining = [EXPLAIN_JOB] if self.explain else []
        return [*self.jobs(), *self.baseline_jobs(), *explaining]

    def gpus_of(self, job: str) -> int:
        if job.startswith(BASELINE_JOB):
            return 0
        return min(self.resources.gpus, 1) if job == EXPLAIN_JOB else self.resources.gpus


DEFAULT_EXPERIMENTS = [
    Experiment(
        name="age-ridge",
        inputs=Inputs(voxel_mm=3),
        one_job=True,
        resources=Resources(mem_mb=4000, runtime=240),
    ),
    Experiment(
        name="age-cnn",
        model="small-cnn",
        inputs=Inputs(voxel_mm=6, scaling="global"),
        training=Training(epochs=20, learning_rate=2e-3),
        one_job=True,
        resources=Resources(mem_mb=4000, runtime=240),
    ),
]
