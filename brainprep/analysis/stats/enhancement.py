"""Cluster extent and threshold-free cluster enhancement (Smith and Nichols, 2009), on voxels or vertices."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import sparse
from scipy.sparse.csgraph import connected_components

TFCE_STEPS = 100
HEIGHT_POWER = 2.0


@dataclass(frozen=True)
class Neighbours:
    """Which voxels or vertices of a map touch. `extent_power` is TFCE's E: 0.5 in 3D, 1 on a surface."""

    graph: sparse.csr_array
    extent_power: float

    @classmethod
    def of_edges(cls, edges: np.ndarray, mask: np.ndarray, extent_power: float) -> "Neighbours":
        """`edges` (2, n) join places in the flat `mask`. Only those inside it are kept, and numbered anew."""
        first, second = (np.cumsum(mask, dtype=np.int32) - 1)[edges[:, mask[edges].all(axis=0)]]
        size = int(mask.sum())
        graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(size, size))
        return cls((graph + graph.T).tocsr(), extent_power)

    @classmethod
    def of_voxels(cls, mask: np.ndarray) -> "Neighbours":
        """Voxels that share a face."""
        places = np.arange(mask.size, dtype=np.int32).reshape(mask.shape)
        along = (np.moveaxis(places, axis, 0) for axis in range(3))
        edges = np.hstack([np.stack([view[:-1].ravel(), view[1:].ravel()]) for view in along])
        return cls.of_edges(edges, mask.ravel(), 0.5)

    def tfce(self, values: np.ndarray) -> np.ndarray:
        """The signed sum of extent^E x height^2 over 100 heights up to the map's largest, as in nilearn."""
        heights = np.linspace(0, float(np.abs(values).max()), TFCE_STEPS + 1)[1:]
        return self._sum(values, heights, heights**HEIGHT_POWER, self.extent_power) * np.sign(values)

    def extents(self, values: np.ndarray, threshold: float) -> np.ndarray:
        """The size of the cluster that each place is in. Positive and negative ones do not join."""
        return self._sum(values, np.array([threshold]), np.ones(1), 1.0)

    def clusters(self, values: np.ndarray, threshold: float) -> np.ndarray:
        """A number from 1 for each cluster, and 0 elsewhere."""
        numbers = np.zeros(len(values), np.int32)
        for sign in (1, -1):
            inside = np.flatnonzero(sign * values >= threshold)
            numbers[inside] = numbers.max() + 1 + connected_components(self.graph[inside][:, inside])[1]
        return numbers

    def _sum(self, values: np.ndarray, heights: np.ndarray, weights: np.ndarray, power: float) -> np.ndarray:
        up_to = np.concatenate([[0], np.cumsum(weights)])
        graph = (
            self.graph.indptr.astype(np.int32, copy=False),
            self.graph.indices.astype(np.int32, copy=False),
        )
        return np.asarray(_sum_over_heights(values.astype(float), heights, up_to, power, *graph))


@njit(cache=True, nogil=True)
def _sum_over_heights(
    values: np.ndarray,
    heights: np.ndarray,
    weight_up_to: np.ndarray,
    power: float,
    starts: np.ndarray,
    neighbours: np.ndarray,
) -> np.ndarray:
    """Grow all clusters in one pass from the highest level down, by union-find.

    A place's sum is that of `gain` along its path to the root. A root is credited with the levels at which
    its cluster kept one size only when that size changes.
    """
    count = len(values)
    levels = np.empty(count, np.int32)
    first_of_level = np.zeros(len(heights) + 2, np.int64)
    for place in range(count):
        levels[place] = np.searchsorted(heights, abs(values[place]), side="right")
        first_of_level[levels[place] + 1] += 1
    first_of_level = np.cumsum(first_of_level)
    below_all, order = first_of_level[1], np.empty(count, np.int32)
    for place in range(count):
        order[first_of_level[levels[place]]] = place
        first_of_level[levels[place]] += 1

    parent, size, gain = np.full(count, -1, np.int32), np.ones(count, np.int32), np.zeros(count)
    credited = levels.copy()  # for a root, the level from which its present size counts
    for place in order[below_all:][::-1]:
        level, root = levels[place], place
        parent[place] = place
        for other in neighbours[starts[place] : starts[place + 1]]:
            if parent[other] < 0 or (values[other] > 0) != (values[place] > 0):
                continue
            while parent[other] != other:
                other = parent[other]
            if other == root:
                continue
            if credited[other] != level:
                gain[other] += size[other] ** power * (weight_up_to[credited[other]] - weight_up_to[level])
                credited[other] = level
            if size[other] > size[root]:
                root, other = other, root
            parent[other] = root
            size[root] += size[other]
            gain[other] -= gain[root]

    for place in range(count):
        if parent[place] == place:
            gain[place] += size[place] ** power * weight_up_to[credited[place]]
    total = gain.copy()
    for place in order[below_all:]:
        above = place
        while parent[above] != above:
            above = parent[above]
            total[place] += gain[above]
    return total
