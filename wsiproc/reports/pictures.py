"""Pictures and colours for the pages."""

import io

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from wsiproc.outputs.scene import Scene, Size
from wsiproc.slides.slide import Slide
from wsiproc.stains.density import WHITE, to_rgb

#: An overview is taken from the slide only if that decodes no more pixels than this.
MAX_SOURCE_PIXELS = 2**26
#: Threads for many small reads, which mostly wait if the store is remote.
READERS = 4


def overview(scene: Scene, size: Size, slide: Slide | None) -> tuple[Image.Image, bool]:
    """A picture of a whole result, and whether it has the slide's true colours."""
    if slide is not None:
        scale = max(scene.result.shapes[0]) / max(size)
        view = slide.reduced(scene.result.downsample * scale).scanned()
        if slide.bounds.area / slide.levels[view.level].downsample ** 2 <= MAX_SOURCE_PIXELS:
            return Image.fromarray(view.read(view.box)).resize(size), True
    return scene.picture(size), False


def crop(scene: Scene, slide: Slide | None) -> Image.Image:
    """A picture of a scene of level 0, pixel for pixel."""
    if slide is None:
        return scene.picture(scene.box[2:])
    return Image.fromarray(slide.reduced(scene.result.downsample).scanned().read(scene.box))


def stain_colour(vector: ArrayLike, amount: float = 1.5) -> str:
    """The CSS colour of an amount of a stain on white."""
    return css_colour(to_rgb(amount * np.asarray(vector), WHITE))


def css_colour(rgb: ArrayLike) -> str:
    return "#" + bytes(np.rint(rgb).astype(np.uint8)).hex()


def encode(image: Image.Image, format: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, **({"quality": 82, "optimize": True} if format == "jpeg" else {}))
    return buffer.getvalue()
