"""`brainprep containers build`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(name="containers", help="Apptainer images.", no_args_is_help=True)


@app.command()
def build(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            help="brainprep, fsl, ants, cat12, freesurfer; all by default. After --: arguments for Apptainer."
        ),
    ] = None,
    folder: Annotated[Path | None, typer.Option(help="By default, where runs look for images.")] = None,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Make folders, not .sif files.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Build again those that exist.")] = False,
) -> None:
    """Build images from the pinned definitions. Each tool's own licence applies to it."""
    from itertools import takewhile

    from brainprep.containers import IMAGES
    from brainprep.containers.build import build
    from brainprep.containers.tools import default_folder
    from featurestore.errors import UsageError, suggest

    chosen = [name.lower() for name in takewhile(lambda word: not word.startswith("-"), names or [])]
    arguments = (names or [])[len(chosen) :]
    if unknown := [name for name in chosen if name not in IMAGES]:
        raise UsageError(f"'{unknown[0]}' is not an image.", suggest(unknown[0], IMAGES))
    for name in chosen or IMAGES:
        path = (folder or default_folder()).expanduser().absolute() / (name if sandbox else f"{name}.sif")
        if force or not path.exists():
            build(name, path, arguments)
        typer.echo(f"{name}: {path}")
