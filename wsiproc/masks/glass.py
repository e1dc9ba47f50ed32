"""The colour of the glass, and which parts of an overview hold nothing else.

Nothing passes more light than bare glass. So the image's highlights show the colour of the lamp,
whatever its tint and brightness, and glass is what is flat and has that colour.
"""

import numpy as np

from wsiproc.core.arrays import Floats, Mask, Pixels, Triple
from wsiproc.masks.squares import HIGHLIGHT, MEAN, RANGE, read_squares
from wsiproc.stains.density import FIT_DENSITY, WHITE, magenta, to_density, triple

#: A square is flat, as glass is, if its range of green is at most its mean green over `FLAT`.
FLAT = 20
#: The lamp's colour is the median highlight of the brightest squares. Their number is `BRIGHTEST`
#: of all squares or `BRIGHTEST_FLAT` of the flat ones, whichever is more.
BRIGHTEST, BRIGHTEST_FLAT = 0.01, 0.1
#: A lamp's least level in its brightest channel, and its least ratio of dimmest to brightest.
DIMMEST, STRONGEST_TINT = 70, 0.6
#: Limits on the density of glass against the lamp: in any channel, between channels, in magenta.
SHADE, TINT, STAIN = 0.35, 0.12, 0.035
#: A magenta lamp looks like pale tissue. It is accepted up to a magenta density of `FAINTLY_PINK`,
#: or up to `PINKEST` if `PINK_SHARE` of the image is glass of one colour.
FAINTLY_PINK, PINKEST, PINK_SHARE = 0.09, 0.3, 0.03
#: Squares whose green levels differ by less than this share show the same glass.
SAME_GLASS = 0.017
#: Artificial fill has no noise in `BLANK` of its squares, and is brighter by a factor within `FILL`
#: than the real glass, which must make up at least `SCANNED_SHARE` of the image.
BLANK, FILL, SCANNED_SHARE = 0.9, (1.035, 1.12), 0.05
#: Fewer squares than this are a gap in the tissue, not glass.
MIN_SQUARES = 4
#: Scanners and readers put this grey level, or a higher one, where nothing was scanned.
UNSCANNED = 254
#: The darkest grey level of glass on an ordinary scanner.
ORDINARY = 230
#: The range of blue over green density in H&E. The lower bound is `LEAST_BLUE` for a highlight, and
#: `FLAT_BLUE` for the mean of a square, which compression tints less.
LEAST_BLUE, FLAT_BLUE, MOST_BLUE = 0.28, 0.38, 0.8
#: In hematoxylin and DAB, the range of the lesser over the greater of red and blue density.
PURE_DYE = 0.3, 0.6
#: Red and blue at or above this grey level may have been clipped.
CLIPPED = 242
#: In brightfield, half of an image has more than this share of the lamp's light.
LIT_FIELD = 0.2
#: The density of lightly stained H&E, for a magenta of 1.
PALE_TISSUE = np.array([0.9, 2.0, 1.1])

#: An overview pixel denser than this in any channel may hold tissue.
FAINTEST = 0.05
#: In a dark field, most pixels exceed this density (a twentieth of the light) in some channel.
DARK_DENSITY = 3.0
#: In a dark field, under `LIT_SHARE` of the pixels are below `LIT_DENSITY` in every channel.
LIT_DENSITY, LIT_SHARE = 1.1, 0.01


