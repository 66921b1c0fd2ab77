"""The files of OUTPUT/models/NAME."""

import json
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from brainprep.learn.experiment import Run
from featurestore.errors import UsageError
from featurestore.files import atomic, write_text
from featurestore.manifest import Location, locate

FORMAT = "brainprep-model"
VERSION = 2  # 2 added pre-training, transfer and SEEN
CARD = "model.json"
METRICS = "metrics.json"
REPORT = "report.html"
CONFIG = "config.yaml"
PREDICTIONS = "predictions.parquet"
SPLITS = "splits.parquet"
SEEN = "seen.parquet"
IMPORTANCE = "importance.parquet"
RESULT = "result.json"


@dataclass(frozen=True)
class ModelFolder:
    path: Path

    @classmethod
    def of(cls, output: Location, name: str) -> Self:
        """Models lie in `models/`, beside the store."""
        return cls(locate(output).parent / "models" / name)

    def run(self, run: Run) -> Path:
        return self.path / "weights" / run.name

    def job(self, name: str) -> Path:
        return self.path / "jobs" / f"{name}.json"

    def result(self, run: Run, fingerprint: str) -> dict[str, Any] | None:
        """A run's record, if it finished on these very data and settings."""
        file = self.run(run) / RESULT
        result = read_json(file) if file.exists() else {}
        return result if result.get("fingerprint") == fingerprint else None

    def withdraw(self) -> None:
        """Remove all that presents the folder as a finished model."""
        for name in (CARD, METRICS, REPORT, CONFIG, PREDICTIONS, SPLITS, SEEN, IMPORTANCE):
            (self.path / name).unlink(missing_ok=True)

    def keep_only(self, runs: list[Run]) -> None:
        for folder in set(self.path.glob("weights/*")) - {self.run(run) for run in runs}:
            shutil.rmtree(folder)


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
    if card.get("format") != FORMAT or card["version"] > VERSION:
        raise UsageError(
            f"{folder / CARD} is not a model of format {VERSION} or older.", "Upgrade brainprep."
        )
    return card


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
