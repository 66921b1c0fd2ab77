"""The `brainprep` command."""

import gc
import sys
from typing import Annotated

import typer

from brainprep.cli import analysis, check, containers, exchange, learn, reference, review, run, steps, store
from featurestore.errors import BrainprepError

# These commands make many small objects. At Python's default of 700, collecting takes much of their time.
_MANY_OBJECTS, _OBJECTS_BETWEEN_COLLECTIONS = {"run", "check", "status", "import", "table"}, 20_000

app = typer.Typer(
    help="From T1-weighted scans to a quality-controlled feature store and trained models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (run, check, review, store, exchange, analysis, learn, containers, reference, steps):
    app.add_typer(commands.app)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"brainprep {version('brainprep')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if _MANY_OBJECTS.intersection(sys.argv[1:2]):
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        app(prog_name="brainprep")
    except BrainprepError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_status)
    finally:
        gc.freeze()  # or Python spends 0.1 to 0.4 s on collecting as it exits
