"""The interface of every reader, and the checks and the cache that readers share."""

import copy
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from itertools import count

import numpy as np
from cachetools import LRUCache

from wsiproc.core.arrays import Pixels
from wsiproc.core.errors import TileError
from wsiproc.core.geometry import Box
from wsiproc.slides.black_fill import BlackFill, shows_black
from wsiproc.slides.levels import Level

#: Microns per pixel outside these are a printer's dpi or a unit mistake, not a microscope.
MIN_MPP = 0.05
MAX_MPP = 100.0
#: The limit for TIFF and image resolution tags, which any program may set: 1200 dpi is 21 µm/px.
MAX_TAG_MPP = 20.0

MICRONS = {"nanometer": 1e-3, "micrometer": 1.0, "millimeter": 1e3, "centimeter": 1e4, "meter": 1e6}


def plausible_mpp(
    x: float | str | None, y: float | str | None, limit: float = MAX_MPP
) -> float | None:
    """The stated microns per pixel, if a microscope could have them and the pixels are square."""
    if not (x and y and MIN_MPP <= float(x) <= limit and abs(float(y) / float(x) - 1) < 0.02):
        return None
    return float(x)


def rgb_order(channels: Sequence[tuple[str, str]]) -> list[int]:
    """Where red, green and blue lie among three channels, given as their names and hex colours."""
    for part, wanted in enumerate((["RED", "GREEN", "BLUE"], ["FF0000", "00FF00", "0000FF"])):
        found = [channel[part].upper() for channel in channels]
        if sorted(found) == sorted(wanted):
            return [found.index(each) for each in wanted]
    return [0, 1, 2]


class Reader(ABC):
    """An open image. Readers are shared between threads, and never cross to another process."""

    name: str
    levels: tuple[Level, ...]
    mpp: float | None = None
    bounds: Box | None = None  #: The scanned part of level 0, where the file states it.
    #: Whether QuPath 0.7 counts pixels from `bounds`. Its OpenSlide 4.0.0 has them for few formats.
    qupath_crops = False
    icc_profile: bytes | None = None
    weight: int = 2**20  #: Roughly how many bytes it costs to keep the reader open.

    @abstractmethod
    def read(self, level: int, box: Box, unreadable: list[Box] | None = None) -> Pixels:
        """A new `(y, x, 3)` array of a box that lies inside the level.

        A bad tile raises `TileError`, or, given `unreadable`, is white and is listed there.
        """

    def signature(self) -> bytes:
        """Bytes that identify the image where a hash of its main file would not."""
        return b""


class TiledReader(Reader):
    """A reader that decodes one tile of a fixed grid at a time."""

    _serials = count()

    def __init__(self) -> None:
        self._serial = next(self._serials)
        self._keeps_black = False

    @abstractmethod
    def decode(self, level: int, column: int, row: int) -> Pixels | None:
        """One tile, which may be padded past the level's edge. None if it was never scanned."""

    def read(self, level: int, box: Box, unreadable: list[Box] | None = None) -> Pixels:
        info = self.levels[level]
        pixels = np.empty((box.height, box.width, 3), np.uint8)
        is_off_grid = bool(box.x % info.tile[0])  # As with a halo, which overlaps its neighbours.
        for column, row in info.tiles_in(box):
            place = info.tile_box(column, row)
            part = place & box
            try:
                tile = self._tile(level, column, row, place, keep=is_off_grid or part != place)
            except TileError:
                if unreadable is None:
                    raise
                unreadable.append(part)
                tile = None
            pixels[part.within(box)] = 255 if tile is None else tile[part.within(place)]
        return pixels

    def read_stored(self) -> Callable[[int, Box], Pixels]:
        """A function like `read` that leaves any fill black, and reads bad tiles as white."""
        twin = copy.copy(self)
        twin._serial, twin._keeps_black = next(self._serials), True
        return partial(twin.read, unreadable=[])

    @cached_property
    def _fill(self) -> BlackFill:
        return BlackFill(self.levels, self.read_stored())

    def _tile(self, level: int, column: int, row: int, place: Box, keep: bool) -> Pixels | None:
        """Decode a tile, and with `keep` cache it for the neighbouring reads."""
        key = (self._serial, level, column, row)
        tile = _tiles.get(key)
        if tile is not None:
            return tile
        try:
            tile = self.decode(level, column, row)
            if tile is not None and tile[: place.height, : place.width].size != 3 * place.area:
                raise ValueError("it holds too few pixels")
        except OSError, MemoryError:
            raise  # The machine's fault, not the tile's: never to be skipped.
        except Exception as error:  # Each codec has its own error types.
            raise TileError(
                f"cannot decode the tile at column {column}, row {row} of level {level}, "
                f"x={place.x}, y={place.y} ({error}); pass --skip-bad-tiles to go on without it"
            ) from error
        if tile is None:
            return None
        if not self._keeps_black and shows_black(tile, level, place):
            tile = self._fill.whitened(tile, level, place)
        if keep:
            _tiles.put(key, tile, tile.nbytes)
        return tile


def after_fork(forget: Callable[[], None]) -> None:
    """Call `forget` in each forked child, which must not use its parent's handles and locks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget)


class Cache[Value]:
    """The most recently used values, up to a total weight. Thread-safe, and empty after a fork."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.clear()
        after_fork(self.clear)

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._entries = LRUCache[Hashable, tuple[Value, int]](self._capacity, lambda e: e[1])

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            return self._entries.get(key, (None, 0))[0]

    def put(self, key: Hashable, value: Value, weight: int) -> None:
        with self._lock:
            self._entries[key] = (value, min(weight, self._capacity))


_tiles = Cache[Pixels](48 * 2**20)
