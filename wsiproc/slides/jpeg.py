"""JPEG tiles of a TIFF, decoded as strictly and as exactly as OpenSlide does."""

import imagecodecs
import simplejpeg

from wsiproc.core.arrays import Pixels

_START, _END = b"\xff\xd8", b"\xff\xd9"
#: Adobe's marker names the colour space, which Aperio's RGB tiles leave unsaid.
_ADOBE = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"
_TRANSFORMS = {"RGB": b"\x00", "YCbCr": b"\x01"}


class JpegDecoder:
    """Decodes tiles of at most `shape` pixels in the TIFF's `colorspace`, RGB or YCbCr.

    A tile's own markers may name the other colour space. OpenSlide believes the TIFF; with
    `trust_markers` the tile wins, which files written by Bio-Formats need.
    """

    def __init__(
        self, tables: bytes | None, colorspace: str, shape: tuple[int, int], trust_markers: bool
    ) -> None:
        shared = (tables or b"").removeprefix(_START).removesuffix(_END)
        self._head = _START + _ADOBE + _TRANSFORMS[colorspace] + shared
        self._colorspace = colorspace
        self._shape = shape
        self._trust_markers = trust_markers

    def __call__(self, data: bytes, index: int) -> Pixels:
        if not data.startswith(_START):
            raise ValueError("it is not a JPEG stream")
        stream = self._head + data[len(_START) :]
        height, width, colorspace, _ = simplejpeg.decode_jpeg_header(stream)
        if height > self._shape[0] or width != self._shape[1] or colorspace not in _TRANSFORMS:
            raise ValueError(f"it holds {width} x {height} {colorspace} pixels")
        # Unlike imagecodecs, simplejpeg fails on libjpeg's warnings, such as for a cut stream.
        pixels = simplejpeg.decode_jpeg(stream)
        if colorspace == self._colorspace or self._trust_markers:
            return pixels
        return imagecodecs.jpeg8_decode(stream, colorspace=self._colorspace, outcolorspace="RGB")
