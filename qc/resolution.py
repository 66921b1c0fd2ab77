"""The real resolution along each axis, which is coarser than the voxels of a scan that was interpolated.

Take every line of voxels along one axis through the middle of the head. Slices that were interpolated from
n thicker ones are mixtures of those, whatever the kernel, so the lines' covariance has only n large
eigenvalues. Its k-th eigenvalue is the power at k/2 cycles a line, with aliases folded back. If the scan was
also turned, the power fades instead of ending, and the estimate is rougher.
"""

from typing import NamedTuple

import numpy as np
from nibabel.orientations import io_orientation

from qc.faces import inner_ball
from qc.images import Volume

LINE_MM = 80
MIN_LINE_VOXELS, MIN_LINES_PER_VOXEL = 24, 10
ANATOMY_BAND = (0.03, 0.08)  # Cycles per mm: gyri and ventricles, which even thick slices show.
CLIFF = 4  # Over two eigenvalues, the power of a sound scan falls by a factor of less than 2.
FADED = 0.05  # Of the anatomy's power.
WEAK, WEAKER_THAN_OTHERS = 0.2, 0.25  # Or this share of the anatomy's, and this of the sharpest axis's.
FADING_CYCLES_PER_SLICE = 0.6  # Where it does so in simulated oblique slices.
MIN_FADING_MM = 2.8  # Finer slices cannot be told from a scan that is merely soft.
LEAST_INTERPOLATION = 1.15  # A scanner's own filter takes this much.


class _Spectrum(NamedTuple):
    """`power` is times the frequency squared, which makes it about level, and is 1 in the anatomy's band."""

    cycles_per_mm: np.ndarray
    power: np.ndarray


def real_resolution_mm(head: Volume) -> np.ndarray:
    """For each of the three axes, the thickness of the original slices, or else the voxel size."""
    spacing = head.grid.spacing_mm
    middle = head.cropped_to(inner_ball(head).centre[None], LINE_MM / 2).data
    spectra = {axis: found for axis in range(3) if (found := _spectrum(middle, axis, spacing[axis]))}
    measured = np.zeros(3)
    for axis, spectrum in spectra.items():
        measured[axis] = _cliff_mm(spectrum) or _fading_mm(spectrum, list(spectra.values()))
    return np.where(measured > LEAST_INTERPOLATION * spacing, measured.round(1), spacing)


def resolution_metrics(head: Volume) -> dict[str, float]:
    """The real resolution by the nearest world axis; and if the voxels hide it, what the limits judge."""
    real = real_resolution_mm(head)
    by_world_axis = real[io_orientation(head.affine)[:, 0].argsort()]
    metrics = {f"resolution_{axis}_mm": float(mm) for axis, mm in zip("xyz", by_world_axis, strict=True)}
    metrics["resolution_mm"] = float(np.sqrt(np.mean(real**2)))
    if (interpolated := real > head.grid.spacing_mm).any():
        metrics["interpolated_from_mm"] = metrics["resolution_mm"]
        metrics["original_slice_mm"] = float(real[interpolated].max())
    return metrics


def _spectrum(box: np.ndarray, axis: int, step_mm: float) -> _Spectrum | None:
    length = box.shape[axis]
    lines = np.moveaxis(box, axis, -1).reshape(-1, length)
    lines = lines[lines.all(axis=1)].astype(float)  # The edge of a stripped brain is sharp in any scan.
    if length < MIN_LINE_VOXELS or len(lines) < MIN_LINES_PER_VOXEL * length:
        return None
    covariance = np.cov(lines - lines.mean(axis=1, keepdims=True), rowvar=False)
    cycles_per_mm = np.arange(1, length) / (2 * length * step_mm)
    power = np.linalg.eigvalsh(covariance)[:0:-1] * cycles_per_mm**2
    anatomy = power[(cycles_per_mm > ANATOMY_BAND[0]) & (cycles_per_mm < ANATOMY_BAND[1])]
    if not anatomy.size or anatomy.mean() <= 0:
        return None
    return _Spectrum(cycles_per_mm, np.maximum(power / anatomy.mean(), 1e-4))


def _cliff_mm(spectrum: _Spectrum) -> float:
    """The slice thickness at which the power ends, or 0."""
    power = spectrum.power
    cliffs = np.flatnonzero(power[:-2] > CLIFF * power[2:])
    return float(0.5 / spectrum.cycles_per_mm[cliffs[0] + 1]) if cliffs.size else 0


def _fading_mm(spectrum: _Spectrum, every_axis: list[_Spectrum]) -> float:
    """The slice thickness at which the power fades, or 0."""
    frequency, power = spectrum
    sharpest = np.max([np.interp(frequency, *other, right=0) for other in every_axis], axis=0)
    faded = (power < FADED) | (power < np.minimum(WEAK, WEAKER_THAN_OTHERS * sharpest))
    thickness = FADING_CYCLES_PER_SLICE / frequency[faded & (frequency > ANATOMY_BAND[0])]
    return float(thickness[0]) if thickness.size and thickness[0] > MIN_FADING_MM else 0
