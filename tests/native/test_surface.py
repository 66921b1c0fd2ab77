import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from brainprep.engines.native.surface import measures, topology
from brainprep.engines.native.surface.coarsening import CoarseMesh
from brainprep.engines.native.surface.collisions import crossing_faces, untangle
from brainprep.engines.native.surface.compiled import kernel_folder
from brainprep.engines.native.surface.folding import register_folds, registered
from brainprep.engines.native.surface.inflation import inflate
from brainprep.engines.native.surface.mesh import Mesh, unit
from brainprep.engines.native.surface.sphere import flipped_faces, unflip
from brainprep.simulate.cortex import measured_thickness
from brainprep.templates.cache import template_array
from brainprep.templates.surfaces import subdivide


@pytest.fixture(scope="module")
def ball():
    sphere = np.concatenate([np.eye(3), -np.eye(3)]).astype(np.float32)
    faces = np.array([[0, 1, 2], [1, 3, 2], [3, 4, 2], [4, 0, 2], [1, 0, 5], [3, 1, 5], [4, 3, 5], [0, 4, 5]])
    for _ in range(5):
        sphere, faces = subdivide(sphere, faces)
    return Mesh(faces), sphere


def torus(hole):
    x, y, z = np.indices((40, 40, 24)) - np.array([19.5, 19.5, 11.5]).reshape(3, 1, 1, 1)
    return x, np.clip(
        np.minimum(14 - np.hypot(x, y), np.minimum(np.hypot(x, y) - hole, 3 - np.abs(z))), -1, 1
    ).astype(np.float32)


@given(st.integers(0, 10_000), st.floats(1.2, 2.5))
def test_any_blob_becomes_a_closed_surface_with_no_handle(seed, smoothness):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(20, 20, 20)), smoothness)
    margin = np.pad(np.clip((noise - np.median(noise)) / noise.std(), -1, 1), 4, constant_values=-1).astype(
        np.float32
    )
    before = topology.solid_mask(margin)
    assert Mesh(topology.boundary(before)[1]).euler == topology.euler_number(before)
    solid = topology.as_ball(margin)
    vertices, faces = topology.boundary(solid)
    mesh = Mesh(faces)
    assert mesh.euler == 2
    assert mesh.links.nnz == faces.size and (mesh.links != mesh.links.T).nnz == 0
    assert np.linalg.det(vertices[faces]).sum() / 6 == pytest.approx(solid.sum())


def test_a_small_hole_is_filled():
    _, margin = torus(hole=1)
    solid = topology.as_ball(margin)
    assert topology.euler_number(margin > 0) == 0
    assert solid[margin > 0].all() and solid.sum() - (margin > 0).sum() < 10


def test_a_faint_handle_is_cut():
    x, margin = torus(hole=11)
    margin = np.where(x > 10, np.minimum(margin, 0.05), margin)
    cut = (margin > 0) & ~topology.as_ball(margin)
    assert 0 < cut.sum() < 60 and (x[cut] > 9).all()


def test_measures_of_concentric_spheres(ball):
    mesh, sphere = ball
    white, pial = 20 * sphere, 23 * sphere
    mean, gauss = measures.curvatures(mesh, white)
    thick, area = measures.thickness(mesh, white, pial), mesh.to_vertices(mesh.face_areas(white))
    volume = measures.grey_volumes(mesh, white, pial)
    table = measures.region_table(
        np.ones(mesh.size, int), 2, area=area, volume=volume, thick=thick, mean=mean, gauss=gauss
    )
    whole = 4 * np.pi * 20**2
    expected = [
        whole,
        4 / 3 * np.pi * (23**3 - 20**3),
        3,
        0,
        whole / 20 / mesh.size,
        whole / 400 / mesh.size,
        1,
    ]
    assert table[:, 0] == pytest.approx(expected, rel=0.02, abs=1e-4)
    assert np.isnan(table[:, 1]).all()
    assert (mean < 0).all()


def test_a_dent_has_positive_depth_and_curvature(ball):
    mesh, sphere = ball
    dented = sphere * (30 - 6 * np.exp((sphere[:, 2:] - 1) * 25))
    assert inflate(CoarseMesh(mesh), dented).sulc[2] > 2
    assert measures.curvatures(mesh, dented)[0][2] > 0


def test_crossings_are_found_and_undone(ball):
    mesh, sphere = ball
    flat = sphere * np.float32([20, 20, 1])
    assert not crossing_faces(mesh, flat).any()
    flat[2] = (0.13, 0.07, -1.5)
    assert crossing_faces(mesh, flat)[(mesh.faces == 2).any(1)].all()
    assert not crossing_faces(mesh, untangle(mesh, flat)).any()


def test_flipped_faces_are_undone(ball):
    mesh, sphere = ball
    shaken = unit(sphere + np.random.default_rng(0).normal(0, 0.05, sphere.shape) * (sphere[:, 2:] > 0.9))
    assert flipped_faces(mesh, shaken).any()
    assert not flipped_faces(mesh, unflip(mesh, shaken)).any()


@pytest.mark.parametrize("millimetres", [1.5, 2.75, 4.0])
def test_phantom_thickness(millimetres):
    assert measured_thickness(millimetres) == pytest.approx(millimetres, abs=0.15)


def test_folds_undo_a_rotation_of_the_sphere(templates):
    sphere, folds = template_array("folds_sphere"), template_array("lh.folds")
    turned = Rotation.from_euler("xy", (6, 5), degrees=True).apply(sphere)
    shifts = register_folds(turned, folds.T, sphere, folds.T)
    error = np.linalg.norm(registered(turned, shifts) - sphere, axis=1)
    assert error.mean() < 0.15 * np.linalg.norm(turned - sphere, axis=1).mean()


def test_xhemi_is_in_fsaverages_vertex_order(templates, real_data):
    sphere, faces = nib.load(real_data / "grids/fsaverage_std_sphere.L.164k_fsavg_L.surf.gii").agg_data()
    assert np.abs(template_array("lh.xhemi") * 100 - sphere).max() < 0.02
    assert np.array_equal(template_array("xhemi_faces"), faces)


def test_an_xhemi_vertex_is_the_same_place_on_both_sides(templates):
    tree = KDTree(template_array("folds_sphere"))
    left, right = (
        template_array(f"{s}.folds")[0][tree.query(template_array(f"{s}.xhemi"))[1]] for s in ("lh", "rh")
    )
    assert np.corrcoef(left, right)[0, 1] > 0.9
    assert (template_array("lh.xhemi_desikan") == template_array("rh.xhemi_desikan")).mean() > 0.9


def test_kernels_are_kept_elsewhere_when_the_template_cache_cannot_take_them(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAINPREP_CACHE", str(tmp_path / "absent"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert kernel_folder().parent == tmp_path
