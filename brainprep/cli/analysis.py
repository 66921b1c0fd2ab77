"""`brainprep stats`, `norms` and `table`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from brainprep.cli.store import Output, disk_errors, progress_bar

app = typer.Typer()

Columns = Annotated[str | None, Option(help="Only these columns: names or patterns, such as *hippocampus.")]
Query = Annotated[str | None, Option(help='Only these scans, such as "age > 40".')]
Name = Annotated[str | None, Option(help="The folder's name. By default it is made from the settings.")]
_for_change = partial(Option, rich_help_panel="For repeated visits")
_for_maps = partial(Option, rich_help_panel="For volumes and surfaces")


@app.command()
def stats(
    output: Output,
    features: Annotated[str, Option(help="Tables, vbm, xhemi, or gap:MODEL for a model's brain-age gap.")],
    formula: Annotated[str, Option(help='The model, such as "diagnosis + bs(age, df=4) + sex + tiv".')],
    test: Annotated[str, Option(help="The term to test, such as diagnosis or age:sex.")],
    name: Name = None,
    columns: Columns = None,
    query: Query = None,
    tiv: Annotated[
        str | None, Option(help="proportion or raw. By default volumes are scaled unless TIV is a covariate.")
    ] = None,
    permutations: Annotated[int | None, Option(help="5,000 for tables and 1,000 for maps.")] = None,
    seed: Annotated[int | None, typer.Option(help="Of the permutations; 0 by default.")] = None,
    change: Annotated[bool, _for_change("--change", help="Test each person's yearly change.")] = False,
    percent: Annotated[bool, _for_change("--percent", help="Of tables: in % of the person's mean.")] = False,
    min_years: Annotated[float | None, _for_change(help="The shortest follow-up that counts: 0.25.")] = None,
    fwhm: Annotated[float | None, _for_maps(help="Smoothing in mm: 8 for volumes, 15 for surfaces.")] = None,
    mask: Annotated[
        Path | None, _for_maps(help="An image in template space, in place of grey matter.")
    ] = None,
    measure: Annotated[str | None, _for_maps(help="Of xhemi: thickness, the default, curv or sulc.")] = None,
    cluster_p: Annotated[float | None, _for_maps(help="The p that forms clusters: 0.001.")] = None,
    tfce: Annotated[bool, _for_maps(help="Threshold-free cluster enhancement.")] = True,
) -> None:
    """Find where groups differ, or what follows a variable, with correction for multiple tests."""
    settings = dict(locals())
    from brainprep.analysis import fit_stats
    from brainprep.analysis.stats.page import verdict

    with disk_errors():
        result = fit_stats(progress=progress_bar, **settings)
    for group, counts in result.counts.iterrows():
        outcomes = "; ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count)
        typer.echo(f"Scans ({group}): {outcomes}", err=True)
    for note in result.notes:
        typer.echo(note, err=True)
    typer.echo(f"{verdict(result)}\nReport: {result.folder / 'report.html'}")


@app.command()
def norms(
    output: Output,
    features: Annotated[str, Option(help="Tables, such as structures,desikan_roi.")],
    controls: Annotated[str | None, Option(help="A query, such as \"diagnosis == 'CN'\", or all.")] = None,
    model: Annotated[Path | None, Option(help="Saved norms to apply: another OUTPUT's norms/NAME.")] = None,
    name: Name = None,
    columns: Columns = None,
    query: Query = None,
    plot: Annotated[str | None, Option(help="The regions whose centile curves the page shows.")] = None,
) -> None:
    """Give each scan z-scores and centiles among controls of its age, sex, site and head size."""
    settings = dict(locals())
    from brainprep.analysis import fit_norms

    with disk_errors():
        result = fit_norms(**settings)
    reasons = result.scans["reason"].value_counts()
    for line in (*result.notes, *(f"No z-scores for {n:,}: {why}." for why, n in reasons.items() if why)):
        typer.echo(line, err=True)
    typer.echo(f"{reasons.get('', 0):,} of {len(result.z):,} scans have z-scores.")
    typer.echo(f"Report: {result.folder / 'report.html'}")


@app.command()
def table(
    output: Output,
    file: Annotated[Path, Argument(help="It ends in .csv, .tsv, .xlsx or .parquet.")],
    features: Annotated[str | None, Option(help="Only these tables, such as structures,vbm_roi.")] = None,
    columns: Columns = None,
    query: Query = None,
    tiv: Annotated[str | None, Option(help="proportion, the default, scales volumes; raw does not.")] = None,
    everything: Annotated[bool, Option("--all", help="Also the scans that did not pass QC.")] = False,
    keep_columns: Annotated[str | None, Option(help="Direct identifiers to write all the same.")] = None,
) -> None:
    """Write participants' columns, QC and features as one wide table, with a data dictionary."""
    settings = dict(locals())
    from brainprep.analysis import write_table
    from brainprep.analysis.folders import dictionary_of

    settings["include"] = "all" if settings.pop("everything") else "passed"
    with disk_errors():
        rows = write_table(**settings)
    typer.echo(f"Wrote {len(rows):,} scans and {rows.shape[1]:,} columns to {file}.")
    typer.echo(f"Dictionary: {dictionary_of(file)}")
