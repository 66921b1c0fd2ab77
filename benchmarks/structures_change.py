"""The share of a known local loss that is found: in structures and cortical regions.

Real heads are warped so that manually labelled parts lose a known share of their volume. Parts that lie far
apart are changed in the same image. A structure is drawn in from all sides. A cortical region is thinned, as
by atrophy, or drawn in, which also slides its borders along the cortex.
"""

import sys
from collections.abc import Callable
from functools import cache

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from benchmarks import variations
from benchmarks.harness import Scorecard
from benchmarks.structures_runs import MAIN, NUCLEI, Maker, head, manual_labels, segmented
from featurestore.neuromorphometrics import FIRST_CORTICAL_ID, REGIONS
from featurestore.structures import STRUCTURES

HEADS = ("1005", "1110")  # held out
LOSSES = (0.15, 0.05)
GROUPS = (
    ("left_hippocampus", "right_putamen"),
    ("left_amygdala", "right_caudate"),
    ("left_thalamus", "right_pallidum"),
)
APART_MM = 14.0  # a warp has all but ended this far from its part
CORTICAL_LOSS = 0.15
FEW_IMAGES = 2  # of those with cortical losses: about 20 regions, for the slower or secondary measures
_ATLAS_IDS = {s.name: s.atlas_id for s in STRUCTURES} | {region.name: region.atlas_id for region in REGIONS}


@cache
def _labels(name: str) -> np.ndarray:
    return np.asarray(manual_labels(name).dataobj)


@cache
def _voxels(name: str, part: str) -> KDTree:
    return KDTree(np.argwhere(_labels(name) == _ATLAS_IDS[part])[::5])


def _are_apart(name: str, one: str, other: str) -> bool:
    return not _voxels(name, one).count_neighbors(_voxels(name, other), APART_MM)


def loss_steps(name: str, parts: tuple[str, ...], loss: float, *, thinned: bool) -> np.ndarray:
    cortex = _labels(name) >= FIRST_CORTICAL_ID if thinned else None
    return sum(variations.contraction(_labels(name) == _ATLAS_IDS[part], loss, cortex) for part in parts)


def with_loss(name: str, parts: tuple[str, ...], loss: float, *, thinned: bool = False) -> tuple[str, Maker]:
    """The changed image's name, and what makes it."""

    def image() -> nib.Nifti1Image:
        scan = head(name)
        data = variations.warped(
            scan.get_fdata(dtype=np.float32), loss_steps(name, parts, loss, thinned=thinned)
        )
        return nib.Nifti1Image(data, scan.affine)

    return f"{name}-{parts[0]}-{'thinned' if thinned else 'drawn-in'}-{loss}", image


def our_volumes(name: str, image: Maker | None = None) -> pd.Series:
    return segmented(name, image).structures


def structure_shares(
    name: str, loss: float, volumes: Callable[..., pd.Series] = our_volumes
) -> tuple[dict[str, float], list[float]]:
    """By kind of structure; and by how many per cent the main structures move that lie far from the loss."""
    before, shares, distant = volumes(name), {}, []
    for parts in GROUPS:
        lost = 1 - volumes(*with_loss(name, parts, loss)) / before
        for structure in STRUCTURES:
            if structure.name in parts:
                shares[structure.kind] = lost[structure.name] / loss
            elif structure.kind in MAIN and all(_are_apart(name, structure.name, part) for part in parts):
                distant.append(100 * abs(lost[structure.name]))
    return shares, distant


def cortical_groups(name: str) -> list[tuple[str, ...]]:
    """Each cortical region once, on either side, in as few images as a first fit gives."""
    groups: list[list[str]] = []
    for region in (r.name[1:] for r in REGIONS if r.left and r.atlas_id >= FIRST_CORTICAL_ID):
        for group, part in ((group, side + region) for group in [*groups, []] for side in "lr"):
            if all(_are_apart(name, part, other) for other in group):
                if not group:
                    groups.append(group)
                group.append(part)
                break
    return [tuple(group) for group in groups]


def cortical_shares(name: str, *, thinned: bool, images: int | None = None) -> pd.Series:
    before, shares = segmented(name).regions, {}
    for parts in cortical_groups(name)[:images]:
        lost = 1 - segmented(*with_loss(name, parts, CORTICAL_LOSS, thinned=thinned)).regions / before
        shares |= {part[1:]: lost[part] / CORTICAL_LOSS for part in parts}
    return pd.Series(shares)


def score_structures(card: Scorecard, names: tuple[str, ...], loss: float) -> None:
    shares, distant = zip(*(structure_shares(name, loss) for name in names), strict=True)
    table, moves = 100 * pd.DataFrame(shares), np.concatenate(distant)
    for kind in NUCLEI:
        card.target(f"Loss of {loss:.0%}: found in the {kind}, %", table[kind].mean(), ">=", 70)
    card.note(f"Loss of {loss:.0%}: found in the worst single case, %", table.min(axis=None))
    for comparison, limit in ((">=", 85), ("<=", 115)):
        card.target(f"Loss of {loss:.0%}: found on average, %", table.mean(axis=None), comparison, limit)
    card.note(f"Loss of {loss:.0%}: distant structures move, median, %", np.median(moves))
    card.note(f"Loss of {loss:.0%}: distant structures move, worst, %", moves.max())


def main() -> None:
    card, names = Scorecard(), tuple(sys.argv[1:]) or HEADS
    for loss in LOSSES:
        score_structures(card, names, loss)
    for measure, shares in (
        ("GM of thinned cortex", cortical_shares(names[0], thinned=True).to_numpy()),
        ("GM of cortex drawn in", cortical_shares(names[0], thinned=False, images=FEW_IMAGES).to_numpy()),
    ):
        card.target(f"Found in {measure}: mean of {len(shares)} regions, %", 100 * shares.mean(), ">=", 85)
        card.target(f"Found in {measure}: worst region, %", 100 * shares.min(), ">=", 70)
    card.finish()


if __name__ == "__main__":
    main()
