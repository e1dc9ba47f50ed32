"""Bit depth and colour space, judged from the pixels because tags are often missing or wrong."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from wsiproc.core.arrays import Floats, Pixels
from wsiproc.core.pixels import opaque
from wsiproc.slides.levels import Level

#: Pixels as a file stores them: 8 or 16 bits, RGB or YCbCr.
Samples = NDArray[np.unsignedinteger]

TILES_TRIED, TILES_USED = 256, 12
#: JPEG's matrix from luma and the two chromas to red, green and blue.
_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)
#: Lossy codecs overshoot the range by up to this share of it.
OVERSHOOT = 0.08


def some_tiles(level: Level, decode: Callable[[int, int], Samples | None]) -> Iterator[Samples]:
    """The colours, as `(n, 3)`, of a few tiles from all over a level. Flat ones come last."""
    flat: list[Samples] = []

    def varied() -> Iterator[Samples]:
        columns, rows = level.grid
        count = columns * rows
        for index in np.random.default_rng(0).choice(count, min(count, TILES_TRIED), False):
            row, column = divmod(int(index), columns)
            _, _, width, height = level.tile_box(column, row)
            try:
                tile = decode(column, row)
            except OSError:
                raise
            except Exception:  # A bad tile is reported when it is read.
                continue
            if tile is not None and len(colours := tile[:height:3, :width:3, :3].reshape(-1, 3)):
                if np.ptp(colours, axis=0).any():
                    yield colours
                else:
                    flat.append(colours[:1].copy())

    yield from islice(varied(), TILES_USED)
    yield from flat


def significant_bits(tiles: Iterable[Samples], stated: int | None = None) -> int:
    """How many of 16 bits are used. Brightfield comes close to the top of its range.

    The pixels win over a stated depth that they exceed: some writers shift them to the high bits.
    """
    colours = np.concatenate([np.zeros((0, 3), np.uint16), *tiles])
    # Converters fill unscanned areas with the type's white, whatever the depth.
    values = colours[colours.min(axis=1) < 0.98 * 2**16].max(axis=1)
    top = np.percentile(values, 95) / (1 + OVERSHOOT) if len(values) else 0
    depths = [stated] if stated is not None and 8 <= stated < 16 else []
    return next(bits for bits in (*depths, *range(8 if top else 16, 17, 2)) if top < 2**bits)


def is_ycbcr(tiles: Iterable[Samples]) -> bool:
    """Whether samples that are tagged RGB are luma and chroma, as libvips stores them.

    Real YCbCr converts to colours within range. Glass and most stains in true RGB would not.
    """
    colours = [tile for tile in tiles if tile.any()]
    if not colours:
        return False
    samples = np.concatenate(colours)
    shares = _to_rgb(samples) / np.iinfo(samples.dtype).max
    return bool((np.abs(shares - 0.5) > 0.5 + OVERSHOOT).any(axis=1).mean() < 0.005)


def from_ycbcr(samples: Samples) -> Samples:
    return np.rint(_to_rgb(samples)).clip(0, np.iinfo(samples.dtype).max).astype(samples.dtype)


def _to_rgb(samples: Samples) -> Floats:
    middle = 2 ** (8 * samples.itemsize - 1)
    return (samples - np.array([0, middle, middle], np.float32)) @ _TO_RGB


def as_rgb8(samples: Samples, bits: int = 16) -> Pixels:
    """Convert RGB or RGBA to 8-bit RGB, keeping the highest 8 of the `bits` that are used."""
    if samples.itemsize > 1:
        samples = np.minimum(samples >> (bits - 8), 255).astype(np.uint8)
    return opaque(samples)
