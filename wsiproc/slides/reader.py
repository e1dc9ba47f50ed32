"""What every reader provides, and the rules that all of them share."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from wsiproc.errors import SlideError, TileError
from wsiproc.model.pixels import opaque
from wsiproc.stains.density import Pixels

MAX_SIDE = 2_000_000
MAX_PIXELS = 500_000_000_000
MAX_TILE_SIDE = 8192

#: Microns per pixel outside these are a printer's dpi or a unit mistake, not a microscope.
MIN_MPP = 0.05
MAX_MPP = 100.0
#: Resolution tags are held to less, because any program may have set them: 1200 dpi is 21 µm.
MAX_TAG_MPP = 20.0

MICRONS = {"nanometer": 1e-3, "micrometer": 1.0, "millimeter": 1e3, "centimeter": 1e4, "meter": 1e6}


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def __and__(self, other: "Box") -> "Box":
        """The overlap; its width or height is 0 when there is none."""
        x, y = max(self.x, other.x), max(self.y, other.y)
        right = min(self.x + self.width, other.x + other.width)
        bottom = min(self.y + self.height, other.y + other.height)
        return Box(x, y, max(right - x, 0), max(bottom - y, 0))

    @property
    def area(self) -> int:
        return self.width * self.height

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """The rows and columns of this box in an array that holds `outer`."""
        x, y = self.x - outer.x, self.y - outer.y
        return slice(y, y + self.height), slice(x, x + self.width)


@dataclass(frozen=True)
class Level:
    """One resolution of a slide."""

    width: int
    height: int
    downsample: float  #: Level-0 pixels per pixel of this level.
    tile: tuple[int, int]  #: The width and height of the pieces that it is decoded in.

    def __post_init__(self) -> None:
        sides = (self.width, self.height)
        if min(*sides, *self.tile) < 1:
            raise SlideError("the image has no pixels")
        if max(sides) > MAX_SIDE or self.width * self.height > MAX_PIXELS:
            raise SlideError(
                f"its header claims {self.width:,} x {self.height:,} pixels, past the limit of "
                f"{MAX_SIDE:,} a side and {MAX_PIXELS // 10**9} gigapixels; the file may be damaged"
            )

    @property
    def box(self) -> Box:
        return Box(0, 0, self.width, self.height)


def level_of(size: tuple[int, int], full: tuple[int, int], tile: tuple[int, int]) -> Level:
    """A level whose downsample is the mean of its two size ratios, as in OpenSlide."""
    width, height = size
    return Level(width, height, (full[0] / max(width, 1) + full[1] / max(height, 1)) / 2, tile)


def check_tile_size(width: int, height: int) -> None:
    if max(width, height) > MAX_TILE_SIDE:
        raise SlideError(
            f"its tiles are {width:,} x {height:,} pixels, past the limit of {MAX_TILE_SIDE:,} a "
            "side; save it with smaller tiles"
        )


def plausible_mpp(x: Any, y: Any, limit: float = MAX_MPP) -> float | None:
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


def as_rgb8(pixels: NDArray[Any]) -> Pixels:
    """8- or 16-bit RGB or RGBA as 8-bit RGB. Like OpenSlide, this keeps the high byte."""
    return opaque(pixels if pixels.itemsize == 1 else (pixels >> 8).astype(np.uint8))


class Reader(ABC):
    """An open image. Readers are shared between threads, and never cross to another process."""

    name: str
    levels: tuple[Level, ...]
    mpp: float | None = None
    bounds: Box | None = None  #: The scanned part of level 0, where the file states it.
    icc_profile: bytes | None = None
    weight: int = 2**20  #: Roughly the bytes that keeping it open costs.

    @abstractmethod
    def read(self, level: int, box: Box, unreadable: list[Box] | None = None) -> Pixels:
        """A new `(y, x, 3)` array of a box that lies inside the level.

        A bad tile raises `TileError`, or, given `unreadable`, is white and is listed there.
        """

    def signature(self) -> bytes:
        """Bytes that tell this image from others, where its one file does not."""
        return b""


class TiledReader(Reader):
    """A reader that decodes one tile of a fixed grid at a time."""

    _serials = count()

    def __init__(self) -> None:
        self._serial = next(self._serials)

    @abstractmethod
    def decode(self, level: int, column: int, row: int) -> Pixels | None:
        """One tile, which may be padded past the level's edge. None if it was never scanned."""

    def read(self, level: int, box: Box, unreadable: list[Box] | None = None) -> Pixels:
        width, height = self.levels[level].tile
        pixels = np.empty((box.height, box.width, 3), np.uint8)
        for row in range(box.y // height, (box.y + box.height - 1) // height + 1):
            for column in range(box.x // width, (box.x + box.width - 1) // width + 1):
                place = Box(column * width, row * height, width, height) & self.levels[level].box
                part = place & box
                try:
                    tile = self._tile(level, column, row, place, keep=part != place)
                except TileError:
                    if unreadable is None:
                        raise
                    unreadable.append(part)
                    tile = None
                pixels[part.within(box)] = 255 if tile is None else tile[part.within(place)]
        return pixels

    def _tile(self, level: int, column: int, row: int, place: Box, keep: bool) -> Pixels | None:
        """Decode a tile. One that this read uses only in part is kept for the neighbours."""
        key = (self._serial, level, column, row)
        tile = _tiles.get(key)
        if tile is not None:
            return tile
        try:
            tile = self.decode(level, column, row)
            if tile is not None and tile[: place.height, : place.width].size != 3 * place.area:
                raise ValueError("it holds too few pixels")
        except (OSError, MemoryError):
            raise  # The machine's fault, not the tile's: never to be skipped.
        except Exception as error:  # Each codec has its own error types.
            raise TileError(
                f"cannot decode the tile at column {column}, row {row} of level {level} "
                f"(x={place.x}, y={place.y}): {error}; pass --skip-bad-tiles to go on without it"
            ) from error
        if keep and tile is not None:
            _tiles.put(key, tile, tile.nbytes)
        return tile


def after_fork(forget: Callable[[], None]) -> None:
    """A child must not use its parent's handles and locks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget)


class Cache:
    """The most recently used values, up to a total weight. Thread-safe, and empty after a fork."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.clear()
        after_fork(self.clear)

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._entries: LRUCache[Any, tuple[Any, int]] = LRUCache(self._capacity, lambda e: e[1])

    def get(self, key: Any) -> Any:
        with self._lock:
            return self._entries.get(key, (None, 0))[0]

    def put(self, key: Any, value: Any, weight: int) -> None:
        with self._lock:
            self._entries[key] = (value, min(weight, self._capacity))


_tiles = Cache(48 * 2**20)
