"""Opening a TIFF of no known vendor: choosing its main image and interpreting its pixels."""

from contextlib import suppress
from itertools import takewhile
from typing import Any
from xml.etree import ElementTree

import numpy as np
import openslide
from tifffile import COMPRESSION, PHOTOMETRIC, RESUNIT, TiffFile, TiffPage, TiffPageSeries

from wsiproc.core.errors import SlideError
from wsiproc.slides.direct import direct_if_same
from wsiproc.slides.image_reader import GREYSCALE, ImageReader
from wsiproc.slides.levels import Level
from wsiproc.slides.padding import may_be_padded, without_padding
from wsiproc.slides.reader import MAX_TAG_MPP, Reader, plausible_mpp, rgb_order
from wsiproc.slides.series import Series, choose_series
from wsiproc.slides.tiff_reader import TiffReader

_OME_MICRONS = {"nm": 1e-3, "µm": 1.0, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_TAG_MICRONS: dict[int, float]
_TAG_MICRONS = {RESUNIT.INCH: 25400.0, RESUNIT.CENTIMETER: 1e4, RESUNIT.MILLIMETER: 1e3}
_YCBCR_JPEG = (PHOTOMETRIC.YCBCR, COMPRESSION.JPEG, "YXS")


def open_plain_tiff(path: str, tiff: TiffFile, wanted: int | None) -> Reader:
    """Read the file as OpenSlide does, unless OpenSlide refuses, flattens or misreads it."""
    chain = _main_chain(tiff)
    if len(chain) > 1:  # libvips copies tifffile's note of the shape, which then is wrong.
        tiff.is_shaped = False  # type: ignore[attr-defined]
    copies = [page.offset for (page,) in chain[1:]]
    found = [_describe(series, copies) for series in tiff.series]
    series = tiff.series[choose_series(found, wanted)]
    page = series.keyframe
    _check_pixels(series)
    is_first, is_upright = page is tiff.pages.first, page.tags.valueof("Orientation", 1) == 1
    is_plain = is_first and is_upright and page.is_tiled and not (tiff.is_ome or page.subifds)
    # JPEG turns YCbCr into RGB, unless each plane is a stream of its own.
    is_ycbcr_jpeg = (page.photometric, page.compression, page.axes) == _YCBCR_JPEG
    is_rgb = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK) or is_ycbcr_jpeg
    levels: list[list[Any]] = [list(level.pages) for level in series.levels]
    if is_plain and page.samplesperpixel == 3 and page.photometric != PHOTOMETRIC.MINISBLACK:
        levels = chain if len(chain) > 1 else levels
        is_flagged = all(level.is_reduced for (level,) in chain[1:])  # OpenSlide takes no others.
        if not is_rgb or (page.bitspersample == 8 and is_flagged and not _is_padded(path, levels)):
            with suppress(openslide.OpenSlideError):  # As for JPEG 2000 that is not Aperio's.
                return direct_if_same(path, tiff)
    if not (is_rgb and is_upright):
        if not is_first:
            raise SlideError("its largest image is not upright RGB; save that image alone")
        return ImageReader(path)
    if not all(part is not None and part.parent is tiff for parts in levels for part in parts):
        raise SlideError("the image is spread over several files; save it as one")
    pixels = _ome_pixels(tiff, series)
    bits = max(np.atleast_1d(page.tags.valueof("MaxSampleValue", 0)).tolist()).bit_length()
    if pixels is not None:
        bits = int(pixels.get("SignificantBits", bits))
    if pixels is not None and len(levels[0]) == 3:
        order = rgb_order([_channel_colour(channel) for channel in pixels.iterfind("{*}Channel")])
        levels = [[parts[channel] for channel in order] for parts in levels]
    reader = TiffReader(path, levels, trust_markers=True, stated_bits=bits)
    reader.name, reader.levels = "tifffile", _placed(reader, levels)
    reader.mpp = (None if pixels is None else _ome_mpp(pixels)) or _tag_mpp(page)
    return reader


