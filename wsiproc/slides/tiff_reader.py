"""TIFF tiles and strips, decoded directly from the file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffPage

from wsiproc.core.arrays import Pixels
from wsiproc.core.errors import SlideError
from wsiproc.slides.jpeg import JpegDecoder
from wsiproc.slides.levels import check_tile_size, level_of
from wsiproc.slides.reader import TiledReader
from wsiproc.slides.sample_values import (
    Samples,
    as_rgb8,
    from_ycbcr,
    is_ycbcr,
    significant_bits,
    some_tiles,
)

#: A compressed strip is decoded whole, so it has to fit in memory.
MAX_STRIP_PIXELS = 500_000_000
#: An uncompressed strip can be cut anywhere, and is read this many rows at a time.
RAW_ROWS = 64
#: JPEG 2000 under these codes is RGB from some writers, and YCbCr with the same tags from others.
_MAY_BE_YCBCR = (COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.JPEG_2000_LOSSY)


@dataclass(frozen=True)
class _Segments:
    """The tiles or strips of one TIFF page. Holds no open file."""

    offsets: NDArray[np.uint64]
    sizes: NDArray[np.uint64]
    across: int  #: Tiles in a row.
    planes: int  #: More than 1 if each channel has tiles of its own.
    tile: tuple[int, int]
    decode: Callable[[bytes, int], Samples]  #: From a tile's bytes and index to `(y, x, samples)`.


class TiffReader(TiledReader):
    """Reads levels that are each one RGB page, or three pages of one channel.

    Each read opens the file for itself, so threads share no lock and a thousand slides hold no
    file descriptor.
    """

    name = "direct TIFF"

    def __init__(
        self,
        path: str,
        levels: Sequence[Sequence[Any]],
        trust_markers: bool,
        stated_bits: int | None = None,
    ) -> None:
        super().__init__()
        self._path = path
        self._pages = [[_segments(page, trust_markers) for page in pages] for pages in levels]
        first = levels[0][0].keyframe
        sizes = [(p[0].keyframe.imagewidth, p[0].keyframe.imagelength) for p in levels]
        self.levels = tuple(
            level_of(size, sizes[0], pages[0].tile)
            for size, pages in zip(sizes, self._pages, strict=True)
        )
        self.icc_profile = first.iccprofile
        self._alpha = first.extrasamples[0] if first.extrasamples else EXTRASAMPLE.UNSPECIFIED
        self._file_size = Path(path).stat().st_size
        every = [segments for pages in self._pages for segments in pages]
        self.has_missing_tiles = any(not segments.sizes.all() for segments in every)
        self.is_cut_short = any((s.offsets + s.sizes).max() > self._file_size for s in every)
        # Only JPEG is decoded without tifffile's page, which lists the tiles as Python integers.
        per_tile = 16 if isinstance(every[0].decode, JpegDecoder) else 100
        self.weight = sum(2**16 + per_tile * len(segments.sizes) for segments in every)
        self._bits, self._is_ycbcr = first.bitspersample, False
        if first.compression in _MAY_BE_YCBCR and first.shape[2:] == (3,):
            self._is_ycbcr = is_ycbcr(self._some_tiles(0))
        # Some releases of libvips convert each coarser level once more, which cannot be undone.
        if self._is_ycbcr and len(levels) > 1 and is_ycbcr(self._some_tiles(1)):
            self.levels = self.levels[:1]
        if self._bits == 16:
            self._bits = significant_bits(self._some_tiles(0), stated_bits)

    def _some_tiles(self, level: int) -> Iterator[Samples]:
        return some_tiles(self.levels[level], partial(self._samples, level))

    def decode(self, level: int, column: int, row: int) -> Pixels | None:
        if (pixels := self._samples(level, column, row)) is None:
            return None
        if self._alpha == EXTRASAMPLE.ASSOCALPHA:  # Premultiplied: add the white that shows.
            alpha = np.minimum(pixels[..., 3:4], 2**self._bits - 1)
            pixels = np.minimum(pixels[..., :3], alpha) + (2**self._bits - 1 - alpha)
        return as_rgb8(pixels[..., : 4 if self._alpha == EXTRASAMPLE.UNASSALPHA else 3], self._bits)

    def _samples(self, level: int, column: int, row: int) -> Samples | None:
        number = row * self._pages[level][0].across + column
        parts = []
        with open(self._path, "rb", buffering=0) as file:
            for page in self._pages[level]:
                for index in range(number, len(page.sizes), len(page.sizes) // page.planes):
                    offset, size = int(page.offsets[index]), int(page.sizes[index])
                    if size == 0:
                        return None
                    if offset + size > self._file_size:
                        raise ValueError("the file ends before it")
                    file.seek(offset)
                    parts.append(page.decode(file.read(size), index))
        samples = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
        return from_ycbcr(samples) if self._is_ycbcr else samples


def _segments(page: Any, trust_markers: bool) -> _Segments:
    key: TiffPage = page.keyframe
    width, height = key.imagewidth, key.imagelength
    planes = key.samplesperpixel if key.planarconfig == PLANARCONFIG.SEPARATE else 1
    samples = key.samplesperpixel // planes
    tile = (key.tilewidth, key.tilelength) if key.is_tiled else (width, key.rowsperstrip)
    level_of((width, height), (width, height), tile)  # Refuses an absurd size.
    offsets, sizes = np.array(page.dataoffsets, np.uint64), np.array(page.databytecounts, np.uint64)
    expected = planes * -(-width // tile[0]) * -(-height // tile[1])
    if not len(offsets) == len(sizes) == expected:
        raise SlideError(
            f"its header claims {width:,} x {height:,} pixels but lists {len(sizes):,} of the "
            f"{expected:,} tiles; the file is damaged"
        )
    decode: Callable[[bytes, int], Samples] = partial(_decode_with_tifffile, key)
    if key.is_tiled:
        check_tile_size(*tile)
    elif key.is_final and len(sizes) == planes:
        dtype = np.dtype(key.dtype).newbyteorder(key.parent.byteorder)
        rows = np.arange(0, height, RAW_ROWS, dtype=np.uint64)
        row_size = width * samples * dtype.itemsize
        offsets = (offsets[:, None] + rows * row_size).ravel()
        sizes = np.tile(np.minimum(height - rows, RAW_ROWS) * row_size, planes)
        tile = (width, RAW_ROWS)
        decode = partial(_decode_raw, dtype, (-1, width, samples))
    elif tile[0] * tile[1] > MAX_STRIP_PIXELS:
        raise SlideError(
            f"it is compressed in strips of over {MAX_STRIP_PIXELS // 10**6} megapixels; "
            "save it as a tiled TIFF"
        )
    if key.compression == COMPRESSION.JPEG and samples == 3 and key.bitspersample == 8:
        colorspace = "YCbCr" if key.photometric == PHOTOMETRIC.YCBCR else "RGB"
        decode = JpegDecoder(key.jpegtables, colorspace, (tile[1], tile[0]), trust_markers)
    else:
        _ = key.decode  # Built on first use from the file, which is still open now.
    return _Segments(offsets, sizes, -(-width // tile[0]), planes, tile, decode)


def _decode_with_tifffile(page: TiffPage, data: bytes, index: int) -> Samples:
    segment: Any = page.decode(data, index, jpegtables=page.jpegtables)[0]
    return segment[0]


def _decode_raw(dtype: np.dtype, shape: tuple[int, ...], data: bytes, index: int) -> Samples:
    return np.frombuffer(data, dtype).reshape(shape)
