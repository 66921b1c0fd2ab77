"""The phantom's lesion is on the left in every output of the native engine."""

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine

from brainprep.core.gifti import load_maps, load_surface
from brainprep.engines.native.surface.mesh import Mesh
from featurestore import Store
from tests.reference.phantom import LESION_MM, POSE

BOTH_SIDES_MM = np.array([LESION_MM, np.multiply(LESION_MM, [-1, 1, 1])])


@pytest.fixture
def store(native_run):
    return Store(native_run.root, include="all")


def cubes_at(image, places):
    index = apply_affine(np.linalg.inv(image.affine), places).round().astype(int)
    return [np.asarray(image.dataobj)[i - 3 : i + 4, j - 3 : j + 4, k - 3 : k + 4] for i, j, k in index]


def test_in_volumes(native_run, store, phantom):
    left, right = cubes_at(nib.load(native_run.path("tissues")), apply_affine(POSE, BOTH_SIDES_MM))
    assert (left == 3).mean() > 0.95 and (right == 3).mean() < 0.4
    in_cortex = BOTH_SIDES_MM * [1.2, 1, 1]  # its centre is in white matter, where neither side has much grey
    for feature, places in (("quasiraw", BOTH_SIDES_MM), ("vbm", in_cortex)):
        left, right = cubes_at(store.image(feature, "sub-good"), places / phantom.size)
        assert left.mean() < 0.5 * right.mean()
    csf = store.table("vbm_roi", tiv="raw").iloc[0].filter(regex="(SupMarGy|PoCGy|ParOpe|CbrWM)_CSF")
    assert csf.filter(regex="^l").sum() > csf.filter(regex="^r").sum() + 5


def test_in_surfaces(native_run, store):
    near, halves = (
        {},
        (store.array("desikan_roi")[0, 0].reshape(2, -1), store.array("xhemi")[0].reshape(2, 4, -1)),
    )
    for side, place, areas, xhemi in zip("LR", BOTH_SIDES_MM, *halves, strict=True):
        white, faces = load_surface(native_run.path(f"white_{side}"))
        maps, mesh = load_maps(native_run.path(f"maps_{side}")), Mesh(faces)
        upright = apply_affine(np.linalg.inv(POSE), white)
        near[side] = np.linalg.norm(upright - place, axis=1).min()
        area = mesh.to_vertices(mesh.face_areas(white))
        assert np.sign(place[0]) * upright[:, 0].mean() > 20
        assert areas == pytest.approx(np.bincount(maps["desikan"].astype(int), area)[1:], rel=1e-4)
        assert np.isin(xhemi[3], maps["thickness"]).all()
    assert near["L"] > near["R"] + 3