def _describe(series: TiffPageSeries, copies: list[int]) -> Series:
    page = series.keyframe
    size = page.imagewidth, page.imagelength
    is_copy = page.offset in copies or (page.is_reduced and page.index != 0)
    return Series(series.name, *size, series.is_pyramidal, is_copy)


def _main_chain(tiff: TiffFile) -> list[list[TiffPage]]:
    """The first image and its levels. tifffile finds those by their sizes, which padding upsets."""
    first = tiff.pages.first
    if tiff.is_ome or not first.is_tiled or first.subifds:
        return [[first]]

    def shape(page: TiffPage) -> Level:
        return Level(page.imagewidth, page.imagelength, 1, (page.tilewidth, page.tilelength))

    def is_level(page: TiffPage) -> bool:
        if not page.is_tiled or page.axes != first.axes:
            return False
        is_smaller = page.size < first.size
        return page.is_reduced or (is_smaller and may_be_padded(shape(page), shape(first)))

    reduced = filter(is_level, (page.aspage() for page in tiff.pages[1:]))
    return [[page] for page in (first, *sorted(reduced, key=lambda page: -page.size))]


def _is_padded(path: str, levels: list[list[TiffPage]]) -> bool:
    if all(page.imagewidth % (page.tilewidth or 1) for page, *_ in levels[1:]):
        return False
    reader = TiffReader(path, levels, trust_markers=False)
    return _placed(reader, levels) != reader.levels


def _placed(reader: TiffReader, levels: list[list[TiffPage]]) -> tuple[Level, ...]:
    pages = [parts[0].keyframe for parts in levels]
    if not all(page.is_tiled for page in pages):
        return reader.levels
    stated = [pages[0].resolution[0] / (page.resolution[0] or 1) for page in pages]
    return without_padding(reader.levels, stated, reader.read_stored())


def _check_pixels(series: TiffPageSeries) -> None:
    page = series.keyframe
    if page.photometric == PHOTOMETRIC.PALETTE and series.ndim == 2:
        return
    sizes = {axis: size for axis, size in zip(series.axes, series.shape, strict=True) if size > 1}
    channels = sizes.pop("C", 1) * sizes.pop("S", 1)
    if channels < 3 and "C" not in series.axes:
        raise SlideError(GREYSCALE)
    if channels != 3 and (channels, page.samplesperpixel) != (4, 4):
        raise SlideError(f"it has {channels} channels; only brightfield RGB can be read")
    is_whole_bytes = series.dtype in (np.uint8, np.uint16) and page.bitspersample >= 8
    if sizes.keys() - {"Y", "X"} or not is_whole_bytes:
        raise SlideError(
            f"it holds {series.dtype} of shape {series.shape} ({series.axes}), "
            "not one 8- or 16-bit RGB image"
        )


def _ome_pixels(tiff: TiffFile, series: TiffPageSeries) -> ElementTree.Element | None:
    if not tiff.ome_metadata:
        return None
    size = str(series.keyframe.imagewidth), str(series.keyframe.imagelength)
    images = ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels")
    alike = [image for image in images if (image.get("SizeX"), image.get("SizeY")) == size]
    earlier = takewhile(lambda other: other is not series, tiff.series)
    place = sum((str(s.keyframe.imagewidth), str(s.keyframe.imagelength)) == size for s in earlier)
    return alike[place] if place < len(alike) else None


def _channel_colour(channel: ElementTree.Element) -> tuple[str, str]:
    """A channel's name and its hex colour, which OME packs with alpha into a signed integer."""
    return channel.get("Name", ""), f"{int(channel.get('Color', -1)) % 2**32 >> 8:06X}"


def _ome_mpp(pixels: ElementTree.Element) -> float | None:
    x, y = (
        float(pixels.get(size, 0)) * _OME_MICRONS.get(pixels.get(f"{size}Unit", "µm"), 0)
        for size in ("PhysicalSizeX", "PhysicalSizeY")
    )
    return plausible_mpp(x, y)


def _tag_mpp(page: TiffPage) -> float | None:
    microns = _TAG_MICRONS.get(page.resolutionunit, 0)
    x, y = (pixels and microns / pixels for pixels in page.resolution)
    return plausible_mpp(x, y, MAX_TAG_MPP)
