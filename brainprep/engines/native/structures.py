"""The feature `structures`, and the tissue fractions and regions that agree with it.

Arrays here have one entry for each voxel of the brain mask.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from brainprep.engines.native.deep import atlas as deep_atlas
from brainprep.engines.native.deep.atlas import rows
from brainprep.engines.native.deep.classes import DeepPriors
from brainprep.engines.native.lesion_mask import MOST_COVERED, covered_share
from brainprep.engines.native.regions import atlas_ids_at, regional_sums
from brainprep.engines.native.template import CEREBELLAR_CORTEX, NUCLEI, VENTRICLES, label_mask
from featurestore.neuromorphometrics import REGIONS
from featurestore.structures import HYPOINTENSITIES, STRUCTURES, Structure

_ATLAS_IDS = {region.name: region.atlas_id for region in REGIONS}
_CEREBELLUM = (*CEREBELLAR_CORTEX, "CbeWM")
CORTEX_PRIOR = 0.05  # where cortex is less likely than this, grey beside a structure is its blurred edge


class Anatomy(NamedTuple):
    fractions: Tensor  # GM, WM and CSF
    atlas_ids: Tensor
    labels: Tensor  # FreeSurfer's ids of `STRUCTURES`
    regions: np.ndarray  # the feature `vbm_roi`, in voxels
    structures: np.ndarray  # the feature `structures`, in voxels

    def without(self, hidden: Collection[Structure]) -> "Anatomy":
        """With no label and no volume for these structures. The tissue and atlas images have no gap."""
        ids = [structure.atlas_id for structure in hidden]
        labels = torch.tensor([structure.label for structure in hidden], dtype=torch.uint8)
        return self._replace(
            labels=self.labels.masked_fill(torch.isin(self.labels, labels), 0),
            regions=np.where([region.atlas_id in ids for region in REGIONS] * 2, np.nan, self.regions),
            structures=np.where([structure in hidden for structure in STRUCTURES], np.nan, self.structures),
        )


def covered_by_lesion(remaining: Anatomy, filled: Anatomy) -> tuple[np.ndarray, dict[Structure, str]]:
    """Which values of `vbm_roi` a lesion takes too much of; and which structures, each with the reason."""
    regions = covered_share(*(anatomy.regions.reshape(2, -1).sum(0) for anatomy in (remaining, filled)))
    shares = dict(zip(STRUCTURES, covered_share(remaining.structures, filled.structures), strict=True))
    # A nucleus has the same GM in both features, so `Anatomy.without` makes them agree.
    is_nucleus = np.array([region.name[1:] in NUCLEI for region in REGIONS])
    return np.tile((regions > MOST_COVERED) & ~is_nucleus, 2), {
        structure: f"the lesion covers {share:.0%} of it"
        for structure, share in shares.items()
        if share > MOST_COVERED
    }


def join_structures(
    fractions: Tensor,
    points: Tensor,
    deep: DeepPriors,
    shares: Tensor,
    in_deep: Tensor,
    lesions: Tensor,
    counted: Tensor | None = None,
    volume_ratios: Tensor | float = 1.0,
) -> Anatomy:
    """Put the deep structures into the tissue `fractions` of the voxels that lie at the template's `points`.

    `in_deep` marks those that `deep` and its classes' `shares` describe. A nucleus is GM throughout,
    and a ventricle CSF. Voxels that are not `counted` have an atlas id, but no tissue and no label.
    Fractions and volumes are multiplied by each voxel's `volume_ratios`.
    """
    counted = torch.ones_like(in_deep) if counted is None else counted
    weights = counted * volume_ratios
    deep_ids, deep_volumes = _deep_structures(shares, deep.left, weights[in_deep])
    nuclei, ventricles = (shares[rows(*names)].sum(0) for names in (NUCLEI, VENTRICLES))
    around = fractions.clone()
    around[:, in_deep] = _around_structures(fractions[:, in_deep], deep, nuclei, ventricles)
    fractions = around.clone()
    fractions[0, in_deep] += nuclei
    fractions[2, in_deep] += ventricles
    fractions, around = fractions * weights, around * weights

    surrounding_ids = atlas_ids_at(points)
    ids = surrounding_ids.clone()
    ids[in_deep] = torch.where(deep_ids > 0, deep_ids, ids[in_deep])

    # The GM of a nucleus and the CSF of a ventricle are its volume. Its other tissue is what its label holds.
    holder_ids = torch.stack(
        [torch.where(label_mask(ids, *names), ids, surrounding_ids) for names in (VENTRICLES, NUCLEI)]
    )
    regions = regional_sums(around[[0, 2]], holder_ids, points).reshape(2, -1)
    for column, region in enumerate(REGIONS):
        if region.name[1:] in (*NUCLEI, *VENTRICLES):
            regions[int(region.name[1:] in VENTRICLES), column] = deep_volumes[region.name]

    volumes: dict[int | None, float] = {}
    for name, volume in deep_volumes.items():
        volumes[_ATLAS_IDS[name]] = volumes.get(_ATLAS_IDS[name], 0) + volume
    structure_ids = torch.zeros_like(ids).masked_scatter_(in_deep, deep_ids)
    free = torch.ones(len(ids))
    free[in_deep] -= shares[rows("VenVen")[0]]
    hindbrain_ids, hindbrain_volumes = _hindbrain(around * free, surrounding_ids, points)
    structure_ids = torch.where(structure_ids > 0, structure_ids, hindbrain_ids)
    lesions = lesions & (structure_ids == 0)
    volumes |= hindbrain_volumes | {None: float(lesions.sum())}

    to_label = torch.zeros(256, dtype=torch.uint8)
    for structure in STRUCTURES:
        if structure.atlas_id:
            to_label[structure.atlas_id] = structure.label
    labels = to_label[structure_ids.int()].masked_fill_(lesions, HYPOINTENSITIES.label) * counted
    structures = np.array([volumes[structure.atlas_id] for structure in STRUCTURES])
    return Anatomy(fractions, ids, labels, regions.ravel(), structures)


def _around_structures(fractions: Tensor, deep: DeepPriors, nuclei: Tensor, ventricles: Tensor) -> Tensor:
    """The GM, WM and CSF that fill what the nuclei and ventricles leave of each voxel."""
    left_over = (1 - nuclei - ventricles).clamp(min=0)
    may_be_grey = (deep.priors[rows("cortex", "VenVen")].sum(0) / CORTEX_PRIOR).clamp(max=1)
    gm = (fractions[0] - nuclei).clamp(min=0).minimum(left_over) * may_be_grey
    csf = (fractions[2] - ventricles).clamp(min=0).minimum(left_over - gm)
    return torch.stack([gm, left_over - gm - csf, csf])


def _deep_structures(shares: Tensor, left: Tensor, weights: Tensor) -> tuple[Tensor, dict[str, float]]:
    """The atlas's id of the structure that fills most of each voxel, or 0; and volumes by region name."""
    ids, volumes = torch.zeros(len(left), dtype=torch.uint8), {}
    largest = shares.max(0).indices
    for side, on_side in (("l", left), ("r", ~left)):
        sums = shares @ (on_side * weights)
        for row, name in enumerate(deep_atlas.STRUCTURES):
            ids[on_side & (largest == row)] = _ATLAS_IDS[side + name]
            volumes[side + name] = float(sums[row])
    return ids, volumes


