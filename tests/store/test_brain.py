import nibabel as nib
import numpy as np
import pytest
from matplotlib.figure import Figure
from nilearn import plotting
from nilearn.surface import InMemoryMesh

from featurestore import FEATURES, Feature, Store, Writer
from featurestore.errors import UsageError
from featurestore.resources import nifti
from tests.store.cohorts import GRID, SMALL, put, values_of

VERTICES = np.array([[-9, 0, 0], [-1, 5, 0], [-1, -5, 4], [-1, -5, -4]], np.float32)
FACES = np.array([[0, 1, 2], [0, 2, 3], [0, 3, 1], [1, 3, 2]], np.int32)
SHEET = Feature("sheet", "surface", (8, 4), FEATURES["xhemi"].channels, FEATURES["xhemi"].units)


@pytest.fixture
def store(path):
    atlas = np.zeros(GRID.shape, np.uint8)
    atlas[3], atlas[0] = 21, 22  # the hippocampi, at x = -3 and x = 3
    arrays = [nib.gifti.GiftiDataArray(VERTICES, "pointset"), nib.gifti.GiftiDataArray(FACES, "triangle")]
    with Writer(path) as writer:
        put(writer, range(1, 7), ["vbm_roi", "desikan_roi", SHEET])
        writer.attach("small", "mask", values_of(SMALL, 0)[0] > 0.1)
        writer.attach("vbm_roi", "atlas", nifti(atlas, GRID))
        writer.attach("desikan_roi", "atlas", np.array([[1, 1, 2, 0], [35, 35, 36, 0]]))
        writer.attach("sheet", "mesh_left", nib.GiftiImage(darrays=arrays))
    return Store(path)


def test_a_row_of_the_matrix_goes_back_where_it_came_from(store):
    back = store.to_image("small", store.matrix("small")[1:2])
    np.testing.assert_array_equal(back.dataobj, store.image("small", "sub-02").dataobj * store.mask("small"))
    with pytest.raises(UsageError, match="Expected 96 values"):
        store.to_image("small", np.ones(120))
    assert store.to_image("small", np.ones(120), mask=np.ones(GRID.shape)).get_fdata().all()


@pytest.mark.parametrize(
    ("values", "measure"),
    [
        ({"lHip": 5}, None),
        ({"lHip_CSF_Vol": 5}, None),
        (5 * np.eye(284)[162], "CSF_Vol"),
        (5 * np.eye(142)[20], None),
    ],
)
def test_a_left_region_is_painted_on_the_left(store, values, measure):
    image = store.to_image("vbm_roi", values, measure=measure)
    painted = nib.affines.apply_affine(image.affine, np.argwhere(image.get_fdata() == 5))
    assert painted[:, 0].tolist() == [-3] * 30


def test_region_values_must_be_unambiguous(store):
    with pytest.raises(UsageError, match="GM_Vol, CSF_Vol"):
        store.to_image("vbm_roi", store.table("vbm_roi").mean())
    with pytest.raises(UsageError, match="'lHip'"):
        store.to_image("vbm_roi", {"lHipp": 1})


def test_surfaces_keep_their_sides(store):
    surface = store.surface("sheet", "sub-02")
    np.testing.assert_array_equal(surface.data.parts["right"], values_of(SHEET, 2)[7])
    assert (surface.mesh.parts["right"].coordinates[:, 0] > 0).all()
    back = store.to_surface("sheet", store.matrix("sheet")[1], measure="curv")
    np.testing.assert_array_equal(back.data.parts["left"], values_of(SHEET, 2)[1])
    values = {"rh-bankssts_average_thickness_mm": 3}
    regions = store.to_surface("desikan_roi", values, mesh=InMemoryMesh(VERTICES, FACES))
    np.testing.assert_array_equal(regions.data.parts["right"], [3, 3, np.nan, np.nan])
    assert np.isnan(regions.data.parts["left"]).all()
    with pytest.raises(UsageError, match="no mesh"):
        store.to_surface("desikan_roi", values)


def test_nilearn_plots_a_surface_directly(store):
    axes = Figure().add_subplot(projection="3d")
    plotting.plot_surf(surf_map=store.surface("sheet", "sub-02"), hemi="right", axes=axes, colorbar=False)
    assert len(axes.collections[0].get_facecolor()) == len(FACES)
