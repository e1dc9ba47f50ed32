"""The fused pass from RGB to concentrations, score and masks, and the rule for the classes.

Loops count in unsigned integers, and scratch arrays are flat with fixed strides. Numba then tests
for no negative index and makes no views, either of which stops a loop from being vectorised.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload
from numpy import float32 as f32
from numpy import uintp as index

from wsiproc.core.arrays import Array, Float32, Pixels, Positions
from wsiproc.core.jit import helper, inlined, kernel
from wsiproc.core.layers import BLOOD, CELL, GLASS, INK, TISSUE
from wsiproc.masks.blood import EOSIN_SHARE, MIN_REDNESS, NEVER, BloodRule
from wsiproc.masks.classes import (
    FAINT_DENSITY,
    GLASS_DENSITY,
    GRAIN,
    GRAIN_SHARE,
    HAZE_DENSITY,
    HAZE_SHARE,
    HAZE_TINT,
)
from wsiproc.masks.ink import (
    BLACK_RATIO,
    DARK_DENSITY,
    DARK_RATIO,
    GREY_MARGIN,
    GREY_SHARE,
    HUE_MARGIN,
    SMOOTH,
    InkRule,
)

#: Pixels go through in pieces of `CELL` rows and this many columns, which stay in cache.
SPAN = 256
#: A pixel's own weight in its local colour, which is classified because blur and compression make
#: one pixel's hue unreliable. The rest is its context: the mean of the pixel's 4 x 4 square,
#: smoothed with the squares around it in its cell.
OWN_WEIGHT = 0.4

# The scratch array holds, for each channel, `CELL` rows of density and four rows of context,
# already weighted. The sums of one channel's squares follow, and the grain of each column's cell.
# The padding keeps the channels from lying whole pages apart, where they would compete for the
# same lines of the cache.
CONTEXT = CELL * SPAN
CHANNEL = CONTEXT + 4 * SPAN + 80
SUMS = 3 * CHANNEL
GRAINS = SUMS + SPAN + 1
SCRATCH = GRAINS + SPAN

Three = tuple[f32, f32, f32]


class Limits(NamedTuple):
    """The rules for blood and ink as the kernel takes them."""

    ink_red_ratio: f32
    ink_blue_ratio: f32
    magenta: bool
    blueness: f32
    pen_ratio: f32
    black: f32
    blood_ratio: f32
    redness: f32


def limits(blood: BloodRule, ink: InkRule) -> Limits:
    return Limits(
        ink_red_ratio=f32(ink.red_ratio),
        ink_blue_ratio=f32(ink.blue_ratio),
        magenta=ink.magenta,
        blueness=f32(ink.blueness),
        pen_ratio=f32(ink.pen_ratio),
        black=f32(ink.black),
        blood_ratio=f32(blood.blue_ratio),
        redness=f32(blood.redness),
    )


class Coefficients(NamedTuple):
    """A fit as the kernel takes it."""

    table: Float32  #: `(3, 256)`: the density of each grey level.
    unmix: Float32  #: `(2, 3)`: density to concentrations, in the units of the output.
    projection: Float32  #: `(3, 3)`, upper triangular: the score is `|projection y|^2`.
    score_scale: f32  #: Multiplies the score into the units of the output.
    threshold: f32
    limits: Limits
    anomaly_is_blood: bool


def _put(array: Array, at: tuple[int | index, ...], value: f32) -> None:
    """Store a float as it is, or rounded and saturated in an int16 array."""
    raise NotImplementedError  # Only kernels call this; numba takes the overload below.


@overload(_put)
def _put_by_type(array: Any, at: Any, value: Any) -> Any:
    def as_float(array: Any, at: Any, value: Any) -> None:
        array[at] = value

    def as_integer(array: Any, at: Any, value: Any) -> None:
        array[at] = np.int32(_least(_most(np.rint(value), f32(-32767)), f32(32767)))

    return as_float if isinstance(array.dtype, types.Float) else as_integer


@kernel
def map_pixels(
    rgb: Pixels,
    origin_x: int,
    origin_y: int,
    fit: Coefficients,
    concentrations: Array,
    score: Array,
    classes: Pixels,
    anomaly: Pixels,
) -> None:
    """Fill the maps of one `(y, x, 3)` image whose corner lies at `origin` on the class grid.

    `concentrations` is `(2, y, x)` and `score` `(y, x)`, float32 or int16; either may be empty,
    and is then skipped. Cells that the image covers in part are completed by repeating its edge.
    """
    height, width = classes.shape
    work = np.zeros(SCRATCH, f32)
    unmix, p = fit.unmix, fit.projection
    upper = p[0, 0], p[0, 1], p[0, 2], p[1, 1], p[1, 2], p[2, 2]
    scale, threshold, rule = fit.score_scale, fit.threshold, fit.limits
    for top in range(-(origin_y % CELL), height, CELL):
        for left in range(-(origin_x % CELL), width, SPAN):
            _load(rgb, top, left, fit.table, work)
            if not rule.magenta:
                _fill_grain(work)
            start, grains = index(max(left, 0)), index(GRAINS + max(-left, 0))
            count = index(min(left + SPAN, width) - max(left, 0))
            for row in range(max(-top, 0), min(CELL, height - top)):
                y = index(top + row)
                own, around = _offsets(row, max(-left, 0))
                for stain in range(len(concentrations)):
                    r, g, b = unmix[stain, 0], unmix[stain, 1], unmix[stain, 2]
                    for x in range(count):
                        red, green, blue = _read(work, own + x)
                        _put(concentrations, (stain, y, start + x), r * red + g * green + b * blue)
                if len(score):
                    for x in range(count):
                        _put(score, (y, start + x), scale * _score(_read(work, own + x), upper))
                for x in range(count):
                    density = _read(work, own + x)
                    colour = _blend(density, _read(work, around + x))
                    found = _classify(density, colour, work[grains + x], rule)
                    flagged = (_score(density, upper) > threshold) & (found != GLASS)
                    anomaly[y, start + x] = flagged
                    classes[y, start + x] = BLOOD if flagged & fit.anomaly_is_blood else found


@kernel
def read_colours(rgb: Pixels, table: Float32, spots: Positions) -> tuple[Float32, Float32, Float32]:
    """Densities and local colours at `(row, column)` spots of each cell, and each cell's grain.

    The first two are `(3, cells, spots)`.
    """
    height, width, _ = rgb.shape
    cells = -(-height // CELL) * -(-width // CELL)
    densities = np.empty((3, cells, len(spots)), f32)
    colours = np.empty((3, cells, len(spots)), f32)
    grains = np.empty(cells, f32)
    work = np.zeros(SCRATCH, f32)
    cell = 0
    for top in range(0, height, CELL):
        for left in range(0, width, SPAN):
            _load(rgb, top, left, table, work)
            _fill_grain(work)
            for corner in range(0, min(SPAN, width - left), CELL):
                grains[cell] = work[GRAINS + corner]
                for i in range(len(spots)):
                    own, around = _offsets(spots[i, 0], corner + spots[i, 1])
                    density = _read(work, own)
                    densities[0, cell, i], densities[1, cell, i], densities[2, cell, i] = density
                    colour = _blend(density, _read(work, around))
                    colours[0, cell, i], colours[1, cell, i], colours[2, cell, i] = colour
                cell += 1
    return densities, colours, grains


@kernel
def classify_colours(densities: Float32, colours: Float32, grains: Float32, rule: Limits) -> Pixels:
    """The classes, `(cells, spots)`, that `map_pixels` gives to what `read_colours` found."""
    _, cells, spots = densities.shape
    classes = np.empty((cells, spots), np.uint8)
    for cell, grain in enumerate(grains):
        for i in range(spots):
            density = densities[0, cell, i], densities[1, cell, i], densities[2, cell, i]
            colour = colours[0, cell, i], colours[1, cell, i], colours[2, cell, i]
            classes[cell, i] = _classify(density, colour, grain, rule)
    return classes


@inlined
def _classify(density: Three, colour: Three, grain: f32, rule: Limits) -> np.uint8:
    """The class of a pixel, from its own density, its local colour and its cell's grain."""
    red, green, blue = colour
    least, most = _least(red, _least(green, blue)), _most(red, _most(green, blue))
    own = _most(density[0], _most(density[1], density[2]))
    unstained = (grain > f32(GRAIN) + f32(GRAIN_SHARE) * least) & (not rule.magenta)
    unstained &= (most > f32(FAINT_DENSITY)) & (own > f32(FAINT_DENSITY / 2))
    clear = (own <= f32(GLASS_DENSITY)) & ~unstained

    magenta, redness = green - f32(0.5) * (red + blue), blue - red
    grey = f32(GREY_SHARE) * least - magenta > f32(GREY_MARGIN)
    dark = (least > f32(DARK_DENSITY)) & (blue > f32(DARK_RATIO) * green)
    smooth = (least > f32(DARK_DENSITY)) & (grain < f32(SMOOTH) * least)
    neutral = ((least > rule.black) | smooth) & (most < f32(BLACK_RATIO) * least)
    black = grey | dark if rule.magenta else neutral
    blue_pen = (-redness > rule.blueness) & (blue < rule.pen_ratio * green)
    # A pen's hue must show in the pixel too, or its context would widen the stroke.
    ink = black | blue_pen | (_has_ink_hue(colour, rule) & _has_ink_hue(density, rule))

    tint = magenta - f32(HAZE_SHARE) * least if rule.magenta else f32(0.5) * (most - least)
    haze = (tint < f32(HAZE_TINT)) & (least < f32(HAZE_DENSITY)) & ~unstained

    haemoglobin = blue - rule.blood_ratio * green > f32(EOSIN_SHARE) * redness
    haemoglobin &= rule.blood_ratio < f32(NEVER)  # At 0 green, even `NEVER` would be exceeded.
    blood = (redness > rule.redness) | (haemoglobin & (redness > f32(MIN_REDNESS)))

    found = np.uint8(GLASS) if haze else np.uint8(BLOOD) if blood else np.uint8(TISSUE)
    return np.uint8(GLASS) if clear else np.uint8(INK) if ink else found


