"""Simulated heads with known tissues, on a 2 mm grid that stands in for the template's."""

import re
from functools import cache

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from featurestore import Store, Writer
from qc.files import read_outlines
from qc.images import ArrayImage
from qc.measure import ScanImages
from qc.outlines import UNITS

SHAPE = (84, 100, 84)
AFFINE = from_matvec(np.diag([-2.0, 2, 2]), [83, -117, -73])
POINTS = apply_affine(AFFINE, np.moveaxis(np.indices(SHAPE), 0, -1))
RADIUS = np.linalg.norm((POINTS - [0, -18, 10]) / [62, 78, 58], axis=-1)
BRAIN = RADIUS < 1
NOSE = np.linalg.norm(POINTS - [-4, 72, -32], axis=-1) < 10
EARS = np.linalg.norm(abs(POINTS - [0, -18, -14]) - [80, 0, 0], axis=-1) < 7
FACE = (NOSE | EARS) & (RADIUS > 1.25)
SKIN = (RADIUS < 1.18) | NOSE | EARS
CSF, GREY, WHITE = 25.0, 70.0, 100.0


def image(data, affine=AFFINE):
    return nib.Nifti1Image(np.asarray(data, np.float32), affine)


@cache
def folds(seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE), 2)
    return field / field.std()


@cache
def tissues(person):
    """1 GM, 2 WM, 3 CSF. Everyone shares some folds; person 0, the template, has no others."""
    depth = RADIUS + 0.12 * folds(0) + (0.06 * folds(person) if person else 0)
    return np.select([~BRAIN, depth < 0.62, depth < 0.97], [0, 2, 1], 3)


def head(person=1, *, noise=1.0, seed=0, levels=(GREY, WHITE, CSF)):
    clean = np.array([0, *levels])[tissues(person)] + 120 * ((RADIUS > 1.1) & (RADIUS < 1.18))
    clean = ndimage.gaussian_filter(clean.astype(float), 0.6)
    return np.abs(clean + np.random.default_rng([person, seed]).normal(0, noise, SHAPE))


@cache
def fine_cube():
    """The middle of a head, with 1 mm voxels and their own noise."""
    data = ndimage.zoom(head(noise=0)[17:67, 25:75, 17:67], 2, order=1)
    return ArrayImage((data + np.random.default_rng(0).normal(50, 3, data.shape)).astype("f4"), np.eye(4))


def results(raw, *, person=1, brain=BRAIN, **changed):
    """What a perfect engine makes of a head that lies where the template does, but is a little narrower."""
    images = {
        "raw": image(raw),
        "mask": image(brain),
        "corrected": image(raw * brain),
        "tissues": image(tissues(person)),
        "to_template": np.diag([1.04, 1, 1, 1]),
        "quasiraw": image(raw * brain),
        "quasiraw_template": image(ndimage.gaussian_filter(head(0, noise=0), 1) * BRAIN),
        "vbm": image(ndimage.gaussian_filter(1.0 * (tissues(person) == 1), 1)),
        "vbm_template": image(ndimage.gaussian_filter(1.0 * (tissues(0) == 1), 1.5)),
    }
    return ScanImages(**images | changed)


def scans_table(ids, **columns):
    usual = {"participant_id": list(ids), "site": "A", "status_quasiraw": "ok", "status_vbm": "ok"}
    usual |= {"tiv": 1500.0, "gmv": 700.0, "wmv": 500.0}
    return pd.DataFrame(usual | columns, pd.Index(ids, name="scan_id"))


def stored(path, scans, result):
    """A store with the outcome of QC, and regions that shrink with each scan's row number."""
    rng = np.random.default_rng(0)
    failed = (scans.filter(like="status_") == "failed").any(axis=1)
    with Writer(path) as writer:
        writer.define("vbm_roi", {"engine": "phantom", "version": 7, "template": "egg"})
        for row, scan_id in enumerate(scans.index):
            if scans["status_vbm"][scan_id] == "ok":
                writer.put("vbm_roi", scan_id, rng.normal(9 - row / 10, 0.05, 284), input_sha256="0" * 64)
        table = scans.join(result.scans).assign(status=np.where(failed, "failed", "ok"))
        writer.set_scans(table, qc=result.metrics, decisions=result.decisions)
    return Store(path, include="all")


def outline_points(folder, picture):
    """By colour, the (column, row) in pixels of every point of a picture's outlines."""
    points = {}
    for colour, data in re.findall(r'stroke="(.*?)" d="(.*?)"', read_outlines(folder)[picture]):
        for line in data.split("M")[1:]:
            moves = np.array(re.findall(r"-?\d+", line), int).reshape(-1, 2)
            points.setdefault(colour, []).extend(moves.cumsum(axis=0) / UNITS)
    return {colour: np.array(found) for colour, found in points.items()}
