"""What the stand-ins share: strict flags, faults, and a crude brain extraction and registration."""

import os
import sys
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from nibabel.eulerangles import euler2mat
from scipy import ndimage

MNI_1MM = from_matvec(np.diag([-1.0, 1, 1]), [90, -126, -72])


def serve(programs):
    """Run the program that the first argument names."""
    name, *words = sys.argv[1:]
    if calls := os.environ.get("STAND_IN_CALLS"):
        with Path(calls).open("a") as file:
            print(name, *words, file=file)
    if fault(f"{name} is killed"):
        os.kill(os.getpid(), 9)
    programs[name](words)


def fault(name):
    return os.environ.get("STAND_IN_FAULT") == name


def fail(message, status=1):
    print(message, file=sys.stderr)
    sys.exit(status)


def inside(path):
    """A path as the container sees it."""
    root = os.environ["STAND_IN_ROOT"]
    return Path(root + path if path.startswith("/") and not path.startswith(root) else path)


def parse(words, arity, complaint, status=1):
    """Flags and their values, given how many values each flag takes."""
    found, words = {}, list(words)
    while words:
        flag = words.pop(0)
        if flag not in arity or len(words) < arity[flag]:
            fail(complaint.format(flag), status)
        values = [words.pop(0) for _ in range(arity[flag])]
        found[flag] = values[0] if len(values) == 1 else values
    return found


def flags(count, names):
    return dict.fromkeys(names.split(), count)


def template(name):
    return np.load(inside(f"/opt/templates/{name}.npy"), mmap_mode="r")


def resample(data, to_data, shape, order=1):
    return ndimage.affine_transform(np.asarray(data, np.float32), to_data, output_shape=shape, order=order)


def coarse(data, affine, step_mm):
    steps = np.maximum(1, np.round(step_mm / voxel_sizes(affine))).astype(int)
    return np.array(data[:: steps[0], :: steps[1], :: steps[2]], np.float32), affine @ np.diag([*steps, 1])


def brain_mask(data, affine):
    """The largest bright body near the top of the head that survives 6 mm of erosion, grown back."""
    small, small_affine = coarse(data, affine, 2.5)
    spacing = voxel_sizes(small_affine)
    height = apply_affine(small_affine, np.moveaxis(np.indices(small.shape), 0, -1))[..., 2]
    depth = np.quantile(height[small > small.mean()], 0.999) - height
    upper = small[depth < 100]
    bright = small > 0.42 * np.quantile(upper[upper > upper.mean()], 0.7)
    parts, count = ndimage.label((ndimage.distance_transform_edt(bright, spacing) > 6) & (depth < 165))
    if not count:
        return np.zeros(data.shape, bool)
    core = parts == 1 + np.bincount(parts[depth < 100], minlength=2)[1:].argmax()
    body = np.pad(ndimage.binary_dilation(core, iterations=4, mask=bright), 5)
    grown = ndimage.binary_fill_holes(ndimage.distance_transform_edt(~body, spacing) < 12)
    margin = ndimage.distance_transform_edt(grown, spacing)[5:-5, 5:-5, 5:-5]
    return resample(margin, np.linalg.inv(small_affine) @ affine, data.shape) > 10


def fit(brain, affine, target, target_affine):
    """Nine degrees of freedom, from the coordinates of `affine` to those of `target_affine`."""
    from scipy.optimize import least_squares

    def blurred(data, to_mm):
        small, small_affine = coarse(data, to_mm, 3)
        small = ndimage.gaussian_filter(small / small[small > 0].mean(), 4 / voxel_sizes(small_affine))
        return small, small_affine, apply_affine(small_affine, ndimage.center_of_mass(small))

    source, source_affine, centre = blurred(brain, affine)
    goal, goal_affine, goal_centre = blurred(target, target_affine)
    voxels = np.argwhere(goal > 0.05)[::23]
    points = apply_affine(goal_affine, voxels)

    def backward(p):
        linear = euler2mat(*p[:3]) * np.exp(p[3:6])
        return from_matvec(linear, centre + 50 * p[6:] - linear @ goal_centre)

    def misfit(p):
        where = apply_affine(np.linalg.inv(source_affine) @ backward(p), points)
        return ndimage.map_coordinates(source, where.T, float, order=1) - goal[tuple(voxels.T)]

    return np.linalg.inv(backward(least_squares(misfit, np.zeros(9), ftol=1e-4).x))


def fit_head(data, affine):
    """The brain's mask and the matrix from the world to the template's, or None for what is no head."""
    mask = brain_mask(data, affine)
    if mask.sum() * abs(np.linalg.det(affine)) < 500_000:
        return None
    return mask, fit(data * mask, affine, template("t1"), MNI_1MM)
