"""An image summed up in small squares, from which its glass is judged."""

import numpy as np

from wsiproc.core.arrays import Array, Pixels
from wsiproc.core.jit import helper, inlined, kernel

SQUARE = 8
#: The columns of `read_squares`: mean RGB, the RGB of a highlight, and the range of green.
MEAN, HIGHLIGHT, RANGE = slice(0, 3), slice(3, 6), 6
PLACE = np.uintp(2**32 - 1)


@kernel
def read_squares(rgb: Pixels, stride: int) -> Pixels:
    """Summarise every `stride`th square of a `(y, x, 3)` image as one row of an `(n, 7)` array."""
    rows, columns = rgb.shape[0] // SQUARE, rgb.shape[1] // SQUARE
    found = np.empty((-(-rows * columns // stride), RANGE + 1), np.uint8)
    sums = np.empty(3 * SQUARE * columns, np.uint16)
    low, high = np.empty(len(sums), np.uint8), np.empty(len(sums), np.uint8)
    for row in range(rows):
        band = rgb[row * SQUARE : (row + 1) * SQUARE]
        sums[:], low[:], high[:] = 0, 255, 0
        for line in band.reshape(SQUARE, -1):  # Down the columns first, which is vectorised.
            for i in range(len(sums)):
                sums[i] += line[i]
                low[i], high[i] = min(low[i], line[i]), max(high[i], line[i])
        for column in range(-row * columns % stride, columns, stride):
            square = found[(row * columns + column) // stride]
            _sum_square(band, np.uintp(column * SQUARE), sums, low, high, square)
    return found


@inlined
def _sum_square(
    band: Pixels, left: np.uintp, sums: Array, low: Pixels, high: Pixels, square: Pixels
) -> None:
    """Fill `square`. Its highlight is the brightest pixel of the column with the highest maxima."""
    one, three = np.uintp(1), np.uintp(3)
    red = green = blue = best = np.uintp(0)
    lowest, highest = np.uint8(255), np.uint8(0)
    for x in range(left, left + np.uintp(SQUARE)):
        r = three * x
        g, b = r + one, r + one + one
        red, green, blue = red + sums[r], green + sums[g], blue + sums[b]
        lowest, highest = min(lowest, low[g]), max(highest, high[g])
        best = max(best, _brightness(high[r], high[g], high[b], x))
    at, best = best & PLACE, np.uintp(0)
    for y in range(SQUARE):
        pixel = band[y, at]
        best = max(best, _brightness(pixel[0], pixel[1], pixel[2], y))
    for c, total in enumerate((red, green, blue)):
        square[c] = (total + np.uintp(SQUARE**2 // 2)) // np.uintp(SQUARE**2)
        square[3 + c] = band[best & PLACE, at, c]
    square[RANGE] = highest - lowest


@helper
def _brightness(red: np.uint8, green: np.uint8, blue: np.uint8, place: int) -> np.uintp:
    """A number that sorts by brightness, and holds a `place` in its low bits."""
    return (np.uintp(red) + green + green + blue) << np.uintp(32) | np.uintp(place)
