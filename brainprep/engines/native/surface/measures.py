"""Thickness, curvature and regional statistics, by FreeSurfer's definitions."""

import numpy as np

from brainprep.engines.native.surface.compiled import kernel
from brainprep.engines.native.surface.mesh import Mesh, rows_of
from brainprep.engines.native.surface.placement import THICKEST_MM


def thickness(mesh: Mesh, white: np.ndarray, pial: np.ndarray) -> np.ndarray:
    """The mean of the shortest distances from white to pial and back (Fischl and Dale, 2000), in mm."""
    there, back = np.empty((2, mesh.size), np.float32)
    white, pial = (np.ascontiguousarray(vertices, np.float32) for vertices in (white, pial))
    _nearest(white, pial, *rows_of(mesh.two_rings), there)
    _nearest(pial, white, *rows_of(mesh.two_rings), back)
    return (there.clip(max=THICKEST_MM) + back.clip(max=THICKEST_MM)) / 2


@kernel
def _nearest(
    one: np.ndarray, other: np.ndarray, starts: np.ndarray, rings: np.ndarray, distances: np.ndarray
) -> None:
    """Walk downhill over `other` from each vertex's twin, which keeps the search on its own side of a
    gyrus.
    """
    for v in range(len(one)):
        best, at, before = np.float32(np.inf), v, -1
        while at != before:
            before = at
            for slot in range(starts[before], starts[before + 1]):
                w = rings[slot]
                x, y, z = other[w, 0] - one[v, 0], other[w, 1] - one[v, 1], other[w, 2] - one[v, 2]
                square = x * x + y * y + z * z
                if square < best:
                    best, at = square, int(w)
        distances[v] = np.sqrt(best)


def curvatures(mesh: Mesh, vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean (1/mm; positive in sulci) and Gaussian (1/mm²) curvature, from a quadric through two rings."""
    mean, gauss = np.empty((2, mesh.size), np.float32)
    vertices = np.ascontiguousarray(vertices, np.float32)
    _quadrics(vertices, mesh.normals(vertices), *rows_of(mesh.two_rings), mean, gauss)
    return mean, gauss


@kernel
def _quadrics(
    vertices: np.ndarray,
    normals: np.ndarray,
    starts: np.ndarray,
    rings: np.ndarray,
    mean: np.ndarray,
    gauss: np.ndarray,
) -> None:
    for v in range(len(vertices)):
        nx, ny, nz = normals[v, 0], normals[v, 1], normals[v, 2]
        ax, ay, az = (-ny, nx, 0 * nx) if abs(nz) < 0.8 else (0 * nx, -nz, ny)
        length = np.sqrt(ax * ax + ay * ay + az * az)
        ax, ay, az = ax / length, ay / length, az / length
        bx, by, bz = ny * az - nz * ay, nz * ax - nx * az, nx * ay - ny * ax
        # Normal equations for height = (p a² + 2 q a b + r b²) / 2, solved by Cramer's rule.
        m11 = m12 = m13 = m23 = m33 = h1 = h2 = h3 = 0.0
        for slot in range(starts[v], starts[v + 1]):
            w = rings[slot]
            x, y, z = (
                vertices[w, 0] - vertices[v, 0],
                vertices[w, 1] - vertices[v, 1],
                vertices[w, 2] - vertices[v, 2],
            )
            a, b, height = x * ax + y * ay + z * az, x * bx + y * by + z * bz, x * nx + y * ny + z * nz
            aa, ab, bb = a * a / 2, a * b, b * b / 2
            m11, m12, m13, m23, m33 = (
                m11 + aa * aa,
                m12 + aa * ab,
                m13 + aa * bb,
                m23 + ab * bb,
                m33 + bb * bb,
            )
            h1, h2, h3 = h1 + aa * height, h2 + ab * height, h3 + bb * height
        m11, m22, m33 = m11 + 1e-4, 4 * m13 + 1e-4, m33 + 1e-4
        c11, c12, c13 = m22 * m33 - m23 * m23, m13 * m23 - m12 * m33, m12 * m23 - m13 * m22
        c22, c23, c33 = m11 * m33 - m13 * m13, m12 * m13 - m11 * m23, m11 * m22 - m12 * m12
        determinant = m11 * c11 + m12 * c12 + m13 * c13
        p = (c11 * h1 + c12 * h2 + c13 * h3) / determinant
        q = (c12 * h1 + c22 * h2 + c23 * h3) / determinant
        r = (c13 * h1 + c23 * h2 + c33 * h3) / determinant
        mean[v], gauss[v] = (p + r) / 2, p * r - q * q


def grey_volumes(mesh: Mesh, white: np.ndarray, pial: np.ndarray) -> np.ndarray:
    """mm³ at each vertex: the prism over each face, cut into three tetrahedra."""
    (a, b, c), (d, e, f) = white[mesh.faces.T], pial[mesh.faces.T]
    volume = sum(
        np.abs(np.einsum("ij,ij->i", np.cross(q - p, r - p), s - p))
        for p, q, r, s in ((a, b, c, d), (b, c, d, e), (c, d, e, f))
    )
    return mesh.to_vertices(np.asarray(volume) / 6)


def region_table(
    labels: np.ndarray,
    regions: int,
    *,
    area: np.ndarray,
    volume: np.ndarray,
    thick: np.ndarray,
    mean: np.ndarray,
    gauss: np.ndarray,
) -> np.ndarray:
    """OpenBHB's seven measures, `(7, regions)`. Labels count from 1; a region with no vertex is NaN."""

    def total(values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(labels, values, regions + 1)[1:]

    count = np.where(total() > 0, total(), np.nan)
    average = total(thick) / count
    spread = np.sqrt(np.maximum(total(thick.astype(float) ** 2) / count - average**2, 0))
    bending = [total(np.abs(curvature) * area) / count for curvature in (mean, gauss)]
    intrinsic = total(np.maximum(gauss, 0) * area) / (4 * np.pi)
    return np.where(count > 0, [total(area), total(volume), average, spread, *bending, intrinsic], np.nan)
