"""Reading the arrays that wsiproc stored, with each chunk checked against its checksum.

zarr reads a missing chunk as the fill value, which here means glass. So beside each array lies a
table with the checksum of every chunk that was written, and the store's header has the checksums
of the tables and of the arrays' metadata.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from wsiproc.core.arrays import Array
from wsiproc.core.errors import DamageError, UnreachableError
from wsiproc.core.files import is_url, reading
from wsiproc.core.folder import Folder
from wsiproc.core.remembered import forget

#: A chunk's channel, row and column.
Place = tuple[int, int, int]

#: In an array's folder: a `(channel, row, column)` table of checksums, with 0 for no chunk.
TABLE, TABLE_TYPE = "checksums", np.dtype("<u8")
ARRAY_FILES = (".zarray", "zarr.json")


def checksum(data: bytes | memoryview) -> int:
    return xxh3_64_intdigest(data) or 1


def file_checksum(data: bytes) -> str:
    """A checksum as hexadecimal text, since many JSON readers would round a 64-bit number."""
    return f"{checksum(data):016x}"


def subject_of(folder: Folder) -> str:
    """The key under which `core.remembered` notes that a store was found undamaged."""
    return f"whole {folder.path if is_url(folder.path) else os.path.realpath(folder.path)}"


@dataclass(frozen=True)
class Chunks:
    """Where the chunks of one array lie: each in a file, or `shard` x `shard` of them in one."""

    folder: Folder  #: The store.
    key: str  #: The array's path inside the store.
    channels: int
    shard: int | None

    def file_of(self, place: Place) -> str:
        channel, row, column = place
        if self.shard is None:
            return f"{self.key}/{channel}/{row}/{column}"
        return f"{self.key}/c/0/{row // self.shard}/{column // self.shard}"

    def by_file(self, places: Iterable[Place]) -> dict[str, list[Place]]:
        files = defaultdict(list)
        for place in places:
            files[self.file_of(place)].append(place)
        return files

    def read(self, places: list[Place]) -> list[bytes | None]:
        """Read the chunks at places in one file. An absent one is None, a damaged one empty."""
        file, side = self.file_of(places[0]), self.shard
        if side is None:
            return [self.folder.read(file)]
        from numcodecs import CRC32C

        tail = self.folder.read(file, slice(-16 * self.channels * side**2 - 4, None))
        if tail is None:
            return [None] * len(places)
        try:
            flat = np.frombuffer(CRC32C(location="end").decode(tail), "<i8")
            index = flat.reshape(self.channels, side, side, 2)
        except ValueError, RuntimeError:
            return [b""] * len(places)
        spans = [index[c, row % side, column % side].tolist() for c, row, column in places]
        there = [(start, start + size) for start, size in spans if start >= 0] or [(0, 1)]
        first = min(start for start, _ in there)
        data = self.folder.read(file, slice(first, max(stop for _, stop in there))) or b""
        return [None if at < 0 else data[at - first : at - first + size] for at, size in spans]


class StoredArray:
    """One `cyx` level, indexed by whole numbers and slices. Damage is a `DamageError`."""

    def __init__(self, folder: Folder, key: str, checksums: Mapping[str, str] | None) -> None:
        """Open the array `key`. `checksums` come from the store's header; format 1 has none."""
        self._folder, self._table = folder, checksums and checksums.get(f"{key}/{TABLE}", "none")
        files = [f"{key}/{name}" for name in ARRAY_FILES]
        file = next((file for file in files if file in (checksums or ())), None)
        with reading(folder.path, UnreachableError):
            text = next(filter(None, map(folder.read, [file] if file else files)), b"")
        try:
            about = json.loads(text)
            self.shape: tuple[int, ...] = tuple(map(int, about["shape"]))
            self.dtype = np.dtype(about.get("dtype") or about["data_type"])
            self.fill_value = int(about["fill_value"])
            self.chunks: tuple[int, ...] = tuple(
                about.get("chunks") or about["codecs"][0]["configuration"]["chunk_shape"]
            )
            outer = about.get("chunk_grid", {}).get("configuration", {}).get("chunk_shape")
            shard = outer and int(outer[1] // self.chunks[1])
            self.files = Chunks(folder, key, self.shape[0], shard)
            self._grid = tuple(-(-n // m) for n, m in zip(self.shape, self.chunks, strict=True))
            if shard is not None and not 0 < shard <= 64:
                raise ValueError("no such shard")
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise self._damage(f"the array {key} is missing or damaged") from error
        if checksums and checksums.get(file or "") != file_checksum(text):
            raise self._damage(f"the array {key} does not match the store's attributes")

    def __getitem__(self, window: tuple[int | slice, ...]) -> Array:
        wanted = [range(size)[index] for size, index in zip(self.shape, window, strict=True)]
        ranges = [span if isinstance(span, range) else range(span, span + 1) for span in wanted]
        ends = [sorted((r[0], r[-1])) if r else (0, -1) for r in ranges]
        values = self._read([(low, high + 1) for low, high in ends])
        return values[tuple(np.s_[:: s.step] if isinstance(s, range) else 0 for s in wanted)]

    def written(self) -> dict[str, list[Place]]:
        """The places that hold a chunk, by file. Without checksums, every place is listed."""
        table = self._checksums()
        places = np.ndindex(self._grid) if table is None else np.argwhere(table).tolist()
        return self.files.by_file((channel, row, column) for channel, row, column in places)

    def damage_in(self, places: list[Place]) -> str | None:
        """What is wrong with the chunks of one file, by their checksums or else by decoding."""
        try:
            found = self._encoded(places)
            if self._table is None:
                for place, data in found:
                    self._decode(place, data)
        except DamageError as error:
            return error.args[1]
        return None

    def _read(self, box: list[tuple[int, int]]) -> Array:
        values = np.full([stop - start for start, stop in box], self.fill_value, self.dtype)
        spans = (range(a // n, -(-b // n)) for (a, b), n in zip(box, self.chunks, strict=True))
        table = self._checksums()
        places = ((c, y, x) for c, y, x in product(*spans) if table is None or table[c, y, x])
        for found in self._folder.each(self._encoded, self.files.by_file(places).values()):
            for place, data in found:
                here, there = [], []
                for (start, stop), size, index in zip(box, self.chunks, place, strict=True):
                    low, high = max(start, index * size), min(stop, (index + 1) * size)
                    here.append(slice(low - start, high - start))
                    there.append(slice(low - index * size, high - index * size))
                values[tuple(here)] = self._decode(place, data)[tuple(there)]
        return values

    def _encoded(self, places: list[Place]) -> list[tuple[Place, bytes]]:
        table = self._checksums()
        with reading(self._folder.path, UnreachableError):
            found = list(zip(places, self.files.read(places), strict=True))
        for place, data in found:
            if table is not None and (data is None or checksum(data) != int(table[place])):
                file, state = self.files.file_of(place), "missing" if data is None else "damaged"
                raise self._damage(f"a chunk cannot be read: {file} is {state}")
        return [(place, data) for place, data in found if data is not None]

    def _decode(self, place: Place, data: bytes) -> Array:
        chunk = np.empty(self.chunks, self.dtype)
        # Blosc believes the two sizes in its header, and would read past a chunk that is cut short.
        if data[4:8] + data[12:16] == np.array([chunk.nbytes, len(data)], "<u4").tobytes():
            with suppress(imagecodecs.BloscError):
                imagecodecs.blosc_decode(data, numthreads=1, out=chunk.data.cast("B"))
                return chunk
        raise self._damage(f"a chunk cannot be read: {self.files.file_of(place)} is damaged")

    def _checksums(self) -> NDArray[np.uint64] | None:
        if not self._table:
            return None
        key = f"{self.files.key}/{TABLE}"
        try:
            with reading(self._folder.path, UnreachableError):
                return _read_table(self._folder, key, self._table).reshape(self._grid)
        except ValueError as error:
            raise self._damage(f"the file {key} is missing or damaged") from error

    def _damage(self, what: str) -> DamageError:
        forget(subject_of(self._folder))  # So that the next run looks at every chunk.
        return DamageError(self._folder.path, what)


@lru_cache(maxsize=32)
def _read_table(folder: Folder, key: str, expected: str) -> NDArray[np.uint64]:
    """Read a table of checksums. It is cached here, not on the array, which dask pickles often."""
    data = folder.read(key) or b""
    if file_checksum(data) != expected:
        raise ValueError("not as it was written")
    return np.frombuffer(data, TABLE_TYPE)
