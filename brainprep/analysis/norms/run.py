"""`brainprep norms`: z-scores and centiles of every scan, from the store's controls or from saved norms."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.special import ndtr

from brainprep.analysis import folders
from brainprep.analysis.norms.model import NormativeModel
from brainprep.analysis.norms.scoring import score
from brainprep.analysis.selection import is_simulated, matching, raw_tables, scans_with_people
from brainprep.analysis.settings import Norms
from brainprep.settings import checked
from featurestore import Store
from featurestore.errors import UsageError
from featurestore.files import write_text
from featurestore.manifest import Location, RecipeError, differences
from featurestore.schema import VOLUME_UNITS
from featurestore.tabular import find_column
from qc.pages import as_csv

FORMAT, VERSION = "brainprep-norms", 1
Z_SCORES, CENTILES = "z.parquet", "centiles.parquet"
_GROUP_COLUMNS = ("diagnosis", "dx", "dx_group", "group", "cdr", "patient", "condition", "asd")


@dataclass
class NormsResult:
    """`z` and `scans` have a row for every scan. `scans` says if it is a `control`, and has any `reason`."""

    folder: Path
    settings: Norms
    z: pd.DataFrame
    scans: pd.DataFrame
    units: pd.Series
    model: NormativeModel
    notes: list[str]
    simulated: bool


def fit_norms(output: Location, **settings: Any) -> NormsResult:
    """Model each region of the controls by age, sex, site and TIV, and write `OUTPUT/norms/NAME`.

    Parameters
    ----------
    output
        An OUTPUT folder or a store.
    **settings
        `features`; and `controls`, `model`, `columns`, `query`, `plot` and `name`, as for `brainprep norms`.

    Examples
    --------
    >>> norms = fit_norms("OUTPUT", features="structures", columns="left_hippocampus", controls="all")
    >>> norms.z["left_hippocampus"].idxmin()
    'sub-30'
    """
    from brainprep.analysis.norms.page import write_page

    chosen = checked(Norms, settings)
    everyone = Store(output, include="all").select(chosen.query)
    store = Store(output, features=chosen.features).select(chosen.query)
    folder, recipes = (
        folders.results_folder(store, chosen),
        {name: store.recipe(name) for name in chosen.features},
    )
    if not len(store):
        raise UsageError("No scan that passed QC is selected.")
    values, units = raw_tables(store, chosen.features, chosen.columns)
    saved = _saved_model(chosen.model, folder, recipes, units) if chosen.model else None
    if saved:
        values, units = values[saved.regions], units[saved.regions]
    matching(values.columns.tolist(), chosen.plot)
    is_control = _controls(store, chosen.controls)
    people = scans_with_people(store, chosen.features)
    scores = score(values, people, is_control, units.isin(VOLUME_UNITS).to_numpy(), saved)

    scans = everyone.scans[["participant_id", "age", "sex", "site"]].assign(
        control=lambda rows: rows.index.isin(is_control.index[is_control]),
        fitted=lambda rows: rows.index.isin(scores.controls),
        reason=scores.reasons.reindex(everyone.scans.index, fill_value="failed QC, or lacks the feature"),
    )
    z = scores.z.reindex(scans.index)
    result = NormsResult(folder, chosen, z, scans, units, scores.model, scores.notes, is_simulated(store))
    model = {"format": FORMAT, "version": VERSION, "recipes": recipes, "units": units.to_dict()}
    with folders.building(folder) as built:
        z.to_parquet(built / Z_SCORES)
        (100 * ndtr(z)).to_parquet(built / CENTILES)
        write_text(built / folders.SCANS, as_csv(scans.reset_index()))
        write_text(built / folders.NORMS_MODEL, json.dumps(model | {"model": scores.model.as_json()}))
        write_page(result, built)
        folders.publish(
            built, folder, store, chosen, {"controls": len(scores.controls), "notes": scores.notes}
        )
    return result


def _controls(store: Store, query: str | None) -> pd.Series:
    """With no query everyone is a control, unless the store seems to hold patients."""
    scans = store.scans
    groups = [name for name in scans if find_column([name], _GROUP_COLUMNS) and scans[name].nunique() > 1]
    if query is None and groups:
        example = f"{groups[0]} == {scans[groups[0]].mode().tolist()[0]!r}"
        raise UsageError(
            f"The scans differ in '{groups[0]}', so say who the controls are.",
            f'Give a query, such as --controls "{example}", or --controls all.',
        )
    chosen = store if query is None or query.strip().lower() == "all" else store.select(query)
    return pd.Series(scans.index.isin(chosen.scans.index), scans.index)


def _saved_model(path: Path, destination: Path, recipes: dict[str, Any], units: pd.Series) -> NormativeModel:
    file = path / folders.NORMS_MODEL if path.is_dir() else path
    if file.parent.resolve() == destination.resolve():
        raise UsageError(f"These results would replace the saved norms in {path}.", "Choose another --name.")
    try:
        saved = json.loads(file.read_bytes())
        if (saved["format"], saved["version"]) != (FORMAT, VERSION):
            raise ValueError("it has another format")
        model = NormativeModel.from_json(saved["model"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} holds no norms that can be read ({error}).", "Give a folder norms/NAME."
        ) from None
    if changes := list(differences(saved["recipes"], recipes)):
        raise RecipeError(f"The norms are of features made another way: {'; '.join(changes[:5])}.")
    if absent := [name for name, unit in saved["units"].items() if units.get(name) != unit]:
        raise UsageError(f"The norms have '{absent[0]}', which is not chosen here or has another unit.")
    return model
