"""The plan of one run, which is made once and which every job reads."""

import hashlib
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from brainprep.cohort.names import Scan
from brainprep.config import Config
from brainprep.pipeline.layout import Layout
from featurestore.files import write_text
from featurestore.manifest import MANIFEST, digest

MEASURE, STORE, REPORT = "measure", "store", "report"


def model_step(name: str) -> str:
    return f"model-{name}"


class Plan(BaseModel):
    config: Config
    token: str  # names this run's markers, so that those of a killed run mean nothing
    simulated: bool
    scans: dict[str, Scan]
    scan_jobs: dict[str, list[str]]  # for each stream and for MEASURE, the scans that wait for it
    keys: dict[str, str]  # for each cohort step, a digest of what it depends on besides the store
    cohort_jobs: list[str]

    @classmethod
    def load(cls, output: Path) -> Self:
        return cls.model_validate_json(Layout(output).plan.read_bytes())

    @property
    def layout(self) -> Layout:
        return Layout(self.config.output)

    def is_current(self, step: str) -> bool:
        stamp = self.layout.stamp(step)
        return stamp.exists() and stamp.read_text() == self._stamp_text(step)

    def mark_current(self, step: str) -> None:
        write_text(self.layout.stamp(step), self._stamp_text(step))

    def _stamp_text(self, step: str) -> str:
        store = digest(self.layout.store) if (self.layout.store / MANIFEST).exists() else ""
        return key_of(self.keys[step], store)


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
