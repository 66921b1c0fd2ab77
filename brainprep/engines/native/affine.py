"""Nine-parameter registration (rotation, shift, scale; no shear) by Gauss-Newton on the correlation."""

from typing import NamedTuple

import numpy as np
import torch
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from brainprep.engines.native import interpolate
from brainprep.engines.native.filters import dilate, gradient
from brainprep.engines.native.volume import Volume, to_voxels, transform, voxel_points, within

SEARCH_MM = 8.0
ITERATIONS = 30
CONVERGED_MM = 0.02  # of movement at the brain's edge
BRAIN_RADIUS_MM = 80.0
# At 8 mm, right poses reach 0.96 and wrong ones 0.91. A poorer fit from the header starts a search of all
# poses.
TRUSTED_CORRELATION = 0.955
MOST_LESION = 0.25  # a point with more lesion round it is left out
SCALE_RANGE = (0.55, 1.35)  # of the template, for each axis: from an infant's brain to the largest adult's


class Pose(NamedTuple):
    """Takes template points to the scan: scale along the template's axes, rotate, shift."""

    rotation: np.ndarray
    scale: np.ndarray
    shift_mm: np.ndarray
    correlation: float = 0.0

    @property
    def to_scan(self) -> np.ndarray:
        return from_matvec(self.rotation * self.scale, self.shift_mm)


class _Level:
    """The template's points and the scan's values and slopes, at one resolution."""

    def __init__(
        self, brain: Volume, template: Volume, spacing_mm: float, lesion: Volume | None = None
    ) -> None:
        fixed, moving = template.shrink(spacing_mm), brain.shrink(spacing_mm)
        near = dilate(fixed.data > 0.1 * fixed.data.max(), 2)
        self.points, self.target = voxel_points(fixed.like(near)), fixed.data[near]
        to_world = moving.data.new_tensor(np.linalg.inv(moving.affine)[:3, :3].T)
        values = moving.data / moving.data.max()
        self.channels = torch.cat([values[None], torch.tensordot(to_world, gradient(values), 1)])
        self.grid = moving.grid
        self.lesion = None if lesion is None else lesion.shrink(spacing_mm).data

    def fit(self, pose: Pose, *, iterations: int = ITERATIONS, rigid: bool = False) -> Pose:
        for _ in range(iterations):
            pose, moved_mm = self._step(pose, rigid)
            if moved_mm < CONVERGED_MM:
                break
        return pose

    def _step(self, pose: Pose, rigid: bool) -> tuple[Pose, float]:
        voxels = transform(to_voxels(self.grid) @ pose.to_scan, self.points).T
        read = interpolate.linear(self.channels, voxels, extend=True)
        seen = within(self.grid, voxels)  # what lies outside the field of view is unknown, not dark
        if self.lesion is not None:
            seen &= interpolate.linear(self.lesion, voxels) < MOST_LESION
        arm = (self.points * voxels.new_tensor(pose.scale)).T
        slope = voxels.new_tensor(pose.rotation.T) @ read[1:]
        turn = torch.linalg.cross(arm, slope, dim=0) / BRAIN_RADIUS_MM
        stretch = arm * slope * (not rigid) / BRAIN_RADIUS_MM
        rows = torch.cat([turn, slope, stretch, read[:1], self.target[None]])
        rows = (rows - (rows @ seen.float())[:, None] / seen.sum().clamp(min=1)) * seen
        moments = (rows @ rows.T).double().cpu().numpy()
        correlation = moments[9, 10] / np.sqrt(moments[9, 9] * moments[10, 10] + 1e-12)
        # The scan is regressed on the template, so that the step is not scaled by the scan's contrast.
        gain = moments[9, 10] / (moments[10, 10] + 1e-12)
        normal = moments[:9, :9] + np.eye(9) * (1e-4 * np.trace(moments[:9, :9]) / 9 + 1e-12)
        step = np.linalg.solve(normal, gain * moments[:9, 10] / max(correlation**2, 0.25) - moments[:9, 9])
        step *= min(1.0, SEARCH_MM / (np.abs(step).max() + 1e-12))
        return Pose(
            pose.rotation @ Rotation.from_rotvec(step[:3] / BRAIN_RADIUS_MM).as_matrix(),
            np.clip(pose.scale * np.exp(step[6:] / BRAIN_RADIUS_MM), *SCALE_RANGE),
            pose.shift_mm + pose.rotation @ step[3:6],
            float(correlation),
        ), float(np.abs(step).max())


def find_pose(brain: Volume, template: Volume) -> Pose:
    """A coarse pose from any start. Only rotations are tried, so the brain is never mirrored."""
    level = _Level(brain, template, SEARCH_MM)
    (centre, spread), (template_centre, template_spread) = _moments(brain), _moments(template)
    scale = np.full(3, np.clip(spread / template_spread, *SCALE_RANGE))

    def start(rotation: np.ndarray) -> Pose:
        pose = Pose(rotation, scale, centre - rotation @ (scale * template_centre))
        return level.fit(pose, iterations=15, rigid=True)

    best = level.fit(start(np.eye(3)))
    if best.correlation < TRUSTED_CORRELATION:
        tried = sorted(map(start, Rotation.create_group("O").as_matrix()), key=lambda pose: -pose.correlation)
        best = max([best, *map(level.fit, tried[:6])], key=lambda pose: pose.correlation)
    return best


def refine_pose(
    brain: Volume,
    template: Volume,
    pose: Pose,
    spacings_mm: tuple[float, ...],
    lesion: Volume | None = None,
    *,
    rigid: bool = False,
) -> Pose:
    """A `lesion`, on the brain's grid, has no say in it."""
    for spacing_mm in spacings_mm:
        pose = _Level(brain, template, spacing_mm, lesion).fit(pose, rigid=rigid)
    return pose


def _moments(brain: Volume) -> tuple[np.ndarray, float]:
    """Centre of mass, and root mean square distance from it."""
    small = brain.shrink(SEARCH_MM / 2)
    points = voxel_points(small.like(small.data > 0.2 * small.data.max()))
    return points.mean(0).double().cpu().numpy(), float(points.var(0).sum().sqrt())
