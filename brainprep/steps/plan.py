"""The plan of one run, which is made once and which every job reads."""

import hashlib
import os
import shlex
from collections.abc import Set
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from brainprep.cohort.key import KEY_FILE
from brainprep.config import Config
from brainprep.containers import Tools
from brainprep.core.contract import Stage
from brainprep.core.layout import Layout
from brainprep.core.scan import Scan
from brainprep.engines.registry import stage_of
from featurestore.files import atomic
from featurestore.manifest import Recipe

MEASURE = "measure"
SCANS = "scans"  # the rule that takes a batch of scans through their "batch" streams and MEASURE
PERSON = "person"  # the rule that takes people through the "person" streams that need no tool's image


class Deployment(BaseModel):
    """Whether Snakemake runs rules in containers, and its --singularity-args."""

    model_config = ConfigDict(frozen=True)

    containers: bool = False
    arguments: str = ""

    @classmethod
    def of(cls, methods: Any, arguments: str | None, *, use_apptainer: bool = False) -> Self:
        """From Snakemake's --sdm, or its older flag."""
        containers = use_apptainer or any(method.name == "APPTAINER" for method in methods)
        return cls(containers=containers, arguments=arguments or "")


class Setup(BaseModel):
    """How each scan is processed."""

    config: Config
    deployment: Deployment = Deployment()
    recipes: dict[str, Recipe] = {}  # by requested stream
    runs: dict[str, dict[str, Path]] = {}  # of an import, by stream and then by scan: each job's source
    digests: dict[str, str] = {}  # by image in use

    @classmethod
    def of(cls, config: Config, deployment: Deployment | None = None) -> "Setup":
        setup = Setup(config=config, deployment=deployment or Deployment())
        setup.recipes = {stream: setup.stage(stream).recipe(setup.tools) for stream in config.streams}
        for stream in setup.streams_with("person"):
            setup.recipes[stream] = setup.recipes[stream] | {
                "tiv": "visit" if config.growing_heads else "person"
            }
        return setup

    @property
    def layout(self) -> Layout:
        return Layout(self.config.output, self.config.is_import)

    @property
    def tools(self) -> Tools:
        theirs = shlex.split(os.path.expandvars(self.deployment.arguments))
        return replace(self.config.tools, arguments=(*self.config.container_args, *theirs))

    def stage(self, stream: str) -> Stage:
        return stage_of(self.config.engine[stream], stream)

    def source(self, scan: Scan, stream: str) -> Path | None:
        """What a stream's job reads. In an import, a scan may have no run of the stream's tool."""
        return self.runs[stream].get(scan.scan_id) if self.config.is_import else scan.path

    def streams_with(self, *jobs: str) -> list[str]:
        """The requested streams whose `Stage.job` is one of these."""
        return [stream for stream in self.config.streams if self.stage(stream).job in jobs]

    def steps_of(self, rule: str) -> list[str]:
        """What a job of this rule does to each scan. Every other stream has a rule of its name."""
        if rule == PERSON:
            return [stream for stream in self.streams_with("person") if not self.stage(stream).images]
        if rule != SCANS:
            return [rule]
        return [*self.streams_with("batch"), MEASURE]


class Plan(Setup):
    token: str = ""  # names this run's markers and jobs, so that those of a killed run mean nothing
    simulated: bool = False
    scans: dict[str, Scan] = {}
    renamed: list[str] = []  # ids whose results have moved to one of `scans`
    scan_jobs: dict[str, list[str]] = {}  # for each stream and for MEASURE, the scans that wait for it
    batches: dict[str, list[str]] = {}  # the scans of each SCANS job, by the first of them
    job_slots: int = 1  # among how many jobs, at least, work is shared out
    chosen_people: frozenset[str] = frozenset()  # if the run is not for all
    first_scans: dict[str, list[str]] = {}  # by stream, the scans that go before the others
    keys: dict[str, str] = {}  # for each cohort step, a digest of what it depends on besides the store
    cohort_jobs: list[str] = []

    @classmethod
    def load(cls, output: Path) -> Self:
        return cls.model_validate_json(Layout(output).plan.read_bytes())

    def save(self) -> None:
        """Its paths can name patients, so it is as private as the key to their pseudonyms, if any."""
        with atomic(self.layout.plan) as partial:
            partial.touch(mode=0o600 if (self.layout.root / KEY_FILE).exists() else 0o666)
            partial.write_text(self.model_dump_json(), encoding="utf-8")

    def moved_to(self, output: Path) -> Self:
        """For a plan that was loaded from a folder that may have been moved since."""
        return self.model_copy(update={"config": self.config.model_copy(update={"output": output})})

    def without(self, scan_ids: Set[str]) -> Self:
        """The plan of a run that has ended, without these scans."""
        return self.model_copy(
            update={
                "config": self.config.model_copy(update={"participant_label": []}),
                "scans": {i: scan for i, scan in self.scans.items() if i not in scan_ids},
                "runs": {
                    stream: {i: path for i, path in paths.items() if i not in scan_ids}
                    for stream, paths in self.runs.items()
                },
                "scan_jobs": {step: [] for step in self.scan_jobs},
                "batches": {},
                "chosen_people": frozenset(),
                "first_scans": {},
                "renamed": [],
            }
        )


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
