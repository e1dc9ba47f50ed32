"""Pyramidal tiled TIFF and OME-TIFF.

tifffile lays out the directories with every tile empty. Threads then append tiles in any order,
and the lists of offsets are filled in last, so no pixel is held back or written twice.
"""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import repeat
from pathlib import Path
from typing import Any, cast
from uuid import uuid4

import imagecodecs
import numpy as np
import simplejpeg
from tifffile import TiffFile, TiffPage, TiffWriter

from wsiproc.core.arrays import Pixels
from wsiproc.core.files import release_pages
from wsiproc.outputs.layout import IMAGE, ChunkWriter, FileSink, Planes, Pyramid

#: The most bytes that a pixel and its coarser levels can take, which is for lossless noise.
WORST_BYTES_PER_PIXEL = 4.2


class TiffSink(FileSink):
    _ome = False

    def __init__(self, path: Path, pyramid: Pyramid, quality: int | None) -> None:
        super().__init__(path, pyramid, quality)
        self._tile = tile = pyramid.chunk // 2
        boxes = [pyramid.box(level) for level in range(pyramid.levels)]
        #: For each level, the offset and the size of each tile.
        self._index = [np.zeros((2, -(-b.height // tile), -(-b.width // tile)), int) for b in boxes]
        self._lock = threading.Lock()
        self._write_directories()
        self._end = path.stat().st_size

    @classmethod
    def read_stamp(cls, path: Path) -> str:
        with TiffFile(path) as tiff:
            return tiff.pages.first.software

    @classmethod
    def is_complete(cls, path: Path) -> bool:
        with suppress(ValueError, LookupError, struct.error), TiffFile(path, is_ome=False) as tiff:
            levels, size = _levels(tiff), tiff.filehandle.size
            has_top = max(levels[-1].imagewidth, levels[-1].imagelength) <= 2 * levels[-1].tilewidth
            return has_top and all(_is_within(page, size) for page in levels)
        return False

    @contextmanager
    def block(self) -> Iterator[ChunkWriter]:
        with self._path.open("r+b") as file:

            def write(level: int, row: int, column: int, planes: Planes) -> None:
                rgb, tile = planes[IMAGE].transpose(1, 2, 0), self._tile
                tiles = {
                    (2 * row + y // tile, 2 * column + x // tile): self._encode(rgb[y:, x:])
                    for y in range(0, rgb.shape[0], tile)
                    for x in range(0, rgb.shape[1], tile)
                }
                with self._lock:
                    start = self._end
                    for (y, x), data in tiles.items():
                        self._index[level][:, y, x] = self._end, len(data)
                        self._end += len(data)
                file.seek(start)
                file.write(b"".join(tiles.values()))

            yield write
        release_pages(str(self._path))

    def finish(self, stamp: str) -> None:
        with TiffFile(self._path, mode="r+", is_ome=False) as tiff:
            for page, (offsets, sizes) in zip(_levels(tiff), self._index, strict=True):
                page.tags["Software"].overwrite(stamp)
                wide = "Q" if tiff.is_bigtiff else "I"
                page.tags["TileOffsets"].overwrite(offsets.ravel().tolist(), dtype=wide)
                page.tags["TileByteCounts"].overwrite(sizes.ravel().tolist(), dtype="I")

    def _encode(self, corner: Pixels) -> bytes | bytearray | memoryview:
        tile = corner[: self._tile, : self._tile]
        if tile.shape[:2] != (self._tile, self._tile):  # Repeat the edge, or JPEG would ring.
            padding = [(0, self._tile - size) for size in tile.shape[:2]]
            tile = np.pad(tile, [*padding, (0, 0)], mode="edge")
        tile = np.ascontiguousarray(tile)
        if self._quality is None:
            return imagecodecs.deflate_encode(imagecodecs.delta_encode(tile, axis=1).tobytes(), 1)
        return simplejpeg.encode_jpeg(tile, self._quality, colorsubsampling="420", fastdct=False)

    def _write_directories(self) -> None:
        pyramid = self._pyramid
        codec: dict[str, Any] = {"compression": "jpeg", "photometric": "rgb", "subsampling": (2, 2)}
        if self._quality is None:
            codec = {"compression": "adobe_deflate", "photometric": "rgb", "predictor": True}
        padded = self._index[0][0].size * self._tile**2
        with TiffWriter(
            self._path, bigtiff=padded * WORST_BYTES_PER_PIXEL >= 2**32, ome=self._ome
        ) as writer:
            for level, index in enumerate(self._index):
                box = pyramid.box(level)
                options: dict[str, Any] = {"subfiletype": int(level > 0), "metadata": None}
                if pyramid.mpp:
                    per_centimetre = 1e4 / (pyramid.mpp * 2**level)
                    options |= {"resolution": (per_centimetre,) * 2, "resolutionunit": "centimeter"}
                if self._ome and level == 0:
                    sizes = {f"PhysicalSize{axis}": pyramid.mpp for axis in "XY" if pyramid.mpp}
                    # tifffile's own UUID would hold the machine's network address.
                    about = {"axes": "YXS", "UUID": str(uuid4()), **sizes}
                    options |= {"subifds": pyramid.levels - 1, "metadata": about}
                writer.write(
                    repeat(b"", index[0].size),
                    shape=(box.height, box.width, 3),
                    dtype=np.uint8,
                    tile=(self._tile, self._tile),
                    software=" " * 64,  # Room for the stamp, at the start of the file.
                    **codec,
                    **options,
                )


class OmeTiffSink(TiffSink):
    _ome = True


def _levels(tiff: TiffFile) -> list[TiffPage]:
    first = tiff.pages.first
    return [cast(TiffPage, page) for page in (*tiff.pages, *(first.pages or ()))]


def _is_within(page: TiffPage, size: int) -> bool:
    """Whether a level's tiles, and the lists of them, all lie in a file of this size."""
    offsets, sizes = (np.array(page.tags[name].value) for name in ("TileOffsets", "TileByteCounts"))
    return bool(sizes.size == np.prod(page.chunked) and np.max(offsets + sizes) <= size)
