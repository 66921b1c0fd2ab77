"""FSL's programs. Files are named as in the source of release 6.0.0."""

import os
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel import orientations
from nibabel.affines import from_matvec

from tests.reference.stand_ins.common import brain_mask, fail, fault, fit, flags, parse, resample, serve

COSTS = ("mutualinfo", "corratio", "normcorr", "normmi", "leastsq", "labeldiff", "bbr")
CHOICES = {
    "-cost": COSTS,
    "-searchcost": COSTS,
    "-anglerep": ("quaternion", "euler"),
    "-interp": ("trilinear", "nearestneighbour", "sinc", "spline"),
}
FLIRT_FLAGS = (  # src/flirt/globaloptions.cc, which exits with -1 on any other
    flags(0, "-applyxfm -nosearch -noresample -usesqform -noclamp -noresampblur -forcescaling -2D -v")
    | flags(1, "-in -ref -out -o -omat -init -bins -dof -applyisoxfm -datatype -verbose " + " ".join(CHOICES))
    | flags(2, "-searchrx -searchry -searchrz")
)


def stem(name):
    return name.removesuffix(".gz").removesuffix(".nii")


def read(name, status=1):
    """FSL ignores the extension that it is given, and its scripts split a name at spaces."""
    found = [path for ending in (".nii", ".nii.gz") if (path := Path(stem(name) + ending)).exists()]
    if len(found) != 1 or " " in name:
        fail(f"Error: input image {name} not valid", status)
    return nib.load(found[0])


def write(data, affine, name):
    ending = {"NIFTI": ".nii", "NIFTI_GZ": ".nii.gz"}[os.environ["FSLOUTPUTTYPE"]]
    nib.Nifti1Image(data, affine).to_filename(stem(name) + ending)


def right_handed(image):
    return np.linalg.det(image.affine) > 0


def fslreorient2std(words):
    """The script of that name: it swaps and flips axes, keeps the handedness, and exits with 2 or 3."""
    source, target = words
    image = read(source, status=2)
    if not (image.header["sform_code"] or image.header["qform_code"]):
        fail(f"ERROR: Orientation information not stored in {source}!", 3)
    goal = orientations.axcodes2ornt("RAS" if right_handed(image) else "LAS")
    image = image.as_reoriented(orientations.ornt_transform(nib.io_orientation(image.affine), goal))
    write(image.get_fdata(dtype=np.float32), image.affine, target)


def robustfov(words):
    """src/bet2/robustfov.cc: it crops whole slices, and its matrix is the crop's offset in mm."""
    options = parse(words, flags(1, "-i -b -m -r") | flags(0, "-v --debug"), "{}: Option doesn't exist!")
    image = read(options["-i"])
    data, step = image.get_fdata(dtype=np.float32), image.header.get_zooms()[2]
    top = np.flatnonzero((data > data.mean()).mean((0, 1)) > 0.01).max(initial=0) + 1
    bottom = max(0, top - round(float(options.get("-b", 170)) / step))
    moved = image.affine @ from_matvec(np.eye(3), [0, 0, bottom + 0.4 * fault("robustfov moves the scan")])
    write(data[:, :, bottom:top], moved, options["-r"])
    if "-m" in options:
        np.savetxt(options["-m"], from_matvec(np.eye(3), [0, 0, bottom * step]))


def bet(words):
    """src/bet2/bet: once its arguments pass, its status is that of a last `rm`, so only stderr tells."""
    source, target, *rest = words
    known = flags(0, "-o -m -s -n -t -e -R -S -B -Z -F -A -v -d") | flags(1, "-f -g -r -A2") | {"-c": 3}
    options = parse(rest, known, "Usage:    bet <input> <output> [options]")
    image = read(source)
    data = image.get_fdata(dtype=np.float32)
    mask = brain_mask(data, image.affine)
    write(data * mask, image.affine, target)
    if "-m" in options:
        write(mask.astype(np.uint8), image.affine, stem(target) + "_mask")
    if fault("bet only complains"):
        print("bet: 236: [: -lt: unexpected operator", file=sys.stderr)


def radiological(image):
    """An image as FSL holds it in memory: left-handed, with mm counted from its first voxel."""
    data = image.get_fdata(dtype=np.float32)
    return data[::-1] if right_handed(image) else data, np.diag([*image.header.get_zooms(), 1.0])


def flirt(words):
    options = parse(words, FLIRT_FLAGS, "Unrecognised option {}", 255)
    for flag, choices in CHOICES.items():
        if options.get(flag, choices[0]) not in choices:
            fail(f"Unrecognised value for {flag}: {options[flag]}", 255)
    reference = read(options["-ref"])
    (data, to_mm), (goal, goal_to_mm) = radiological(read(options["-in"])), radiological(reference)
    matrix = np.loadtxt(options["-init"]) if "-applyxfm" in options else fit(data, to_mm, goal, goal_to_mm)
    order = 0 if options.get("-interp") == "nearestneighbour" else 1
    moved = resample(data, np.linalg.inv(matrix @ to_mm) @ goal_to_mm, goal.shape, order)
    write(moved[::-1] if right_handed(reference) else moved, reference.affine, options["-out"])
    if fault("flirt has another convention"):
        matrix = matrix @ from_matvec(np.diag([-1, 1, 1]), [to_mm[0, 0] * (len(data) - 1), 0, 0])
    if "-omat" in options:
        np.savetxt(options["-omat"], matrix)


if __name__ == "__main__":
    serve({program.__name__: program for program in (fslreorient2std, robustfov, bet, flirt)})
