"""Apptainer images: where they are, how to build them, and how to run a command inside one."""

from brainprep.containers.image import Bind, Image
from brainprep.containers.tools import IMAGES, Tools

__all__ = ["IMAGES", "Bind", "Image", "Tools"]
