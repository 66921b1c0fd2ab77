"""`brainprep run`, `status`, `templates` and `simulate`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from brainprep.cli.input_options import KeepColumns, LayoutPattern, NoPseudonyms, split_commas
from brainprep.cli.store import progress_bar

app = typer.Typer()


@app.command()
def run(
    input: Annotated[
        Path, typer.Argument(help="BIDS, a folder of scans or DICOM files, or a table of paths.")
    ],
    output: Annotated[Path, typer.Argument(help="The folder for all results.")],
    snakemake: Annotated[list[str] | None, typer.Argument(help="After --: arguments for Snakemake.")] = None,
    streams: Annotated[
        str | None, typer.Option(help="With commas: quasiraw,vbm,surface. All by default.")
    ] = None,
    engine: Annotated[
        str | None,
        typer.Option(
            help="native or reference; by stream as in native,surface=reference. "
            "The default is native, or reference with -- --use-singularity."
        ),
    ] = None,
    longitudinal: Annotated[
        bool, typer.Option("--longitudinal", help="Also measure each visit from the person's template.")
    ] = False,
    growing_heads: Annotated[
        bool, typer.Option("--growing-heads", help="With --longitudinal, for children: a TIV for each visit.")
    ] = False,
    device: Annotated[
        str | None, typer.Option(help="For the native engine: cpu, the default, or cuda.")
    ] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Submit the jobs to Slurm.")] = False,
    participants: Annotated[Path | None, typer.Option(help="A table of ages, sexes and sites.")] = None,
    participant_label: Annotated[
        list[str] | None, typer.Option(help="Only these participants; repeat it, or use commas.")
    ] = None,
    layout: LayoutPattern = None,
    keep_columns: KeepColumns = None,
    no_pseudonyms: NoPseudonyms = False,
    change_ids: Annotated[
        bool,
        typer.Option("--change-ids", help="Rename scans whose ids in OUTPUT come from an earlier reading."),
    ] = False,
    config: Annotated[Path | None, typer.Option(help="A YAML file of settings; options override it.")] = None,
    cores: Annotated[int | None, typer.Option(min=1, help="All by default.")] = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Try failed scans again.")] = False,
    redo: Annotated[
        list[str] | None,
        typer.Option(metavar="STREAM", help="Process the scans again in this stream and later ones."),
    ] = None,
    change_recipe: Annotated[
        bool, typer.Option("--change-recipe", help="Redo scans that another recipe made.")
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Let files from elsewhere replace finished scans of their ids.")
    ] = False,
) -> None:
    """Take scans to derivatives, QC, a feature store, reports and models. Run it again to resume."""
    from itertools import takewhile

    from brainprep.core.layout import PRIVATE
    from brainprep.settings import read_settings
    from brainprep.workflow.job_server import starting_early

    arguments = snakemake or []
    if participant_label:  # BIDS apps take `--participant-label 01 02 03`
        more = list(takewhile(lambda word: not word.startswith("-"), arguments))
        participant_label, arguments = [*participant_label, *more], arguments[len(more) :]
    options = {
        "input": input,
        "output": output,
        "streams": streams,
        "engine": engine,
        "longitudinal": longitudinal,
        "growing_heads": growing_heads,
        "device": device,
        "participants": participants,
        "participant_label": ",".join(participant_label or []),
        "layout": layout,
        "keep_columns": split_commas(keep_columns),
        "change_ids": change_ids,
        "retry_failed": retry_failed,
        "redo": split_commas(redo),
        "change_recipe": change_recipe,
        "replace": replace,
    }
    settings = (read_settings(config) if config else {}) | {k: v for k, v in options.items() if v}
    if no_pseudonyms:
        settings["pseudonyms"] = False
    # A first run on this machine has scans to process, and torch takes longest to load.
    is_first_native = not (arguments or slurm or "engine" in settings or (output / PRIVATE).exists())
    with starting_early(["brainprep.engines.native.jobs"]) if is_first_native else nullcontext():
        from brainprep.workflow.launch import launch

        raise typer.Exit(launch(settings, arguments, cores=cores, slurm=slurm))


@app.command()
def status(output: Annotated[Path, typer.Argument(help="The OUTPUT of a run.")]) -> None:
    """Show what is done, failed and waiting, with reasons."""
    from brainprep.workflow.status import read_status

    found = read_status(output)
    typer.echo("\n".join(found.lines()))
    if found.failures and not found.imported:
        typer.echo("A replaced file is processed by the next run; --retry-failed tries the same files again.")


@app.command()
def templates() -> None:
    """Fetch the templates now, for nodes with no network. BRAINPREP_CACHE moves the cache."""
    from brainprep.templates.prepare import prepare_atlases, prepare_templates

    typer.echo(f"Templates are in {prepare_templates()}")
    typer.echo(f"Atlases are in {prepare_atlases()}")


@app.command()
def simulate(
    folder: Annotated[Path, typer.Argument(help="A new folder for the simulated BIDS data set.")],
    people: Annotated[int, typer.Option(min=1, max=10_000, help="How many; each has one scan.")] = 15,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other people.")] = 0,
) -> None:
    """Simulate a cohort from three sites, with known ageing, bias and noise."""
    from brainprep.simulate.cohort import write_cohort

    write_cohort(folder, people=people, seed=seed, progress=progress_bar)
    typer.echo(f"Simulated {people} scans in {folder}")
