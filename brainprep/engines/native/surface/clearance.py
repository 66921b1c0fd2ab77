"""How far a surface may move before it meets itself."""

import numpy as np

from brainprep.engines.native.surface.compiled import kernel

REACH_MM = 1.5
FACING = -0.3  # the cosine between two normals below which they face each other
BEHIND_MM, ASIDE_MM = 0.6, 0.9  # of the cylinder round a normal in which a vertex is in the way
_LANES, _STEPS_PER_MM = 32, 4096  # vertices that the compiled loop takes at once, and its resolution


def clearance(vertices: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """How far each vertex is, along its normal, from surface that faces it; at most `REACH_MM`."""
    x, y, z = (((axis - axis.min()) / REACH_MM).astype(np.int32) + 1 for axis in vertices.T.copy())
    dy = int(z.max()) + 2
    dx = (int(y.max()) + 2) * dy
    cells = x * dx + y * dy + z
    starts = np.zeros((int(x.max()) + 2) * dx + 2, np.uint32)
    order, table = np.empty(len(cells), np.uint32), np.zeros((6, len(cells) + _LANES), np.float32)
    _sort(cells.view(np.uint32), vertices, normals, starts, order, table)
    room = np.full(len(vertices), REACH_MM, np.float32)
    _measure(table, starts, order, cells, dx, dy, np.zeros_like(table), room)
    return room


@kernel
def _sort(
    cells: np.ndarray,
    vertices: np.ndarray,
    normals: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    table: np.ndarray,
) -> None:
    """A counting sort by cell. The `table` gets a row for each coordinate of the vertices and normals."""
    for cell in cells:
        starts[cell + 2] += 1
    for cell in range(1, len(starts)):
        starts[cell] += starts[cell - 1]
    for v in range(len(cells)):
        slot = starts[cells[v] + 1]
        starts[cells[v] + 1] += 1
        order[slot] = v
        for axis in range(3):
            table[axis, slot], table[3 + axis, slot] = vertices[v, axis], normals[v, axis]


@kernel
def _measure(
    table: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    cells: np.ndarray,
    dx: int,
    dy: int,
    near: np.ndarray,
    room: np.ndarray,
) -> None:
    """The vertices of a cell share one list, `near`, of those in the 27 cells round it."""
    listed, count = -1, np.uint64(0)
    for p in range(len(order)):
        v = order[p]
        if cells[v] != listed:
            listed, count = cells[v], np.uint64(0)
            for column in range(9):
                cell = listed + (column // 3 - 1) * dx + (column % 3 - 1) * dy
                for q in range(starts[cell - 1], starts[cell + 2]):
                    for row in range(6):
                        near[row, count] = table[row, q]
                    count += np.uint64(1)
            while count % np.uint64(_LANES):  # with no normal, these are in nobody's way
                near[3, count] = near[4, count] = near[5, count] = 0
                count += np.uint64(1)
        px, py, pz, nx, ny, nz = table[0, p], table[1, p], table[2, p], table[3, p], table[4, p], table[5, p]
        # With no branch, and the minimum taken of whole numbers, the loop is compiled to vector code.
        nearest = farthest = np.int32(REACH_MM * _STEPS_PER_MM)
        for q in range(count):
            x, y, z = near[0, q] - px, near[1, q] - py, near[2, q] - pz
            ahead = x * nx + y * ny + z * nz
            in_the_way = (
                (nx * near[3, q] + ny * near[4, q] + nz * near[5, q] < np.float32(FACING))
                & (ahead > np.float32(-BEHIND_MM))
                & (x * x + y * y + z * z - ahead * ahead < np.float32(ASIDE_MM * ASIDE_MM))
            )
            nearest = min(nearest, np.int32(ahead * np.float32(_STEPS_PER_MM)) if in_the_way else farthest)
        room[v] = nearest / _STEPS_PER_MM
