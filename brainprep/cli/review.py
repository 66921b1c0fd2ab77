"""Commands for looking at scans and rating them."""

import socket
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from brainprep.cli.store import disk_errors
from featurestore.errors import UsageError

app = typer.Typer()

Output = Annotated[Path, Argument(help="The output folder of a run or an import.")]


@app.command()
def view(
    output: Output,
    scan: Annotated[str | None, Argument(help="A scan's id. Without it, the cohort's page opens.")] = None,
    port: Annotated[
        int, Option(min=0, max=65535, help="By default, any that is free.", show_default=False)
    ] = 0,
    browser: Annotated[bool, Option(help="Open a browser, if this machine has a screen.")] = True,
) -> None:
    """Look at the volumes, rate scans and draw edits, in a browser."""
    from brainprep.viewer.server import LOOPBACK, Server, has_desktop, opened_in_browser

    with disk_errors():
        server = Server(output, scan, port)
    tunnel = f"ssh -N -L {server.port}:{LOOPBACK}:{server.port} {socket.gethostname()}"
    typer.echo(f"Open {server.address}")
    typer.echo(f"From another machine, first run there: {tunnel}")
    typer.echo("Whoever has the address can see the scans, rate them and edit them. Ctrl-C stops the viewer.")
    if server.renewed_report:
        typer.echo("The report was of another version, and has been updated. A run redraws its pictures.")
    with opened_in_browser(server.address) if browser and has_desktop() else nullcontext():
        server.run()


@app.command()
def ratings(
    output: Output,
    files: Annotated[list[Path], Argument(help="Ratings that the report saved, or typed ones.")],
) -> None:
    """Add reviewers' ratings to OUTPUT/ratings.tsv, and keep those that it has."""
    from brainprep.core.layout import Layout
    from brainprep.engines.registry import STREAMS
    from brainprep.steps.results import former_ids
    from featurestore import Store
    from qc.rating_changes import changing, merge_ratings
    from qc.ratings import RatingsFile
    from qc.report.ratings_data import write_ratings_script

    layout = Layout(output)
    store, former = Store(layout.store, include="all"), former_ids(layout)
    scan_ids = store.scans.index
    said = []
    with disk_errors(), changing(layout.ratings, scan_ids, former) as own:
        for file in files:
            if not file.is_file():
                raise UsageError(f"There is no file {file}.")
            theirs = RatingsFile(file, scan_ids, former)
            theirs.require_streams(STREAMS)
            merged = merge_ratings(own, theirs)
            said.append(f"{file}: {len(merged.taken):,} line(s) were new or changed.")
            said += [f"  '{i}' is not a scan of this cohort." for i, _ in merged.taken if i not in scan_ids]
            for (scan_id, stream), (kept, other) in merged.conflicts.items():
                said.append(f"  {scan_id}, {stream}: kept '{kept}', where this file has '{other}'.")
    if layout.reports.exists():
        write_ratings_script(layout.reports, layout.ratings, store.decisions, former)
    typer.echo("\n".join([*said, "Run the same command as before, to apply the ratings."]))
