"""The commands that train, apply and compare models, and the two behind the workflow's training rules."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from brainprep.cli.training import run_experiments, show_progress, wait_for_same_job
from brainprep.core.allocator import keep_freed_memory

if TYPE_CHECKING:
    from brainprep.learn.experiment import Experiment

app = typer.Typer()

StoreFolder = Annotated[Path, typer.Argument(help="A folder that holds a feature store.")]
Declared = Annotated[str, typer.Option("--experiment", help="The experiment, as JSON.")]


def _option(text: str) -> Any:
    return typer.Option(help=text, show_default=False)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, {})}


Features = Annotated[str | None, _option("vbm by default; several may be joined with commas.")]
ModelName = Annotated[str | None, _option("The model's folder, or which experiment of --config.")]
ExperimentsFile = Annotated[Path | None, _option("A YAML file with a list of `experiments`.")]
Init = Annotated[
    str | None, _option("Start from this model's encoder: a folder, or a name in OUTPUT/models.")
]
OtherPeople = Annotated[
    bool, typer.Option("--other-people", help="The encoder's store used the same ids for other people.")
]
SplitColumn = Annotated[str | None, _option("A column that gives each scan's role.")]
ExternalSites = Annotated[str | None, _option("Sites held out whole, with commas.")]
VoxelSize = Annotated[float | None, _option("Resample volumes to this voxel size.")]
Smoothing = Annotated[float | None, _option("Smooth volumes with a Gaussian of this FWHM.")]
Epochs = Annotated[int | None, _option("Of a network's training.")]
BatchSize = Annotated[int | None, _option("Scans in each step of a network's training.")]
Module = Annotated[str | None, _option("The code of a model built on your own module.")]
Group = Annotated[
    str | None, _option("Columns whose equal values stay together, or none; by default families.")
]
Replace = Annotated[
    bool,
    typer.Option("--replace", help="Replace a finished model of this name, once the new one is complete."),
]
SnakemakeArguments = Annotated[list[str] | None, typer.Argument(help="After --: arguments for Snakemake.")]
Cores = Annotated[int | None, typer.Option(min=1, help="All by default.", show_default=False)]
Slurm = Annotated[bool, typer.Option("--slurm", help="Submit the jobs to Slurm.")]
SavedModel = Annotated[Path, typer.Argument(help="A model's folder, such as OUTPUT/models/NAME.")]


def _split(
    scheme: str | None, column: str | None, sites: str | None, group: str | None, other_people: bool
) -> dict[str, Any]:
    scheme = scheme or ("column" if column else None)
    return _given(
        scheme=scheme,
        column=column,
        external_sites=sites,
        group=group,
        same_ids=False if other_people else None,
    )


def _reference(model: str | None) -> str | None:
    """A bare word is a name in OUTPUT/models, unless a model of that name lies here."""
    return f"./{model}" if model and "/" not in model and Path(model, "model.json").is_file() else model


def _declared(output: Path, config: Path | None, options: dict[str, Any]) -> list["Experiment"]:
    from brainprep.learn.declared import declared
    from featurestore.manifest import locate

    return declared(config, options, locate(output).parent)


@app.command()
def train(
    output: StoreFolder,
    snakemake: SnakemakeArguments = None,
    target: Annotated[str | None, _option("A column of the participants table; age by default.")] = None,
    features: Features = None,
    model: Annotated[
        str | None,
        _option(
            "ridge (the default), logistic, elastic-net, svm, mlp, small-cnn, alexnet, resnet18, "
            "densenet121, tiny-densenet, sfcn, unet, dim-alexnet, dim-resnet, resnet18-2d, densenet121-2d, "
            "or your own as file.py:Name."
        ),
    ] = None,
    init: Init = None,
    transfer: Annotated[
        str | None, _option("With --init: fine-tune (the default), or linear or mlp on the frozen encoder.")
    ] = None,
    other_people: OtherPeople = False,
    name: ModelName = None,
    config: ExperimentsFile = None,
    split: Annotated[
        str | None, _option("kfold (the default), holdout, holdout-kfold or leave-site-out.")
    ] = None,
    split_column: SplitColumn = None,
    external_sites: ExternalSites = None,
    group: Group = None,
    harmonise: Annotated[str | None, _option("Remove site effects: linear or combat.")] = None,
    voxel_mm: VoxelSize = None,
    smooth_mm: Smoothing = None,
    epochs: Epochs = None,
    batch_size: BatchSize = None,
    members: Annotated[int | None, _option("Train an ensemble of this many networks.")] = None,
    probes: Annotated[bool | None, _option("Probe the model's features for age and site.")] = None,
    explain: Annotated[str | None, _option("An atlas: neuromorphometrics, aal3 or a NIfTI file.")] = None,
    replace: Replace = False,
    cores: Cores = None,
    slurm: Slurm = False,
) -> None:
    """Train and evaluate a model on the store. Run it again to resume."""
    options = _given(
        name=name,
        replace=replace or None,
        target=target,
        features=features,
        model=model,
        init=_reference(init),
        transfer=transfer,
        harmonise=harmonise,
        members=members,
        probes=probes,
        split=_split(split, split_column, external_sites, group, other_people),
        inputs=_given(voxel_mm=voxel_mm, smooth_mm=smooth_mm),
        training=_given(epochs=epochs, batch_size=batch_size),
        explain=_given(atlas=explain),
    )
    run_experiments(output, _declared(output, config, options), snakemake, cores, slurm)


@app.command()
def pretrain(
    output: StoreFolder,
    snakemake: SnakemakeArguments = None,
    objective: Annotated[
        str | None,
        _option(
            "y-aware (the default), simclr, supcon, decoupled-uniformity, kernel-decoupled-uniformity, "
            "supervised, simclr-age, byol, moco, vae, genesis, dim-jsd, dim-nce, or your own as file.py:Name."
        ),
    ] = None,
    features: Features = None,
    model: Annotated[
        str | None, _option("A network; densenet121 for volumes and mlp for tables by default.")
    ] = None,
    name: ModelName = None,
    config: ExperimentsFile = None,
    auxiliary: Annotated[
        str | None, _option("Columns that say which scans are alike; age by default.")
    ] = None,
    sigma: Annotated[str | None, _option("The kernel's width for each of them; 5 by default.")] = None,
    prior: Annotated[str | None, _option("A model, such as a VAE, whose features give the kernel.")] = None,
    module: Annotated[str | None, _option("The code of a prior built on your own module.")] = None,
    debias: Annotated[float | None, _option("The weight of the term that removes site information.")] = None,
    init: Init = None,
    other_people: OtherPeople = False,
    split: Annotated[
        str | None, _option("holdout (the default), kfold, holdout-kfold or leave-site-out.")
    ] = None,
    split_column: SplitColumn = None,
    external_sites: ExternalSites = None,
    group: Group = None,
    voxel_mm: VoxelSize = None,
    smooth_mm: Smoothing = None,
    epochs: Epochs = None,
    batch_size: BatchSize = None,
    replace: Replace = False,
    cores: Cores = None,
    slurm: Slurm = False,
) -> None:
    """Pre-train an encoder on the store, and probe it for age. Run it again to resume."""
    from brainprep.learn.declared import pretrainings

    chosen = objective or (None if config else "y-aware")
    options = _given(
        name=name,
        replace=replace or None,
        objective=_given(
            name=chosen,
            auxiliary=auxiliary,
            sigma=sigma,
            prior=_reference(prior),
            prior_module=module,
            debias=debias,
        ),
        features=features,
        model=model,
        init=_reference(init),
        split=_split(split, split_column, external_sites, group, other_people),
        inputs=_given(voxel_mm=voxel_mm, smooth_mm=smooth_mm),
        training=_given(epochs=epochs, batch_size=batch_size),
    )
    run_experiments(output, pretrainings(_declared(output, config, options)), snakemake, cores, slurm)


@app.command()
def embed(
    model: SavedModel,
    output: StoreFolder,
    feature: Annotated[str | None, _option("Its name in the store; embedding_NAME by default.")] = None,
    other_people: OtherPeople = False,
    module: Module = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace an embedding by other weights.")
    ] = False,
) -> None:
    """Write a network's features of each scan to the store, as a table."""
    from brainprep.learn.transfer import embedding

    table = embedding.embed(
        model, output, feature, module=module, same_ids=not other_people, overwrite=replace
    )
    typer.echo(f"The store now has the feature '{table.name}', of {len(table.columns)} columns.")


