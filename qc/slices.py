"""The rows of slices on a scan's page, and the outlines over them."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from qc import faces, outlines, pictures
from qc.alignment import GREY_PRIOR
from qc.images import ArrayImage, ScanImages, ScanVolumes, transform
from qc.structures import VIEWS, close_planes, structure_outlines

CLOSE_GAMMA = 1.6  # It spreads the narrow range between the nuclei and white matter.
_CLOSE_FRAME = np.s_[:, 20:, 2:-2]  # of a tile: room for its title, and a gap to the next


@dataclass
class Drawing:
    """Both are by the name of a picture. Outlines with no row of their name lie over that of "scan"."""

    rows: dict[str, Image.Image] = field(default_factory=dict)
    outlines: dict[str, str] = field(default_factory=dict)

    def add_row(self, name: str, tiles: np.ndarray, shown: np.ndarray) -> None:
        self.rows[name] = pictures.slice_row(tiles * shown[..., None])


def draw_slices(
    scan: ScanVolumes, images: ScanImages, metrics: Mapping[str, float], pool: Executor, *, show_faces: bool
) -> Drawing:
    """Unless `show_faces`, each is black beyond the brain or, with no mask to trust, beyond a ball."""
    head, brain = scan.raw or scan.corrected, scan.mask or scan.tissues
    parts, ball = [], None
    if head:
        if brain and faces.is_brain(brain, metrics):
            planes = pictures.planes_through(_centre(brain))
            shown = _near_brain(brain, scan.quasiraw_template, images.to_template, planes)
        else:
            ball = faces.inner_ball(head)
            planes = pictures.planes_through(ball.centre)
            shown = ball.holds(pictures.pixels_of(planes))
        parts.append(pool.submit(_draw_in_scanner, head, scan, images, planes, shown | show_faces))
    if head and brain and not ball:
        close = scan.corrected or head
        parts.append(pool.submit(_draw_close, close, brain, scan, images.to_template, show_faces=show_faces))
    parts.append(pool.submit(_draw_in_template, scan, images.to_template, ball, show_faces=show_faces))
    drawing = Drawing()
    for part in parts:
        drawing.rows |= part.result().rows
        drawing.outlines |= part.result().outlines
    return drawing


def _centre(brain: ArrayImage) -> np.ndarray:
    coarse = brain.lattice(4)
    return coarse.points(coarse.data > 0).mean(axis=0)


def _near_brain(
    brain: ArrayImage,
    template: ArrayImage | None,
    to_template: np.ndarray | None,
    planes: list[pictures.Plane],
) -> np.ndarray:
    pixels = pictures.pixels_of(planes)
    shown = faces.near(brain.at(pixels) > 0, faces.BRAIN_MARGIN_MM)
    if template and to_template is not None:
        shown &= faces.near(template.at(transform(to_template, pixels)) > 0, faces.TEMPLATE_MARGIN_MM)
    return shown


def _draw_in_scanner(
    head: ArrayImage,
    scan: ScanVolumes,
    images: ScanImages,
    planes: list[pictures.Plane],
    shown: np.ndarray,
) -> Drawing:
    """Pictures along the scanner's axes: the head as its header places it."""
    drawing = Drawing()
    plain = pictures.grey_tiles(head, planes, within=scan.mask or scan.tissues, order=1)
    drawing.add_row("scan", plain, shown)
    # Overlays are hidden too: the outline of a failed mask may be the head's profile.
    if scan.mask:
        masks = {outlines.YELLOW: scan.mask, outlines.RED: scan.lesion}
        drawing.outlines["mask"] = "".join(
            outlines.contours(pictures.sample(mask, planes), 0.5, colour, shown)
            for colour, mask in masks.items()
            if mask
        )
    if scan.tissues:
        drawing.add_row(
            "tissues", pictures.tinted(plain, scan.tissues, planes, pictures.TISSUE_COLOURS), shown
        )
    if scan.atlas:
        drawing.add_row("atlas", pictures.tinted(plain, scan.atlas, planes, pictures.ATLAS_COLOURS), shown)
    if images.surfaces:
        drawing.outlines["surfaces"] = "".join(
            outlines.sections(vertices, side.faces, planes, colour)
            for side in images.surfaces.values()
            for vertices, colour in ((side.white, outlines.YELLOW), (side.pial, outlines.CYAN))
        )
    return drawing


def _draw_close(
    head: ArrayImage,
    brain: ArrayImage,
    scan: ScanVolumes,
    to_template: np.ndarray | None,
    *,
    show_faces: bool,
) -> Drawing:
    drawing = Drawing()
    for name, planes in close_planes(scan.structures, to_template).items():
        pixels = pictures.pixels_of(planes)
        tiles = pictures.grey_tiles(head, planes, within=brain, order=1, gamma=CLOSE_GAMMA)
        shown = np.zeros(pixels.shape[:-1], bool)
        shown[_CLOSE_FRAME] = (faces.filled(brain.at(pixels) > 0) | show_faces)[_CLOSE_FRAME]
        marks = [pictures.marks_of(view.normal, view.title) for view in VIEWS[name]]
        drawing.rows[name] = pictures.marked_row(tiles * shown[..., None], marks)
        if scan.structures:
            drawing.outlines[name] = structure_outlines(scan.structures, planes, shown)
    return drawing


def _draw_in_template(
    scan: ScanVolumes,
    to_template: np.ndarray | None,
    ball: faces.Ball | None,
    *,
    show_faces: bool,
) -> Drawing:
    """Pictures in the template's space, under the template's outlines."""
    drawing = Drawing()
    planes = pictures.planes_through(pictures.TEMPLATE_CENTRE_MM)
    pixels = pictures.pixels_of(planes)
    if scan.quasiraw and (template := scan.quasiraw_template):
        sampled, values = template.lattice(4).data, template.at(pixels)
        white_matter = float(np.quantile(sampled[sampled > 0], 0.65))
        if ball and to_template is not None:
            shown = ball.holds(transform(np.linalg.inv(to_template), pixels))
        else:
            shown = faces.near(values > 0, faces.TEMPLATE_MARGIN_MM)
        drawing.add_row("registration", pictures.grey_tiles(scan.quasiraw, planes), shown | show_faces)
        levels = {0.1 * white_matter: outlines.CYAN, white_matter: outlines.ORANGE}
        drawing.outlines["registration"] = "".join(
            outlines.contours(values, *pair) for pair in levels.items()
        )
    if template := scan.vbm_template:
        values = template.at(pixels, order=1)
        shown = faces.near(values > GREY_PRIOR, faces.BRAIN_MARGIN_MM)
        for name, volume in (("warped", scan.warped), ("vbm", scan.vbm)):
            if volume:
                drawing.add_row(name, pictures.grey_tiles(volume, planes, order=1), shown | show_faces)
                drawing.outlines[name] = outlines.contours(values, 0.5, outlines.ORANGE)
    return drawing
