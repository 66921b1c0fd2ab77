"""The real resolution along each axis, which is coarser than the voxels of a scan that was interpolated.

Take every line of voxels along one axis through the middle of the head. The k-th eigenvalue of the lines'
covariance is their power at k/2 cycles a line. Three signs are sought in turn:

1. Slices that were interpolated from n thicker ones are mixtures of those, whatever the kernel, so the power
   ends at the n-th eigenvalue.
2. If the scan was also turned, it does not end. But the image still bends most at the original slices, which
   shows as a peak in the spectrum of its second derivative's size (Gallagher, 2005).
3. A scan that was smoothed has neither sign, and its power only fades.
"""

from typing import NamedTuple

import numpy as np
from nibabel.orientations import io_orientation
from scipy import fft

from qc.faces import inner_ball
from qc.images import ArrayImage

LINE_MM = 80
MIN_LINE_VOXELS, MIN_LINES_PER_VOXEL = 24, 10
ANATOMY_BAND = (0.03, 0.08)  # Cycles per mm: gyri and ventricles, which even thick slices show.
LEAST_INTERPOLATION = 1.15  # A scanner's own filter takes this much.

CUTOFF_RATIO = 4  # Over two eigenvalues, the power of a normal scan falls by a factor of less than 2.

# Any resampling leaves peaks. One marks the slices only if little detail is finer than they are. A peak's
# height is over the median, and the power is what is left at `BEYOND_SLICES`. Cubic kernels give low peaks.
HIGH_PEAK, POWER_LEFT_BY_HIGH = 80, 0.25
LOW_PEAK, POWER_LEFT_BY_LOW = 20, 0.03
BEYOND_SLICES = 0.7  # Cycles per slice.
MAX_SLICE_MM, MAX_TILT_DEGREES = 8, 37

FADED = 0.05
SOFTEST_SOUND_MM = 2.5  # Up to here, weak signs cannot tell thick slices from a scan that is merely soft.


class _Spectrum(NamedTuple):
    """`power` is times the frequency squared, which makes it about level, and is 1 in the anatomy's band."""

    cycles_per_mm: np.ndarray
    power: np.ndarray


def real_resolution_mm(head: ArrayImage) -> np.ndarray:
    """For each of the three axes, the thickness of the original slices, or else the voxel size."""
    real = head.grid.spacing_mm.copy()
    middle = head.cropped_to(inner_ball(head).centre[None], LINE_MM / 2)
    for axis, step_mm in enumerate(head.grid.spacing_mm):
        if spectrum := _spectrum(middle.data, axis, step_mm):
            least = LEAST_INTERPOLATION * step_mm
            found = _cutoff_mm(spectrum, least) or max(
                _period_mm(middle, axis, spectrum), _rolloff_mm(spectrum)
            )
            real[axis] = round(found, 1) if found > least else step_mm
    return real


def resolution_metrics(head: ArrayImage) -> dict[str, float]:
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
    if length < MIN_LINE_VOXELS:
        return None
    lines = np.moveaxis(box, axis, -1).reshape(-1, length)
    lines = lines[lines.all(axis=1)].astype(float)  # The edge of a stripped brain is sharp in any scan.
    if len(lines) < MIN_LINES_PER_VOXEL * length:
        return None
    covariance = np.cov(lines - lines.mean(axis=1, keepdims=True), rowvar=False)
    cycles_per_mm = np.arange(1, length) / (2 * length * step_mm)
    power = np.linalg.eigvalsh(covariance)[:0:-1] * cycles_per_mm**2
    anatomy = power[(cycles_per_mm > ANATOMY_BAND[0]) & (cycles_per_mm < ANATOMY_BAND[1])]
    if not anatomy.size or anatomy.mean() <= 0:
        return None
    return _Spectrum(cycles_per_mm, np.maximum(power / anatomy.mean(), 1e-4))


def _cutoff_mm(spectrum: _Spectrum, least_mm: float) -> float:
    """The slice thickness at which the power ends, or 0."""
    thickness = 0.5 / spectrum.cycles_per_mm[1:-1]
    cliffs = thickness[(spectrum.power[:-2] > CUTOFF_RATIO * spectrum.power[2:]) & (thickness > least_mm)]
    return float(cliffs.max(initial=0))


def _period_mm(box: ArrayImage, axis: int, spectrum: _Spectrum) -> float:
    """The spacing of planes, about across `axis`, at which the image bends most; or 0."""
    if spectrum.power[spectrum.cycles_per_mm > ANATOMY_BAND[1]].min(initial=1) > POWER_LEFT_BY_HIGH:
        return 0
    box = box.lattice(1)
    data = np.moveaxis(box.data, axis, -1).astype(np.float32)
    spacing = [*np.delete(box.grid.spacing_mm, axis), box.grid.spacing_mm[axis]]
    bend = abs(np.diff(data, 2)) * (data[..., 2:] != 0) * (data[..., :-2] != 0)
    bend = np.minimum(bend, np.quantile(bend[::3, ::3, ::3], 0.9))  # or a few sharp edges would dominate it
    shape = [fft.next_fast_len(size) for size in (*bend.shape[:2], 2 * bend.shape[2])]
    first, second = (fft.fftfreq(size, mm) for size, mm in zip(shape[:2], spacing[:2], strict=True))
    along = fft.rfftfreq(shape[2], spacing[2])
    frequency = np.sqrt(first[:, None, None] ** 2 + second[:, None] ** 2 + along**2)
    possible = (frequency > 1 / MAX_SLICE_MM) & (along > np.cos(np.radians(MAX_TILT_DEGREES)) * frequency)
    frequency = frequency[possible]
    height = abs(fft.rfftn(bend - bend.mean(), shape))[possible] * frequency
    left = np.interp(BEYOND_SLICES * frequency, *spectrum)
    height /= np.median(height) or 1
    is_peak = (height > HIGH_PEAK) & (left < POWER_LEFT_BY_HIGH)
    is_peak |= (height > LOW_PEAK) & (left < POWER_LEFT_BY_LOW) & (frequency < 1 / SOFTEST_SOUND_MM)
    if not is_peak.any():
        return 0
    fundamental = is_peak & (frequency < 1.2 * frequency[is_peak].min())  # the rest are its harmonics
    return float(1 / frequency[fundamental][height[fundamental].argmax()])


def _rolloff_mm(spectrum: _Spectrum) -> float:
    """The voxel size whose finest detail is that at which the power fades, or 0."""
    thickness = 0.5 / spectrum.cycles_per_mm
    faded = (spectrum.power < FADED) & (spectrum.cycles_per_mm > ANATOMY_BAND[0])
    return float(thickness[faded & (thickness > SOFTEST_SOUND_MM)].max(initial=0))
