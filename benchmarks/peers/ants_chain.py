"""The peer for quasi-raw and VBM: deepbet, then ANTs' N4, affine, Atropos and default SyN.

python ants_chain.py SCAN TEMPLATES DESTINATION [--labels] [--cc]
"""

import sys
from pathlib import Path

import ants
import nibabel as nib
import numpy as np
from deepbet.bet import BrainExtraction


def main(scan: Path, templates: Path, destination: Path, *, labels: bool, cc: bool) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    head = ants.image_read(str(scan))
    _, found, _ = BrainExtraction(no_gpu=True).run(nib.load(scan))
    # A float mask: N4 in antspyx goes wrong, silently, with an 8-bit one.
    mask = head.new_image_like(np.asarray(found.dataobj, np.float32))
    brain, mask = ants.crop_image(head * mask, mask), ants.crop_image(mask, mask)
    brain = ants.n4_bias_field_correction(brain, mask)

    fine, coarse = (ants.image_read(str(templates / name)) for name in ("t1.nii", "t1_vbm.nii"))
    affine = ants.registration(fine, brain, "Affine", random_seed=1)
    ants.image_write(affine["warpedmovout"], str(destination / "quasiraw.nii.gz"))

    brain = brain.new_image_like(brain.numpy().clip(max=np.percentile(brain[mask > 0], 99.5)))
    tissues = ants.atropos(a=brain, x=mask, i="kmeans[3]", m="[0.1,1x1x1]", c="[5,0]")
    gm = tissues["probabilityimages"][1]
    thorough = {"syn_metric": "CC", "syn_sampling": 2, "reg_iterations": (60, 50, 20)} if cc else {}
    syn = ants.registration(
        coarse, brain, "SyNOnly", initial_transform=affine["fwdtransforms"][0], random_seed=1, **thorough
    )
    linear = np.linalg.det(ants.read_transform(syn["fwdtransforms"][1]).parameters[:9].reshape(3, 3))
    jacobian = ants.create_jacobian_determinant_image(coarse, syn["fwdtransforms"][0])
    modulated = ants.apply_transforms(coarse, gm, syn["fwdtransforms"]) * jacobian * float(linear)
    ants.image_write(modulated, str(destination / "vbm.nii.gz"))

    if labels:  # for scoring only, so timed runs leave it out
        atlas = ants.image_read(str(templates / "atlas.nii"))
        atlas = ants.apply_transforms(
            brain, atlas, syn["invtransforms"], "genericLabel", whichtoinvert=[True, False]
        )
        ours = np.array([0, 3, 1, 2], np.float32)[tissues["segmentation"].numpy().astype(int)]
        for name, image in (("atlas", atlas), ("tissues", brain.new_image_like(ours)), ("gm", gm)):
            ants.image_write(ants.decrop_image(image, head * 0), str(destination / f"{name}.nii.gz"))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), labels="--labels" in sys.argv, cc="--cc" in sys.argv)
