"""`brainprep train`, `predict` and `compare`, and the two commands behind the workflow's training rules."""

import json
import logging
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer()

Output = Annotated[Path, typer.Argument(help="A folder that holds a feature store.")]
Declared = Annotated[str, typer.Option("--experiment", help="The experiment, as JSON.")]


def _option(text: str) -> Any:
    return typer.Option(help=text, show_default=False)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, {})}


class _Echo(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        typer.echo(record.getMessage(), err=True)


def _show_progress() -> None:
    log = logging.getLogger("brainprep.learn")
    log.handlers = [_Echo()]
    log.setLevel(logging.INFO)


@app.command()
def train(
    output: Output,
    target: Annotated[str | None, _option("A column of the participants table; age by default.")] = None,
    features: Annotated[str | None, _option("vbm by default; tables may be joined with commas.")] = None,
    model: Annotated[
        str | None,
        _option(
            "ridge (the default), logistic, elastic-net, svm, mlp, small-cnn, alexnet, resnet18, "
            "densenet121, tiny-densenet, sfcn, or your own as file.py:Name."
        ),
    ] = None,
    name: Annotated[str | None, _option("The model's folder, or which experiment of --config.")] = None,
    config: Annotated[Path | None, _option("A YAML file with a list of `experiments`.")] = None,
    split: Annotated[str | None, _option("kfold (the default), holdout or leave-site-out.")] = None,
    split_column: Annotated[str | None, _option("A column that gives each scan's role.")] = None,
    external_sites: Annotated[str | None, _option("Sites held out whole, with commas.")] = None,
    harmonise: Annotated[str | None, _option("Remove site effects: linear or combat.")] = None,
    voxel_mm: Annotated[float | None, _option("Resample volumes to this voxel size.")] = None,
    epochs: Annotated[int | None, _option("Of a network's training.")] = None,
    probes: Annotated[bool | None, _option("Probe the model's features for age and site.")] = None,
    explain: Annotated[str | None, _option("An atlas: neuromorphometrics, aal3 or a NIfTI file.")] = None,
) -> None:
    """Train and evaluate a model on the store. Run it again to resume."""
    from brainprep.learn import comparison, jobs
    from brainprep.learn.declared import declared
    from brainprep.learn.layout import REPORT, ModelFolder

    scheme = split or ("column" if split_column else None)
    options = _given(
        name=name, target=target, features=features, model=model, harmonise=harmonise, probes=probes,
        split=_given(scheme=scheme, column=split_column, external_sites=external_sites),
        inputs=_given(voxel_mm=voxel_mm), training=_given(epochs=epochs), explain=_given(atlas=explain),
    )  # fmt: skip
    _show_progress()
    for experiment in declared(config, options):
        if metrics := jobs.train(output, experiment):
            folder = ModelFolder.of(output, experiment.name).path
            probed = [f"{probe}: {value:.3g}" for probe, value in metrics.get("probes", {}).items()]
            notes = ["These scans are simulated."] * metrics["simulated"] + metrics["notes"]
            table = comparison.scores([folder]).to_string(index=False, float_format="{:.3g}".format)
            typer.echo("\n".join([table, *probed, *notes, f"Report: {folder / REPORT}"]))


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A model's folder, such as OUTPUT/models/NAME.")],
    output: Output,
    to: Annotated[
        Path | None, _option("A .parquet file; OUTPUT/predictions/NAME.parquet by default.")
    ] = None,
    module: Annotated[str | None, _option("The code of a model built on your own module.")] = None,
) -> None:
    """Apply a saved model to a store whose features were made in the same way."""
    from brainprep.learn.layout import write_table
    from brainprep.learn.model import Model
    from featurestore.errors import UsageError
    from featurestore.manifest import locate

    if to and to.suffix != ".parquet":
        raise UsageError(f"Predictions are written as Parquet, so {to} must end in .parquet.")
    saved = Model(model, module=module)
    frame = saved.predict(output)
    to = to or locate(output).parent / "predictions" / f"{saved.experiment.name}.parquet"
    write_table(to, frame.reset_index())
    typer.echo(
        "\n".join([f"Predicted {saved.target.name} for {len(frame)} scans: {to}", *frame.attrs["notes"]])
    )
    if seen := frame["id_in_training"].sum():
        typer.echo(
            f"{seen} of them have the id of someone in the model's training. If they are the same people, "
            f"use their held-out predictions in {model / 'predictions.parquet'}."
        )


@app.command()
def compare(models: Annotated[list[Path], typer.Argument(help="Folders of trained models.")]) -> None:
    """Show models' scores side by side, and how well their importance maps agree."""
    from brainprep.learn import comparison

    typer.echo(comparison.scores(models).to_string(index=False, float_format="{:.3g}".format))
    if len(agreement := comparison.agreement(models)):
        typer.echo(f"\nCorrelation between importance maps:\n{agreement.round(2).to_string()}")


@app.command(hidden=True)
def train_job(output: Output, job: str, declared: Declared) -> None:
    """Do one job of an experiment, under torchrun if it asks for several GPUs."""
    from brainprep.learn.declared import validated

    experiment = validated(json.loads(declared))
    if experiment.is_network and experiment.resources.gpus > 1 and "RANK" not in os.environ:
        torchrun = [
            "-m",
            "torch.distributed.run",
            "--standalone",
            f"--nproc-per-node={experiment.resources.gpus}",
        ]
        again = ["-m", "brainprep", "train-job", str(output), job, "--experiment", declared]
        os.execv(sys.executable, [sys.executable, *torchrun, *again])
    from brainprep.learn.jobs import run_job

    _show_progress()
    run_job(output, experiment, job)


@app.command(hidden=True)
def train_collect(output: Output, declared: Declared) -> None:
    """Gather an experiment's jobs into its metrics and report."""
    from brainprep.learn.collection import collect
    from brainprep.learn.declared import validated

    _show_progress()
    collect(output, validated(json.loads(declared)))
