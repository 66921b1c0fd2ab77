"""What the scanner, and not the brain, makes different between a visit and the person's template.

The difference is regressed locally on the template, for the bias field; and over a wide window on a parabola
of its intensity and on its second derivatives, for contrast and sharpness. Thinning cortex also changes local
intensities. So the outward movement of the white and of the pial edges is fitted along with these, and is
left in the difference.
"""

import torch
from torch import Tensor
from torch.nn import functional

from brainprep.engines.native.filters import gaussian, gradient

BLOCK = 4  # voxels along each edge of the cubes in which products are summed
BIAS_SIGMA_MM, WIDE_SIGMA_MM = 6.0, 30.0
GREY_LEVEL, GREY_WIDTH = 0.65, 0.2  # as shares of white matter: brighter edges are white, darker ones pial
RIDGE = 0.02  # of the mean block's weight, which steadies a fit at the brain's rim
ROUNDS = 3
# Positions among the regressors.
_LOCAL, _ALL, _OF_SCANNER = [0, 6, 7], list(range(8)), 6


def scanner_effects(template: Tensor, differences: Tensor, weight: Tensor) -> Tensor:
    """The part of each visit's difference from the template that is no change of shape.

    Images have voxels of 1 mm and white matter near 1, and `differences` has a channel for each visit.
    """
    regressors = _regressors(template)
    products, moments = _block_sums(regressors, differences, weight)
    fitted = torch.zeros_like(moments)
    windows = [(_LOCAL, BIAS_SIGMA_MM), (_ALL, WIDE_SIGMA_MM)]
    inverses = [_inverse(products[..., rows, :][..., rows], sigma_mm) for rows, sigma_mm in windows]
    for turn in range(2 * ROUNDS + 1):
        rows, sigma_mm = windows[turn % 2]
        unexplained = (moments - products @ fitted)[..., rows, :]
        fitted[..., rows, :] += inverses[turn % 2] @ _smoothed(unexplained, sigma_mm)
    x, y, z = template.shape
    effects = torch.zeros_like(differences)
    for effect, of_visit in zip(effects, fitted[..., :_OF_SCANNER, :].permute(4, 3, 0, 1, 2), strict=True):
        for coefficients, regressor in zip(of_visit, regressors, strict=False):
            field = functional.interpolate(coefficients[None, None], scale_factor=BLOCK, mode="trilinear")
            effect.addcmul_(field[0, 0, :x, :y, :z], regressor)
    return effects


def _regressors(template: Tensor) -> list[Tensor]:
    """Gain, contrast, blur along each axis, and the movement of the white and pial edges."""
    smooth = gaussian(template, 0.5)
    slope = gradient(smooth).square_().sum(0).sqrt_()
    is_white = ((smooth - GREY_LEVEL) / GREY_WIDTH).sigmoid_()
    blurs = [smooth.roll(1, axis) + smooth.roll(-1, axis) - 2 * smooth for axis in range(3)]
    contrast = [torch.ones_like(template), (template - GREY_LEVEL) ** 2]
    return [template, *contrast, *blurs, slope * is_white, slope * (1 - is_white)]


def _block_sums(regressors: list[Tensor], differences: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """In each block, the regressors' weighted products with each other and with the differences."""
    sums = []
    for start in range(0, len(weight), BLOCK):  # a layer of blocks at a time, to save memory
        layer = slice(start, start + BLOCK)
        blocks = _in_blocks(
            torch.stack([image[layer] for image in (*regressors, *differences)]) * weight[layer]
        )
        sums.append(blocks[..., : len(regressors), :] @ blocks.mT)
    products, moments = torch.cat(sums).split([len(regressors), len(differences)], -1)
    return products.contiguous(), moments.contiguous()


def _in_blocks(images: Tensor) -> Tensor:
    """From `(channels, X, Y, Z)` to `(X / BLOCK, Y / BLOCK, Z / BLOCK, channels, voxels)`."""
    images = functional.pad(images, [side for size in images.shape[:0:-1] for side in (0, -size % BLOCK)])
    x, y, z = (size // BLOCK for size in images.shape[1:])
    return images.view(-1, x, BLOCK, y, BLOCK, z, BLOCK).permute(1, 3, 5, 0, 2, 4, 6).flatten(4)


def _smoothed(matrices: Tensor, sigma_mm: float) -> Tensor:
    return gaussian(matrices.permute(3, 4, 0, 1, 2), sigma_mm / BLOCK).permute(2, 3, 4, 0, 1)


def _inverse(products: Tensor, sigma_mm: float) -> Tensor:
    ridge = RIDGE * products.mean((0, 1, 2)) + 1e-6 * torch.eye(products.shape[-1])
    return torch.linalg.inv(_smoothed(products, sigma_mm) + ridge)
