"""A saved encoder's features of a store's scans."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from brainprep.learn.experiment import TrainingRun
from brainprep.learn.inputs.data import Data
from brainprep.learn.model import MODEL, Fitted, Model
from brainprep.learn.transfer import seen
from brainprep.learn.transfer.inheritance import EMBEDDING_ENGINE
from brainprep.learn.transfer.source import SourceModel
from featurestore import Feature, Writer
from featurestore.errors import UsageError
from featurestore.manifest import Location, locate

if TYPE_CHECKING:
    from brainprep.learn.networks.supervised import Network


def _encoder(source: SourceModel, run: TrainingRun, data: Data, module: str | None = None) -> Fitted:
    source.check_input(data)
    model = Model(source.folder.path, module=module)
    fitted = Fitted.load(model.folder.run(run), MODEL, model.experiment, model.target)
    return replace(fitted, preparation=fitted.preparation.without_covariates())


def prior_features(
    source: SourceModel, run: TrainingRun, data: Data, module: str | None = None
) -> np.ndarray:
    """One row for each scan of `data`: a VAE's posterior mean, or any other encoder's features."""
    fitted = _encoder(source, run, data, module)
    mean_layer = cast("Network", fitted.estimator).posterior_mean
    if source.is_vae and not mean_layer:
        raise UsageError(
            f"{source.experiment.name} was saved without its posterior mean's layer, which a prior needs.",
            "Pre-train it again under another name.",
        )
    features = fitted.embed(data, np.arange(len(data.scans)))
    return mean_layer(features) if mean_layer else features


def embed(
    model: Location,
    output: Location,
    feature: str | None = None,
    *,
    module: str | None = None,
    same_ids: bool = True,
    overwrite: bool = False,
) -> Feature:
    """Write the features of the model's first run to the store as a table, named after the model by default.

    Parameters
    ----------
    model
        A network's folder.
    output
        A folder that holds a feature store.
    feature
        The table's name. It replaces an embedding by the same weights, and never a feature of another kind.
    module
        The code of a model that is built on your own module.
    same_ids
        Whether an id of the model's store is the same person here.
    overwrite
        Also replace an embedding by other weights.

    Examples
    --------
    >>> settings = {"objective": "y-aware", "features": "structures", "training": {"epochs": 1}}
    >>> metrics = train("OUTPUT", Experiment(name="encoder", **settings))
    >>> embed("OUTPUT/models/encoder", "OUTPUT").name
    'embedding_encoder'
    """
    source = SourceModel(output, str(Model(model, module=module).folder.path.absolute()))
    source.require_encoder()
    data, run = Data(output, source.experiment), source.runs[0]
    data.require_scans()
    name = feature or "embedding_" + re.sub(r"[^a-z0-9]", "_", source.experiment.name.lower())[:54]
    Feature.table(name, [name])  # a name that the store refuses is better found before the work
    if name in data.store.features:
        earlier, rename = data.store.recipe(name), "Choose another name with --feature"
        if earlier.get("engine") != EMBEDDING_ENGINE:
            raise UsageError(f"The store's '{name}' is not an embedding.", f"{rename}.")
        if earlier["weights_sha256"] != source.checksum and not overwrite:
            raise UsageError(
                f"The store's '{name}' came from other weights.", f"{rename}, or give --replace."
            )
    values = _encoder(source, run, data, module).embed(data, np.arange(len(data.scans)))
    columns = [f"{name}_{place}" for place in range(values.shape[1])]
    table = replace(Feature.table(name, columns, dtype="float32"), stream=data.feature.stream)
    recipe = {
        "engine": EMBEDDING_ENGINE,
        "model": source.experiment.name,
        "run": run.name,
        "weights_sha256": source.checksum,
        "trained_on": {key: value["recipe"] for key, value in source.card["features"].items()},
        "computed_from": {key: value["recipe"] for key, value in data.recipes.items()},
    }
    theirs = source.seen(run.fold, source.experiment.split.n_folds)
    known = seen.recognised(data, seen.marks(data), theirs, same_ids=same_ids)
    inputs = data.store.provenance(data.feature.name)["input_sha256"]
    with Writer(locate(output)) as writer:
        if name in writer.features:
            writer.remove_feature(name)
        writer.define(table, recipe)
        for (scan_id, checksum), row, was_seen in zip(inputs.items(), values, known.tolist(), strict=True):
            writer.put(name, scan_id, row, input_sha256=checksum, provenance={"seen": was_seen})
    return table
