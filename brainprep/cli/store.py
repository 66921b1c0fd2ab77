"""Commands on the feature store: import, export, verify, merge and remove."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from featurestore.errors import BrainprepError, UsageError

app = typer.Typer()

Output = Annotated[Path, Argument(help="An output folder, or the store inside it.")]


def _progress(items: Sequence[Any]) -> Iterable[Any]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, "Scans", console=console, transient=True, disable=not console.is_terminal)


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BrainprepError(f"{error}.", "Nothing was changed.") from error


def _show(path: Path) -> None:
    from featurestore import Store

    typer.echo(Store(path, include="all"))


@app.command("import")
def import_(
    source: Annotated[Path, Argument(help="A table of regions, or a folder in OpenBHB's layout.")],
    output: Output,
    participants: Annotated[Path | None, Option(help="A table of age, sex, site and the like.")] = None,
    regions: Annotated[str | None, Option(help="A regular expression for a table's region columns.")] = None,
    replace: Annotated[bool, Option("--replace", help="Overwrite values imported earlier.")] = False,
    copy: Annotated[bool, Option("--copy", help="Copy OpenBHB's arrays instead of linking to them.")] = False,
    checksums: Annotated[
        bool, Option(help="Read each linked array once, so that `verify` can check it.")
    ] = True,
) -> None:
    """Make a feature store from features that were computed elsewhere."""
    from brainprep.cohort.problems import Problem
    from brainprep.cohort.summary import problem_lines
    from brainprep.importing.request import Request
    from brainprep.importing.sources import import_source

    problems: list[Problem] = []
    request = Request(source, participants, regions, replace, copy, checksums, problems.append, _progress)
    with _disk_errors():
        path = import_source(request, output)
    for line in problem_lines(problems):
        typer.echo(line, err=True)
    _show(path)


@app.command()
def export(
    output: Output,
    destination: Annotated[Path, Argument(help="A new or empty folder.")],
    features: Annotated[str | None, Option(help="Only these, such as vbm,vbm_roi.")] = None,
    query: Annotated[str | None, Option(help='Only these scans, such as "age > 40".')] = None,
    everything: Annotated[bool, Option("--all", help="Also the scans that did not pass QC.")] = False,
) -> None:
    """Write the store in OpenBHB's layout."""
    from featurestore import Store
    from featurestore.openbhb.export import export as write

    names = [name.strip() for name in features.split(",")] if features else None
    store = Store(output, include="all" if everything else "passed", features=names).select(query)
    with _disk_errors():
        remarks = write(store, destination, features=names, progress=_progress)
    for remark in remarks:
        typer.echo(remark, err=True)
    typer.echo(f"Exported {len(store)} of {len(store.everything())} scans to {destination}.")
    typer.echo("Its README.md says which engine and template made each feature.")


@app.command()
def verify(output: Output) -> None:
    """Check every file of the store against its checksum and the schema."""
    from featurestore.verify import verify as check

    verdict = check(output, _progress)
    for problem in verdict.problems:
        typer.echo(problem)
    if verdict.problems:
        raise BrainprepError(
            f"The store has {len(verdict.problems)} problem(s).", "Restore them from a copy."
        )
    typer.echo(f"The store is intact: {verdict.checked} files checked.")
    if verdict.linked:
        typer.echo(f"{verdict.linked} arrays are links to files outside it, which must stay where they are.")
    if verdict.unhashed:
        typer.echo(
            f"{verdict.unhashed} of those have no checksum, so only their shape and size were checked."
        )


@app.command()
def merge(
    sources: Annotated[list[Path], Argument(help="The stores to add. They are only read.")],
    into: Annotated[Path, Option(help="The output folder that receives them; it may have a store already.")],
    prefix: Annotated[list[str] | None, Option(help="One a source: A turns sub-01 into sub-A01.")] = None,
) -> None:
    """Join stores whose features have the same recipes."""
    from featurestore.manifest import store_folder
    from featurestore.merge import merge as join

    with _disk_errors():
        join(sources, store_folder(into), prefixes=prefix or (), progress=_progress)
    _show(into)


@app.command()
def remove(
    output: Output,
    scans: Annotated[list[str] | None, Argument(help="Scan ids.")] = None,
    gone: Annotated[bool, Option("--gone", help="Every scan that has gone from the input.")] = False,
) -> None:
    """Delete scans from the store. One that is still in the input returns with the next run."""
    from featurestore import Writer
    from featurestore.manifest import locate

    if not (scans or gone):
        raise UsageError("Say which scans to delete.", "Give their ids, or --gone.")
    with _disk_errors(), Writer(locate(output)) as writer:
        ids = sorted({*(scans or ()), *(writer.scans.query("not in_input").index if gone else ())})
        writer.remove(ids)
    typer.echo("\n".join([*ids, f"Deleted {len(ids)} scan(s) from the store."]))
