"""The `brainprep` command."""

import sys
from importlib import import_module

import typer

from featurestore.errors import BrainprepError

app = typer.Typer(help="From T1-weighted scans to a feature store and trained models.", no_args_is_help=True)
for _name in ("run", "check", "store", "learn"):
    try:
        app.add_typer(import_module(f"brainprep.cli.{_name}").app)
    except ModuleNotFoundError:
        continue


def main() -> None:
    try:
        app()
    except BrainprepError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_status)
