"""Simulated changes to a real head.

In atrophy the brain loses volume to CSF, and the skull stays as it is.
"""

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation


def shrunk(head: np.ndarray, brain: np.ndarray, csf: float, scale: float = 0.96) -> np.ndarray:
    """The brain scaled about its centre: 0.96 takes 12 % of its volume, and opens a gap of 3 mm."""
    centre = np.array(ndimage.center_of_mass(brain))
    vacated = ndimage.gaussian_filter(ndimage.binary_dilation(brain).astype(np.float32), 0.4)
    excess = np.maximum(head - csf, 0) * vacated
    smaller = ndimage.affine_transform(excess, np.full(3, 1 / scale), centre * (1 - 1 / scale), order=1)
    return head - excess + smaller


def peeled(head: np.ndarray, brain: np.ndarray, csf: float, spacing_mm: np.ndarray) -> np.ndarray:
    """About a millimetre taken from every face of the brain, in the sulci and ventricles too."""
    depth = ndimage.gaussian_filter(brain.astype(np.float32), 1.2 / spacing_mm)
    lost = np.clip((0.95 - depth) / 0.25, 0, 1) * ndimage.binary_dilation(brain)
    return head - lost * np.maximum(head - csf, 0)


def defaced(image: nib.Nifti1Image, brain: np.ndarray) -> np.ndarray:
    """Zeros below a slanted plane that passes 5 mm under the frontal lobes, as Quickshear leaves them."""
    world = apply_affine(image.affine, np.moveaxis(np.indices(image.shape, np.float32), 0, -1))
    towards_face = world @ (np.array([0, 1, -1]) / np.sqrt(2))
    return image.get_fdata(dtype=np.float32) * (towards_face < towards_face[brain].max() + 5)


def reordered(image: nib.Nifti1Image, codes: str) -> nib.Nifti1Image:
    """The same voxels, stored in another axis order."""
    turn = nib.orientations.ornt_transform(
        nib.io_orientation(image.affine), nib.orientations.axcodes2ornt(codes)
    )
    return image.as_reoriented(turn)


def moved(
    image: nib.Nifti1Image, degrees: float, shift_mm: float, axis: tuple[float, ...] = (2, 1, -1.5)
) -> nib.Nifti1Image:
    """The head turned and shifted in the scanner, and sampled again. The field of view follows the shift."""
    direction = np.array(axis) / np.linalg.norm(axis)
    rotation = Rotation.from_rotvec(direction * degrees, degrees=True).as_matrix()
    data = np.pad(image.get_fdata(dtype=np.float32), 12)
    affine = image.affine @ from_matvec(np.eye(3), [-12] * 3)
    centre = apply_affine(affine, ndimage.center_of_mass(data))
    back = np.linalg.inv(affine) @ from_matvec(rotation, centre - rotation @ centre) @ affine
    data = ndimage.affine_transform(data, back, order=3).clip(min=0)
    return nib.Nifti1Image(data, from_matvec(np.eye(3), direction[::-1] * shift_mm) @ affine)


def relocated(image: nib.Nifti1Image, degrees: float, shift_mm: float) -> nib.Nifti1Image:
    """The same voxels under a turned and shifted header, so that nothing is blurred."""
    direction = np.array([2, 1, -2]) / 3
    rotation = Rotation.from_rotvec(direction * degrees, degrees=True).as_matrix()
    return nib.Nifti1Image(image.dataobj, from_matvec(rotation, direction * shift_mm) @ image.affine)


def biased_and_noisy(head: np.ndarray, bias: float, sigma: float) -> np.ndarray:
    x, y, z = np.ix_(*(np.linspace(-1.6, 1.6, n) for n in head.shape))
    field = np.exp(bias * (np.sin(1.1 * x + 0.5) + np.cos(1.3 * y) * np.sin(1.2 * z + 1)) / 2)
    real, imaginary = sigma * np.random.default_rng(0).standard_normal((2, *head.shape), np.float32)
    return np.hypot(head * field + real, imaginary)


def mirrored(image: nib.Nifti1Image) -> nib.Nifti1Image:
    """Left and right exchanged."""
    return nib.Nifti1Image(image.dataobj, np.diag([-1, 1, 1, 1]) @ image.affine)


def with_gamma(head: np.ndarray, gamma: float) -> np.ndarray:
    return head.max() * (head.clip(min=0) / head.max()) ** gamma


def with_contrast(head: np.ndarray, gm: float, wm: float, factor: float) -> np.ndarray:
    """The step in intensity from grey to white matter, times `factor`. Air and white matter stay."""
    return np.interp(head, [0, gm, wm, 100 * wm], [0, wm - factor * (wm - gm), wm, 100 * wm])


def flattened(head: np.ndarray, part: np.ndarray, wm: float) -> np.ndarray:
    """`part` and its edge as bright as white matter, as an intensity normalisation can leave a nucleus."""
    weight = ndimage.gaussian_filter(ndimage.binary_dilation(part).astype(np.float32), 0.7)
    return head + weight * (wm - head)


def contraction(part: np.ndarray, loss: float, sheet: np.ndarray | None = None) -> np.ndarray:
    """A smooth warp that takes the share `loss` of a part's volume, along the gradient of its blurred mask.

    A part of a `sheet`, such as the cortex, is thinned instead: its borders within the sheet stay in place.
    The result holds, for `warped`, the step in voxels from each new voxel to its source.
    """
    (box,) = ndimage.find_objects(part.astype(np.uint8))
    box = tuple(slice(max(side.start - 12, 0), side.stop + 12) for side in box)
    inside = part[box].astype(np.float32)
    if sheet is None:
        outward = -np.stack(np.gradient(ndimage.gaussian_filter(inside, 3.0)))
    else:
        outward = -np.stack(np.gradient(ndimage.gaussian_filter(sheet[box].astype(np.float32), 1.5)))
        outward *= ndimage.gaussian_filter(
            ndimage.binary_dilation(inside, iterations=3).astype(np.float32), 1.0
        )
    strength = 2.0
    for _ in range(8):
        strength *= loss / (1 - warped(inside, strength * outward, order=1).sum() / inside.sum())
    steps = np.zeros((3, *part.shape), np.float32)
    steps[:, *box] = strength * outward
    return steps


def warped(head: np.ndarray, steps: np.ndarray, order: int = 3) -> np.ndarray:
    moves = steps.any(0)
    sources = np.argwhere(moves).T + steps[:, moves]
    result = head.astype(np.float32)
    result[moves] = ndimage.map_coordinates(result, sources, order=order, mode="nearest").clip(min=0)
    return result * (head > 0) if order > 1 else result
