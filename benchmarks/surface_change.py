"""Thickness under a known thinning of the cortex, and in a mirrored head. Takes 3 minutes.

The thinned images are those of `structures_change`. `python -m benchmarks.surface_change NAME...` takes other
manually labelled heads.
"""

import sys
from collections.abc import Mapping

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy import ndimage
from scipy.spatial import KDTree

from benchmarks import variations
from benchmarks.harness import Scorecard
from benchmarks.structures_change import (
    CORTICAL_LOSS,
    FEW_IMAGES,
    HEADS,
    cortical_groups,
    loss_steps,
    with_loss,
)
from benchmarks.structures_runs import Maker, head, kept, segmented
from brainprep.engines.native.surface import measures
from brainprep.engines.native.surface.stream import Hemisphere, run_surfaces
from featurestore.cortex import DESIKAN, HEMISPHERES

LEAST_THINNING_MM = 0.05  # of a Desikan region, for its share to mean something
UNCHANGED_MM = 0.005


def surfaces(name: str, image: Maker | None = None) -> list[Hemisphere]:
    def make() -> list[Hemisphere]:
        found = segmented(name, image)
        return run_surfaces(found.vbm.scale, found.vbm.atlas, found.vbm.warp, found.to_template)

    return kept(f"{name}.surfaces", make)


def carried(vertices: np.ndarray, steps: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """Where the warp takes these points of the first image."""
    start = moved = apply_affine(np.linalg.inv(affine), vertices).T
    for _ in range(5):
        moved = start - np.stack([ndimage.map_coordinates(step, moved, order=1) for step in steps])
    return apply_affine(affine, moved.T).astype(np.float32)


def regional_thickness(maps: Mapping[str, np.ndarray]) -> np.ndarray:
    return ndimage.mean(maps["thickness"], maps["desikan"], np.arange(1, len(DESIKAN) + 1))


def thinning(name: str) -> pd.DataFrame:
    """In mm, for each Desikan region of each image. The truth is the first surfaces, carried by the warp."""
    before, affine, tables = surfaces(name), head(name).affine, []
    for parts in cortical_groups(name)[:FEW_IMAGES]:
        after = surfaces(*with_loss(name, parts, CORTICAL_LOSS, thinned=True))
        steps = loss_steps(name, parts, CORTICAL_LOSS, thinned=True)
        for side, first, second in zip(HEMISPHERES, before, after, strict=True):
            white, pial = (carried(surface, steps, affine) for surface in (first.white, first.pial))
            true = first.maps | {"thickness": measures.thickness(first.mesh, white, pial)}
            columns = {
                column: regional_thickness(first.maps) - regional_thickness(maps)
                for column, maps in (("true", true), ("found", second.maps))
            }
            tables.append(pd.DataFrame(columns, [f"{name} {side} {region}" for region in DESIKAN]))
    return pd.concat(tables)


def mirror_differences(name: str) -> tuple[np.ndarray, np.ndarray]:
    """In mm, by region: over the same cortex, and with the labels that the other side's atlas then gives."""
    mirrored = surfaces(f"{name}-mirrored", lambda: variations.mirrored(head(name)))
    same_cortex, own_labels = [], []
    for first, second in zip(surfaces(name), reversed(mirrored), strict=True):
        nearest = KDTree(second.white * [-1, 1, 1]).query(first.white)[1]
        in_place = first.maps | {"thickness": second.maps["thickness"][nearest]}
        same_cortex.append(regional_thickness(in_place) - regional_thickness(first.maps))
        own_labels.append(regional_thickness(second.maps) - regional_thickness(first.maps))
    return np.abs(same_cortex), np.abs(own_labels)


def main() -> None:
    card, names = Scorecard(), tuple(sys.argv[1:]) or HEADS
    for name in names:
        table = thinning(name)
        thinned = table[table["true"] > LEAST_THINNING_MM]
        shares = 100 * thinned["found"] / thinned["true"]
        print(thinned.assign(share=shares)[shares < 70].round(2).to_string())
        for comparison, limit in ((">=", 85), ("<=", 115)):
            card.target(f"{name}: found in {len(shares)} regions, mean, %", shares.mean(), comparison, limit)
        card.note(f"{name}: found, median, %", shares.median())
        card.target(f"{name}: found in the worst region, %", shares.min(), ">=", 70)
        moves = table["found"][table["true"].abs() < UNCHANGED_MM].abs()
        card.note(f"{name}: unchanged regions move, median, mm", moves.median())
        card.note(f"{name}: unchanged regions move, worst ({moves.idxmax()}), mm", moves.max())
    for labels, moves in zip(
        ("the same cortex", "its own labels"), mirror_differences(names[0]), strict=True
    ):
        card.note(f"Mirrored, {labels}: regional thickness differs, median, mm", np.median(moves))
        card.note(f"Mirrored, {labels}: regional thickness differs, worst, mm", moves.max())
    card.finish()


if __name__ == "__main__":
    main()
