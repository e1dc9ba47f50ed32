"""The fused pass from RGB to concentrations, score and masks."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import NDArray

from wsiproc.detection.classes import BLOOD, CELL, GLASS, GLASS_DENSITY, TISSUE
from wsiproc.jit import kernel
from wsiproc.stains.density import Pixels

Float32 = NDArray[np.float32]

#: Pixels go through in pieces of `CELL` rows and this many columns, which stay in cache.
SPAN = 256


class Coefficients(NamedTuple):
    """A fit as the kernel takes it."""

    table: Float32  #: `(3, 256)`: the density of each grey level.
    unmix: Float32  #: `(2, 3)`: density to concentrations, in the units of the output.
    projection: Float32  #: `(3, 3)`: the score is `|projection y|^2`.
    score_scale: np.float32  #: The score's units in the output.
    threshold: np.float32
    anomaly_is_blood: bool


def _put(row: Any, x: int, value: np.float32) -> None:
    """Store a float as it is, or rounded and saturated in an int16 row."""
    raise NotImplementedError  # Only kernels call this; numba takes the overload below.


@overload(_put, inline="always")
def _put_by_type(row: Any, x: Any, value: Any) -> Any:
    def as_float(row: Any, x: Any, value: Any) -> None:
        row[x] = value

    def as_integer(row: Any, x: Any, value: Any) -> None:
        row[x] = np.int32(np.rint(min(max(value, np.float32(-32767)), np.float32(32767))))

    return as_float if isinstance(row.dtype, types.Float) else as_integer


@kernel
def map_pixels(
    rgb: Pixels,
    origin_x: int,
    origin_y: int,
    fit: Coefficients,
    concentrations: NDArray[Any],
    score: NDArray[Any],
    classes: Pixels,
    anomaly: Pixels,
) -> None:
    """Fill the maps of one `(y, x, 3)` image whose corner lies at `origin` on the class grid.

    `concentrations` is `(2, y, x)` and `score` `(y, x)`, float32 or int16; either may be empty,
    and is then skipped. Cells that the image covers in part are completed by repeating its edge.
    """
    height, width = classes.shape
    density = np.empty((3, CELL, SPAN), np.float32)
    cell_classes = np.empty((CELL, SPAN), np.uint8)
    for top in range(-(origin_y % CELL), height, CELL):
        for left in range(-(origin_x % CELL), width, SPAN):
            start, stop = max(left, 0), min(left + SPAN, width)
            first, last = start - left, stop - left
            columns = (last + CELL - 1) // CELL * CELL
            for row in range(CELL):
                y = min(max(top + row, 0), height - 1)
                _fill_density(rgb[y, start:stop], fit.table, density, row, first, columns)
            _classify(density, columns, cell_classes)
            for y in range(max(top, 0), min(top + CELL, height)):
                row = y - top
                red, green = density[0, row, first:last], density[1, row, first:last]
                blue = density[2, row, first:last]
                for stain in range(len(concentrations)):
                    _unmix(red, green, blue, fit.unmix[stain], concentrations[stain, y, start:stop])
                _score(
                    red,
                    green,
                    blue,
                    fit,
                    cell_classes[row, first:last],
                    score[y, start:stop] if len(score) else score.ravel(),
                    classes[y, start:stop],
                    anomaly[y, start:stop],
                )


@kernel
def _fill_density(
    rgb: Pixels, table: Float32, density: Float32, row: int, first: int, columns: int
) -> None:
    red, green, blue = density[0, row, first:], density[1, row, first:], density[2, row, first:]
    flat = rgb.ravel()
    for x in range(len(rgb)):
        red[x] = table[0, flat[3 * x]]
        green[x] = table[1, flat[3 * x + 1]]
        blue[x] = table[2, flat[3 * x + 2]]
    last = first + len(rgb)
    for channel in range(3):
        for x in range(first):
            density[channel, row, x] = density[channel, row, first]
        for x in range(last, columns):
            density[channel, row, x] = density[channel, row, last - 1]


@kernel
def _classify(density: Float32, columns: int, classes: Pixels) -> None:
    limit = np.float32(3 * GLASS_DENSITY)
    for row in range(CELL):
        for x in range(columns):
            total = density[0, row, x] + density[1, row, x] + density[2, row, x]
            classes[row, x] = TISSUE if total > limit else GLASS


@kernel
def _unmix(red: Float32, green: Float32, blue: Float32, weights: Float32, out: Any) -> None:
    r, g, b = weights[0], weights[1], weights[2]
    for x in range(len(out)):
        _put(out, x, r * red[x] + g * green[x] + b * blue[x])


@kernel
def _score(
    red: Float32,
    green: Float32,
    blue: Float32,
    fit: Coefficients,
    found: Pixels,
    score: Any,
    classes: Pixels,
    anomaly: Pixels,
) -> None:
    p = fit.projection  # Upper triangular.
    p00, p01, p02, p11, p12, p22 = p[0, 0], p[0, 1], p[0, 2], p[1, 1], p[1, 2], p[2, 2]
    for x in range(len(classes)):
        first = p00 * red[x] + p01 * green[x] + p02 * blue[x]
        second = p11 * green[x] + p12 * blue[x]
        third = p22 * blue[x]
        value = first * first + second * second + third * third
        if len(score):
            _put(score, x, value * fit.score_scale)
        flagged = (value > fit.threshold) & (found[x] != GLASS)
        anomaly[x] = flagged
        classes[x] = BLOOD if flagged & fit.anomaly_is_blood else found[x]