def measure_glass(squares: Pixels) -> Triple | None:
    """The commonest colour of the glass in `read_squares`, or None when none is flat.

    Pure white may be where nothing was scanned, so it counts only when there is hardly any other.
    """
    flat = _is_flat(squares)
    white = int(np.count_nonzero(flat & _is_white(squares[:, MEAN])))
    if white >= MIN_SQUARES:
        squares = squares[~_is_white(squares[:, HIGHLIGHT]) | flat & ~_is_white(squares[:, MEAN])]
    unstained = _unstained(squares)
    if len(unstained) >= max(MIN_SQUARES, (white + len(unstained)) // 50):
        glass = _scanned(unstained, len(squares))
        colour = _median(glass[:, MEAN])
        has_tissue = white < MIN_SQUARES or not _is_flat(squares).all()
        is_sure = len(glass) >= PINK_SHARE * len(squares) and has_tissue
        is_sure |= bool(magenta(-np.log(colour)) <= FAINTLY_PINK) and has_tissue
        if _is_lamp(colour) and (is_sure or not _could_be_stain(colour, FLAT_BLUE)):
            return triple(colour)
    return WHITE if white >= MIN_SQUARES else None


def background_of(rgb: Pixels) -> Triple:
    """The colour of an image's glass. Without flat glass, it is inferred from the highlights."""
    squares = read_squares(rgb, 1)
    if (glass := measure_glass(squares)) is not None or len(squares) == 0:
        return glass or WHITE
    lamp, around = _lamp(squares), _lamp(squares, MEAN)
    is_lit = _median(squares[:, MEAN]).max() > LIT_FIELD * lamp.max()
    # Compression lends a small highlight the colour around it, and can clip its red and blue.
    is_bled = min(lamp[0], lamp[2]) >= CLIPPED and _could_be_stain(around, FLAT_BLUE)
    if is_bled or _could_be_stain(lamp) or not (_is_lamp(lamp) and is_lit):
        return WHITE
    # Highlights in tissue still hold some stain. Take out as much as there can be.
    density = np.log(255 / lamp)
    lamp *= np.exp(PALE_TISSUE * min(max(magenta(density), 0), *(density / PALE_TISSUE)))
    return WHITE if lamp.min() >= ORDINARY else triple(lamp.round())


def _is_flat(squares: Pixels) -> Mask:
    return squares[:, RANGE] <= squares[:, 1] // FLAT


def _unstained(squares: Pixels) -> Pixels:
    """The flat squares that have the lamp's hue."""
    flat = squares[_is_flat(squares)]
    if len(flat) < MIN_SQUARES:
        return flat
    passed = (flat[:, MEAN].T + 1.0) / (_lamp(squares)[:, None] + 1)
    density = -np.log(passed, order="C", dtype=np.float32)
    least, most = density.min(axis=0), density.max(axis=0)
    return flat[(most <= SHADE) & (most - least <= TINT) & (magenta(density) <= STAIN)]


def _scanned(unstained: Pixels, total: int) -> Pixels:
    """The squares of the commonest glass, or of the next darker if those are recoloured fill."""
    commonest = _commonest(unstained)
    below = np.median(commonest[:, 1]) / np.maximum(unstained[:, 1], 1)
    darker = unstained[(below > FILL[0]) & (below < FILL[1]) & (unstained[:, RANGE] > 0)]
    if np.mean(commonest[:, RANGE] == 0) < BLANK or len(darker) < SCANNED_SHARE * total:
        return commonest
    darker = _commonest(darker)
    return darker if len(darker) >= SCANNED_SHARE * total else commonest


def _commonest(squares: Pixels) -> Pixels:
    green = squares[:, 1].astype(int)
    reach = round(green.max() * SAME_GLASS)
    counts = np.convolve(np.bincount(green, minlength=256), np.ones(reach + 1), "same")
    return squares[np.abs(green - counts.argmax()) <= reach]


def _lamp(squares: Pixels, part: slice = HIGHLIGHT) -> Floats:
    flat = np.count_nonzero(_is_flat(squares))
    count = int(max(BRIGHTEST * len(squares), BRIGHTEST_FLAT * flat, MIN_SQUARES))
    red, green, blue = squares[:, HIGHLIGHT].T.astype(np.int16)
    brightest = np.argsort(red + 2 * green + blue, kind="stable")[-count:]
    return np.maximum(_median(squares[brightest, part]), 1)


def _median(colours: Pixels) -> Floats:
    """`np.median(colours, axis=0)`, in a fraction of its time."""
    ordered = np.sort(colours.T, kind="stable")
    return (ordered[:, (len(colours) - 1) // 2] + 0.0 + ordered[:, len(colours) // 2]) / 2


def _is_lamp(colour: Floats) -> bool:
    is_too_pink = magenta(-np.log(colour)) > PINKEST
    is_too_tinted = colour.min() < STRONGEST_TINT * colour.max()
    return bool(colour.max() >= DIMMEST and not (is_too_pink or is_too_tinted))


def _could_be_stain(colour: Floats, least_blue: float = LEAST_BLUE) -> bool:
    """Whether H&E, hematoxylin or DAB under an ordinary lamp can have this colour."""
    red, green, blue = density = np.log(255 / colour)
    least, most = sorted((red, blue))
    if most > FIT_DENSITY and PURE_DYE[0] * most < least < PURE_DYE[1] * most < green:
        return True
    is_magenta = magenta(density) > max(STAIN, green / 5)
    return bool(is_magenta and green > red and least_blue * green < blue < MOST_BLUE * green)


def _is_white(colours: Pixels) -> Mask:
    red, green, blue = colours.T
    return np.minimum(np.minimum(red, green), blue) >= UNSCANNED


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
