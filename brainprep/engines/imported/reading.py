"""Read the tables of many runs, on several cores where that repays starting Python on each."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from brainprep.core.records import Result
from brainprep.engines.imported.jobs import read_tables
from brainprep.engines.imported.tools import TOOLS, Tool
from brainprep.engines.reference.results.run import InvalidRunError
from featurestore.errors import ScanError

RUNS_PER_PROCESS = 750  # at least: 1.5 to 2 s of reading, beside 1 s for it to start


class Unread(NamedTuple):
    reason: str
    is_invalid: bool  # it is not what it seems to be, so earlier results of it do not stand either
    is_transient: bool


def read_many(
    tool: Tool, runs: Sequence[tuple[Path, Result | None]], cores: int | None
) -> Iterator[Result | Unread]:
    """Each run comes with what it gave before. Outcomes are in the order of `runs`."""
    from joblib import Parallel, cpu_count, delayed

    processes = max(1, min(cores or cpu_count(), len(runs) // RUNS_PER_PROCESS))
    jobs = (delayed(_read)(tool.stream, path, previous) for path, previous in runs)
    yield from Parallel(processes, batch_size=50, return_as="generator")(jobs)


def _read(stream: str, path: Path, previous: Result | None) -> Result | Unread:
    try:
        return read_tables(TOOLS[stream], path, previous)
    except ScanError as error:
        return Unread(error.message, isinstance(error, InvalidRunError), is_transient=False)
    except OSError as error:
        return Unread(f"It cannot be read: {error}.", is_invalid=False, is_transient=True)
