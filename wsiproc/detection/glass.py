"""The colour of the glass, and which parts of an overview hold nothing else."""

import numpy as np

from wsiproc.jit import kernel
from wsiproc.stains.density import WHITE, Floats, Mask, Pixels, Triple, to_density, triple

#: Glass is flat: a square of this side spans no more than `FLAT_RANGE` grey levels.
SQUARE = 8
FLAT_RANGE = 12
#: Glass is bright in every channel.
DARKEST_GLASS = 150
#: Both stains absorb green most, so glass lacks no more green than this against red and blue.
GREEN_DEFICIT = 8
#: A scanner with a pink cast lacks up to this much. Faded tissue does too, so it is a last resort.
PINK_DEFICIT = 18
#: The most that a lamp's tint separates two channels.
TINT = 40
#: Squares within this many grey levels of each other show the same glass.
SAME_GLASS = 4
#: Fewer squares than this are a gap in the tissue, not glass.
MIN_SQUARES = 4
#: An overview pixel denser than this in any channel may hold tissue.
FAINTEST = 0.05
#: In a dark field, most pixels are this dense in some channel: under a twentieth of the light.
DARK_DENSITY = 3.0
#: And fewer than `LIT_SHARE` of them let a third of the light through in every channel.
LIT_DENSITY, LIT_SHARE = 1.1, 0.01


@kernel
def glass_squares(rgb: Pixels) -> Pixels:
    """The mean colours, `(n, 3)`, of the squares of `rgb` that are flat, bright and unstained."""
    rows, columns = rgb.shape[0] // SQUARE, rgb.shape[1] // SQUARE
    found = np.empty((rows * columns, 3), np.uint8)
    count = 0
    for top in range(0, rows * SQUARE, SQUARE):
        for left in range(0, columns * SQUARE, SQUARE):
            if rgb[top, left, 1] < DARKEST_GLASS:
                continue
            red = green = blue = highest = 0
            lowest = 255
            for y in range(top, top + SQUARE):
                for x in range(left, left + SQUARE):
                    value = int(rgb[y, x, 1])
                    red, green, blue = red + rgb[y, x, 0], green + value, blue + rgb[y, x, 2]
                    lowest, highest = min(lowest, value), max(highest, value)
                if highest - lowest > FLAT_RANGE:
                    break
            area = SQUARE * SQUARE
            if (
                highest - lowest <= FLAT_RANGE
                and min(red, green, blue) >= DARKEST_GLASS * area
                and max(red, green, blue) - min(red, green, blue) <= TINT * area
                and (red + blue) // 2 - green <= PINK_DEFICIT * area
            ):
                found[count, 0] = (red + area // 2) // area
                found[count, 1] = (green + area // 2) // area
                found[count, 2] = (blue + area // 2) // area
                count += 1
    return found[:count]


def measure_background(squares: Pixels) -> Triple | None:
    """The commonest colour among `glass_squares`, or None when there is no glass.

    Pure white is what scanners and readers put where nothing was scanned, so it counts only when
    there is hardly any other glass.
    """
    if len(squares) < MIN_SQUARES:
        return None
    red, green, blue = squares.T.astype(int)
    neutral = squares[(red + blue) / 2 - green <= GREEN_DEFICIT]
    if len(neutral) >= _enough(squares):
        squares = neutral
    scanned = squares[squares.min(axis=1) < 254]
    if len(scanned) < _enough(squares):
        return WHITE
    green = scanned[:, 1].astype(int)
    commonest = np.convolve(np.bincount(green, minlength=256), np.ones(SAME_GLASS + 1), "same")
    alike = scanned[np.abs(green - commonest.argmax()) <= SAME_GLASS]
    return triple(np.median(alike, axis=0))


def _enough(squares: Pixels) -> int:
    return max(MIN_SQUARES, len(squares) // 50)


def may_hold_tissue(darkest: Pixels, background: Triple) -> Mask:
    """Whether a region whose darkest red, green and blue are `(..., 3)` is more than glass."""
    return np.asarray(to_density(darkest, background).max(axis=-1) > FAINTEST)


def is_dark_field(density: Floats, valid: Mask) -> bool:
    """Whether the `valid` ones of `(3, ...)` densities show no lamp behind the section."""
    most, count = density.max(axis=0), np.count_nonzero(valid)
    return bool(
        np.count_nonzero(valid & (most > DARK_DENSITY)) > count / 2
        and np.count_nonzero(valid & (most < LIT_DENSITY)) < LIT_SHARE * count
    )
