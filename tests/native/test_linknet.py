import pytest
import torch

from brainprep.engines.native.linknet import LinkNet
from brainprep.engines.native.template import template
from brainprep.engines.native.volume import box_grid, resample
from brainprep.templates.cache import template_path


@pytest.mark.usefixtures("templates")
@pytest.mark.filterwarnings("ignore:.*torch.jit.load")
@pytest.mark.parametrize("name", ["coarse", "fine"])
def test_the_network_gives_what_the_published_one_does(name):
    image = resample(template("t1"), box_grid([[-90, -125, -90], [90, 90, 100]], (64, 96, 64))).data
    path = template_path(f"deepbet-{name}.pt")
    with torch.no_grad():
        published = torch.jit.load(path).eval()(image[None, None])[0, 1]
    assert 0.1 < published.mean() < 0.9
    assert torch.allclose(LinkNet(path, image.device).brain_probability(image), published, atol=1e-3)
