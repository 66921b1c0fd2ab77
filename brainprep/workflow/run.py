"""One run, as the controlling process sees it: plan, start, and tidy up."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby

from filelock import BaseFileLock

from brainprep.cohort.summary import counted, problem_lines
from brainprep.config import Config
from brainprep.core.layout import Layout
from brainprep.core.lock import lock_output
from brainprep.learn import imagenet
from brainprep.steps.atlases import prepare_configured
from brainprep.steps.bids import describe_dataset
from brainprep.steps.plan import MEASURE, Deployment
from brainprep.workflow import container_check, preflight
from brainprep.workflow.dry_run import missing_images, setup_without
from brainprep.workflow.intake import take_in
from brainprep.workflow.job_server import job_server
from brainprep.workflow.orphaned_jobs import TOKEN_VARIABLE, end_orphaned_jobs, folder_tag
from brainprep.workflow.ownership import check_run_output
from brainprep.workflow.preflight import LOCAL, SLURM
from brainprep.workflow.preloading import modules_of_run
from featurestore.files import atomic

OUTPUT_VARIABLE = "BRAINPREP_OUTPUT"  # a cluster's job starts in a folder where a relative OUTPUT is wrong


class Run:
    """Making one reads the input and the records, and writes nothing. A dry run stops there."""

    def __init__(
        self,
        config: Config,
        deployment: Deployment | None = None,
        *,
        is_dry: bool = False,
        cores: int | None = 1,
    ) -> None:
        """An import reads its runs on `cores`, where None is all."""
        self.config, self.layout, self.is_dry = config, Layout(config.output, config.is_import), is_dry
        deployment = deployment or Deployment()
        if config.is_import:  # only xhemi needs an image, and enters it itself
            deployment = Deployment(arguments=deployment.arguments)
        check_run_output(config.input, self.layout)
        self._lock: BaseFileLock | None = None
        if self.layout.private.exists() and not is_dry:
            self._lock = lock_output(self.layout)
        self._missing_images = missing_images(config, deployment) if is_dry else {}
        try:
            setup = setup_without(self._missing_images, config, deployment)
            if config.is_import:
                from brainprep.workflow.import_intake import take_in_runs
            self.intake = take_in_runs(setup, cores) if config.is_import else take_in(setup)
        except BaseException:
            self.close()
            raise
        self.cohort, self.plan, self.problems = self.intake.cohort, self.intake.plan, self.intake.problems
        self.container_arguments = ""
        self._is_ready = self._is_serving = False
        if deployment.containers:
            preflight.check_output_name(config.output)
        if deployment.containers and not is_dry:
            container_check.brainprep_image(self.plan)

    def close(self) -> None:
        """Let another run have OUTPUT."""
        if self._lock:
            self._lock.release()

    def announce(self) -> None:
        streams, waiting = self.plan.config.streams, len(self.plan.scan_jobs[MEASURE])
        scans = counted(len(self.plan.scans), "simulated scan" if self.plan.simulated else "scan")
        runs = [(e, ", ".join(s)) for e, s in groupby(streams, self.config.engine.__getitem__)]
        engines = runs[0][0] if len(runs) == 1 else "; ".join(f"{e} for {names}" for e, names in runs)
        print(
            f"Engine: {engines}. Streams: {', '.join(streams)}. {scans}, {waiting:,} to process.",
            *problem_lines([p for p in self.problems if p.severity != "note"], 5),
            *(f"Missing for a real run: {reason}" for reason in self._missing_images.values()),
            sep="\n",
            file=sys.stderr,
            flush=True,
        )

    def get_ready(self, executor: str = LOCAL) -> None:
        """Lock the output folder, and check all that the jobs of Snakemake's `executor` will need."""
        if self._is_ready:
            return
        preflight.check_executor(executor, self.config.output)
        if not self.config.is_import:
            preflight.fetch_templates()
        self._lock = self._lock or lock_output(self.layout)
        end_orphaned_jobs(self.layout)
        preflight.keep_caches_in(self.layout.private / "cache")
        preflight.prepare_stages(self.plan)
        prepare_configured(self.plan)
        for experiment in self.config.experiments:
            if experiment.imagenet:
                imagenet.weights_file(experiment.imagenet)  # a job's node may have no network
        device = self.config.device if executor == LOCAL and preflight.needs_device(self.plan) else "cpu"
        if self.plan.deployment.containers:
            self.container_arguments = container_check.container_arguments(self.plan)
            container_check.check_inside(self.plan, self.container_arguments, device)
        else:
            preflight.check_device(device)
        self._is_ready = True

    @contextmanager
    def serving_jobs(self, executor: str) -> Iterator[None]:
        """After `get_ready`. Jobs on this machine, outside containers, start from the job server."""
        if (
            self._is_serving
            or executor != LOCAL
            or self.plan.deployment.containers
            or not self.plan.cohort_jobs
        ):
            yield
            return
        self._is_serving = True
        with job_server(*modules_of_run(self.plan)):
            yield
        self._is_serving = False

    def start(self, executor: str = LOCAL) -> None:
        """Mark whatever is outdated, and leave the plan for the jobs."""
        self.get_ready(executor)
        os.environ.update({TOKEN_VARIABLE: self.plan.token, OUTPUT_VARIABLE: str(self.layout.root)})
        if not self.config.is_import:
            describe_dataset(self.layout.root, simulated=self.plan.simulated)
        for step in self.plan.cohort_jobs:
            self.layout.stamp(step).unlink(missing_ok=True)
        self.intake.apply()
        self.cohort.key.save(self.plan.scans)
        self.cohort.known_labels.save(self.layout.labels)
        with atomic(self.layout.participants) as partial:
            self.cohort.table.loc[list(self.plan.scans)].to_parquet(partial)
        self.plan.save()
        self.layout.markers.mkdir(exist_ok=True)
        if executor == SLURM:
            self.layout.submitted.touch()

    def tidy(self) -> None:
        """Remove the markers, and the logs of jobs that wrote nothing."""
        shutil.rmtree(self.layout.markers, ignore_errors=True)
        self.layout.submitted.unlink(missing_ok=True)
        for log in self.layout.root.glob(f"logs/*/*{folder_tag(self.layout.root)}.log"):
            if not log.stat().st_size:
                log.unlink()