@app.command()
def predict(
    model: SavedModel,
    output: StoreFolder,
    to: Annotated[
        Path | None, _option("A .parquet file; OUTPUT/predictions/NAME.parquet by default.")
    ] = None,
    module: Module = None,
) -> None:
    """Apply a saved model to a store whose features were made in the same way."""
    from brainprep.learn.layout import write_table
    from brainprep.learn.model import IN_TRAINING, Model, holds_predictions
    from featurestore.errors import UsageError
    from featurestore.manifest import locate

    if to and to.suffix != ".parquet":
        raise UsageError(f"Predictions are written as Parquet, so {to} must end in .parquet.")
    saved = Model(model, module=module)
    to = to or locate(output).parent / "predictions" / f"{saved.experiment.name}.parquet"
    if to.exists() and not holds_predictions(to):
        raise UsageError(f"{to} was not written by `brainprep predict`.", "Give --to another file.")
    frame = saved.predict(output)
    write_table(to, frame.reset_index())
    typer.echo(
        "\n".join([f"Predicted {saved.target.name} for {len(frame)} scans: {to}", *frame.attrs["notes"]])
    )
    if seen := frame[IN_TRAINING].sum():
        typer.echo(
            f"{seen} of them have the id, the family or a scan of someone in the model's training. "
            f"If they are the same people, use the held-out predictions in {model / 'predictions.parquet'}."
        )


