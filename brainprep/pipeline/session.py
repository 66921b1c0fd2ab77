"""One run, as the controlling process sees it: what the Snakefile asks of Python."""

import json
import os
import shutil
import sys
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout

from brainprep.cohort.header import read_header
from brainprep.cohort.load import load_cohort
from brainprep.cohort.summary import counted, problem_lines
from brainprep.config import Config
from brainprep.pipeline import streams
from brainprep.pipeline.layout import PRIVATE, Layout
from brainprep.pipeline.plan import MEASURE, Plan
from brainprep.pipeline.planning import make_plan
from brainprep.pipeline.scan_jobs import forget
from brainprep.templates.cache import cache_root, template_folder
from featurestore.errors import ScanError, UsageError
from featurestore.files import atomic, write_text

MOST_THREADS = 4  # a scan gains little from more

_NOT_BIDS = (
    "store/",
    "reports/",
    "models/",
    "predictions/",
    "logs/",
    "ratings.tsv",
    "*_status.json",
    "*_xfm.nii.gz",
    "*.gii",
    "*.npy",
)


class Session:
    """Reading the input and the records changes no result, so a dry run stops there.

    `start` does the rest.
    """

    def __init__(self, config: Config) -> None:
        self.config, self.layout = config, Layout(config.output)
        _check_output(config)
        self._lock = FileLock(self.layout.private / "lock", blocking=False, thread_local=False)
        if self.layout.private.exists():
            self._acquire()
        self.cohort = load_cohort(config.input, config.participants)
        self.plan, self._outdated = make_plan(config, self.cohort)

    def announce(self) -> None:
        waiting = len(self.plan.scan_jobs[MEASURE])
        scans = counted(len(self.plan.scans), "simulated scan" if self.plan.simulated else "scan")
        print(
            f"Engine: {self.config.engine}. Streams: {', '.join(self.config.streams)}. "
            f"{scans}, {waiting:,} to process.",
            *problem_lines([p for p in self.cohort.problems if p.severity != "note"], 5),
            sep="\n", file=sys.stderr, flush=True,
        )  # fmt: skip

    def fetch_templates(self) -> None:
        if not template_folder().exists():
            from brainprep.templates.prepare import prepare_templates

            print(f"Fetching templates into {cache_root()}, once.", file=sys.stderr, flush=True)
            prepare_templates()

    def start(self) -> None:
        """Take the output folder, withdraw whatever is outdated, and leave the plan for the jobs."""
        self.fetch_templates()
        os.environ["BRAINPREP_CACHE"] = str(cache_root())
        self._acquire()
        description = {
            "Name": "brainprep" + " (simulated scans)" * self.plan.simulated,
            "BIDSVersion": "1.10.0",
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "brainprep", "Version": version("brainprep")}],
        }
        write_text(self.layout.root / "dataset_description.json", json.dumps(description, indent=1) + "\n")
        write_text(self.layout.root / ".bidsignore", "\n".join(_NOT_BIDS) + "\n")
        for step in self.plan.cohort_jobs:
            self.layout.stamp(step).unlink(missing_ok=True)
        for scan_id, stream in self._outdated.items():
            forget(self.layout, self.plan.scans[scan_id], stream)
        with atomic(self.layout.participants) as partial:
            self.cohort.table.loc[list(self.plan.scans)].to_parquet(partial)
        write_text(self.layout.plan, self.plan.model_dump_json())

    def tidy(self) -> None:
        """Remove the markers, and the logs of jobs that had nothing to say."""
        shutil.rmtree(self.layout.private / "markers", ignore_errors=True)
        for log in self.layout.root.glob("logs/*/*.log"):
            if not log.stat().st_size:
                log.unlink()

    def _acquire(self) -> None:
        try:
            self._lock.acquire()
        except Timeout:
            raise UsageError(
                f"Another run is at work in {self.layout.root}.", "Wait for it, or stop it."
            ) from None


def _check_output(config: Config) -> None:
    output = config.output
    if output.exists() and not output.is_dir():
        raise UsageError(f"The output {output} is a file.", "Name a folder.")
    if config.input.resolve() == output.resolve():
        raise UsageError(
            "INPUT and OUTPUT are the same folder.", "Input is only read: choose another OUTPUT."
        )
    if (output / "dataset_description.json").exists() and not (output / PRIVATE).exists():
        raise UsageError(f"{output} holds a data set that brainprep did not make.", "Choose another OUTPUT.")
    nearest = next(folder for folder in (output, *output.parents) if folder.exists())
    if not os.access(nearest, os.W_OK) or not nearest.is_dir():
        raise UsageError(f"Cannot write to {nearest}.", "Choose another OUTPUT.")


def open_session(config: Config) -> Session:
    """The command line and the Snakefile share one process, and so one session."""
    return _session(config.model_dump_json())


@lru_cache(maxsize=1)
def _session(settings: str) -> Session:
    session = Session(Config.model_validate_json(settings))
    session.announce()
    return session


def marker(plan: Plan, step: str, name: str) -> str:
    """An empty file that tells Snakemake a job has ended.

    What was done is in the records, which outlive it.
    """
    return f"{PRIVATE}/markers/{plan.token}/{step}/{name}"


def scan_threads(plan: Plan, cores: int) -> int:
    """One thread a scan is the most efficient. Only a cohort smaller than the machine gets more."""
    return plan.config.threads or min(max(cores // len(plan.scans), 1), MOST_THREADS)


@cache
def scan_memory_mb(path: Path, stream: str) -> int:
    try:
        return streams.memory_mb(stream, read_header(path).shape)
    except ScanError:
        return streams.memory_mb(stream, (0,))
