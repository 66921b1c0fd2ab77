"""`brainprep stats`: choose the scans, fit the model, correct it, and write the results."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brainprep.analysis import folders
from brainprep.analysis.selection import raw_tables, scans_with_people
from brainprep.analysis.settings import Stats
from brainprep.analysis.stats import change, linear, sample
from brainprep.analysis.stats import design as designs
from brainprep.analysis.stats.design import Design
from brainprep.analysis.stats.inference import Inference, infer_map, infer_table
from brainprep.analysis.stats.maps import Space, SurfaceSpace, VolumeSpace
from brainprep.learn.inputs.people import families
from brainprep.settings import checked
from featurestore import Store
from featurestore.errors import UsageError
from featurestore.files import write_text
from featurestore.manifest import Location
from featurestore.progress import Progress
from featurestore.schema import VOLUME_UNITS
from featurestore.tiv import REFERENCE_TIV_ML, scale_factors
from qc.pages import as_csv

RESULTS, CLUSTERS = "results.csv", "clusters.csv"
_SPACES = {"volume": VolumeSpace, "surface": SurfaceSpace}


@dataclass
class StatsResult:
    """`results` has a row for each column of a table, or for each peak of a map."""

    folder: Path
    settings: Stats
    design: Design
    counts: pd.DataFrame  # scans used and left out, by group
    inference: Inference
    results: pd.DataFrame
    notes: list[str] = field(default_factory=list)


def fit_stats(output: Location, *, progress: Progress = iter, **settings: Any) -> StatsResult:
    """Test one term of a linear model in every region, voxel or vertex, and write `OUTPUT/stats/NAME`.

    Parameters
    ----------
    output
        An OUTPUT folder or a store.
    progress
        Wraps the long loops, as `tqdm` does.
    **settings
        `features`, `formula` and `test`; and the other options of `brainprep stats`, with `_` for `-`.

    Examples
    --------
    >>> found = fit_stats("OUTPUT", features="structures", formula="age + sex + tiv", test="age")
    >>> found.results.query("p_fwe < 0.05")["feature"].sort_values().tolist()
    ['left_hippocampus', 'right_hippocampus']
    """
    from brainprep.analysis.stats.page import write_page

    chosen = checked(Stats, settings)
    store = Store(output, include="all").select(chosen.query)
    features = [] if chosen.gap_model else chosen.features
    passed = Store(output, features=features).scans.index
    if not len(store):
        raise UsageError("No scan is selected.")
    folder, scans = (
        folders.results_folder(store, chosen),
        scans_with_people(store, features or store.features),
    )
    table, units = _table_outcomes(store, chosen, folder)
    variables = designs.formula_variables(chosen.formula, scans)
    tiv_column = store.feature(features[0]).tiv_column if features else "tiv"
    tiv_ml = scans.reindex(columns=[tiv_column])[tiv_column]
    is_scaled, notes = _tiv_scaling(chosen, variables, units, tiv_ml)
    factors = pd.Series(scale_factors(tiv_ml) if is_scaled else 1.0, scans.index)
    no_outcome = scans.index[:0] if table is None else table.index[table.isna().all(axis="columns")]
    scans, scaled_by = scans.assign(**{tiv_column: tiv_ml}), [tiv_column] if is_scaled else []
    series = None
    if chosen.change:
        change.check_outcome(chosen, table)
        reasons = sample.unusable(scans, passed, scaled_by, no_outcome)
        series, reasons = change.choose_series(scans, reasons, store.feature(features[0]), variables, chosen)
    else:
        reasons = sample.exclusions(scans, passed, [*variables, *scaled_by], no_outcome)
    counts = sample.counts_by_group(scans, reasons, designs.tested_variables(chosen.test, scans))
    if "used" not in counts:
        raise UsageError("No scan is left to analyse.", f"Left out: {reasons.value_counts().to_dict()}.")
    store = store.select(ids=scans.index[reasons == sample.USED])
    design = designs.make_design(chosen.formula, chosen.test, store.scans)
    notes += design.notes + _relatives(store.scans)
    if table is None:
        notes += _lesions(store.scans)
    if series is not None:
        notes += change.notes(series, scans, design, store.feature(features[0]))

    with folders.building(folder) as built, folders.building(folder) as scratch:
        if table is None:
            space: Space = _SPACES[store.feature(chosen.features[0]).kind](store, chosen)
            read = partial(_scaled_maps, store.everything(), features[0], factors)
            maps = (
                read(store.scans.index) if series is None else change.yearly_maps(series, store.scans, read)
            )
            if series is not None:
                space.unit += change.A_YEAR
            inference = infer_map(space, space.blocks(maps, scratch, progress), design, chosen, progress)
            for name, (values, background) in inference.maps.items():
                space.save(values, built / name, background)
            write_text(built / CLUSTERS, as_csv(inference.clusters))
        else:
            values = table * np.where(units.isin(VOLUME_UNITS), factors.to_numpy()[:, None], 1)
            if series is not None:
                values, units = change.yearly_table(values, units, series, percent=chosen.percent)
            inference = infer_table(values.loc[store.scans.index], units, design, chosen)
        results = linear.reported(inference.fits, len(design.tested), two_groups=design.compares_two_groups)
        results = results.rename_axis("feature").reset_index().assign(unit=inference.fits["unit"].to_numpy())
        result = StatsResult(folder, chosen, design, counts, inference, results, notes)
        write_text(built / RESULTS, as_csv(results))
        write_text(built / folders.SCANS, as_csv(pd.concat([reasons, design.matrix], axis=1).reset_index()))
        write_page(result, store, built)
        summary = {"people": len(store), "contrast": design.contrast, "notes": notes}
        folders.publish(built, folder, store, chosen, summary)
    return result


def _scaled_maps(store: Store, feature: str, factors: pd.Series, ids: pd.Index) -> Iterator[np.ndarray]:
    arrays = store.select(ids=ids).array(feature)
    return (array * np.float32(factor) for array, factor in zip(arrays, factors[ids], strict=True))


def _table_outcomes(store: Store, settings: Stats, folder: Path) -> tuple[pd.DataFrame | None, pd.Series]:
    """The values and units of a table's columns. A map has no such values, and one unit for each channel."""
    kinds = set() if settings.gap_model else {store.feature(name).kind for name in settings.features}
    if kinds == {"table"}:
        return raw_tables(store, settings.features, settings.columns)
    if len(settings.features) > 1 or settings.columns or not kinds <= _SPACES.keys():
        raise UsageError(
            "Give tables, or one volume, one surface feature or one gap. --columns is for tables."
        )
    if not settings.gap_model:
        return None, pd.Series(store.feature(settings.features[0]).units)
    from brainprep.learn.evaluation.brain_age import held_out_gaps

    gaps = held_out_gaps(folder.parents[1] / "models" / settings.gap_model).reindex(store.scans.index)
    return gaps.to_frame("brain_age_gap"), pd.Series({"brain_age_gap": "years"})


