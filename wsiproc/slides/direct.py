"""Reading a TIFF directly, which is faster than OpenSlide, where both give the same pixels."""

from dataclasses import replace

import numpy as np
from openslide import OpenSlideError
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from wsiproc.core.geometry import Box
from wsiproc.slides.openslide_reader import OpenSlideReader
from wsiproc.slides.reader import Reader
from wsiproc.slides.tiff_reader import TiffReader

#: Codecs whose tiles decode to the same bytes here as in OpenSlide.
_SAME_AS_OPENSLIDE = {
    COMPRESSION.NONE,
    COMPRESSION.LZW,
    COMPRESSION.JPEG,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
    COMPRESSION.ZSTD,
    COMPRESSION.APERIO_JP2000_RGB,
}


def direct_if_same(path: str, tiff: TiffFile) -> Reader:
    """The direct reader with OpenSlide's geometry, where it gives OpenSlide's pixels."""
    reference = OpenSlideReader(path)
    tiled = [page for page in tiff.pages if isinstance(page, TiffPage) and page.is_tiled]
    by_size = {(page.imagewidth, page.imagelength): page for page in reversed(tiled)}
    found = (by_size.get((level.width, level.height)) for level in reference.levels)
    pages = [page for page in found if page is not None and _decodes_alike(page)]
    if len(pages) < len(reference.levels):
        return reference
    direct = TiffReader(path, [[page] for page in pages], trust_markers=False)
    if reference.vendor == "aperio" and direct.has_missing_tiles:
        return reference  # OpenSlide rebuilds them from the finer levels.
    if not _same_pixels(direct, reference):
        return reference
    direct.name = f"direct TIFF ({reference.vendor})"
    direct.levels = tuple(
        replace(ours, downsample=theirs.downsample)
        for ours, theirs in zip(direct.levels, reference.levels, strict=True)
    )
    direct.mpp, direct.bounds = reference.mpp, reference.bounds
    direct.icc_profile = reference.icc_profile
    return direct


def _decodes_alike(page: TiffPage) -> bool:
    colours = [PHOTOMETRIC.RGB] + [PHOTOMETRIC.YCBCR] * (page.compression == COMPRESSION.JPEG)
    return (
        page.compression in _SAME_AS_OPENSLIDE
        and page.photometric in colours
        and (page.axes, page.samplesperpixel, page.dtype) == ("YXS", 3, np.dtype(np.uint8))
        and page.tags.valueof("Orientation", 1) == 1
    )


def _same_pixels(direct: TiffReader, reference: OpenSlideReader) -> bool:
    """Compare two tiles of level 0. One that OpenSlide cannot read says nothing either way."""
    level, read = direct.levels[0], direct.read_stored()
    width, height = level.tile
    for part in (2, 3):
        x, y = level.width // part // width * width, level.height // part // height * height
        box = Box(x, y, width, height) & level.box
        try:
            rgba = reference.rgba(0, box)
        except OpenSlideError:
            continue
        # Without a kernel, so that opening a slide need not start numba.
        expected = np.where(rgba[..., 3:], rgba[..., :3], 255)
        if not np.array_equal(read(0, box), expected):
            return False
    return True
