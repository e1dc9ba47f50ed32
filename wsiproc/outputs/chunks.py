"""Chunks and shards, encoded here because zarr's own path costs four times as much."""

from collections import deque
from collections.abc import Iterator

import imagecodecs
import numpy as np

from wsiproc.core.arrays import Array
from wsiproc.core.files import release_pages
from wsiproc.core.folder import DiskFolder, Folder
from wsiproc.outputs.header import Header
from wsiproc.outputs.layout import Planes, Receipt
from wsiproc.outputs.ngff import BITSHUFFLE, BLOSC, StoreArray, arrays
from wsiproc.outputs.stored_array import Chunks, Place, checksum

_ABSENT = np.iinfo(np.uint64).max
#: A file of `LARGE_FILE` bytes is sent to the disk at once, and leaves memory `LAG` files later.
LARGE_FILE, LAG = 2**16, 64


class ChunkFiles:
    """Zarr v2: one file for each chunk of each channel."""

    def __init__(
        self, header: Header, folder: Folder, journal: Folder, chunks: list[list[Chunks]]
    ) -> None:
        self._arrays, self._chunks = arrays(header), chunks
        self._side = header.pyramid.chunk
        self._folder, self._journal = folder, journal
        self._large: deque[str] = deque()

    def write(self, level: int, row: int, column: int, planes: Planes) -> list[Receipt]:
        receipts = []
        for number, channel, data in self._encode(planes):
            self._add(number, level, (channel, row, column), data)
            receipts.append((number, level, channel, row, column, checksum(data)))
        return receipts

    def flush(self) -> None:
        """End the block: store whatever is still held, and free the pages of its files."""
        while self._large:
            release_pages(self._large.popleft())

    def _add(self, number: int, level: int, place: Place, data: bytes) -> None:
        self._put(self._chunks[number][level].file_of(place), data)

    def _put(self, key: str, data: bytes) -> None:
        self._folder.write(key, data, self._journal)
        if len(data) >= LARGE_FILE and isinstance(self._folder, DiskFolder):
            self._large.append(f"{self._folder.path}/{key}")
            release_pages(self._large[-1])
            if len(self._large) > LAG:
                release_pages(self._large.popleft())

    def _encode(self, planes: Planes) -> Iterator[tuple[int, int, bytes]]:
        encoded: dict[tuple[str, str], list[bytes]] = {}  # A mask may fill two arrays.
        for number, array in enumerate(self._arrays):
            if (key := (array.layer, array.dtype)) not in encoded:
                encoded[key] = [self._blosc(array, plane) for plane in planes.get(array.layer, ())]
            for channel, data in enumerate(encoded[key]):
                yield number, channel, data

    def _blosc(self, array: StoreArray, plane: Array) -> bytes:
        if plane.shape != (self._side, self._side):
            padding = [(0, self._side - size) for size in plane.shape]
            plane = np.pad(plane, padding, constant_values=array.fill)
        values = np.ascontiguousarray(plane, array.dtype)
        encoded = imagecodecs.blosc_encode(
            values.data,
            BLOSC["clevel"],
            compressor=BLOSC["cname"],
            shuffle=BITSHUFFLE,
            typesize=values.itemsize,
            numthreads=1,
        )
        return bytes(encoded)


class ShardFiles(ChunkFiles):
    """Zarr v3: a level's chunks arrive shard by shard, so one shard of each is held at a time."""

    def __init__(
        self, header: Header, folder: Folder, journal: Folder, chunks: list[list[Chunks]]
    ) -> None:
        super().__init__(header, folder, journal, chunks)
        self._sides = [level.shard or 1 for level in chunks[0]]
        self._corners: dict[int, Place] = {}
        self._held: dict[int, dict[int, dict[Place, bytes]]] = {}

    def _add(self, number: int, level: int, place: Place, data: bytes) -> None:
        (channel, row, column), side = place, self._sides[level]
        corner = 0, row - row % side, column - column % side
        if self._corners.get(level) != corner:
            self._store(level)
            self._corners[level] = corner
        held = self._held.setdefault(level, {}).setdefault(number, {})
        held[channel, row % side, column % side] = data

    def flush(self) -> None:
        for level in list(self._held):
            self._store(level)
        super().flush()

    def _store(self, level: int) -> None:
        from numcodecs import CRC32C

        side = self._sides[level]
        for number, chunks in self._held.pop(level, {}).items():
            array = self._chunks[number][level]
            index = np.full((array.channels, side, side, 2), _ABSENT, "<u8")
            offset = 0
            for place, data in chunks.items():
                index[place] = offset, len(data)
                offset += len(data)
            shard = b"".join([*chunks.values(), CRC32C(location="end").encode(index.tobytes())])
            self._put(array.file_of(self._corners[level]), shard)