def _hindbrain(fractions: Tensor, ids: Tensor, points: Tensor) -> tuple[Tensor, dict[int | None, float]]:
    """The same for the cerebellum, with the vermis; the brainstem; and the fourth ventricle.

    Their outlines are the atlas's under the VBM warp, and the tissues share out what lies within.
    """
    inside = label_mask(ids, *_CEREBELLUM, "Bst", "4thVen")
    (gm, wm, csf), held, left = fractions[:, inside], ids[inside], points[inside, 0] < 0
    cerebellum = label_mask(held, *_CEREBELLUM)
    shares = {
        "lExtCbe": gm * cerebellum * left,
        "rExtCbe": gm * cerebellum * ~left,
        "lCbeWM": wm * cerebellum * left,
        "rCbeWM": wm * cerebellum * ~left,
        "lBst": (gm + wm) * label_mask(held, "Bst"),
        "l4thVen": csf * label_mask(held, "4thVen"),
    }
    stacked = torch.stack(list(shares.values()))
    own_ids: list[int | None] = [_ATLAS_IDS[name] for name in shares]
    largest = torch.tensor(own_ids, dtype=torch.uint8)[stacked.max(0).indices] * (stacked.sum(0) > 0.5)
    volumes = dict(zip(own_ids, stacked.sum(1).tolist(), strict=True))
    return torch.zeros_like(ids).masked_scatter_(inside, largest), volumes
