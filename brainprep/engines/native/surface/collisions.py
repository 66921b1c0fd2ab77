"""Where a surface crosses itself, and how that is undone."""

import numpy as np

from brainprep.engines.native.surface.compiled import kernel
from brainprep.engines.native.surface.mesh import Mesh, cross
from featurestore.errors import ScanError

CELL_MM = 2.0
ATTEMPTS = 25
MOST_CROSSING = 0.001  # of the faces


def crossing_faces(mesh: Mesh, vertices: np.ndarray, suspects: np.ndarray | None = None) -> np.ndarray:
    """Which faces pass through another. With `suspects`, only those faces' surroundings are searched."""
    points = np.ascontiguousarray(vertices, np.float32)
    cells = np.stack([(axis - axis.min()) / CELL_MM for axis in points.T.copy()], 1).astype(np.uint8)
    boxes = np.empty((len(mesh.faces), 2, 3), np.uint8)
    faces, shape = mesh.faces.view(np.uint32), tuple(int(axis.max()) + 1 for axis in cells.T)
    _cell_boxes(cells, faces, boxes)

    counts, unlisted = np.zeros(shape, np.uint32), np.empty(0, np.uint32)
    searched = np.ones(shape, bool)
    if suspects is not None:
        _list_faces(boxes.take(np.flatnonzero(suspects), axis=0), searched, counts, unlisted)
        searched, counts = counts > 0, np.zeros_like(counts)
    _list_faces(boxes, searched, counts, unlisted)
    ends = counts.cumsum(dtype=np.uint32)
    listed = np.empty(ends[-1], np.uint32)
    _list_faces(boxes, searched, ends.reshape(shape) - counts, listed)

    crossing = np.zeros(len(faces), bool)
    bounds = np.empty((counts.max(), 9), np.float32)
    _search_cells(points, faces, ends[np.flatnonzero(counts)], listed, bounds, crossing)
    return crossing


def untangle(mesh: Mesh, vertices: np.ndarray, safe: np.ndarray | None = None) -> np.ndarray:
    """Smooth away crossings. Those that persist are drawn back toward `safe`, a surface that has none."""
    vertices, crossing = vertices.astype(np.float32), crossing_faces(mesh, vertices)
    for attempt in range(ATTEMPTS):
        if not crossing.any():
            break
        tangled = mesh.grow(mesh.corners_of(crossing), 1 + attempt // 10)
        moving = np.flatnonzero(tangled)
        links = mesh.links[moving]
        for _ in range(2):
            vertices[moving] = (vertices[moving] + links @ vertices / np.diff(links.indptr)[:, None]) / 2
        if safe is not None:
            vertices[moving] += (0.03 if attempt < 8 else 0.15) * (safe[moving] - vertices[moving])
        crossing = crossing_faces(mesh, vertices, mesh.faces_at(tangled))
    if crossing.mean() > MOST_CROSSING:
        raise ScanError("The cortical surfaces cross themselves, and could not be untangled.")
    return vertices


@kernel
def _cell_boxes(cells: np.ndarray, faces: np.ndarray, boxes: np.ndarray) -> None:
    """The first and last cell of each face."""
    for f in range(len(faces)):
        for axis in range(3):
            a, b, c = cells[faces[f, 0], axis], cells[faces[f, 1], axis], cells[faces[f, 2], axis]
            boxes[f, 0, axis], boxes[f, 1, axis] = min(a, b, c), max(a, b, c)


@kernel
def _list_faces(boxes: np.ndarray, searched: np.ndarray, slots: np.ndarray, listed: np.ndarray) -> None:
    """Put each face into the next slot of each of its cells. If `listed` is empty, this only counts."""
    for f in range(len(boxes)):
        for i in range(boxes[f, 0, 0], boxes[f, 1, 0] + 1):
            for j in range(boxes[f, 0, 1], boxes[f, 1, 1] + 1):
                for k in range(boxes[f, 0, 2], boxes[f, 1, 2] + 1):
                    if searched[i, j, k]:
                        if len(listed):
                            listed[slots[i, j, k]] = f
                        slots[i, j, k] += 1


@kernel
def _search_cells(
    vertices: np.ndarray,
    faces: np.ndarray,
    ends: np.ndarray,
    listed: np.ndarray,
    bounds: np.ndarray,
    crossing: np.ndarray,
) -> None:
    """Test the pairs of faces in each cell. A row of `bounds` takes a face's box and normal."""
    for cell in range(len(ends)):
        own = listed[ends[cell - 1] if cell else 0 : ends[cell]]
        if _face_one_way(vertices, faces, own, bounds):
            continue
        for one in range(len(own)):
            f = own[one]
            for axis in range(3):
                a, b, c = (
                    vertices[faces[f, 0], axis],
                    vertices[faces[f, 1], axis],
                    vertices[faces[f, 2], axis],
                )
                bounds[one, axis], bounds[one, 3 + axis] = min(a, b, c), max(a, b, c)
            for other in range(one):
                meet = True
                for axis in range(3):
                    meet &= bounds[one, axis] < bounds[other, 3 + axis]
                    meet &= bounds[other, axis] < bounds[one, 3 + axis]
                g = own[other]
                if meet and (_pierces(vertices, faces, f, g) or _pierces(vertices, faces, g, f)):
                    crossing[f] = crossing[g] = True


@kernel
def _face_one_way(vertices: np.ndarray, faces: np.ndarray, own: np.ndarray, bounds: np.ndarray) -> bool:
    """Whether all these faces lie within 60 degrees of their mean: such a sheet cannot cross itself."""
    sx = sy = sz = np.float32(0)
    for one in range(len(own)):
        f = own[one]
        x, y, z = cross(vertices, faces[f, 0], faces[f, 1], faces[f, 2])
        bounds[one, 6], bounds[one, 7], bounds[one, 8] = x, y, z
        sx, sy, sz = sx + x, sy + y, sz + z
    for one in range(len(own)):
        x, y, z = bounds[one, 6], bounds[one, 7], bounds[one, 8]
        along = x * sx + y * sy + z * sz
        if along <= 0 or 4 * along * along < (x * x + y * y + z * z) * (sx * sx + sy * sy + sz * sz):
            return False
    return True


@kernel
def _side(vertices: np.ndarray, a: int, b: int, c: int, d: int) -> float:
    x, y, z = cross(vertices, a, b, c)
    return (
        x * (vertices[d, 0] - vertices[a, 0])
        + y * (vertices[d, 1] - vertices[a, 1])
        + z * (vertices[d, 2] - vertices[a, 2])
    )


@kernel
def _pierces(vertices: np.ndarray, faces: np.ndarray, f: int, g: int) -> bool:
    """Whether an edge of face `f` passes through face `g`."""
    a, b, c = faces[g, 0], faces[g, 1], faces[g, 2]
    for edge in range(3):
        p, q = faces[f, edge], faces[f, (edge + 1) % 3]
        if (p == a) | (p == b) | (p == c) | (q == a) | (q == b) | (q == c):
            continue
        if _side(vertices, a, b, c, p) * _side(vertices, a, b, c, q) < 0:
            one = _side(vertices, p, q, a, b)
            if one * _side(vertices, p, q, b, c) > 0 and one * _side(vertices, p, q, c, a) > 0:
                return True
    return False
