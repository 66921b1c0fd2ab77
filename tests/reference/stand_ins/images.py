"""Build the stand-ins' images, and an `apptainer` that runs them."""

import json
import os
import sys
from pathlib import Path

import nibabel as nib
import numpy as np

from tests.commands import write_script
from tests.reference.stand_ins.common import MNI_1MM
from tests.reference.stand_ins.cortex import write_annotation
from tests.reference.stand_ins.freesurfer import LICENCE

REPOSITORY = Path(__file__).parents[3]
STAMP = "freesurfer-linux-centos8_x86_64-7.4.1-20230613-7eb8460\n"


def install(folder, templates, python):
    """Fill `folder` with the images and `licence.txt`, and return the variables under which they run."""
    write_script(folder / "bin/apptainer", sys.executable, "-S", Path(__file__).with_name("apptainer.py"))
    (folder / "licence.txt").write_text(LICENCE)

    fsl = _image(folder, templates, python, "fsl", "fslreorient2std robustfov bet flirt", FSLDIR="/opt/fsl")
    _write(fsl / "etc/fslversion", "6.0.7.18")
    (fsl / "data/standard").mkdir(parents=True)
    brain = np.load(templates / "t1.npy") * np.load(templates / "mask.npy")
    nib.Nifti1Image((brain * 8000 / brain.max()).astype(np.int16), MNI_1MM).to_filename(
        fsl / "data/standard/MNI152_T1_1mm_brain.nii.gz"
    )

    _image(folder, templates, python, "ants", "N4BiasFieldCorrection")

    cat12 = _image(
        folder, templates, python, "cat12", "run_spm12.sh", SPMROOT="/opt/cat12/bin", MCRROOT="/opt/cat12/v93"
    )
    (cat12 / "v93/runtime").mkdir(parents=True)

    programs = "recon-all surfreg xhemireg mris_apply_reg mri_convert bc"
    freesurfer = _image(folder, templates, python, "freesurfer", programs, FREESURFER_HOME="/opt/freesurfer")
    _write(freesurfer / "build-stamp.txt", STAMP)
    _symmetric_template(freesurfer / "subjects/fsaverage_sym", templates)
    return {
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "FS_LICENSE": str(folder / "licence.txt"),
    }


def _image(folder, templates, python, name, programs, **paths):
    home = folder / name / "opt" / name
    for program in programs.split():
        write_script(home / "bin" / program, python, "-m", f"tests.reference.stand_ins.{name}", program)
    home.with_name("templates").symlink_to(templates)
    env = {variable: "{root}" + path for variable, path in paths.items()} | {
        "PATH": f"{{root}}/opt/{name}/bin:/usr/bin:/bin",
        "PYTHONPATH": str(REPOSITORY),
        "OPENBLAS_NUM_THREADS": "1",
        "FSLOUTPUTTYPE": "NIFTI_GZ",
    }
    _write(folder / name / "environment.json", json.dumps(env))
    return home


def _symmetric_template(subject, templates):
    _write(subject / "lh.reg.template.tif", "")
    for name in ("surf", "label"):
        (subject / name).mkdir()
    faces = np.load(templates / "xhemi_faces.npy")
    nib.freesurfer.write_geometry(
        subject / "surf/lh.sphere.reg", 100 * np.load(templates / "lh.xhemi.npy"), faces
    )
    nib.freesurfer.write_geometry(
        subject / "surf/lh.inflated", np.load(templates / "lh.xhemi_shape.npy"), faces
    )
    write_annotation(subject / "label/lh.aparc.annot", np.load(templates / "lh.xhemi_desikan.npy"), "aparc")


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
