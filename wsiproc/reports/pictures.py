"""Pictures for the pages, taken from the slide where it is given."""

from PIL import Image

from wsiproc.outputs.scene import Scene, Size
from wsiproc.slides.slide import Slide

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
