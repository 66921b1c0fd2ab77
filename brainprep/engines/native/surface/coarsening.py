"""A mesh with a ninth of the vertices, on which smoothing reaches as far in a ninth of the passes."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from brainprep.engines.native.surface.compiled import kernel
from brainprep.engines.native.surface.mesh import Mesh, rows_of

BLEND_PASSES = 10  # hide the borders between patches


class CoarseMesh(Mesh):
    """Each vertex is a patch of the `fine` mesh, and each face a place where three patches meet."""

    def __init__(self, fine: Mesh) -> None:
        patches = np.full(fine.size, -1, np.int32)
        _seed(*rows_of(fine.two_rings), np.zeros(fine.size, bool), patches)
        # A patch that encircles a thin part meets no third one, and cuts that part off the coarse mesh.
        faces = _faces_between(fine, patches)
        parts = connected_components(Mesh(faces).links, directed=False)[1]
        kept = np.flatnonzero(parts == np.bincount(parts).argmax())
        numbers = np.full(patches.max() + 1, -1, np.int32)
        numbers[kept] = np.arange(len(kept))
        self.fine, self.patches = fine, numbers[patches]
        super().__init__(_faces_between(fine, self.patches))
        self.counts = np.bincount(self.patches)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Of the fine mesh's values, `(n,)` or `(n, channels)`, in each patch."""
        if values.ndim == 2:
            return np.stack([self.means(channel) for channel in values.T], 1)
        return (np.bincount(self.patches, values) / self.counts).astype(np.float32)

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        """Smooth values on the fine mesh."""
        return self.fine.smooth(values.take(self.patches, axis=0), BLEND_PASSES, 0.9)


def _faces_between(fine: Mesh, patches: np.ndarray) -> np.ndarray:
    """Grow the patches, in place, over the vertices that have none (-1)."""
    _flood(*rows_of(fine.links), np.empty(fine.size, np.uint32), patches)
    faces = patches.take(fine.faces)
    a, b, c = faces.T
    return faces[(a != b) & (b != c) & (c != a)]


@kernel
def _seed(starts: np.ndarray, rings: np.ndarray, covered: np.ndarray, patches: np.ndarray) -> None:
    count = 0
    for v in range(len(patches)):
        if not covered[v]:
            patches[v] = count
            count += 1
            for slot in range(starts[v], starts[v + 1]):
                covered[rings[slot]] = True


@kernel
def _flood(starts: np.ndarray, links: np.ndarray, queue: np.ndarray, patches: np.ndarray) -> None:
    done = queued = 0
    for v in range(len(patches)):
        if patches[v] >= 0:
            queue[queued] = v
            queued += 1
    while done < queued:
        v = queue[done]
        done += 1
        for link in range(starts[v], starts[v + 1]):
            if patches[links[link]] < 0:
                patches[links[link]], queue[queued] = patches[v], links[link]
                queued += 1
