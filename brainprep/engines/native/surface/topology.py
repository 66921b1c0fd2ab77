"""Give a voxel mask the topology of a ball, changing as little as possible.

A region grown one voxel at a time, never closing a loop, stays a ball. Grown from inside the mask, it
cuts each handle where the evidence is weakest; grown from outside, it fills each tunnel. Cheap cuts and
fills are accepted first, so each defect gets whichever costs less. The mask is kept *well-composed*
(Latecki, 1997): no two voxels touch by an edge or a corner alone, so its boundary is a true surface.
"""

from itertools import product

import numpy as np
import torch
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components

from brainprep.engines.native.masks import fill_holes, largest_part
from brainprep.engines.native.surface.compiled import kernel
from featurestore.errors import ScanError

LEVELS = 256  # of priority
# Whether to cut or fill, and the highest cost of an accepted correction; a sure voxel costs about 1. Fills
# may cost more, because most defects are holes in thin blades of white matter.
REPAIRS = [
    (cut, limit / (3 if cut else 1)) for limit in (3, 12, 48, 200, *[np.inf] * 6) for cut in (False, True)
]
BLOCK = 1024  # vertices that stay together in the cache


def euler_number(mask: np.ndarray) -> int:
    """Of the mask's surface, with voxels joined by their faces: 2 minus twice the number of handles."""
    total = 0
    for axes in product((0, 1), repeat=3):
        cells = mask
        for axis in np.flatnonzero(axes):
            cells = np.delete(cells, 0, axis) & np.delete(cells, -1, axis)
        total += (-1) ** sum(axes) * np.count_nonzero(cells)
    return 2 * total


def solid_mask(margin: np.ndarray) -> np.ndarray:
    """The largest piece with a positive margin, without cavities.

    Contacts by an edge or a corner are bridged.
    """
    mask = np.ascontiguousarray(margin > 0).view(np.uint8)
    _bridge(mask.ravel(), margin.ravel(), _offsets(mask, (0, 1)), _CRITICAL)
    return fill_holes(largest_part(torch.as_tensor(mask.view(bool)))).cpu().numpy()


def as_ball(margin: np.ndarray) -> np.ndarray:
    """`margin`, from -1 to 1, says how surely each voxel is outside or inside.

    It is negative near the grid's edges.
    """
    ball = np.zeros(margin.shape, bool)
    for box in ndimage.find_objects((margin > 0).view(np.uint8)):
        box = tuple(slice(max(side.start - 4, 0), side.stop + 4) for side in box)
        ball[box] = _repaired(margin[box].copy())
    return ball


def _repaired(margin: np.ndarray) -> np.ndarray:
    for inside, limit in REPAIRS:
        mask = solid_mask(margin)
        if euler_number(mask) == 2:
            return mask
        side = mask == inside
        wrong = np.flatnonzero(mask != (margin > 0))
        margin.flat[wrong] = np.where(mask.flat[wrong], 0.2, -0.2)
        evidence = np.abs(margin)
        found = np.flatnonzero(side & ~_grown(side, evidence, inside))
        defects = _clusters(found, _offsets(mask, (-1, 0, 1)))
        cost = np.bincount(defects, evidence.flat[found] + 0.1)
        margin.flat[found[cost[defects] < limit]] = -1 if inside else 0.5
    raise ScanError("The white matter's surface has defects that could not be repaired.")


def _offsets(image: np.ndarray, steps: tuple[int, ...]) -> np.ndarray:
    """From a voxel to those of its block, in the flattened image."""
    return np.array(list(product(steps, repeat=3))) @ [image.shape[1] * image.shape[2], image.shape[2], 1]


def _clusters(voxels: np.ndarray, around: np.ndarray) -> np.ndarray:
    """For each of a few sorted flat indices, the number of its connected part."""
    neighbours = voxels[:, None] + around
    places = np.searchsorted(voxels, neighbours).clip(max=len(voxels) - 1)
    one, which = np.nonzero(voxels[places] == neighbours)
    links = sparse.coo_array((np.ones(len(one), bool), (one, places[one, which])), (len(voxels),) * 2)
    return connected_components(links, directed=False)[1]


