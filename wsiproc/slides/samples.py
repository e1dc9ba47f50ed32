"""What a file's stored numbers mean, where its tags do not say or say it wrongly."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wsiproc.model.pixels import opaque
from wsiproc.stains.density import Pixels

Samples = NDArray[Any]

TILES_TRIED, TILES_USED = 256, 12
#: Green falls with red at least this steeply in any stain; the blue of YCbCr hardly follows luma.
GREEN_BY_RED = 0.3


def some_tiles(
    columns: int, rows: int, decode: Callable[[int, int], Samples | None]
) -> Iterator[Samples]:
    """The colours, as `(n, 3)`, of a few tiles from all over a level. Flat ones come last."""
    flat: list[Samples] = []

    def varied() -> Iterator[Samples]:
        count = columns * rows
        for index in np.random.default_rng(0).choice(count, min(count, TILES_TRIED), False):
            try:
                tile = decode(int(index % columns), int(index // columns))
            except OSError:
                raise
            except Exception:  # A bad tile is reported when it is read.
                continue
            if tile is not None and len(colours := tile[::3, ::3, :3].reshape(-1, 3)):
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
    # Converters fill unscanned areas with the type's white, whatever the depth.
    top = max((int(tile.max(initial=0, where=tile < 2**16 - 1)) for tile in tiles), default=0)
    if stated is not None and 8 <= stated < 16 and top < 2**stated:
        return stated
    return max(top.bit_length() + top.bit_length() % 2, 8) if top else 16


def is_ycbcr(tiles: Iterable[Samples]) -> bool:
    """Whether 8-bit samples that are tagged RGB are luma and chroma, as libvips stores them."""
    colours = np.concatenate([np.zeros((0, 3)), *tiles])
    colours = colours[colours[:, 0] > 8]  # Without black padding.
    if len(colours) < 2 or colours[:, 0].std() < 3:  # Bare glass, which is grey.
        return bool(len(colours)) and bool(np.abs(colours[:, 1:].mean(axis=0) - 128).max() < 16)
    (first, both), _ = np.cov(colours[:, :2].T)
    return bool(both < GREEN_BY_RED * first)


def from_ycbcr(samples: Pixels) -> Pixels:
    size = samples.shape[1], samples.shape[0]
    return np.asarray(Image.frombytes("YCbCr", size, samples.tobytes()).convert("RGB"))


def as_rgb8(samples: Samples, bits: int = 16) -> Pixels:
    """RGB or RGBA as 8-bit RGB. Of wider samples it keeps the highest 8 of their `bits`."""
    if samples.itemsize > 1:
        samples = np.minimum(samples >> (bits - 8), 255).astype(np.uint8)
    return opaque(samples)
