"""Area averaging. A pixel's value depends on its place in the image, never on the window read."""

from typing import NamedTuple

import numpy as np

from wsiproc.core.arrays import Float32, Pixels, Positions
from wsiproc.core.jit import kernel


class Taps(NamedTuple):
    """Along one axis: the source pixels under each output pixel, and their shares of it."""

    start: int  #: The first source pixel that is needed.
    size: int  #: The number of source pixels that are needed.
    first: Positions  #: `(n,)`: the first source pixel of each output pixel, counted from `start`.
    weights: Float32  #: `(n, taps)`: the shares of the source pixels from `first` on.


def taps(start: int, count: int, scale: float, limit: int) -> Taps:
    """Output pixel `i` covers `[i * scale, (i + 1) * scale)` of a source with `limit` pixels."""
    edges = np.arange(start, start + count + 1) * scale
    low = np.minimum(edges[:-1], limit - 1e-3)[:, None]
    high = np.minimum(edges[1:], limit)[:, None]
    first = low.astype(np.intp)
    pixels = first + np.arange(np.ceil(scale) + (scale % 1 > 0))
    cover = (np.minimum(high, pixels + 1) - np.maximum(low, pixels)).clip(0)
    begin, end = int(first[0, 0]), int(np.ceil(high[-1, 0]))
    return Taps(begin, end - begin, first[:, 0] - begin, (cover / (high - low)).astype(np.float32))


@kernel
def average(source: Pixels, across: Taps, down: Taps, out: Pixels) -> None:
    """Fill `(y, x, 3)` `out` from the window of the source that the taps name."""
    width = source.shape[1]
    line = np.zeros(3 * (width + across.weights.shape[1]), np.float32)  # Unused taps read zeros.
    for y in range(out.shape[0]):
        line[:] = 0
        for tap in range(min(down.weights.shape[1], len(source) - down.first[y])):
            row, weight = source[down.first[y] + tap].ravel(), down.weights[y, tap]
            for i in range(3 * width):
                line[i] += weight * np.float32(row[i])
        for x in range(out.shape[1]):
            red = green = blue = np.float32(0.5)
            at = np.uintp(3 * across.first[x])  # Unsigned, to spare the check for negative indices.
            for tap in range(across.weights.shape[1]):
                weight = across.weights[x, tap]
                red += weight * line[at]
                green += weight * line[at + np.uintp(1)]
                blue += weight * line[at + np.uintp(2)]
                at += np.uintp(3)
            out[y, x, 0] = np.uint8(red)
            out[y, x, 1] = np.uint8(green)
            out[y, x, 2] = np.uint8(blue)
