"""Models trained on a feature store. Names load on first use, so that the Snakefile stays light."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from brainprep.learn.collection import collect
    from brainprep.learn.experiment import DEFAULT_EXPERIMENTS, Experiment
    from brainprep.learn.jobs import run_job, train
    from brainprep.learn.model import Model, predict
    from brainprep.learn.transfer.embedding import embed

__all__ = ["DEFAULT_EXPERIMENTS", "Experiment", "Model", "collect", "embed", "predict", "run_job", "train"]
_MODULES = {
    "collection": ("collect",),
    "transfer.embedding": ("embed",),
    "experiment": ("DEFAULT_EXPERIMENTS", "Experiment"),
    "jobs": ("run_job", "train"),
    "model": ("Model", "predict"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(name)
