"""The standalone SPM with CAT12.8.2. Files are named as in the repositories of CAT12 and SPM12."""

import os
import re
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec

from tests.reference.stand_ins.common import MNI_1MM, fail, fault, fit_head, inside, resample, serve, template

MODULE = "matlabbatch{1}.spm.tools.cat.estwrite."
# The fields of the expert mode, as in standalone/cat_standalone_segment.m.
BRANCHES = {
    "": "data data_wmh nproc useprior",
    "opts.": "tpm affreg biasstr accstr",
    "extopts.segmentation.": "APP LASstr NCstr gcutstr cleanupstr BVCstr setCOM affmod WMHC SLC mrf",
    "extopts.registration.": "vox bb",
    "extopts.registration.regmethod.shooting.": "shootingtpm regstr",
    "extopts.admin.": "lazy ignoreErrors verb print",
    "output.": "surface jacobianwarped warps rmat",
    "output.ROImenu.atlases.": "neuromorphometrics lpba40 cobra hammers ibsr aal3 mori thalamus",
    **{f"output.{tissue}.": "native warped mod dartel" for tissue in ("GM", "WM", "CSF")},
    **{f"output.{image}.": "native warped dartel" for image in ("label", "bias", "las", "atlas")},
}
FIELDS = {branch + name for branch, names in BRANCHES.items() for name in names.split()}
# The header of Template_0_GS.nii, whose 1.5 mm voxels run leftwards.
TEMPLATE_SHAPE, TEMPLATE_CORNER = np.array([113, 137, 113]), (84, -120, -72)
FAILED = 1  # spm_standalone.m, once cat_run_newcatch.m has passed the error on
# cat_main_registration.m raises it, and cat_io_addwarning.m prints it.
REGISTRATION_ALERT = """    ==========================================================================
      ALERT 01:    cat_main_registration:regError
                   Registration problem due to given input segmentation.
                   Use previous registration.
    ==========================================================================
"""

REPORT = """<?xml version="1.0" encoding="utf-8"?>
<S>{error}
<parameter><opts><tpm><item>/opt/spm/tpm/TPM.nii</item></tpm></opts>
<extopts><regstr>{regstr}</regstr><WMHC>{wmhc:g}</WMHC>
<shootingtpm><item>/opt/spm/Template_0_GS.nii</item></shootingtpm>
<darteltpm><item>/opt/spm/Template_1_Dartel.nii</item></darteltpm></extopts></parameter>
<qualitymeasures><NCR>0.1</NCR><res_RMS>{resolution}</res_RMS></qualitymeasures>
<qualityratings><NCR>{mark}</NCR><ICR>1.5</ICR><IQR>{mark}</IQR></qualityratings>
<software><version_cat>{version}</version_cat><revision_cat>2166</revision_cat></software>
<subjectmeasures><vol_TIV>{tiv}</vol_TIV><vol_abs_CGW>[{volumes} 0 0]</vol_abs_CGW>
<vol_abs_WMH>1.25</vol_abs_WMH></subjectmeasures>
<subjectratings><vol_TIV>1.7</vol_TIV></subjectratings>
</S>
"""


def version():
    return "12.7" if fault("CAT12 is old") else "12.8.2"


def output_grid(margin_mm, voxel_mm):
    """BB2dim and M1 in cat_main_registration.m: `bb` is a margin, and the box keeps the template's centre."""
    box_mm = np.array([144, 180, 144]) + 2 * margin_mm
    shape = (box_mm + 1.5) / voxel_mm // 2 * 2 + 1
    steps = np.array([-1.5, 1.5, 1.5])
    corner = TEMPLATE_CORNER + steps * (TEMPLATE_SHAPE - shape * voxel_mm / 1.5) / 2
    return tuple(shape.astype(int)), from_matvec(np.diag(steps * voxel_mm / 1.5), corner)


def evaluate(text):
    """The batch's fields. SPM's initialise.m only mentions an unknown one, but bad MATLAB is fatal."""
    job, telemetry = {}, True
    known = FIELDS - {"extopts.registration.bb"} if fault("CAT12 lacks a field") else FIELDS
    for line in text.splitlines():
        if found := re.fullmatch(re.escape(MODULE) + r"([\w.]+) = (?:\{'([^']+)'\}|([\d.]+));", line):
            if found[1] in known:
                job[found[1]] = found[2] or float(found[3])
            else:
                *branches, name = ["estwrite", *found[1].split(".")]
                print(f"Item {branches[-1]}: No field(s) named\n{name}")
        elif line == "cat_get_defaults('extopts.send_info', 0);":
            telemetry = False
        elif re.fullmatch(r"fprintf\('%s r%s\\n', \w+, num2str\(\w+\)\);", line):
            print(f"CAT{version()} r2166")
        elif not re.fullmatch(r"\[\w+, \w+\] = cat_version;", line):
            fail(f"Eval failed: {line}", FAILED)
    if telemetry or os.environ["STAND_IN_NETWORK"] != "none":
        fail("CAT12 could have called home.")
    return job


