"""The peer for surfaces: CAT12's library, with T1Prep's order and settings, as far as white and pial.

It is handed a finished 0.5 mm label map of one hemisphere, and does no sphere, registration or regions.

python cat_surf_chain.py LABELS
"""

import sys
from pathlib import Path

import cat_surf
import nibabel as nib
import numpy as np


def main(labels: Path) -> None:
    image = nib.load(labels)
    maps = cat_surf.vol_thickness_pbt(image.get_fdata(dtype=np.float32), voxelsize=image.header.get_zooms())
    thickness_file, position_file = (
        str(labels.with_name(f"{name}_{labels.name}")) for name in ("gmt", "ppm")
    )
    for values, path in zip(maps, (thickness_file, position_file), strict=False):
        nib.save(nib.Nifti1Image(values.astype(np.float32), image.affine), path)
    vertices, faces = cat_surf.vol_marching_cubes(
        position_file, label=str(labels), threshold=0.5, pre_fwhm=2, iter_laplacian=50, n_median_filter=1
    )
    vertices, faces = cat_surf.reduce_mesh(vertices, faces, target_faces=len(faces) // 4, aggressiveness=7.0)
    vertices, faces = cat_surf.surf_deform(
        vertices,
        faces,
        position_file,
        w1=0.1,
        w2=0.1,
        w3=1.0,
        sigma=0.2,
        isovalue=0.5,
        iterations=75,
        remove_intersect=True,
    )
    thickness, _ = cat_surf.vol2surf(
        thickness_file, vertices, faces, grid_start=-0.4, grid_end=0.4, grid_steps=5, map_func="waverage"
    )
    pial, *_ = cat_surf.surf_to_pial_white(
        vertices,
        faces,
        thickness,
        str(labels),
        w1=0.05,
        w2=0.05,
        w3=0.05,
        sigma=0.2,
        iterations=100,
        method=2,
        remove_intersect=True,
    )
    print(f"cat-surf: {len(pial)} vertices, mean thickness {thickness.mean():.2f} mm")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
