"""A TIFF without a vendor: which of its images is the slide, and what its pixels mean."""

import re
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import numpy as np
import openslide
from tifffile import COMPRESSION, PHOTOMETRIC, RESUNIT, TiffFile

from wsiproc.errors import SlideError
from wsiproc.slides.direct import direct_if_same
from wsiproc.slides.image_reader import GREYSCALE, ImageReader
from wsiproc.slides.reader import MAX_TAG_MPP, Reader, plausible_mpp, rgb_order
from wsiproc.slides.tiff_reader import TiffReader

_OME_MICRONS = {"nm": 1e-3, "µm": 1.0, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_TAG_MICRONS = {RESUNIT.INCH: 25400.0, RESUNIT.CENTIMETER: 1e4, RESUNIT.MILLIMETER: 1e3}
_YCBCR_JPEG = (PHOTOMETRIC.YCBCR, COMPRESSION.JPEG, "YXS")
_NOT_THE_SCAN = re.compile(r"label|macro|overview|thumbnail", re.IGNORECASE)


def open_plain_tiff(path: str, tiff: TiffFile) -> Reader:
    """OpenSlide's view of the file, unless OpenSlide refuses, flattens or misreads it."""
    series = _scan(tiff)
    page = series.keyframe
    _check_pixels(series)
    is_first, is_upright = page is tiff.pages.first, page.tags.valueof("Orientation", 1) == 1
    is_plain = is_first and is_upright and page.is_tiled and not (tiff.is_ome or page.subifds)
    if is_plain and page.samplesperpixel == 3 and page.photometric != PHOTOMETRIC.MINISBLACK:
        with suppress(openslide.OpenSlideError):  # It reads JPEG 2000 only in Aperio's files.
            return direct_if_same(path, tiff)
    # JPEG turns YCbCr into RGB, unless each plane is a stream of its own.
    is_ycbcr_jpeg = (page.photometric, page.compression, page.axes) == _YCBCR_JPEG
    is_rgb = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK) or is_ycbcr_jpeg
    if not (is_rgb and is_upright):
        if not is_first:
            raise SlideError("its largest image is not upright RGB; save that image alone")
        return ImageReader(path)
    levels = [list(level.pages) for level in series.levels]
    if not all(part is not None and part.parent is tiff for parts in levels for part in parts):
        raise SlideError("the image is spread over several files; save it as one")
    pixels = _ome_pixels(tiff, series)
    if pixels is not None and len(levels[0]) == 3:
        order = rgb_order([_channel_colour(channel) for channel in pixels.iterfind("{*}Channel")])
        levels = [[parts[channel] for channel in order] for parts in levels]
    reader = TiffReader(path, levels, trust_markers=True)
    reader.name = "tifffile"
    reader.mpp = (None if pixels is None else _ome_mpp(pixels)) or _tag_mpp(page)
    return reader


def _scan(tiff: TiffFile) -> Any:
    """The largest image. Labels and thumbnails may lie beside it, but not another scan."""

    def area(series: Any) -> int:
        return series.keyframe.imagewidth * series.keyframe.imagelength

    named = [series for series in tiff.series if not _NOT_THE_SCAN.search(series.name)]
    largest, *others = sorted(named or tiff.series, key=area, reverse=True)
    others = [other for other in others if not other.keyframe.is_reduced]
    if any(other.is_pyramidal or 2 * area(other) > area(largest) for other in others):
        raise SlideError("it holds several scans; save each as a file of its own")
    return largest


def _check_pixels(series: Any) -> None:
    page = series.keyframe
    if page.photometric == PHOTOMETRIC.PALETTE and series.ndim == 2:
        return
    sizes = {axis: size for axis, size in zip(series.axes, series.shape, strict=True) if size > 1}
    channels = sizes.pop("C", 1) * sizes.pop("S", 1)
    if channels < 3 and "C" not in series.axes:
        raise SlideError(GREYSCALE)
    if channels != 3 and (channels, page.samplesperpixel) != (4, 4):
        raise SlideError(f"it has {channels} channels; only brightfield RGB can be read")
    if (
        sizes.keys() - {"Y", "X"}
        or series.dtype not in (np.uint8, np.uint16)
        or page.bitspersample % 8
    ):
        raise SlideError(
            f"it holds {series.dtype} of shape {series.shape} ({series.axes}), "
            "not one 8- or 16-bit RGB image"
        )


def _ome_pixels(tiff: TiffFile, series: Any) -> ElementTree.Element | None:
    if not tiff.ome_metadata:
        return None
    size = str(series.keyframe.imagewidth), str(series.keyframe.imagelength)
    images = ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels")
    return next((i for i in images if (i.get("SizeX"), i.get("SizeY")) == size), None)


def _channel_colour(channel: ElementTree.Element) -> tuple[str, str]:
    """A channel's name and its hex colour, which OME packs with alpha into a signed integer."""
    return channel.get("Name", ""), f"{int(channel.get('Color', -1)) % 2**32 >> 8:06X}"


def _ome_mpp(pixels: ElementTree.Element) -> float | None:
    x, y = (
        float(pixels.get(size, 0)) * _OME_MICRONS.get(pixels.get(f"{size}Unit", "µm"), 0)
        for size in ("PhysicalSizeX", "PhysicalSizeY")
    )
    return plausible_mpp(x, y)


def _tag_mpp(page: Any) -> float | None:
    microns = _TAG_MICRONS.get(page.resolutionunit, 0)
    x, y = (pixels and microns / pixels for pixels in page.resolution)
    return plausible_mpp(x, y, MAX_TAG_MPP)
