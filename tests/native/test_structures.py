"""The deep structures, hypointensities and contrasts, on images whose truth is known."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import variations
from benchmarks.harness import Scorecard
from brainprep.engines.native.deep.atlas import CLASSES, GRID, deep_atlas, rows
from brainprep.engines.native.deep.classes import DeepPriors, classify, place_priors
from brainprep.engines.native.deep.horns import with_occipital_horns
from brainprep.engines.native.deep.registration import ELASTIC, FLUID, register_atlas
from brainprep.engines.native.filters import gaussian, symmetric
from brainprep.engines.native.lesions import find_lesions
from brainprep.engines.native.priors import Priors
from brainprep.engines.native.structures import Anatomy
from brainprep.engines.native.template import template
from brainprep.engines.native.visibility import judge_structures
from brainprep.engines.native.volume import Volume, box_grid, grid_points, relabel_aligned
from brainprep.engines.native.warp import no_warp
from featurestore import FEATURES
from featurestore.structures import STRUCTURES

SHRUNK, LOSS = ("Hip", "Put"), 0.15
LEVELS = {"pallidum": 2.8, "brainstem": 2.9, "ventral_diencephalon": 2.7, "cerebellum_white_matter": 2.9}


def deep_volumes(scale):
    """By class, then left and right."""
    image, mask, field = Volume(scale, GRID.affine), torch.ones(GRID.shape, dtype=torch.bool), no_warp(GRID)
    for level in (ELASTIC, FLUID):
        field = register_atlas(deep_atlas().scale, image, mask, np.eye(4), field, level)
    deep = place_priors(mask, grid_points(GRID).view(-1, 3), field)
    shares = classify(scale, deep)
    return torch.stack([shares[:, deep.left].sum(1), shares[:, ~deep.left].sum(1)], 1)


@cache
def shrunk_on_the_left():
    """The image, its volumes, and the true losses: those of the unchanged image's shares, carried along."""
    atlas, mask = deep_atlas(), torch.ones(GRID.shape, dtype=torch.bool)
    deep = place_priors(mask, grid_points(GRID).view(-1, 3), no_warp(GRID))
    shares = classify(atlas.scale.data, deep)[rows(*SHRUNK)] * deep.left
    parts = [torch.zeros(GRID.shape).masked_scatter(deep.where, share).numpy() for share in shares]
    steps = sum(variations.contraction(part > 0.5, LOSS) for part in parts)
    scale = torch.as_tensor(variations.warped(atlas.scale.data.numpy(), steps))
    losses = [1 - variations.warped(part, steps, order=1).sum() / part.sum() for part in parts]
    return scale, deep_volumes(scale), torch.tensor(losses)


@pytest.mark.usefixtures("templates")
def test_a_known_loss_is_found_on_its_side_alone():
    _, volumes, true_losses = shrunk_on_the_left()
    lost = 1 - volumes[:, 0] / volumes[:, 1]
    assert true_losses.min() > 0.12
    assert (lost[rows(*SHRUNK)] / true_losses).tolist() == pytest.approx([1, 1], abs=0.2)
    assert lost[rows("LatVen")].abs() < 0.02


@pytest.mark.usefixtures("templates")
def test_a_mirrored_image_gives_mirrored_volumes():
    scale, volumes, _ = shrunk_on_the_left()
    main = rows("Hip", "Amy", "ThaPro", "Put", "Cau", "Pal", "LatVen")
    assert torch.allclose(deep_volumes(scale.flip(0)).flip(1)[main], volumes[main], rtol=0.005)


@pytest.mark.usefixtures("templates")
def test_the_label_lies_on_the_hippocampus_of_the_image_that_is_registered():
    """The control is the template's T1 as it comes, which is a millimetre off."""
    atlas = deep_atlas()
    raw = symmetric(relabel_aligned(template("t1"), GRID).data)
    grey, white = atlas.priors.data[rows("Hip", "wm")]
    border = (grey > 0.02) & (grey + white > 0.98)
    fitted, as_it_comes = np.corrcoef([white[border], atlas.scale.data[border], raw[border]])[0, 1:]
    assert fitted > as_it_comes + 0.1


@pytest.mark.usefixtures("templates")
def test_an_occipital_horn_is_ventricle_and_a_sulcus_beside_it_is_not():
    points = grid_points(box_grid([[-40, -90, -15], [0, -45, 15]], (40, 45, 30)))
    x, y, z = points.unbind(-1)
    tube = ((x + 27) ** 2 + z**2 < 16) & (y > -80)
    sulcus = ((x + 19).abs() < 1) & (y < -60)
    atrium = ((x + 27) ** 2 + z**2 < 36) & (y > -62)
    priors = torch.zeros(len(CLASSES), int(atrium.sum()))
    priors[rows("LatVen", "wm")] = torch.tensor([[0.6], [0.4]])
    deep = DeepPriors(atrium, x[atrium] < 0, priors, points[atrium])
    scale = gaussian(torch.where(tube | sulcus, 1.0, 3.0), 0.5)
    deep = with_occipital_horns(deep, scale, torch.ones_like(tube), points.view(-1, 3))
    assert classify(scale, deep)[rows("LatVen")].sum() == pytest.approx(int(tube.sum()), rel=0.12)
    assert not deep.where[sulcus].any()


