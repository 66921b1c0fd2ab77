"""The head that all three engines are given."""

from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat

LESION_MM = (-44.0, -25.0, 32.0)  # under the left parietal cortex, which it reaches
POSE = from_matvec(euler2mat(0.12, -0.08, 0.15), [14, -31, 42])


@dataclass
class Phantom:
    """A simulated head with a lesion on its left, askew above a long neck, stored in sagittal slices."""

    path: Path
    tissues: np.ndarray  # the true GM, WM and CSF fractions
    affine: np.ndarray  # of `tissues`
    lesion: np.ndarray  # its centre in the scan's world
    volumes_ml: dict
    size: float  # of the template's

    @property
    def lesion_in_template(self):
        return np.divide(LESION_MM, self.size)

    def true_at(self, points):
        voxels = apply_affine(np.linalg.inv(self.affine), points).round().astype(int)
        return self.tissues[(slice(None), *voxels.clip(0, np.array(self.tissues.shape[1:]) - 1).T)]


def write_phantom(path):
    from brainprep.simulate.head import Person, Scanner, simulate_head

    head = simulate_head(Person(lesion_mm=LESION_MM), Scanner(voxel_mm=1.5, bias=0.05))
    data = np.asarray(head.image.dataobj)
    neck = data[:, :, 7::-1].repeat(6, axis=2)
    affine = POSE @ head.image.affine @ from_matvec(np.eye(3), [0, 0, -neck.shape[2]])
    image = nib.Nifti1Image(np.concatenate([neck, data], axis=2), affine)
    image.as_reoriented([[2, 1], [0, -1], [1, -1]]).to_filename(path)
    truth = head.tissues
    return Phantom(
        path,
        truth.data.numpy(),
        POSE @ truth.affine,
        apply_affine(POSE, LESION_MM),
        head.volumes_ml,
        Person().size,
    )
