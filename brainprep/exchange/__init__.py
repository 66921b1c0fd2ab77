"""To and from other tools: imports, exports, and resampling images between a scan and the template.

Names load on first use, since most of them need torch.
"""

from typing import TYPE_CHECKING

from featurestore.lazy import lazy_names

if TYPE_CHECKING:
    from brainprep.exchange.adding_atlases import add_atlas
    from brainprep.exchange.carrying import to_scan, to_template
    from brainprep.exchange.exports.run import export
    from brainprep.exchange.surfaces import load_surface_image

__all__ = ["add_atlas", "export", "load_surface_image", "to_scan", "to_template"]
_MODULES = {
    "add_atlas": "adding_atlases",
    "export": "exports.run",
    "load_surface_image": "surfaces",
    "to_scan": "carrying",
    "to_template": "carrying",
}
__getattr__ = lazy_names(__name__, _MODULES)
