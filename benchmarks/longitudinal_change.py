"""The longitudinal streams: how far rescans differ, beside how much of a known loss they find.

Known losses are put into the second scan of a real pair. The share found is the change with them less the
change without, over the true loss. The arguments are the first scans of the pairs; all three by default.
"""

import sys

import numpy as np
import pandas as pd

from benchmarks import overlap
from benchmarks.harness import Scorecard, real_data
from benchmarks.longitudinal_runs import measured
from benchmarks.longitudinal_series import CORTEX, NUCLEI, loss_steps, true_losses
from benchmarks.structures_runs import both_sides, head
from benchmarks.surface_change import LEAST_THINNING_MM, carried, regional_thickness
from brainprep.engines.native.surface.measures import thickness
from featurestore.neuromorphometrics import REGIONS

HELD_OUT = ("1005", "1025")
LOSSES = (0.05, 0.02)


def grey(change: pd.Series) -> pd.Series:
    ids = overlap.grey_ids(real_data())
    return change[[region.name for region in REGIONS if region.atlas_id in ids]].abs().dropna()


def shares(first: str, second: str, loss: float) -> pd.Series:
    """In per cent, by part."""
    changed = measured(first, f"{second}-{loss}", surfaces=(first, second) == HELD_OUT and loss == LOSSES[0])
    return 100 * found_loss(measured(first, second, surfaces=True).ml, changed.ml) / true_losses(second, loss)


def found_loss(without: pd.DataFrame, changed: pd.DataFrame) -> pd.Series:
    """Each table has a row for each of two visits."""
    return 1 - (changed.iloc[1] / changed.iloc[0]) / (without.iloc[1] / without.iloc[0])


def thickness_shares(first: str, second: str, loss: float) -> np.ndarray:
    """For each Desikan region that thins. The truth is the second scan's surfaces, carried by the warp."""
    without, changed = (measured(first, name, surfaces=True) for name in (second, f"{second}-{loss}"))
    steps, affine, true = loss_steps(second, loss), head(second).affine, []
    for mesh, cortex in without.cortices[1]:
        white, pial = (carried(surface, steps, affine) for surface in (cortex.white, cortex.pial))
        after = cortex.maps | {"thickness": thickness(mesh, white, pial)}
        true.append(regional_thickness(after) - regional_thickness(cortex.maps))
    thins = np.hstack(true) < -LEAST_THINNING_MM * loss / 0.15
    return 100 * (changed.thickening_mm - without.thickening_mm)[thins] / np.hstack(true)[thins]


def score_rescan(card: Scorecard, pair: tuple[str, str]) -> None:
    found, name = measured(*pair, surfaces=True), "/".join(pair)
    card.target(f"{name}: regional GM, median, %", grey(found.change).median(), "<=", 0.8)
    card.target(f"{name}: regional GM, 95th percentile, %", grey(found.change).quantile(0.95), "<=", 3)
    card.note(f"{name}: regional GM, worst, %", grey(found.change).max())
    for side in both_sides("hippocampus"):
        card.target(f"{name}: {side}, %", abs(found.change[side]), "<=", 1)
    card.target(f"{name}: regional thickness, median, mm", np.median(np.abs(found.thickening_mm)), "<=", 0.02)
    card.note(f"{name}: regional thickness, worst, mm", np.abs(found.thickening_mm).max())
    card.note(f"{name}: processor's seconds, without files", found.seconds)


def score_shares(card: Scorecard, name: str, found: pd.Series | np.ndarray) -> None:
    card.target(f"{name}: mean of {len(found)}, %", found.mean(), ">=", 80)
    card.target(f"{name}: mean of {len(found)}, %", found.mean(), "<=", 120)
    card.note(f"{name}: least, %", found.min())
    card.note(f"{name}: most, %", found.max())


def main() -> None:
    card, second_of = Scorecard(), dict(overlap.RESCANS)
    for first in sys.argv[1:] or second_of:
        pair = first, second_of[first]
        score_rescan(card, pair)
        for loss in LOSSES if pair == HELD_OUT else LOSSES[:1]:
            found = shares(*pair, loss)
            for kind, parts in (("nuclei", NUCLEI), ("cortex", CORTEX)):
                score_shares(card, f"{'/'.join(pair)}: found of {loss:.0%} in {kind}", found[list(parts)])
        if pair == HELD_OUT:
            score_shares(card, "Found of the thinning, by thickness", thickness_shares(*pair, LOSSES[0]))
            forward, back = measured(*pair, surfaces=True).change, measured(*pair[::-1]).change
            card.target(
                "Order reversed: worst departure from a flip, points", grey(forward + back).max(), "<=", 0.1
            )
            moved = grey(measured(first, f"{first}-moved").change)
            card.target("One image, moved and resampled: median, %", moved.median(), "<", 0.3)
            card.note("One image, moved and resampled: 95th percentile, %", moved.quantile(0.95))
            card.note("One image, moved and resampled: worst, %", moved.max())
    card.finish()


if __name__ == "__main__":
    main()