def _tiv_scaling(
    settings: Stats, variables: list[str], units: pd.Series, tiv_ml: pd.Series
) -> tuple[bool, list[str]]:
    """Whether volumes are divided by TIV, and a sentence that says so. It is never also a covariate."""
    is_covariate = designs.names_head_size(variables)
    if settings.percent or not units.isin(VOLUME_UNITS).any():
        return False, []
    if is_covariate and settings.tiv == "proportion":
        raise UsageError("TIV cannot be both divided out and a covariate.", "Take it out of one of the two.")
    if is_covariate:
        return False, ["Volumes are unscaled, with head size as a covariate."]
    if settings.tiv == "raw" or (settings.tiv == "auto" and tiv_ml.isna().all()):
        return False, ["Volumes are not adjusted for head size."]
    return True, [f"Volumes are scaled to a head of {REFERENCE_TIV_ML:g} ml."]


def _lesions(scans: pd.DataFrame) -> list[str]:
    if not (count := (scans.reindex(columns=["lesion_ml"])["lesion_ml"] > 0).sum()):
        return []
    return [
        f"{count} of these scans have a lesion mask. A lesion holds no grey matter, so it counts as a loss "
        "where it lies. To test the rest of the brain, leave the lesions out with --mask."
    ]


def _relatives(scans: pd.DataFrame) -> list[str]:
    found, _ = families(scans, None)
    shared = [name for name, values in found.items() if values[values != ""].duplicated().any()]
    return [
        f"Some people share a value of {name}. Relatives are not independent, so p values may be too small: "
        "keep one of each family with --query."
        for name in shared
    ]