@helper
def _has_ink_hue(density: Three, rule: Limits) -> np.bool_:
    red, green, blue = density
    hue = _most(red - rule.ink_red_ratio * green, blue - rule.ink_blue_ratio * green)
    return hue > f32(HUE_MARGIN)


@helper
def _least(first: f32, second: f32) -> f32:
    return first if first < second else second


@helper
def _most(first: f32, second: f32) -> f32:
    return first if first > second else second


@helper
def _score(density: Three, upper: tuple[f32, ...]) -> f32:
    red, green, blue = density
    first = upper[0] * red + upper[1] * green + upper[2] * blue
    second = upper[3] * green + upper[4] * blue
    third = upper[5] * blue
    return first * first + second * second + third * third


@helper
def _blend(density: Three, context: Three) -> Three:
    own = f32(OWN_WEIGHT)
    red, green, blue = density
    return own * red + context[0], own * green + context[1], own * blue + context[2]


@helper
def _offsets(row: int, column: int) -> tuple[index, index]:
    """Where a pixel's density and its context lie in the scratch array."""
    return index(row * SPAN + column), index(CONTEXT + row // 4 * SPAN + column)


@helper
def _read(work: Float32, at: index) -> Three:
    return work[at], work[at + index(CHANNEL)], work[at + index(2 * CHANNEL)]


@helper
def _load(rgb: Pixels, top: int, left: int, table: Float32, work: Float32) -> None:
    """Fill the scratch array for the piece of `rgb` with this corner, which may lie outside it."""
    height, width, _ = rgb.shape
    levels, densities = rgb.reshape(-1), table.reshape(-1)
    first, last = max(-left, 0), min(SPAN, width - left)
    columns = -(-last // CELL) * CELL
    for row in range(CELL):
        source = index(3 * (min(max(top + row, 0), height - 1) * width + left + first))
        for at in range(index(row * SPAN + first), index(row * SPAN + last)):
            work[at] = densities[levels[source]]
            work[at + index(CHANNEL)] = densities[index(256) + levels[source + index(1)]]
            work[at + index(2 * CHANNEL)] = densities[index(512) + levels[source + index(2)]]
            source += index(3)
        if first > 0 or last < columns:
            for line in range(row * SPAN, 3 * CHANNEL, CHANNEL):
                for x in range(first):
                    work[line + x] = work[line + first]
                for x in range(last, columns):
                    work[line + x] = work[line + last - 1]
    for channel in range(0, 3 * CHANNEL, CHANNEL):
        _fill_context(work, index(channel))


@helper
def _fill_context(work: Float32, channel: index) -> None:
    """Sum one channel in squares and weigh each 1, 2, 1 with its neighbours, down and across."""
    context, sums, down = channel + index(CONTEXT), index(SUMS), index(SPAN)
    for x in range(index(SPAN)):
        a = _sum(work, channel + x, down)
        b = _sum(work, channel + x + index(4 * SPAN), down)
        c = _sum(work, channel + x + index(8 * SPAN), down)
        d = _sum(work, channel + x + index(12 * SPAN), down)
        work[context + x] = (a + a) + (a + b)
        work[context + x + index(SPAN)] = (a + b) + (b + c)
        work[context + x + index(2 * SPAN)] = (b + c) + (c + d)
        work[context + x + index(3 * SPAN)] = (c + d) + (d + d)
    for i in range(index(SPAN)):
        work[sums + i] = _sum(work, context + index(4) * i, index(1))
    weight = f32((1 - OWN_WEIGHT) / 16**2)
    for i in range(index(SPAN)):
        before, own, after = work[sums + i - index(1)], work[sums + i], work[sums + i + index(1)]
        before = own if i % index(4) == index(0) else before
        after = own if i % index(4) == index(3) else after
        for x in range(4):
            work[context + index(4) * i + index(x)] = weight * ((before + own) + (own + after))


@helper
def _fill_grain(work: Float32) -> None:
    """The grain of a cell is the mean distance of its green density from its local colour."""
    grains = work[GRAINS:]
    grains[:] = 0
    for row in range(CELL):
        own, around = _offsets(row, CHANNEL)
        for x in range(index(SPAN)):
            grains[x] += abs(f32(1 - OWN_WEIGHT) * work[own + x] - work[around + x])
    for corner in range(0, SPAN, CELL):
        total = f32(0)
        for x in range(CELL):
            total += grains[index(corner + x)]
        for x in range(CELL):
            grains[index(corner + x)] = total * f32(1 / CELL**2)


@helper
def _sum(work: Float32, at: index, step: index) -> f32:
    return (work[at] + work[at + step]) + (work[at + step + step] + work[at + index(3) * step])
