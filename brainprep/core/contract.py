"""What an engine gives the workflow for each stream. The plan, QC and the store know nothing else of it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, Literal, NamedTuple

from brainprep.containers import Tools
from brainprep.core.layout import Layout
from brainprep.core.records import InputChecksum, Result
from brainprep.core.scan import Scan
from featurestore.manifest import Recipe
from featurestore.schema import Feature


@dataclass(frozen=True, kw_only=True)
class Job:
    """One scan in one stream."""

    source: Path  # the input as the user gave it: read it with `read_scan`
    path: Callable[[str], Path]  # from a role of this stream, or of one that it needs
    earlier: dict[str, Result]  # of the streams that it needs
    inputs: Mapping[str, Path] = field(default_factory=dict)  # from `Stage.inputs`
    previous: Result | None = None  # of this stream, if it has succeeded on these same bytes
    previous_files: Mapping[str, Path] = field(default_factory=dict)  # of that result, by role
    recipe: Recipe
    tools: Tools
    shared: Path  # what `Stage.prepare` left; only read it
    scratch: Path  # empty, on the node's own disk, and deleted afterwards
    work: Path  # under OUTPUT and not yet made; it outlives a kill while input and recipe stay the same
    threads: int
    device: str = "cpu"
    person: Any = None  # what `Stage.join` returned


@dataclass(frozen=True, kw_only=True)
class PersonJob:
    """The visits of one template. They share one `scratch`, and have no files of this stream yet."""

    visits: Sequence[Job]
    work: Path  # like `Job.work`; it lasts until every visit is done
    memo: dict[Any, Any]  # for what this person's streams can share within one process


class Cost(NamedTuple):
    """Of a 1 mm head. A job that runs out of memory or time is tried again with more."""

    core_seconds: float  # the usual, for forecasts
    megabytes: float  # derivatives and store together
    memory_mb: int  # to reserve, beside `bytes_per_voxel` of the input
    minutes: int  # to reserve, on a slow core
    threads: int = 1  # to ask a cluster for
    most_threads: int = 4  # where cores are idle
    bytes_per_voxel: int = 40

    def memory_for(self, shape: Sequence[int]) -> int:
        return self.memory_mb + prod(map(int, shape)) * self.bytes_per_voxel // 1_000_000


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One stream by one engine. Defining it must import nothing heavy.

    `run` writes each of `files` atomically, except those in `optional`, which it may leave out. It raises
    `ScanError` for what is wrong with the scan, and `BrainprepError`, `OSError` or `MemoryError` for what is
    wrong with the machine, such as a tool that was killed: only those are tried again. A `SetupError` holds
    the other scans back. What it prints goes to the scan's log.
    """

    stream: str
    run: Callable[[Job], Result]
    # Asked once in every run, so it takes seconds at most. It holds "engine", "version" and tool versions,
    # never paths or digests.
    recipe: Callable[[Tools], Recipe]
    # What the store gets: each is in `Result.tables`, or is the file of the role of that name. Where two
    # streams give one feature, a new store takes the later stream's. Of two editions under one name, the
    # store takes the one that fits the values.
    features: tuple[Feature, ...]
    cost: Cost
    methods: Callable[[Recipe], str]
    citations: Sequence[str] = ()
    # From a role to the end of its file's name. A role of `layout.DERIVATIVES` means the same for every
    # engine and stays with its stream; QC uses those that exist. An engine may add roles of its own.
    files: Mapping[str, str] = field(default_factory=dict)
    optional: frozenset[str] = frozenset()
    needs: tuple[str, ...] = ()  # every earlier stream that it builds on, by this same engine
    # By role, the files that exist for this scan and that the job reads beside it. When one appears, changes
    # or goes, this stream and those that need it are redone.
    inputs: Callable[[Layout, Scan], Mapping[str, Path]] = lambda _layout, _scan: {}
    edits: Collection[str] = ()  # the kinds of edit that it follows; it refuses others among its `inputs`
    # Only where `Job.source` is not a scan: its checksum, given an earlier one.
    checksum: Callable[[Path, InputChecksum | None], InputChecksum] | None = None
    default: bool = True  # it runs without being asked for
    # What one Snakemake job takes. A "batch" of scans goes through all such streams in one process, which is
    # in the brainprep image under containers. A "scan" runs on the host, and enters `images` for each call.
    # A "person" is someone's scans that passed QC, which are known only in the middle of a run.
    job: Literal["batch", "scan", "person"] = "batch"
    # Of a "person" stream: makes the template, before `run` does each visit. With `images`, each has a job of
    # its own on the host, so it keeps the template in `work`, and returns at once if that is there.
    join: Callable[[PersonJob], Any] = lambda _job: None
    uses_device: bool = False  # it computes on `Job.device`, which goes into provenance
    images: tuple[str, ...] = ()  # from `containers.IMAGES`; their digests go into provenance
    libraries: tuple[str, ...] = ()  # Python distributions whose versions go into provenance
    modules: tuple[str, ...] = ()  # what `run` imports; the job server does that once for all jobs
    coarsest_mm: float = float("inf")  # a scan with a longer voxel edge skips the stream
    extra_memory_mb: Callable[[Recipe], int] = lambda _recipe: 0  # what this version needs beyond `cost`
    # From a feature, its recipe and `shared`, what `Writer.attach` takes by role. No image is available then.
    resources: Callable[[Feature, Recipe, Path], Mapping[str, Any]] = lambda _feature, _recipe, _shared: {}
    # Pre-flight, before any job is submitted: raise `UsageError` for whatever would fail hours later, and
    # copy what jobs and `resources` need out of the images into the empty folder, which becomes `shared`.
    prepare: Callable[[Tools, Path], None] = lambda _tools, _shared: None

    @cached_property
    def required(self) -> list[str]:
        return [role for role in self.files if role not in self.optional]

    @cached_property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]


def too_coarse(stream: str, voxel_size_mm: Iterable[float], limit: float) -> str | None:
    """Why a scan with these voxels skips the stream, if it does."""
    longest = round(float(max(voxel_size_mm)), 2)
    if longest <= limit:
        return None
    return (
        f"Voxels of {longest:g} mm are too coarse for the {stream} stream, which needs {limit:g} mm or finer."
    )
