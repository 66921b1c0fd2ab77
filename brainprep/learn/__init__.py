"""Models trained on a feature store. Names load on first use, so that the Snakefile stays light."""

from typing import TYPE_CHECKING

from featurestore.lazy import lazy_names

if TYPE_CHECKING:
    from brainprep.learn.experiment import DEFAULT_EXPERIMENTS, Experiment
    from brainprep.learn.jobs import collect, run_job, train
    from brainprep.learn.model import Model, predict
    from brainprep.learn.transfer.embedding import embed

__all__ = ["DEFAULT_EXPERIMENTS", "Experiment", "Model", "collect", "embed", "predict", "run_job", "train"]
_MODULES = {
    "DEFAULT_EXPERIMENTS": "experiment",
    "Experiment": "experiment",
    "Model": "model",
    "collect": "jobs",
    "embed": "transfer.embedding",
    "predict": "model",
    "run_job": "jobs",
    "train": "jobs",
}
__getattr__ = lazy_names(__name__, _MODULES)