def _grown(side: np.ndarray, evidence: np.ndarray, inside: bool) -> np.ndarray:
    # Smoothing favours thick parts, so a handle is cut where it is both faint and thin.
    sure = evidence * side
    total = sure[:-2] + sure[1:-1] + sure[2:]
    total = total[:, :-2] + total[:, 1:-1] + total[:, 2:]
    total = total[..., :-2] + total[..., 1:-1] + total[..., 2:]
    inner = (slice(2, -2),) * 3
    priority = np.zeros(side.shape, np.uint8)
    priority[inner] = (0.4 * sure[inner] + 0.6 / 27 * total[1:-1, 1:-1, 1:-1]) * (LEVELS - 2) + 1
    priority *= side
    if inside:
        region = np.zeros_like(side)
        sparse_region = region[::2, ::2, ::2]
        depth = ndimage.uniform_filter(sure[::2, ::2, ::2], 3) + side[::2, ::2, ::2]
        sparse_region[np.unravel_index(depth.argmax(), depth.shape)] = True
    else:
        region = np.ones_like(side)
        region[inner] = ~_hull(~side)[inner]
    waiting = (priority > 0) & ~region
    seeds = np.flatnonzero(waiting.ravel()[1:-1] & (region.ravel()[:-2] | region.ravel()[2:])) + 1
    queues = np.full((2, LEVELS), -1, np.int32)
    around, following = _offsets(side, (-1, 0, 1)), np.empty(side.size, np.int32)
    _grow(region.view(np.uint8).ravel(), priority.ravel(), waiting.ravel(), seeds, around, queues, following)
    return region


def _hull(mask: np.ndarray) -> np.ndarray:
    """A convex solid with up to 26 faces, two voxels or more from the mask. No defect lies outside it."""
    x, y, z = np.ix_(*map(np.arange, mask.shape))
    filled = mask.any(2, keepdims=True)
    low, high = mask.argmax(2, keepdims=True), mask.shape[2] - 1 - mask[..., ::-1].argmax(2, keepdims=True)
    bottom, top = np.zeros(filled.shape), np.full(filled.shape, np.inf)
    for a, b in product((-1, 0, 1), repeat=2):
        slope, gap = a * x + b * y, 2 * (1 + abs(a) + abs(b))
        top = np.minimum(top, (high + slope)[filled].max() + gap - slope)
        top[slope > slope[filled].max() + gap] = -1
        bottom = np.maximum(bottom, (low + slope)[filled].min() - gap - slope)
    return (z >= bottom) & (z <= top)


def _critical_blocks() -> np.ndarray:
    """Which fillings of a 2x2x2 block hold a contact by an edge or a corner alone, of either colour."""
    blocks = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(bool).reshape(256, 2, 2, 2)
    critical = np.array([max(ndimage.label(block)[1], ndimage.label(~block)[1]) > 1 for block in blocks])
    for axis, side in product((1, 2, 3), (0, 1)):
        a, b, c, d = blocks.take(side, axis).reshape(256, 4).T
        critical |= (a == d) & (b == c) & (a != b)
    return critical


_CRITICAL = _critical_blocks()


@kernel
def _bridge(mask: np.ndarray, margin: np.ndarray, corners: np.ndarray, critical: np.ndarray) -> None:
    dy, dx = np.uint64(corners[2]), np.uint64(corners[4])
    changed = True
    while changed:
        changed, block = False, 0
        for v in range(len(mask) - corners[7]):
            ahead = np.uint64(v + 1)  # the block slides on by one voxel, and keeps half of its bits
            block = block >> 1 & 0b01010101 | mask[ahead] << 1 | mask[ahead + dy] << 3
            block |= mask[ahead + dx] << 5 | mask[ahead + dx + dy] << 7
            if critical[np.uint8(block)]:
                best, best_score = 0, -np.inf
                for bit in range(8):
                    score = margin[v + corners[bit]] - 10 * critical[block | 1 << bit]
                    if not block >> bit & 1 and score > best_score:
                        best, best_score = bit, score
                mask[v + corners[best]], changed = 1, True
                block |= 1 << best


