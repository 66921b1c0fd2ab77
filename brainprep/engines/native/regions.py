"""Regional volumes under the Neuromorphometrics atlas."""

import numpy as np
import torch
from torch import Tensor

from brainprep.engines.native.deep.atlas import surrounding_atlas
from brainprep.engines.native.template import CEREBELLAR_CORTEX, label_mask
from brainprep.engines.native.volume import sample
from featurestore.neuromorphometrics import FIRST_CORTICAL_ID, REGIONS

# No image shows where one region of the cerebral or cerebellar cortex ends, so tissue this near a border is
# shared between its two sides.
BORDER_MM = 4.0


def atlas_ids_at(points: Tensor) -> Tensor:
    """With the nuclei and ventricles left out: the VBM warp does not draw those."""
    return sample(surrounding_atlas(), points, nearest=True).to(torch.uint8)


def regional_sums(fractions: Tensor, ids: Tensor, points: Tensor) -> np.ndarray:
    """For each tissue, its sum in each of OpenBHB's regions, given each voxel's template position.

    `ids` has a row for each tissue.
    """
    present = (fractions.amax(0) > 0).nonzero()[:, 0]
    fractions, ids, points = _columns(present, fractions, ids, points.T)
    fractions, ids, sheet_of = fractions.double(), ids.long(), _sheets()
    sheets = sheet_of.index_select(0, ids[0]) * (ids == ids[0]).all(0)
    sums = _sums(fractions * (sheets == 0), ids, points[0])
    fractions, ids, points, sheets = _columns(sheets.nonzero()[:, 0], fractions, ids[0], points, sheets)
    offsets = BORDER_MM * torch.cat([torch.eye(3), -torch.eye(3)])
    for offset in offsets:
        moved = points + offset[:, None]
        near = atlas_ids_at(moved.T).long()
        near = torch.where(sheet_of.index_select(0, near) == sheets, near, ids)
        sums = sums + _sums(fractions, near, moved[0]) / len(offsets)
    columns = [sums[:, r.atlas_id, int(r.left)] if r.midline else sums[:, r.atlas_id].sum(1) for r in REGIONS]
    return np.stack(columns, 1).ravel()


def _columns(indices: Tensor, *tables: Tensor) -> list[Tensor]:
    """As `table[..., indices]` of each, which is several times slower."""
    return [table.gather(-1, indices.expand(*table.shape[:-1], -1)) for table in tables]


def _sheets() -> Tensor:
    """By atlas id: 1 and 2 for the cortex of each hemisphere, 3 for the cerebellum's, and otherwise 0."""
    ids = torch.arange(256)
    return torch.where(label_mask(ids, *CEREBELLAR_CORTEX), 3, (ids >= FIRST_CORTICAL_ID) * (1 + ids % 2))


def _sums(fractions: Tensor, ids: Tensor, x_mm: Tensor) -> np.ndarray:
    """By tissue, id, and whether left of the template's midline."""
    indices = (ids * 2 + (x_mm < 0)).expand_as(fractions)
    sums = fractions.new_zeros(len(fractions), 512).scatter_add_(1, indices, fractions)
    return sums.view(len(fractions), 256, 2).cpu().numpy()
