"""Structures against manual labels and FreeSurfer's, and between rescans."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from benchmarks import overlap
from benchmarks.harness import Scorecard, real_data
from benchmarks.overlap import RESCANS
from benchmarks.runs import as_nifti, real_scan
from benchmarks.structures_runs import HELD_OUT, MAIN, TUNING, manual_labels, percent_difference, segmented
from featurestore.neuromorphometrics import REGIONS
from featurestore.structures import STRUCTURES

DICE = dict(zip(MAIN, (0.85, 0.77, 0.90, 0.88, 0.87, 0.84, 0.90), strict=True))
DICE["inferior_lateral_ventricle"] = 0.55
FREESURFER_HEADS = {"aomic": "aparc+aseg.mgz", "bert": "aparc+aseg.mgz"}
FREESURFER_HEADS |= {name: f"{name}_aseg.mgz" for name in ("omega2", "omega3")}
_CORTEX_LABELS = (3, 42)  # in an aseg that has no parcels


def against_manual(name: str, labels: np.ndarray, manual: np.ndarray, ml: pd.Series) -> pd.DataFrame:
    """A row for each structure. The images share a grid of 1 mm; `labels` has FreeSurfer's ids."""
    return pd.DataFrame(
        {
            "person": name,
            "kind": structure.kind,
            "dice": overlap.dice(labels == structure.label, manual == structure.atlas_id),
            "ours": ml[structure.name],
            "manual": np.count_nonzero(manual == structure.atlas_id) / 1000,
        }
        for structure in STRUCTURES
        if structure.atlas_id
    )


def our_agreement(name: str) -> pd.DataFrame:
    found = segmented(name)
    return against_manual(
        name, found.vbm.labels.data.numpy(), found.on_grid(manual_labels(name)), found.structures
    )


def summary(agreement: Callable[[str], pd.DataFrame], names: Iterable[str]) -> pd.DataFrame:
    """By kind of structure. A person's two sides are averaged first."""
    people = pd.concat(map(agreement, names)).groupby(["kind", "person"], sort=False).mean()
    kinds = people.groupby("kind", sort=False)
    return pd.DataFrame(
        {
            "dice": kinds["dice"].mean(),
            "worst_dice": kinds["dice"].min(),
            "ratio": kinds["ours"].mean() / kinds["manual"].mean(),
            "r": kinds.apply(lambda rows: rows["ours"].corr(rows["manual"])),
        }
    )


def grey_regions() -> np.ndarray:
    return np.isin([region.atlas_id for region in REGIONS], overlap.grey_ids(real_data()))


def score_manual(card: Scorecard) -> None:
    held_out, everyone = summary(our_agreement, HELD_OUT), summary(our_agreement, TUNING + HELD_OUT)
    for kind, dice in DICE.items():
        card.target(f"{kind}: Dice, held out", held_out.at[kind, "dice"], ">=", dice)
        card.note(f"{kind}: Dice, worst held-out person", held_out.at[kind, "worst_dice"])
        card.note(f"{kind}: volume over manual, held out", held_out.at[kind, "ratio"])
        if kind in MAIN:
            card.target(f"{kind}: volume off by, %", 100 * abs(held_out.at[kind, "ratio"] - 1), "<=", 10)
            card.target(
                f"{kind}: r, held out", held_out.at[kind, "r"], ">=", 0.7 if kind == "amygdala" else 0.88
            )
        card.note(f"{kind}: r, all {len(TUNING + HELD_OUT)} people", everyone.at[kind, "r"])


def score_rescans(card: Scorecard) -> None:
    for pair in RESCANS:
        one, other = map(segmented, pair)
        regions = percent_difference(one.regions, other.regions)[grey_regions()]
        card.target(f"Rescan {'/'.join(pair)}: regional GM, median, %", regions.median(), "<=", 1.5)
        card.target(
            f"Rescan {'/'.join(pair)}: regional GM, 95th percentile, %", regions.quantile(0.95), "<", 5
        )
        structures = percent_difference(one.structures, other.structures)
        main = structures[[structure.kind in MAIN for structure in STRUCTURES]]
        card.target(f"Rescan {'/'.join(pair)}: main structures, median, %", main.median(), "<=", 1.5)
        card.note(f"Rescan {'/'.join(pair)}: worst main structure ({main.idxmax()}), %", main.max())


def score_freesurfer(card: Scorecard) -> None:
    ratios = []
    for name, file in FREESURFER_HEADS.items():
        found, image = segmented(name), as_nifti(real_scan(name).with_name(file))
        aseg = found.on_grid(image)
        gm, _ = overlap.freesurfer_dice(found.tissues, np.where(np.isin(aseg, _CORTEX_LABELS), 1000, aseg))
        card.target(f"{name}: GM Dice against FreeSurfer", gm, ">=", 0.85)
        counts = np.bincount(np.asarray(image.dataobj, int).ravel())
        ratios.append(found.structures / (counts[[structure.label for structure in STRUCTURES]] / 1000))
    by_kind = pd.concat(ratios).groupby({s.name: s.kind for s in STRUCTURES}, sort=False).median()
    for kind, ratio in by_kind.items():
        card.note(f"{kind}: volume over FreeSurfer's, median", ratio)


def main() -> None:
    card = Scorecard()
    score_manual(card)
    score_rescans(card)
    score_freesurfer(card)
    card.finish()


if __name__ == "__main__":
    main()
