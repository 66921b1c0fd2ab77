"""The files of OUTPUT/models/NAME."""

import json
import math
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd
import yaml

from brainprep.learn.experiment import TrainingRun
from featurestore.errors import UsageError
from featurestore.files import atomic, write_text
from featurestore.manifest import Location, locate
from qc.pages import REPORT, REPORT_FILES

FORMAT = "brainprep-model"
# 3 keeps the target out of harmonisation, and adds families, the site baseline and SEEN's owners.
VERSION, OLDEST_VERSION = 3, 2
CARD = "model.json"
METRICS = "metrics.json"
CONFIG = "config.yaml"
PREDICTIONS = "predictions.parquet"
SPLITS = "splits.parquet"
SEEN = "seen.parquet"
IMPORTANCE = "importance.parquet"
STARTED = "started.json"  # there from the first fit until the model is published
WEIGHTS = "weights"
NEXT = "next"  # where runs and results wait while a finished model has their place
# In the folder of a run:
RESULT = "result.json"
EMBEDDING = "embedding.parquet"
HISTORY = "history.csv"
LAST_EPOCH = "last-epoch.pt"  # what more epochs would continue from
REVISED_DEFAULTS = "revised_defaults"  # in the record of a run that followed `Experiment.revised_defaults`

_RESULTS = (REPORT_FILES, REPORT, CONFIG, PREDICTIONS, SPLITS, SEEN, IMPORTANCE, METRICS, CARD)
_RUN_NAMES = "fold*-seed*-member*"


def checkpoint_name(fingerprint: str) -> str:
    return f"checkpoint-{fingerprint[:16]}.pt"


@dataclass(frozen=True)
class ModelFolder:
    """A model is finished once it has its card. Nothing of it is touched until another is complete."""

    path: Path

    @classmethod
    def of(cls, output: Location, name: str) -> Self:
        """Models lie in `models/`, beside the store."""
        return cls(locate(output).parent / "models" / name)

    @property
    def is_finished(self) -> bool:
        return _is_json_with(self.path / CARD, "format", "experiment")

    @property
    def is_foreign(self) -> bool:
        """Whether something is there that brainprep did not make as a model's folder."""
        if not self.path.is_dir():
            return self.path.is_symlink() or self.path.exists()
        is_ours = (
            self.is_finished
            or _is_json_with(self.path / METRICS, "status", "name", "reason")
            or (self.path / STARTED).exists()
            or self.run_folders()
            or any(self.path.glob("jobs/*.json"))
        )
        return not is_ours and any(file.is_file() for file in self.path.rglob("[!.]*"))

    @property
    def has_unpublished_work(self) -> bool:
        """Whether a finished run or a checkpoint is there that is no part of a finished model."""
        return any((run / RESULT).exists() or any(run.glob("checkpoint-*")) for run in self._unpublished())

    @property
    def logs(self) -> Path:
        """What the workflow's jobs record is no part of the model."""
        return self.path.parent.parent / "logs" / "train" / self.path.name

    @property
    def kept(self) -> Path:
        """A file that says why the workflow left a finished model as it was, if it did."""
        return self.logs / "kept.txt"

    def job(self, name: str) -> Path:
        return self.logs / f"{name}.json"

    def run(self, run: TrainingRun) -> Path:
        """Where a finished model has this run."""
        return self.path / WEIGHTS / run.name

    def run_folders(self) -> list[Path]:
        return sorted(self.path.glob(f"{WEIGHTS}/{_RUN_NAMES}"))

    def place(self, run: TrainingRun, fingerprint: str) -> Path:
        """Where the run on these data and settings is, or is to be fitted: never over other weights."""
        own, beside = self.run(run), self.path / NEXT / WEIGHTS / run.name
        is_taken = _belongs(beside, fingerprint) or (own / "model.npz").exists()
        return beside if is_taken and not _belongs(own, fingerprint) else own

    def result(self, run: TrainingRun, fingerprint: str) -> dict[str, Any] | None:
        """A run's record, if it finished on these very data and settings."""
        file = self.place(run, fingerprint) / RESULT
        result = read_json(file) if file.exists() else {}
        return result if result.get("fingerprint") == fingerprint else None

    def explanation(self, key: str) -> Path:
        """Where the job that explains the model leaves its table."""
        return self.path / NEXT / f"importance-{key[:16]}.parquet"

    def staging(self) -> Path:
        """An empty folder for the results that `publish` will put in place."""
        folder = self.path / NEXT / "results"
        delete(folder)
        folder.mkdir(parents=True)
        return folder

    def publish(self, staging: Path, fingerprint: str) -> None:
        """Make the staged results, and every run with this fingerprint, the finished model.

        All of the new model is on disk by now. If this is cut short, training again fits nothing anew.
        """
        if self._fingerprint() != fingerprint:
            (self.path / CARD).unlink(missing_ok=True)
        for run in self.run_folders():
            if not _belongs(run, fingerprint):
                delete(run)
        for run in self.path.glob(f"{NEXT}/{WEIGHTS}/{_RUN_NAMES}"):
            if _belongs(run, fingerprint) and not (self.path / WEIGHTS / run.name).exists():
                run.rename(self.path / WEIGHTS / run.name)
        for name in _RESULTS:
            if not (staging / name).is_file():
                delete(self.path / name)
            if (staging / name).exists():
                (staging / name).replace(self.path / name)
        for name in (NEXT, STARTED, "jobs"):
            delete(self.path / name)

    def discard_unpublished(self) -> None:
        """Delete whatever is no part of a finished model."""
        for path in (*self._unpublished(), self.path / NEXT, self.path / STARTED):
            delete(path)

    def forget_empty_start(self) -> None:
        """After a training that was refused before it had anything to keep, leave no trace of it."""
        if not self.has_unpublished_work:
            self.discard_unpublished()
            for folder in (self.path / WEIGHTS, self.path):
                with suppress(OSError):  # it is not empty
                    folder.rmdir()

    def _fingerprint(self) -> str | None:
        return read_json(self.path / CARD)["fingerprint"] if self.is_finished else None

    def _unpublished(self) -> list[Path]:
        runs = self.run_folders()
        if self.is_finished:
            card = read_json(self.path / CARD)
            listed = {TrainingRun(**run).name for run in card["runs"]}
            runs = [run for run in runs if run.name not in listed and not _finished(run, card["fingerprint"])]
        return [*runs, *self.path.glob(f"{NEXT}/{WEIGHTS}/{_RUN_NAMES}")]


