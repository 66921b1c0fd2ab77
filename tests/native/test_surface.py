import nibabel as nib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from brainprep.engines.native.surface import measures, topology
from brainprep.engines.native.surface.clearance import ASIDE_MM, BEHIND_MM, FACING, REACH_MM, clearance
from brainprep.engines.native.surface.coarsening import CoarseMesh
from brainprep.engines.native.surface.collisions import crossing_faces, untangle
from brainprep.engines.native.surface.compiled import kernel_folder
from brainprep.engines.native.surface.filling import fill_hemisphere
from brainprep.engines.native.surface.folding import register_folds, registered
from brainprep.engines.native.surface.inflation import inflate
from brainprep.engines.native.surface.medial_wall import medial_wall
from brainprep.engines.native.surface.mesh import Mesh, unit
from brainprep.engines.native.surface.profiles import Profiles
from brainprep.engines.native.surface.sphere import flipped_faces, to_sphere, unflip
from brainprep.engines.native.volume import Volume, sample
from brainprep.simulate.cortex import measured_thickness
from brainprep.templates.cache import template_array
from brainprep.templates.surfaces import subdivide
from featurestore.neuromorphometrics import REGIONS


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


def crossing_by_every_pair(faces, vertices):
    """Each edge against each triangle, by solving for the point where it meets the triangle's plane."""
    corners, crossing = vertices[faces].astype(float), np.zeros(len(faces), bool)
    pairs = KDTree(corners.mean(1)).query_pairs(2 * np.ptp(corners, axis=1).max(), output_type="ndarray")
    f, g = np.concatenate([pairs, pairs[:, ::-1]]).T
    for ends in ([0, 1], [1, 2], [2, 0]):
        apart = (faces[f][:, ends, None] != faces[g][:, None]).all((1, 2))
        (p, q), (a, b, c) = corners[f[apart]].swapaxes(0, 1)[ends], corners[g[apart]].swapaxes(0, 1)
        u, v, t = np.linalg.solve(np.stack([b - a, c - a, p - q], -1), (p - a)[..., None])[..., 0].T
        hit = (u > 0) & (v > 0) & (u + v < 1) & (t > 0) & (t < 1)
        crossing[f[apart][hit]] = crossing[g[apart][hit]] = True
    return crossing


@pytest.mark.parametrize("seed", range(3))
def test_the_search_by_cells_finds_every_crossing(seed):
    vertices, faces = topology.boundary(np.pad(np.ones((7, 6, 1), bool), 1))
    vertices = (vertices + np.random.default_rng(seed).normal(0, 0.3, vertices.shape)).astype(np.float32)
    expected = crossing_by_every_pair(faces, vertices)
    assert 0 < expected.mean() < 0.8
    assert np.array_equal(crossing_faces(Mesh(faces), vertices), expected)
    assert crossing_faces(Mesh(faces), vertices, np.arange(len(faces)) == expected.argmax())[
        expected.argmax()
    ]


def test_clearance_is_the_distance_to_the_nearest_vertex_in_the_way():
    rng = np.random.default_rng(0)
    vertices, normals = rng.uniform(0, 6, (400, 3)).astype(np.float32), unit(rng.normal(size=(400, 3)))
    offsets = vertices - vertices[:, None]
    ahead, square = (offsets * normals[:, None]).sum(2), (offsets**2).sum(2)
    in_the_way = (normals @ normals.T < FACING) & (ahead > -BEHIND_MM) & (square - ahead**2 < ASIDE_MM**2)
    expected = np.where(in_the_way, ahead, np.inf).min(1)
    near = expected**2 + ASIDE_MM**2 < REACH_MM**2
    assert near.sum() > 100
    assert clearance(vertices, normals)[near] == pytest.approx(expected[near], abs=1e-3)


def test_profiles_read_as_volumes_are_sampled():
    rng, affine = np.random.default_rng(0), np.diag([1.1, 0.9, 1, 1])
    affine[:3] = Rotation.from_euler("z", 20, degrees=True).as_matrix() @ affine[:3] + [0, 0, 0, 2]
    volume = Volume(torch.as_tensor(rng.random((6, 7, 8), np.float32)), affine)
    vertices, normals = rng.uniform(-2, 12, (500, 3)).astype(np.float32), unit(rng.normal(size=(500, 3)))
    expected = sample(volume, torch.as_tensor(vertices - 0.7 * normals), extend=True).numpy()
    assert Profiles(volume).read(vertices, normals, -0.7)[0] == pytest.approx(expected, abs=3e-3)


@pytest.mark.parametrize("left", [True, False])
def test_white_matter_is_kept_beside_the_hippocampus_and_not_added_on_its_medial_side(left):
    lateral, y, z = np.indices((70, 50, 50)) - np.array([35, 25, 25]).reshape(3, 1, 1, 1)
    lateral = -lateral if left else lateral
    hippocampus = (np.abs(lateral) <= 8) & (np.abs(y) < 15) & (np.abs(z) <= 4)
    white = (lateral > 8) | (z > 4)
    names = {region.name[1:]: region.atlas_id for region in REGIONS if region.left == left}
    atlas = np.select([hippocampus, white], [names["Hip"], names["CbrWM"]], names["ParHipGy"])
    scale, atlas = (Volume(torch.as_tensor(data), np.eye(4)) for data in (np.float32(2 + white), atlas))
    solid = fill_hemisphere(scale, atlas, left=left).margin[4:-4, 4:-4, 4:-4] > 0
    below = (z == -5) & (np.abs(y) < 15)
    assert solid[below & (lateral >= 0) & (lateral <= 8)].all()
    assert not solid[below & (lateral < -3)].any()


def test_the_medial_wall_is_the_one_patch_that_faces_the_other_sides_white_matter(ball):
    mesh, sphere = ball
    ids = {region.name: region.atlas_id for region in REGIONS}
    atlas = np.full((60, 60, 60), ids["lCbrWM"], np.uint8)
    atlas[45:], atlas[8:11, 28:32, 28:32] = ids["rCbrWM"], ids["lLatVen"]
    white, atlas = 20 * sphere + 29.5, Volume(torch.as_tensor(atlas), np.eye(4))
    wall = medial_wall(mesh, white, atlas, left=True)
    assert wall[white[:, 0] > 45].all() and not wall[white[:, 0] < 42].any()
    assert not medial_wall(mesh, white, atlas.like(atlas.data * 0), left=True).any()


def test_a_long_shape_gets_an_even_sphere_and_the_same_one_each_time():
    x, y, z = np.indices((70, 40, 40)) - np.array([34.5, 19.5, 19.5]).reshape(3, 1, 1, 1)
    corners, faces = topology.boundary((x / 2) ** 2 + y**2 + z**2 < 16**2)
    mesh = Mesh(faces)
    white = mesh.smooth(corners, 5)
    rays = unit(white - white.mean(0))
    sphere, again = (unflip(mesh, to_sphere(CoarseMesh(mesh), white, white, rays)) for _ in range(2))
    before, after = (
        np.log(
            mesh.smooth(mesh.to_vertices(mesh.face_areas(on)) / mesh.to_vertices(mesh.face_areas(white)), 5)
        )
        for on in (rays, sphere)
    )
    assert after.std() < before.std() / 3
    assert mesh.face_areas(sphere).sum() == pytest.approx(4 * np.pi, rel=0.01)
    assert sphere.tobytes() == again.tobytes()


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
    no_wall = np.column_stack([*folds, np.zeros_like(folds[0])])
    shifts = register_folds(turned, no_wall, sphere, no_wall)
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
