"""Which reader a file takes."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import openslide
from PIL import Image, UnidentifiedImageError
from tifffile import COMPRESSION, PHOTOMETRIC, RESUNIT, TiffFile, TiffPage

from wsiproc.errors import SlideError, TileError
from wsiproc.files import is_url
from wsiproc.slides.image_reader import GREYSCALE, ImageReader
from wsiproc.slides.openslide_reader import OpenSlideReader
from wsiproc.slides.reader import MAX_TAG_MPP, Box, Reader, plausible_mpp
from wsiproc.slides.strips import NARROW, SpooledStrips
from wsiproc.slides.tiff_reader import TiffReader

# Without a handler, tifffile's remarks on a damaged file would be printed before our one line.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ZARR_MARKERS = (".zgroup", "zarr.json")
_OME_MICRONS = {"nm": 1e-3, "µm": 1.0, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_TAG_MICRONS = {RESUNIT.INCH: 25400.0, RESUNIT.CENTIMETER: 1e4, RESUNIT.MILLIMETER: 1e3}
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


def is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in _ZARR_MARKERS)


def open_reader(path: str, allow_cut_short: bool) -> Reader:
    """Open a file by its content, whatever its name. Any failure is a `SlideError`."""
    try:
        reader = _choose(path)
    except SlideError:
        raise
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0) // 10**6
        raise SlideError(
            f"an ordinary image may have up to {limit} megapixels; save it as a tiled TIFF"
        ) from error
    except UnidentifiedImageError as error:
        raise SlideError("not a slide or an image in a known format") from error
    except Exception as error:  # Parsers meet a damaged header with errors of every type.
        if isinstance(error, OSError) and error.strerror:
            raise SlideError(f"cannot be opened: {error.strerror}") from error
        raise SlideError(f"damaged, or in an unsupported format ({error})") from error
    if isinstance(reader, TiffReader):
        if reader.is_cut_short and not allow_cut_short:
            raise SlideError(
                "the file is truncated; copy it again, or pass --skip-bad-tiles to use the rest"
            )
        if reader.levels[0].tile[0] == reader.levels[0].width > NARROW:
            return SpooledStrips(reader)
    return reader


def _choose(path: str) -> Reader:
    if is_url(path) or is_zarr(Path(path)):
        from wsiproc.slides.zarr_reader import ZarrReader  # zarr is slow to import.

        if is_url(path) and not path.lower().endswith(".zarr"):
            raise SlideError("only OME-Zarr is read from a URL; copy the slide to a disk")
        return ZarrReader(path)
    with Path(path).open("rb") as file:
        magic = file.read(4)
    if not magic:
        raise SlideError("the file is empty; copy it again")
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor not in (None, "aperio", "generic-tiff"):
        return OpenSlideReader(path)
    if magic not in _TIFF_MAGIC:
        return ImageReader(path)
    with TiffFile(path) as tiff:
        if vendor == "aperio":
            return _direct_if_same(path, tiff, OpenSlideReader(path))
        return _plain_tiff(path, tiff)


def _plain_tiff(path: str, tiff: TiffFile) -> Reader:
    """A TIFF without a vendor: OpenSlide's view of it, unless OpenSlide refuses or flattens it."""
    if not tiff.pages:
        raise SlideError("the file is truncated before its first image; copy it again")
    page = tiff.pages.first
    _refuse_grey(tiff)
    if page.is_tiled and not (tiff.is_ome or page.subifds) and page.samplesperpixel == 3:
        try:
            return _direct_if_same(path, tiff, OpenSlideReader(path))
        except openslide.OpenSlideError:
            pass  # Such as JPEG 2000, which only the Aperio driver decodes.
    is_ycbcr_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    is_rgb = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK) or is_ycbcr_jpeg
    if not is_rgb or page.tags.valueof("Orientation", 1) != 1:
        return ImageReader(path)
    series = tiff.series[0]
    others = [n for axis, n in zip(series.axes, series.shape, strict=True) if axis not in "YX"]
    if (
        series.dtype.kind != "u"
        or page.bitspersample not in (8, 16)
        or np.prod(others) not in (3, 4)
    ):
        raise SlideError(
            f"it holds {series.dtype} of shape {series.shape} ({series.axes}), "
            "not one 8- or 16-bit RGB image"
        )
    reader = TiffReader(path, [list(level.pages) for level in series.levels], trust_markers=True)
    reader.name = "tifffile"
    reader.mpp = _ome_mpp(tiff) or _tag_mpp(page)
    return reader


def _refuse_grey(tiff: TiffFile) -> None:
    """Refuse one-channel pages, except the three channels of an RGB image stored apart."""
    page = tiff.pages.first
    if page.samplesperpixel >= 3 or page.photometric == PHOTOMETRIC.PALETTE:
        return
    series = tiff.series[0]
    channels = series.shape[series.axes.index("C")] if "C" in series.axes else 1
    if channels == 1:
        raise SlideError(GREYSCALE)
    if channels != 3:
        raise SlideError(f"it has {channels} channels; only brightfield RGB can be read")


def _direct_if_same(path: str, tiff: TiffFile, reference: OpenSlideReader) -> Reader:
    """The direct reader with OpenSlide's geometry, where it gives OpenSlide's pixels."""
    tiled = [page for page in tiff.pages if isinstance(page, TiffPage) and page.is_tiled]
    by_size = {(page.imagewidth, page.imagelength): page for page in reversed(tiled)}
    pages: list[Any] = [by_size.get((level.width, level.height)) for level in reference.levels]
    if not all(page is not None and _decodes_alike(page) for page in pages):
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


def _same_pixels(direct: Reader, reference: Reader) -> bool:
    """Compare two tiles of level 0. One that OpenSlide cannot read says nothing either way."""
    level = direct.levels[0]
    width, height = level.tile
    for part in (2, 3):
        x, y = level.width // part // width * width, level.height // part // height * height
        box = Box(x, y, width, height) & level.box
        try:
            expected = reference.read(0, box)
        except TileError:
            continue
        if not np.array_equal(direct.read(0, box, []), expected):
            return False
    return True


def _ome_mpp(tiff: TiffFile) -> float | None:
    if not tiff.ome_metadata:
        return None
    pixels = next(ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels"))
    x, y = (
        float(pixels.get(size, 0)) * _OME_MICRONS.get(pixels.get(f"{size}Unit", "µm"), 0)
        for size in ("PhysicalSizeX", "PhysicalSizeY")
    )
    return plausible_mpp(x, y)


def _tag_mpp(page: TiffPage) -> float | None:
    microns = _TAG_MICRONS.get(page.resolutionunit, 0)  # type: ignore[call-overload]
    x, y = (pixels and microns / pixels for pixels in page.resolution)
    return plausible_mpp(x, y, MAX_TAG_MPP)
