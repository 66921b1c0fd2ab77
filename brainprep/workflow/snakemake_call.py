"""Call Snakemake in this process, with our profile and the arguments that a user gave after `--`."""

import io
import os
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import redirect_stderr
from functools import cached_property
from pathlib import Path

import psutil

from brainprep.core.layout import Layout
from brainprep.shipped import WORKFLOW
from brainprep.steps.plan import Deployment
from brainprep.workflow.preflight import LOCAL, keep_caches_in
from featurestore.errors import UsageError

MEMORY_SHARE = 0.9  # of the machine's, for all jobs together
# With any of these options, Snakemake only describes the workflow.
_QUERIES = (
    *("dryrun", "summary", "detailed_summary", "dag", "rulegraph", "filegraph", "d3dag", "lint"),
    *("list_rules", "list_target_rules", "list_changes", "list_untracked", "print_compilation"),
)


class SnakemakeCall:
    """`snakefile` is a name in the folder `workflow`."""

    def __init__(self, snakefile: str, arguments: Sequence[str], *, cores: int | None, slurm: bool) -> None:
        self.executor, self.runs_jobs, self.deployment = LOCAL, True, Deployment()
        self._words: list[object] = [*arguments, "--snakefile", WORKFLOW / snakefile]
        if not (arguments and _typed(arguments).workflow_profile):
            self._words += ["--workflow-profile", WORKFLOW / "profiles" / ("slurm" if slurm else "default")]
        if cores:
            self._words += ["--cores", cores]
        # With our default profile alone, all that is known, and a run with nothing to do needs no Snakemake.
        self._has_own_options = bool(arguments) or slurm or "SNAKEMAKE_PROFILE" in os.environ
        if self._has_own_options:
            options = self._options
            self.executor = options.executor or LOCAL
            self.runs_jobs = self.executor != "dryrun" and not any(
                getattr(options, name) for name in _QUERIES
            )
            self.deployment = Deployment.of(
                options.software_deployment_method,
                options.apptainer_args,
                use_apptainer=options.use_apptainer,
            )

    @cached_property
    def _options(self) -> Namespace:
        """With what profiles add."""
        return _parse(self._words)[1]

    def run_in(self, output: Path, *more: object) -> bool:
        """Whether Snakemake succeeded. A call that runs no job leaves nothing in `output`."""
        from snakemake.cli import args_to_api

        words = [*self._words, *more]
        if self.executor == LOCAL and self.runs_jobs and not self._options.quiet:
            words += ["--quiet", "all"]
        if self.executor == LOCAL and not self._options.resources:
            words += ["--resources", f"mem_mb={MEMORY_SHARE * psutil.virtual_memory().total / 1e6:.0f}"]
        with tempfile.TemporaryDirectory() as scratch:
            keep_caches_in(Layout(output).private / "cache" if self.runs_jobs else Path(scratch))
            directory = output if self.runs_jobs or output.exists() else scratch
            parser, options = _parse([*words, "--directory", directory])
            if not self._has_own_options:  # the timer of this limit delays the exit by a second
                options.max_jobs_per_timespan = None
            succeeded = bool(args_to_api(options, parser))
        if options.targets and not succeeded:
            print(
                f"Snakemake was asked to make: {' '.join(options.targets)}. If that belongs to an option, "
                "join its values with commas, not spaces.",
                file=sys.stderr,
            )
        return succeeded


def _typed(arguments: Sequence[str]) -> Namespace:
    from snakemake.cli import get_argument_parser

    typed: Namespace = get_argument_parser().parse_args(arguments)
    if typed.config or typed.configfile or typed.directory:
        raise UsageError(
            "Snakemake's --config, --configfile and --directory are set by brainprep.",
            "Put --config FILE before the --.",
        )
    return typed


def _parse(words: Sequence[object]) -> tuple[ArgumentParser, Namespace]:
    from snakemake.cli import parse_args

    with redirect_stderr(io.StringIO()):  # it announces the profile
        return parse_args([str(word) for word in words])
