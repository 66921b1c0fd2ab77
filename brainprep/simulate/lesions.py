"""Simulated lesions in a healthy head, so that the results in the rest can be compared with the truth."""

import numpy as np
import torch

from brainprep.engines.native.denoise import noise_level
from brainprep.engines.native.filters import erode, gaussian, quantile
from brainprep.engines.native.volume import Volume, grid_points, lengths

# In the template: an ellipsoid in the territory of the left middle cerebral artery.
INFARCT_CENTRE_MM, INFARCT_RADII_MM = (-58.0, -15.0, 18.0), (30.0, 52.0, 34.0)
CAVITY_SIGNAL, PLAQUE_SIGNAL = 0.2, 0.62  # of white matter's
PLAQUE_SIGMA_MM = 3.5
EDGE_SIGMA_MM = 0.5


def infarct(brain: Volume, to_template: np.ndarray) -> Volume:
    """The mask of a large stroke, within the mask `brain`."""
    offsets = grid_points(brain.grid, to_template) - torch.tensor(INFARCT_CENTRE_MM)
    return brain.like(brain.data & (lengths(offsets / torch.tensor(INFARCT_RADII_MM)) < 1))


def plaques(white_matter: Volume, volume_ml: float, seed: int = 0) -> Volume:
    """The mask of scattered lesions, as in multiple sclerosis, within the mask `white_matter`."""
    noise = torch.randn(white_matter.data.shape, generator=torch.Generator().manual_seed(seed))
    field, room = white_matter.like(noise).smooth(PLAQUE_SIGMA_MM).data, erode(white_matter.data)
    share = volume_ml / (int(room.sum()) * white_matter.grid.voxel_ml)
    return white_matter.like(room & (field > quantile(field[room], 1 - share)))


def with_lesion(head: Volume, brain: Volume, lesion: Volume, signal: float, seed: int = 0) -> Volume:
    """The head with `signal` times white matter's in the lesion, and its own noise. All share one grid."""
    noise = torch.randn(head.data.shape, generator=torch.Generator().manual_seed(seed))
    inside = signal * quantile(head.data[brain.data], 0.85) + noise_level(head.data, brain.data) * noise
    share = gaussian(lesion.data, EDGE_SIGMA_MM / head.grid.spacing_mm)
    return head.like(head.data.lerp(inside.abs(), share * brain.data))