def slab(profile, priors):
    """Shares along a profile across the first axis, given each class's prior along it."""
    scale = gaussian(profile[:, None, None].expand(-1, 3, 3), 0.5)
    table = torch.zeros(len(CLASSES), len(profile))
    for name, prior in priors.items():
        table[rows(name)] = prior
    table = (table / table.sum(0)).repeat_interleave(9, 1)
    outside = torch.full((scale.numel(), 3), 500.0)  # where the template gives no class a pattern
    deep = DeepPriors(scale > 0, torch.ones(scale.numel(), dtype=torch.bool), table, outside)
    return classify(scale, deep)[:, 4::9]


@pytest.mark.usefixtures("templates")
@settings(max_examples=15, derandomize=True, deadline=None)
@given(edge=st.floats(19, 21), level=st.floats(1.9, 2.3))
def test_the_image_draws_a_visible_border_finer_than_a_voxel(edge, level):
    x = torch.arange(40.0)
    inside, prior = (edge - x).clamp(0, 1), torch.sigmoid((19.5 - x) / 1.5)
    shares = slab(3 + (level - 3) * inside, {"Cau": prior, "wm": 1 - prior})
    assert float(shares[rows("Cau")].sum()) == pytest.approx(edge, abs=0.5)
    assert torch.allclose(shares.sum(0), torch.ones(()))


@pytest.mark.usefixtures("templates")
def test_an_edge_of_white_matter_and_fluid_is_not_grey():
    x = torch.arange(40.0)
    wall = (x - 20).abs() < 2
    shares = slab(
        torch.where(x > 32, 2, 1 + 2 * (x - 19.5).clamp(0, 1)),
        {"LatVen": (x < 22).float(), "wm": ((x > 18) & (x <= 32)).float(), "Cau": (x > 32) + 0.3 * wall},
    )
    assert shares[rows("Cau")[0], wall].sum() < 0.35


def test_a_lesion_is_found_and_a_deep_sulcus_is_not():
    points = grid_points(box_grid([[-40] * 3, [40] * 3], (80,) * 3))
    radius = points.norm(dim=-1)
    lesion = (points - torch.tensor([-18.0, 0, 0])).norm(dim=-1) < 4
    sulcus = (points[..., 1].abs() < 3) & (points[..., 0] > 16)
    scale = torch.where(radius > 34, 1, torch.where((radius > 30) | sulcus | lesion, 2, 3.0))
    gm, wm, none = ((radius > 30) & (radius < 34)).float(), (radius <= 30).float(), 0 * radius
    priors = Priors(gm, wm, none, none, none, deep_wm=(radius < 12).float(), lesion_zone=wm)
    nowhere = DeepPriors(none > 0, torch.zeros(0, dtype=torch.bool), torch.zeros(len(CLASSES), 0), None)
    found = find_lesions(gaussian(scale, 0.5), priors, nowhere)
    assert found[lesion].all() and not found[points[..., 0] > -10].any()


@pytest.mark.parametrize(
    ("changed", "hidden"),
    [
        ({}, set()),
        ({"left_putamen": 2.95}, {"left_putamen", "left_pallidum"}),  # as bright as white matter
        ({"right_hippocampus": 1.2}, {"right_hippocampus"}),  # resected
        ({"left_lateral_ventricle": 2.6}, {"left_lateral_ventricle"}),
    ],
)
def test_a_structure_that_the_image_does_not_show_is_missing(changed, hidden):
    usual = {s.name: LEVELS.get(s.kind, 1.2 if "ventricle" in s.kind else 2.3) for s in STRUCTURES}
    labels = torch.tensor([structure.label for structure in STRUCTURES], dtype=torch.uint8)
    visibility = judge_structures(torch.tensor(list((usual | changed).values())), labels)
    assert {structure.name for structure in visibility.hidden} == hidden
    assert all("contrast" in reason for reason in visibility.hidden.values())
    anatomy = Anatomy(None, None, labels, np.ones(284), np.ones(len(STRUCTURES))).without(visibility.hidden)
    assert set(np.array(FEATURES["structures"].columns)[np.isnan(anatomy.structures)]) == hidden
    assert np.isnan(anatomy.regions).sum() == 2 * len(hidden) == 2 * (anatomy.labels == 0).sum()


@pytest.mark.full
def test_real_lesions_do_not_count_as_grey_matter(real_data, tmp_path, monkeypatch):
    from benchmarks import structures_robustness, structures_runs

    monkeypatch.setattr(structures_runs, "WORK", tmp_path)
    structures_robustness.lesions(card := Scorecard(), "ms26")
    assert not card.missed
