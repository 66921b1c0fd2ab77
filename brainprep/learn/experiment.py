"""What to train, as declared in config. The Snakefile reads this module, so it imports nothing heavy."""

from itertools import product
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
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
MODELS = (*CLASSICAL, "mlp", *CNNS)
VOLUMES = ("vbm", "quasiraw")
ARRAYS = (*VOLUMES, "xhemi")
ARTEFACTS = ("ghosting", "motion", "spike", "bias-field")
ALL_RUNS = "all"

# Dufumier (2022), section 4.3.4: Adam at 1e-4, times 0.9 every 10 of 300 epochs.
PRESETS: dict[str, dict[str, Any]] = {
    "thesis": {
        "optimiser": "adam",
        "learning_rate": 1e-4,
        "schedule": "step",
        "epochs": 300,
        "weight_decay": 0,
    },
}

Augmentation = Literal[
    "flip", "blur", "noise", "crop", "affine", "ghosting", "motion", "spike", "bias-field", "swap"
]


def _listed(value: Any) -> Any:
    """Users write one item as `a`, and several as `a,b` or `[a, b]`."""
    if isinstance(value, str):
        return [word.strip() for word in value.split(",") if word.strip()]
    return [value] if isinstance(value, int | float) else value


def _any_case(model: Any) -> Any:
    """Our models' names in any letter case. The path of a user's own module stays as typed."""
    return str(model).lower() if str(model).lower() in MODELS else model


Listed = BeforeValidator(_listed)


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class Inputs(_Section):
    """How stored features become a model's input. `None` is the usual choice for the feature and model."""

    tiv: Literal["scaled", "raw"] = "scaled"
    zscore: bool | None = None
    voxel_mm: Annotated[float, Field(ge=1, le=24)] | None = None
    smooth_mm: float = Field(default=0, ge=0, le=30)
    vertices: Literal[642, 2562, 10242, 40962, 163842] | None = None
    scaling: Literal["feature", "global", "none"] | None = None


class Split(_Section):
    """Who trains and who tests. `validation` is a share of those who do not test."""

    scheme: Literal["kfold", "holdout", "leave-site-out", "column"] = "kfold"
    folds: int = Field(default=5, ge=2, le=1000)
    test: float = Field(default=0.15, gt=0, lt=1)
    validation: float = Field(default=0.15, ge=0, lt=1)
    external_sites: Annotated[list[str], Listed] = []
    column: str | None = None
    train_sizes: Annotated[list[Annotated[int, Field(ge=6)]], Listed] = []
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.scheme == "column") != (self.column is not None):
            raise ValueError("`scheme: column` and `column: NAME` go together.")
        if self.external_sites and self.scheme in ("column", "leave-site-out"):
            raise ValueError(f"`external_sites` does not apply to `scheme: {self.scheme}`.")
        return self

    @property
    def n_folds(self) -> int:
        return self.folds if self.scheme in ("kfold", "leave-site-out") else 1


class Training(_Section):
    """How a network is fitted. A `preset` fills in whatever is not set beside it."""

    preset: Literal["thesis"] | None = None
    epochs: PositiveInt = 100
    batch_size: int = Field(default=8, ge=2)
    optimiser: Literal["adam", "adamw", "sgd"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    weight_decay: float = Field(default=0.01, ge=0)
    schedule: Literal["cosine", "step", "constant"] = "cosine"
    patience: PositiveInt | None = None
    augment: Annotated[list[Augmentation], Listed] = []
    augment_probability: float = Field(default=0.5, ge=0, le=1)
    precision: Literal["auto", "mixed", "float32"] = "auto"

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        return PRESETS.get(str(given.get("preset")), {}) | given if isinstance(given, dict) else given


class Explain(_Section):
    """Importance per region. `atlas` is a known name, or a label image in MNI space."""

    atlas: str = "neuromorphometrics"
    scans: PositiveInt = 16


class Resources(_Section):
    """What each job asks of a cluster, and how often it saves its progress. None of it changes a result."""

    threads: PositiveInt = 2
    mem_mb: PositiveInt = 8000
    runtime: PositiveInt = 24 * 60
    gpus: NonNegativeInt = 0
    checkpoint_seconds: float = Field(default=60, ge=0)


class Run(NamedTuple):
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


class Experiment(_Section):
    """One target, one input and one model, with the way in which it is evaluated."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=100)
    target: str = "age"
    features: Annotated[list[str], Listed] = Field(default=["vbm"], min_length=1)
    model: Annotated[str, BeforeValidator(_any_case)] = "ridge"
    task: Literal["regression", "classification"] | None = None
    inputs: Inputs = Inputs()
    split: Split = Split()
    site_column: str = "site"
    harmonise: Literal["linear", "combat"] | None = None
    covariates: Annotated[list[str], Listed] | None = None
    grid: dict[str, Annotated[list[PositiveFloat], Listed, Field(min_length=1)]] = {}
    inner_folds: int = Field(default=5, ge=2)
    training: Training = Training()
    seeds: Annotated[list[NonNegativeInt], Listed] = Field(default=[0], min_length=1)
    members: int = Field(default=1, ge=1, le=100)
    gaussian: bool = False
    mc_dropout: NonNegativeInt = 0
    probes: bool = False
    explain: Explain | None = None
    shuffle_labels: bool = False
    min_people: int = Field(default=12, ge=8)
    one_job: bool = False
    resources: Resources = Resources()

    @property
    def is_network(self) -> bool:
        return self.model not in CLASSICAL

    @property
    def is_volume(self) -> bool:
        return self.features[0] in VOLUMES

    @model_validator(mode="after")
    def _check(self) -> Self:
        augment, searched = self.training.augment, CLASSICAL.get(self.model, set())
        for_networks = self.members > 1 or self.gaussian or self.mc_dropout or self.training != Training()
        problems = {
            f"There is no model '{self.model}'. {suggest(self.model, MODELS)}": (
                self.model not in MODELS and ":" not in self.model
            ),
            "Only tables can be joined; an array must be the only feature.": (
                len(self.features) > 1 and set(self.features) & set(ARRAYS)
            ),
            f"{self.model} needs vbm or quasiraw. Try mlp.": self.model in CNNS and not self.is_volume,
            "mlp needs a table or xhemi. Try small-cnn.": self.model == "mlp" and self.is_volume,
            "Augmentation, `voxel_mm`, `smooth_mm` and `zscore` need vbm or quasiraw.": (
                (augment or self.inputs.voxel_mm or self.inputs.smooth_mm or self.inputs.zscore)
                and not self.is_volume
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
        if found := [message for message, present in problems.items() if present]:
            raise ValueError(" ".join(found))
        return self

    def runs(self) -> list[Run]:
        """Every model to fit."""
        axes = range(self.split.n_folds), self.seeds, range(self.members), [0, *self.split.train_sizes]
        return [Run(*point) for point in product(*axes)]

    def jobs(self) -> list[str]:
        """The names of the jobs, which may run side by side: one a run, or one for all with `one_job`."""
        return [ALL_RUNS] if self.one_job else [run.name for run in self.runs()]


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
