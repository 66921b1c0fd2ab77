"""Simulated results in the tools' own formats. Every value says which person, region and channel it is of."""

import shutil

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from featurestore.cortex import DESIKAN, DESTRIEUX
from featurestore.neuromorphometrics import REGIONS, WHOLE_REGIONS

HEADER = "StructName NumVert SurfArea GrayVol ThickAvg ThickStd MeanCurv GausCurv FoldInd CurvInd"
FINISHED = "recon-all -s x finished without error at Fri Jan 20 08:59:23 EST 2017\n"
STEP = "#@# Fix Topology lh Fri Jan 20 03:10:00 EST 2017\n"
NEW_BOX = from_matvec(np.diag([-1.5, 1.5, 1.5]), [84, -120, -72]), (113, 137, 113)
OLD_BOX = from_matvec(np.diag([-1.5, 1.5, 1.5]), [90, -126, -72]), (121, 145, 121)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def area(person, side, region):
    return 1000 * person + 100 * (side == "rh") + region


def subject(folder, person=1, version="7.4.1", holes=(10, 20), etiv_ml=1500, brain_ml=1200):
    for side in ("lh", "rh"):
        for stem, regions in (("aparc", DESIKAN), ("aparc.a2009s", DESTRIEUX)):
            rows = [
                f"{name} 9 {area(person, side, i)} {3 * person} 2.5 0.5 0.12 0.03 77 1.5\n"
                for i, name in enumerate(regions)
            ]
            text = f"# Table\n# cvs_version {version}\n# ColHeaders {HEADER}\n{''.join(rows)}"
            write(folder / f"stats/{side}.{stem}.stats", text)
    write(
        folder / "stats/aseg.stats",
        f"# Title\n# cvs_version {version}\n"
        f"# Measure BrainSeg, BrainSegVol, Brain Segmentation Volume, {brain_ml * 1000}, mm^3\n"
        f"# Measure lhSurfaceHoles, lhSurfaceHoles, Number of holes, {holes[0]}, unitless\n"
        f"# Measure rhSurfaceHoles, rhSurfaceHoles, Number of holes, {holes[1]}, unitless\n"
        f"# Measure EstimatedTotalIntraCranialVol, eTIV, Estimated Volume, {etiv_ml * 1000}, mm^3\n"
        f"# ColHeaders Index SegId Volume_mm3 StructName\n1 17 {4000 + person} Left-Hippocampus\n",
    )
    write(folder / "scripts/build-stamp.txt", f"freesurfer-linux-centos8_x86_64-{version}-20230613-7eb8460\n")
    write(folder / "scripts/recon-all.log", STEP + FINISHED)
    return folder


def _xml(**children):
    return "".join(f"<{tag}>{text}</{tag}>" for tag, text in children.items())


def cat_run(folder, stem, person=1, *, old=False, flat=False, ncr=2.0, iqr=2.1, regstr=0.5, revision=2577):
    """The report and regions of CAT12.9 or, if `old`, of 12.6. Region i holds person + i / 1000 ml of GM."""
    template = "Template_0_IXI555_MNI152_GS.nii" if old else "Template_0_GS.nii"
    report = _xml(
        parameter=_xml(
            opts=_xml(tpm=_xml(item=r"C:\spm12\tpm\TPM.nii")),
            extopts=_xml(
                regstr=regstr,
                WMHC=2,
                darteltpm=_xml(item="/cat12/Template_1_Dartel.nii"),
                shootingtpm=_xml(item=f"/cat12/{template}"),
            ),
        ),
        qualitymeasures=_xml(NCR=0.07, res_RMS=1),
        qualityratings=_xml(NCR=ncr, ICR=1.5, IQR=iqr),
        software=_xml(version_cat=1450) if old else _xml(version_cat=12.9, revision_cat=revision),
        subjectratings=_xml(vol_TIV=1.03),
        subjectmeasures=_xml(vol_abs_CGW=f"[{300 + person} 600 500 0 0]", vol_TIV=1400 + person),
    )
    write(folder / ("" if flat else "report") / f"cat_{stem}.xml", _xml(S=report))
    names = {i: region.name for i, region in enumerate(REGIONS, 1)} if old else WHOLE_REGIONS
    write(folder / ("" if flat else "label") / f"catROI_{stem}.xml", regions_xml(names, person))


def regions_xml(names, person=1):
    def column(values):
        return f"[{';'.join(map(str, values))}]"

    data = _xml(Vcsf=column(i / 1000 for i in names), Vgm=column(person + i / 1000 for i in names))
    items = "".join(_xml(item=name) for name in names.values())
    return _xml(S=_xml(neuromorphometrics=_xml(ids=column(names), names=items, data=data)))


def grey_map(path, template, seed=0, box=NEW_BOX, shift=0):
    """The template's grey matter times smooth noise, in a box of CAT12's. `shift` is a bad registration."""
    affine, shape = box
    x, y, _ = ((np.array(OLD_BOX[1]) - shape) // 2).tolist()
    grey = np.roll(template, shift, axis=(1, 2))[x : x + shape[0], y : y + shape[1], : shape[2]]
    noise = ndimage.zoom(np.random.default_rng(seed).uniform(0.6, 1.4, (12, 1, 12)), (11, 1, 11), order=1)
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.Nifti1Image((grey * noise[: shape[0], :, : shape[2]]).astype(np.float32), affine).to_filename(path)


FAST_DONE = "recon-surf.sh s1 finished without error at Fri Jan 20 08:59:23 EST 2023\n"
FAST_START = "Log file for recon-surf.sh\n"


def fast_subject(folder, person=1, *, fsaparc=False):
    """Simulated. The log holds the last words of recon-all too, which recon-surf calls for some steps."""
    subject(folder, person)
    for side in ("lh", "rh"):
        stats = folder / "stats"
        shutil.copyfile(stats / f"{side}.aparc.stats", stats / f"{side}.aparc.DKTatlas.mapped.stats")
        for stem in () if fsaparc else ("aparc", "aparc.a2009s"):
            (stats / f"{side}.{stem}.stats").unlink()
    write(folder / "scripts/recon-surf.log", FAST_START + FINISHED + FAST_DONE)
    write(folder / "scripts/recon-surf.done", "SUBJECT s1\nVERSION 2.2.0+9f37d02\nCMDARGS --sid s1\n")
    return folder
