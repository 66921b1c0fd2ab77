"""Prints the manual's table by region: agreement with manual labels, repeatability, and change found."""

import numpy as np
import pandas as pd

from benchmarks.overlap import RESCANS
from benchmarks.structures_accuracy import our_agreement, summary
from benchmarks.structures_change import CORTICAL_LOSS, HEADS, cortical_shares, structure_shares
from benchmarks.structures_runs import HELD_OUT, TUNING, manual_labels, percent_difference, segmented
from featurestore.neuromorphometrics import FIRST_CORTICAL_ID, REGIONS
from featurestore.structures import STRUCTURES

PEOPLE = TUNING + HELD_OUT
LEAST_R, MOST_RESCAN, LEAST_FOUND = 0.7, 5.0, 70.0  # a region that misses one of these is unreliable


def rescan_differences(measure: str, kinds: dict[str, str]) -> pd.Series:
    """In per cent, averaged over sides and pairs."""
    pairs = (percent_difference(*(getattr(segmented(name), measure) for name in pair)) for pair in RESCANS)
    return pd.concat(pairs).groupby(kinds).mean()


def structures() -> pd.DataFrame:
    return summary(our_agreement, PEOPLE).assign(
        rescan=rescan_differences("structures", {s.name: s.kind for s in STRUCTURES}),
        found=100 * pd.DataFrame(structure_shares(name, CORTICAL_LOSS)[0] for name in HEADS).mean(),
    )


def other_regions() -> pd.DataFrame:
    """The grey regions of `vbm_roi` that are not structures."""
    regions = [r for r in REGIONS if r.atlas_id >= FIRST_CORTICAL_ID or r.name[1:4] in ("Bas", "Cbe")]
    regions = [region for region in regions if not region.name.endswith("WM")]
    kinds = {region.name: region.name[1:] for region in regions}
    ours, manual = {}, {}
    for name in PEOPLE:
        counts = np.bincount(np.asarray(manual_labels(name).dataobj, int).ravel())
        ml = pd.Series({r.name: counts[r.atlas_id] / (2000 if r.midline else 1000) for r in regions})
        ours[name], manual[name] = (v.groupby(kinds).sum() for v in (segmented(name).regions, ml))
    one, other = pd.DataFrame(ours), pd.DataFrame(manual)
    return pd.DataFrame(
        {"ratio": one.mean(axis=1) / other.mean(axis=1), "r": one.corrwith(other, axis=1)}
    ).assign(rescan=rescan_differences("regions", kinds), found=100 * cortical_shares(HEADS[0], thinned=True))


def main() -> None:
    print("| Region | Dice | Volume over manual | r | Rescan, % | Change found, % | Unreliable in |")
    print("|---|---|---|---|---|---|---|")
    for name, row in pd.concat([structures(), other_regions()]).iterrows():
        misses = {
            "r": row.r < LEAST_R,
            "rescans": row.rescan > MOST_RESCAN,
            "change": row.found < LEAST_FOUND,
        }
        figures = (
            f"{row.dice:.2f}",
            f"{row.ratio:.2f}",
            f"{row.r:.2f}",
            f"{row.rescan:.1f}",
            f"{row.found:.0f}",
        )
        cells = [f"`{name}`", *("" if figure == "nan" else figure for figure in figures)]
        print("|", " | ".join([*cells, ", ".join(word for word in misses if misses[word])]), "|")


if __name__ == "__main__":
    main()
