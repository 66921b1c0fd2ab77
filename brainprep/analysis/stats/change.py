"""Change as the outcome, in two stages: a slope for each person, then the linear model across people."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from brainprep.analysis.settings import Stats
from brainprep.analysis.stats.design import Design
from brainprep.analysis.stats.sample import USED
from featurestore.change import BY_WHOLE_YEARS, protocol_changes, series_of, yearly_change
from featurestore.errors import UsageError
from featurestore.schema import LONG, Feature

A_YEAR = " a year"
LATER_VISIT = "a later visit, used for the slope"
UNEQUAL_PRECISION = 2.0  # a ratio of two groups' variances of a slope, from which a t test can mislead


def check_outcome(settings: Stats, table: pd.DataFrame | None) -> None:
    if settings.gap_model:
        raise UsageError("--change is for features, not for a brain-age gap.")
    if settings.percent and table is None:
        raise UsageError("--percent is for tables.", "A map's change is in its own unit.")
    if len({name.endswith(LONG) for name in settings.features}) > 1:
        raise UsageError("Longitudinal and other features have different visits.", "Test them one at a time.")


def choose_series(
    scans: pd.DataFrame, reasons: pd.Series, feature: Feature, variables: Sequence[str], settings: Stats
) -> tuple[pd.DataFrame, pd.Series]:
    """The visits that give slopes, and the `reasons` with each person's first visit as the one used."""
    reasons = reasons.copy()
    series = series_of(scans[reasons == USED], feature)
    reasons[reasons == USED] = "no other visit at a known time"
    first = series.drop_duplicates("participant_id")
    follow_up = first["participant_id"].map(series.groupby("participant_id")["years"].max())
    causes = {f"followed for under {settings.min_years:g} years": follow_up < settings.min_years}
    causes |= {f"no {name} at the first visit": scans.loc[first.index, name].isna() for name in variables}
    of_people = pd.Series(USED, first.index)
    for cause, applies in causes.items():
        of_people[(of_people == USED) & applies] = cause
    is_repeated = scans.loc[of_people.index[of_people == USED], "person"].duplicated()
    of_people[is_repeated.index[is_repeated]] = "the person is used under another id"
    of_visits = series["participant_id"].map(of_people.set_axis(first["participant_id"]))
    reasons[series.index] = of_visits.mask((of_visits == USED) & ~series.index.isin(first.index), LATER_VISIT)
    return series[of_visits == USED], reasons


def yearly_table(
    values: pd.DataFrame, units: pd.Series, series: pd.DataFrame, *, percent: bool
) -> tuple[pd.DataFrame, pd.Series]:
    """Each person's slopes, by the id of their first visit; and their units."""
    first = series["participant_id"].drop_duplicates()
    slopes = yearly_change(values, series, percent=percent).loc[first].set_axis(first.index)
    return slopes, (pd.Series("%", units.index) if percent else units) + A_YEAR


def yearly_maps(
    series: pd.DataFrame, first_visits: pd.DataFrame, read: Callable[[pd.Index], Iterator[np.ndarray]]
) -> Iterator[np.ndarray]:
    """The slope map of each of `first_visits`. `read` gives the maps of some scans."""
    centred = _centred_years(series)
    weights = centred / (centred**2).groupby(series["participant_id"]).transform("sum")
    visits = series.groupby("participant_id").groups
    for person in series.loc[first_visits.index, "participant_id"]:
        pairs = zip(weights[visits[person]], read(visits[person]), strict=True)
        yield np.sum([np.float32(weight) * values for weight, values in pairs], axis=0)


def notes(series: pd.DataFrame, scans: pd.DataFrame, design: Design, feature: Feature) -> list[str]:
    people = series.groupby("participant_id")
    years = people["years"].max()
    found = [
        f"The slopes come from {len(series):,} visits, over {years.min():.2g} to {years.max():.2g} years "
        f"(median {years.median():.2g})."
    ]
    if not feature.name.endswith(LONG):
        found.append("Each visit was processed alone. The features of `run --longitudinal` are less noisy.")
    if rounded := int((people["clock"].first() == BY_WHOLE_YEARS).sum()):
        found.append(
            f"For {rounded:,} people, time comes from ages in whole years. Scan dates are more exact."
        )
    if moved := len(protocol_changes(scans.loc[series.index])):
        found.append(
            f"{moved:,} people changed scanner or protocol between visits, which can pass for change."
        )
    if design.compares_two_groups:
        variances = 1 / (_centred_years(series) ** 2).groupby(series["participant_id"]).transform("sum")
        by_group = variances[design.matrix.index].groupby(design.matrix[design.tested[0]]).mean()
        if (ratio := by_group.max() / by_group.min()) > UNEQUAL_PRECISION:
            found.append(
                f"By their visits alone, one group's slopes have {ratio:.1f} times the variance of the "
                "other's. If that group is the smaller, p values are too small: raise --min-years."
            )
    return found


def _centred_years(series: pd.DataFrame) -> pd.Series:
    return series["years"] - series.groupby("participant_id")["years"].transform("mean")