def run_spm12(words):
    runtime, action, batch = words
    if not Path(runtime, "runtime").is_dir():
        fail("error while loading shared libraries: libmwmclmcrrt.so.9.3", 127)
    if action != "batch" or not os.access(os.environ["HOME"], os.W_OK):
        fail("Could not access the MATLAB Runtime component cache.", 255)
    job = evaluate(inside(batch).read_text())
    if "data" not in job or not inside(job["data"]).exists():
        fail(f"No executable modules, but still unresolved dependencies.\nExecution failed: {batch}", FAILED)
    if job.get("nproc", 2):
        fail("Jobs were started in the background.", 0)
    segment(inside(job["data"]), job)


def segment(source, job):
    def output(subfolder, prefix, ending=".nii"):
        """cat_io_subfolders.m."""
        folder = source.parent if fault("CAT12 drops its subfolders") else source.parent / subfolder
        folder.mkdir(exist_ok=True)
        return folder / f"{prefix}{source.stem}{ending}"

    image = nib.load(source)
    data = image.get_fdata(dtype=np.float32)
    facts = {
        "version": version(),
        "wmhc": job.get("extopts.segmentation.WMHC", 2),
        "regstr": 0 if fault("CAT12 has other defaults") else 0.5,
        "resolution": np.sqrt(np.mean(np.square(image.header.get_zooms()))),
    }
    head = None if fault("CAT12 runs out of memory") else fit_head(data, image.affine)
    if head is None:
        report_failure(output, facts)
        fail("Execution failed", FAILED if job.get("extopts.admin.ignoreErrors", 1) == 0 else 0)
    mask, to_template = head
    white = np.quantile(data[mask], 0.85)
    mixed = np.interp(data / white, [0.25, 0.62, 1], [1, 2, 3]).astype(np.float32) * mask
    csf, grey, wm = (np.clip(1 - abs(mixed - level), 0, 1) * mask for level in (1, 2, 3))
    voxel_ml = abs(np.linalg.det(image.affine)) / 1000
    volumes = [float(tissue.sum()) * voxel_ml for tissue in (csf, grey, wm)]
    alert = REGISTRATION_ALERT if fault("CAT12's Shooting fails") else ""
    output("report", "catlog_", ".txt").write_text(f"CAT{version()} r2166: 1/1: {source}\n{alert}")
    output("report", "cat_", ".xml").write_text(
        REPORT.format(error="", mark=2.1, tiv=sum(volumes), volumes=" ".join(map(str, volumes)), **facts)
    )
    if fault("CAT12 stops after its report"):
        return

    ids = resample(template("atlas"), np.linalg.inv(MNI_1MM) @ to_template @ image.affine, data.shape, 0)
    if job.get("output.ROImenu.atlases.neuromorphometrics", 1):
        tissues = {"Vcsf": csf * voxel_ml, "Vgm": grey * voxel_ml, "Vwm": wm * voxel_ml}
        write_regions(output("label", "catROI_", ".xml"), ids, tissues)
    if job.get("output.atlas.native") and not fault("CAT12 writes no atlas"):
        nib.Nifti1Image(ids.astype(np.uint8), image.affine).to_filename(
            output("mri_atlas", "neuromorphometrics_")
        )
    if job.get("output.label.native"):
        nib.Nifti1Image(mixed, image.affine).to_filename(output("mri", "p0"), dtype=np.uint8)
    margin_mm = 16 if fault("CAT12 keeps its own box") else job.get("extopts.registration.bb", 12)
    voxel_mm = 2 if fault("CAT12 keeps its own voxels") else job.get("extopts.registration.vox", 1.5)
    shape, grid = output_grid(margin_mm, voxel_mm)
    warped = resample(grey, np.linalg.inv(to_template @ image.affine) @ grid, shape)
    jacobian = 1 if fault("CAT12 does not modulate") else 1 / np.linalg.det(to_template)
    prefix = {1: "mwp1", 2: "m0wp1"}[job.get("output.GM.mod", 1)]
    nib.Nifti1Image((warped * jacobian).astype(np.float32), grid).to_filename(output("mri", prefix))


def report_failure(output, facts):
    """cat_run_newcatch.m: a failed scan still gets a report, and a copy of it under err/."""
    cause = (
        "Out of memory." if fault("CAT12 runs out of memory") else "Bad SPM-Segmentation. Check orientation!"
    )
    log = f"CAT Preprocessing error for T1:\n{'-' * 72}\n{cause}\n"
    print(log)
    output("report", "catlog_", ".txt").write_text(log)
    error = f"<error><item>{cause}</item></error>"
    text = REPORT.format(error=error, mark="NaN", tiv="NaN", volumes="NaN NaN NaN", **facts)
    output("report", "cat_", ".xml").write_text(text)
    output("err", "cat_", ".xml").write_text(text)


def write_regions(path, ids, tissues):
    """cat_main_roi.m: each tissue's volume in each region, in the scan's own space."""
    known = np.unique(template("atlas")[::2])[1:].tolist()
    known = sorted({*known, 63, 64, 69})  # the vessels and the chiasm are a few voxels each
    data = ""
    for name, ml in tissues.items():
        sums = np.bincount(ids.astype(int).ravel(), ml.ravel(), 256)
        data += f"<{name}>[{';'.join(str(sums[i]) for i in known)}]</{name}>"
    names = "".join(f"<item>Region {i}</item>" for i in known)
    path.write_text(
        f"<S><neuromorphometrics><ids>[{';'.join(map(str, known))}]</ids><names>{names}</names>"
        f"<data>{data}</data></neuromorphometrics></S>"
    )


if __name__ == "__main__":
    serve({"run_spm12.sh": run_spm12})