@kernel
def _spread_bits(bits: int, whole_cube: bool) -> int:
    """Dilate a 3x3x3 block held in 27 bits, by the cube or by the six faces."""
    z = bits | (bits << 1) & 0o666666666 | (bits >> 1) & 0o333333333
    source = z if whole_cube else bits
    y = z | (source << 3) & 0o770770770 | (source >> 3) & 0o077077077
    source = y if whole_cube else bits
    return (y | source << 9 | source >> 9) & 0o777777777


@kernel
def _connected(part: int, within: int, whole_cube: bool) -> bool:
    """Whether `part` is not empty, and all of it is joined by paths `within`."""
    reached, before = part & -part, 0
    while reached != before:
        before, reached = reached, _spread_bits(reached, whole_cube) & within
    return part != 0 and part & ~reached == 0


@kernel
def _is_simple(region: np.ndarray, v: int, around: np.ndarray) -> bool:
    """Whether adding the voxel leaves the region's topology as it is (Bertrand and Malandain, 1994)."""
    block = 0
    for bit in range(27):
        block |= int(region[np.uint64(v + around[bit])]) << bit
    faces, faces_and_edges = 0o020252020, 0o272757272
    return _connected(block, block, np.bool_(True)) and _connected(
        ~block & faces, ~block & faces_and_edges, np.bool_(False)
    )


@kernel
def _grow(
    region: np.ndarray,
    priority: np.ndarray,
    waiting: np.ndarray,
    seeds: np.ndarray,
    around: np.ndarray,
    queues: np.ndarray,
    following: np.ndarray,
) -> None:
    """Add voxels, highest priority first, from one first-in first-out queue a level.

    Only `waiting` voxels may be put in a queue. A queue is its first and last voxel, linked by `following`.
    """
    first, last = queues[0], queues[1]
    level, v = LEVELS - 1, -1
    while True:
        for index in range(len(seeds) if v < 0 else 27):
            other = seeds[index] if v < 0 else v + around[index]
            if waiting[np.uint64(other)]:
                rank = priority[other]
                waiting[other], following[other] = False, -1
                if first[rank] < 0:
                    first[rank] = other
                else:
                    following[last[rank]] = other
                last[rank], level = other, rank if rank > level else level
        while True:
            while level > 0 and first[level] < 0:
                level -= 1
            if level == 0:
                return
            v = first[level]
            first[level] = following[v]
            if _is_simple(region, v, around):
                region[v] = 1
                break
            waiting[v] = True


def boundary(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The voxel faces round a well-composed mask: vertices in voxel indices, and outward triangles.

    The mask does not touch the grid's edges.
    """
    steps = _offsets(mask, (0, 1))[[4, 2, 1]]
    flat, triangles = mask.ravel(), []
    for axis in range(3):  # a vertex has the index of the voxel whose lowest corner it is
        after = np.flatnonzero(flat[steps[axis] :] != flat[: -steps[axis]]) + steps[axis]
        u, w = steps[(axis + 1) % 3], steps[(axis + 2) % 3]
        outward = np.array([[0, u, u + w, 0, u + w, w], [0, w, u + w, 0, u + w, u]])
        triangles.append((after[:, None] + outward[flat[after].astype(int)]).reshape(-1, 3))
    faces = np.concatenate(triangles)
    valence = np.bincount(faces.ravel())
    corners = np.flatnonzero(valence)
    # Loops over neighbours run faster where one vertex after another has as many.
    corners = corners[np.lexsort((valence[corners], np.arange(len(corners)) // BLOCK))]
    numbers = np.empty(len(valence), np.int32)
    numbers[corners] = np.arange(len(corners))
    vertices = np.stack(np.unravel_index(corners, mask.shape), 1).astype(np.float32) - 0.5
    return vertices, numbers.take(faces.take(faces[:, 0].argsort(kind="stable"), axis=0))
