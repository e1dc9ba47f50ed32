"""Images that are held whole in memory: arrays, and whatever Pillow opens."""

import hashlib
import threading
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from wsiproc.core.arrays import AnyArray, Pixels
from wsiproc.core.errors import SlideError, UsageError
from wsiproc.core.geometry import Box
from wsiproc.core.pixels import check_pixels, opaque
from wsiproc.slides.black_fill import BlackFill, shows_black
from wsiproc.slides.levels import Level
from wsiproc.slides.reader import MAX_TAG_MPP, Reader, plausible_mpp
from wsiproc.slides.sample_values import as_rgb8, significant_bits

#: The tile size that an image in memory reports. Any size reads as fast; this suits the callers.
GRID = (256, 256)
#: The formats that Pillow may open. It knows many more, but runs other programs for some.
FORMATS = ("PNG", "JPEG", "TIFF", "JPEG2000", "WEBP", "BMP")
GREYSCALE = "it is greyscale; stains can be told apart only in a brightfield colour image"


class ArrayReader(Reader):
    name = "array"

    def __init__(self, pixels: AnyArray) -> None:
        self._pixels = check_pixels(pixels)
        if self._pixels.ndim != 3:
            raise UsageError(
                f"a slide is one (y, x, 3) image, not {self._pixels.shape}; pass a batch as a list"
            )
        height, width, _ = self._pixels.shape
        self.levels = (Level(width, height, 1.0, GRID),)

    def read(self, level: int, box: Box, unreadable: list[Box] | None = None) -> Pixels:
        return opaque(np.array(self._pixels[box.within(self.levels[0].box)], order="C"))

    def signature(self) -> bytes:
        digest, whole = hashlib.sha256(), self.levels[0].box
        for y in range(0, whole.height, GRID[1]):
            digest.update(self.read(0, Box(0, y, whole.width, GRID[1]) & whole).data)
        return digest.digest()


class ImageReader(Reader):
    """Decodes the file on the first read, upright as its EXIF says."""

    name = "Pillow"

    def __init__(self, path: str) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._decoded: ArrayReader | None = None
        with Image.open(path, formats=FORMATS) as image:
            if Image.getmodebase(image.mode) == "L":
                raise SlideError(GREYSCALE)
            turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            # Pillow has already turned the size of a TIFF.
            width, height = image.size[:: -1 if turned and image.format != "TIFF" else 1]
            x, y = (dpi and 25400 / dpi for dpi in image.info.get("dpi", (0, 0)))
            self.mpp = plausible_mpp(x, y, MAX_TAG_MPP)
            if image.mode != "CMYK":  # A CMYK profile describes inks, not the RGB that is read.
                self.icc_profile = image.info.get("icc_profile")
        self.levels = (Level(width, height, 1.0, GRID),)
        self.weight = 3 * width * height + 2**16

    def read(self, level: int, box: Box, unreadable: list[Box] | None = None) -> Pixels:
        with self._lock:
            if self._decoded is None:
                self._decoded = ArrayReader(_without_fill(self._decode()))
        return self._decoded.read(level, box)

    def _decode(self) -> Pixels:
        try:
            with Image.open(self._path, formats=FORMATS) as stored:
                image = _narrowed(stored, self._path)
                ImageOps.exif_transpose(image, in_place=True)
                mode = "RGBA" if image.has_transparency_data else "RGB"
                return opaque(np.asarray(image if image.mode == mode else image.convert(mode)))
        except (OSError, ValueError, SyntaxError, imagecodecs.PngError) as error:
            raise SlideError(f"the image is damaged ({error}); copy it again") from error


def _narrowed(image: ImageFile.ImageFile, path: str) -> Image.Image:
    """Reduce a 16-bit PNG to 8 bits. Pillow's high byte would be nearly black for 12-bit data."""
    if image.format != "PNG" or image.tile[0].args not in ("RGB;16B", "RGBA;16B"):
        return image
    samples = imagecodecs.png_decode(Path(path).read_bytes())
    bits = significant_bits([samples[::3, ::3, :3].reshape(-1, 3)])
    narrow = Image.fromarray(as_rgb8(samples, bits))
    narrow.info["exif"] = image.getexif().tobytes()
    return narrow


def _without_fill(decoded: Pixels) -> Pixels:
    pixels, stored = decoded, ArrayReader(decoded)
    level, fill = stored.levels[0], BlackFill(stored.levels, stored.read)
    for box in (level.tile_box(*at) for at in level.tiles_in(level.box)):
        if shows_black(tile := stored.read(0, box), 0, box):
            pixels = decoded.copy() if pixels is decoded else pixels
            pixels[box.within(level.box)] = fill.whitened(tile, 0, box)
    return pixels
