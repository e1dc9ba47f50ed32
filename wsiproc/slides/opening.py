"""Choosing the reader for a file."""

import os
from pathlib import Path

import openslide
from PIL import Image, UnidentifiedImageError
from tifffile import TiffFile

from wsiproc.core.errors import DamageError, SlideError
from wsiproc.core.files import is_url, reason
from wsiproc.core.folder import ZARR_MARKERS
from wsiproc.slides.direct import direct_if_same
from wsiproc.slides.image_reader import ImageReader
from wsiproc.slides.openslide_reader import OpenSlideReader
from wsiproc.slides.parts import dicom_series
from wsiproc.slides.plain_tiff import open_plain_tiff
from wsiproc.slides.reader import Reader
from wsiproc.slides.series import check_series
from wsiproc.slides.strips import NARROW, SpooledStrips
from wsiproc.slides.tiff_reader import TiffReader

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BIOFORMATS = "convert it to OME-Zarr with bioformats2raw"
#: Slides that are not read, by their ending, and what to do with them. A .vsi is a TIFF, but of
#: previews only.
CONVERTERS = {
    **dict.fromkeys((".vsi", ".nd2", ".lif", ".oir", ".zvi", ".ims", ".afi"), _BIOFORMATS),
    **dict.fromkeys((".isyntax", ".i2syntax"), "convert it with isyntax2raw, or to Philips TIFF"),
    ".kfb": "convert it to SVS or TIFF with KFBIO's KFbioConverter",
    **dict.fromkeys(
        (".sdpc", ".mds", ".mdsx", ".tmap", ".ibl", ".zyp", ".dzi"),
        "export it as SVS or tiled TIFF with the software that made it",
    ),
    ".ozx": "unzip it into a .zarr folder",
}
#: Endings of which only some files can be read. For the others, the error suggests converting.
_ELSE_CONVERTED = (".czi", ".qptiff", ".scn", ".bif", ".jxr")
_TRUNCATED = "the file is truncated; copy it again, or pass --skip-bad-tiles to use the rest"


def is_zarr(path: Path) -> bool:
    return any(os.path.isfile(path / marker) for marker in ZARR_MARKERS)


def open_reader(path: str, allow_cut_short: bool, series: int | None = None) -> Reader:
    """Open a file by its content, whatever its name. Any failure is a `SlideError`."""
    ending = Path(path).suffix.lower()
    if ending in CONVERTERS:
        raise SlideError(f"{ending} slides are not read; {CONVERTERS[ending]}")
    remedy = f"; {_BIOFORMATS}" if ending in _ELSE_CONVERTED else ""
    try:
        reader = _choose(path, allow_cut_short, series)
    except SlideError:
        raise
    except DamageError as error:
        raise SlideError(f"{error.args[1]}; write or copy it again") from error
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0) // 10**6
        raise SlideError(
            f"an ordinary image may have up to {limit} megapixels; save it as a tiled TIFF"
        ) from error
    except UnidentifiedImageError as error:
        raise SlideError(f"not a slide or an image in a known format{remedy}") from error
    except Exception as error:  # Parsers meet a damaged header with errors of every type.
        if isinstance(error, OSError) and (error.strerror or is_url(path)):
            raise SlideError(f"cannot be opened: {reason(error)}") from error
        raise SlideError(f"damaged, or in an unsupported format ({error}){remedy}") from error
    if isinstance(reader, TiffReader):
        if reader.is_cut_short and not allow_cut_short:
            raise SlideError(_TRUNCATED)
        if reader.levels[0].tile[0] == reader.levels[0].width > NARROW:
            return SpooledStrips(reader)
    return reader


def _choose(path: str, allow_cut_short: bool, series: int | None) -> Reader:
    if is_url(path) or is_zarr(Path(path)):
        from wsiproc.slides.zarr_reader import ZarrReader  # zarr is slow to import.

        return ZarrReader(path, series)
    if os.path.isdir(path):
        raise SlideError("the folder has no .zgroup or zarr.json; copy it again, with hidden files")
    if not os.path.isfile(path):
        raise SlideError("it is a pipe or a device, not a file; save the slide to a disk")
    with Path(path).open("rb") as file:
        magic = file.read(4)
    if not magic:
        raise SlideError("the file is empty; copy it again")
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor is None and dicom_series(path):
        raise SlideError("it is DICOM, but damaged or no whole-slide image")
    if magic not in TIFF_MAGIC or vendor not in (None, "generic-tiff"):
        check_series(series, 1)
    if vendor not in (None, "aperio", "generic-tiff"):
        return OpenSlideReader(path)
    if magic not in TIFF_MAGIC:
        return ImageReader(path)
    with TiffFile(path) as tiff:
        if not tiff.pages:
            raise SlideError("the file is truncated before its first image; copy it again")
        if not allow_cut_short and _chain_is_broken(tiff):
            raise SlideError(_TRUNCATED)
        if vendor == "aperio":
            return direct_if_same(path, tiff)
        return open_plain_tiff(path, tiff, series)


def _chain_is_broken(tiff: TiffFile) -> bool:
    """Whether the last directory that can be read points on to another."""
    end = tiff.pages.next_page_offset
    tiff.filehandle.seek(end or 0)
    return end is None or any(tiff.filehandle.read(tiff.tiff.offsetsize))