@app.command()
def compare(
    arguments: Annotated[
        list[str],
        typer.Argument(help="Folders of models or, with --config, OUTPUT [-- SNAKEMAKE ARGUMENTS]."),
    ],
    config: Annotated[Path | None, _option("Train this file's `experiments`, then compare them.")] = None,
    metric: Annotated[str | None, _option("mae, rmse or r2; auc, balanced-accuracy or ece.")] = None,
    to: Annotated[
        Path | None, _option("The folder of the page, table and figure; OUTPUT/comparisons/NAME by default.")
    ] = None,
    replace: Replace = False,
    cores: Cores = None,
    slurm: Slurm = False,
) -> None:
    """Compare models on the same test scans, with intervals and paired tests."""
    from brainprep.learn.evaluation import comparison
    from brainprep.learn.layout import ModelFolder
    from brainprep.learn.reports import comparison_page
    from brainprep.learn.reports.summary import comparison_summary
    from featurestore.errors import UsageError
    from featurestore.manifest import locate
    from qc.pages import REPORT

    chosen, folders = comparison.metric_named(metric), [Path(argument) for argument in arguments]
    if (cores or slurm) and not config:
        raise UsageError("--cores and --slurm apply to the training that --config asks for.")
    if config:
        output, snakemake = folders[0], arguments[1:]
        if snakemake and Path(snakemake[0]).is_dir():
            raise UsageError("With --config, give one OUTPUT folder.")
        experiments = _declared(output, config, _given(replace=replace or None))
        to = to or locate(output).parent / "comparisons" / config.stem
        comparison_page.require_own(to)
        if not run_experiments(output, experiments, snakemake, cores, slurm):
            return
        folders = [ModelFolder.of(output, name).path for name in comparison.methods(experiments)]
    elif to := to or comparison_page.usual_folder(folders, chosen):
        comparison_page.require_own(to)
    compared = comparison.compare(folders, chosen)
    typer.echo(f"\n{comparison_summary(compared)}")
    if len(agreement := comparison.agreement(folders)):
        typer.echo(f"\nCorrelation between importance maps:\n{agreement.round(2).to_string()}")
    if to:
        comparison_page.write(compared, to)
        typer.echo(f"Comparison: {to / REPORT}")


@app.command(hidden=True)
def train_job(output: StoreFolder, job: str, declared: Declared) -> None:
    """Do one job of an experiment, under torchrun if it asks for several GPUs."""
    from brainprep.learn.declared import validated

    experiment = validated(json.loads(declared))
    if "RANK" not in os.environ:
        wait_for_same_job(output, experiment.name, job)
    if experiment.is_network and experiment.gpus_of(job) > 1 and "RANK" not in os.environ:
        torchrun = [
            "-m",
            "torch.distributed.run",
            "--standalone",
            f"--nproc-per-node={experiment.resources.gpus}",
        ]
        again = ["-m", "brainprep", "train-job", str(output), job, "--experiment", declared]
        os.execv(sys.executable, [sys.executable, *torchrun, *again])
    from brainprep.learn.jobs import run_job

    show_progress()
    if experiment.is_network:
        keep_freed_memory()
    run_job(output, experiment, job)


@app.command(hidden=True)
def train_collect(output: StoreFolder, declared: Declared) -> None:
    """Gather an experiment's jobs into its metrics and report."""
    from brainprep.learn.declared import validated
    from brainprep.learn.jobs import collect

    show_progress()
    collect(output, validated(json.loads(declared)))