def _finished(run: Path, fingerprint: str) -> bool:
    return (run / RESULT).exists() and read_json(run / RESULT)["fingerprint"] == fingerprint


def _belongs(run: Path, fingerprint: str) -> bool:
    return _finished(run, fingerprint) or (run / checkpoint_name(fingerprint)).exists()


def _is_json_with(file: Path, *keys: str) -> bool:
    try:
        return all(key in read_json(file) for key in keys)
    except (OSError, ValueError, TypeError):
        return False


def delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def read_card(folder: Path) -> dict[str, Any]:
    if not (folder / CARD).is_file():
        reason = read_json(folder / METRICS).get("reason") if (folder / METRICS).is_file() else None
        hint = (
            f"Its training was skipped: {reason}" if reason else "Give a folder such as OUTPUT/models/NAME."
        )
        raise UsageError(f"{folder} holds no finished model.", hint)
    try:
        card: dict[str, Any] = read_json(folder / CARD)
    except json.JSONDecodeError as error:
        raise UsageError(f"{folder / CARD} cannot be read ({error}).") from error
    if card.get("format") != FORMAT or not OLDEST_VERSION <= card["version"] <= VERSION:
        hint = "Upgrade brainprep." if card.get("version", 0) > VERSION else ""
        raise UsageError(f"{folder / CARD} is not a model of format {OLDEST_VERSION} to {VERSION}.", hint)
    return card


def caveats(card: dict[str, Any]) -> list[str]:
    """What whoever uses a saved model must know of how it was made."""
    name = card["experiment"]["name"]
    if card["version"] < 3 and card["experiment"]["harmonise"]:
        return [
            f"{name} was harmonised with covariates that can write each site's mean {card['target']} into "
            "the features, so at its own sites it may score better than it should. Train it again."
        ]
    return []


def as_config(settings: dict[str, Any]) -> str:
    return yaml.safe_dump({"experiments": [settings]}, sort_keys=False)


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def write_json(path: Path, value: Any) -> None:
    """Strict JSON, in which a figure that cannot be computed is null."""
    write_text(path, json.dumps(without_nan(value), indent=1) + "\n")


def without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_table(path: Path, frame: pd.DataFrame) -> None:
    with atomic(path) as partial:
        frame.to_parquet(partial, index=False)
