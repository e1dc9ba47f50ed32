"""Which reader a file takes."""

import logging
import os
from pathlib import Path

import openslide
from PIL import Image, UnidentifiedImageError
from tifffile import TiffFile

from wsiproc.errors import SlideError
from wsiproc.files import is_url
from wsiproc.slides.direct import direct_if_same
from wsiproc.slides.image_reader import ImageReader
from wsiproc.slides.openslide_reader import OpenSlideReader
from wsiproc.slides.plain_tiff import open_plain_tiff
from wsiproc.slides.reader import Reader
from wsiproc.slides.strips import NARROW, SpooledStrips
from wsiproc.slides.tiff_reader import TiffReader

# Without a handler, tifffile's remarks on a damaged file would be printed before our one line.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ZARR_MARKERS = (".zgroup", "zarr.json")
_TRUNCATED = "the file is truncated; copy it again, or pass --skip-bad-tiles to use the rest"


def is_zarr(path: Path) -> bool:
    return any(os.path.isfile(path / marker) for marker in _ZARR_MARKERS)


def open_reader(path: str, allow_cut_short: bool) -> Reader:
    """Open a file by its content, whatever its name. Any failure is a `SlideError`."""
    try:
        reader = _choose(path, allow_cut_short)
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
            raise SlideError(_TRUNCATED)
        if reader.levels[0].tile[0] == reader.levels[0].width > NARROW:
            return SpooledStrips(reader)
    return reader


def _choose(path: str, allow_cut_short: bool) -> Reader:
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
        if not tiff.pages:
            raise SlideError("the file is truncated before its first image; copy it again")
        if not allow_cut_short and _chain_is_broken(tiff):
            raise SlideError(_TRUNCATED)
        return direct_if_same(path, tiff) if vendor == "aperio" else open_plain_tiff(path, tiff)


def _chain_is_broken(tiff: TiffFile) -> bool:
    """Whether the last directory that can be read points on to another."""
    end = tiff.pages.next_page_offset
    tiff.filehandle.seek(end or 0)
    return end is None or any(tiff.filehandle.read(tiff.tiff.offsetsize))
