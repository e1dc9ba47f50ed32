"""The steps before and after each method for sections: reading pixels, and guarding the result.

Pixels go through in spans of float32 planes that stay in cache.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from wsiproc.core.arrays import Float32, Pixels
from wsiproc.core.jit import helper
from wsiproc.normalization.arithmetic import (
    ONE,
    ZERO,
    Three,
    dot,
    exp2,
    log2,
    muladd,
    row,
    to_byte,
    to_level,
)
from wsiproc.normalization.guard import OUTER, Guard, Walls
from wsiproc.normalization.tones import FROM_TONES, TO_TONES

#: Pixels per span. At a power of two, the planes would compete for the same lines of the cache.
SPAN = 1344
DARKNESS, MAGENTA, YELLOW = map(tuple, TO_TONES.astype(f32))
RED, GREEN, BLUE = map(tuple, FROM_TONES.astype(f32))

#: A colour within `NOISE` tones of the glass is left alone, so that noise is not amplified, and one
#: beyond `STAINED` takes the whole change. Darkness up to `SHADOW` counts as dim or dirty glass.
STAINED, NOISE, SHADOW = f32(5.5), f32(1.4), f32(8)
#: The darkness of black, and the least slopes of darkness near glass and black, which keep detail.
BLACK, PALE_TAIL, DARK_TAIL = f32(100), f32(0.16), f32(0.3)
#: How far tissue may lie off its plane, in tones; and the least share of light that is not noise.
OFF_PLANE, DIM = f32(2), f32(0.1)
#: Darkness beyond this is added to a colour's distance from grey, as no dark colour can be vivid.
DUSK = f32(60)
#: The share of its colour that blood or ink loses per unit that it is darkened, to keep its hue.
DULLING = f32(1 / 70)
#: A colour keeps at least this share of its magenta, and a green one grows no greener.
KEPT_MAGENTA = f32(0.25)


class Planes(NamedTuple):
    """The working arrays for one span of pixels, each `(3, SPAN)`."""

    light: Float32  #: The share of the light that each channel passes: `exp(-density)`.
    before: Float32  #: The tones of the input.
    after: Float32  #: The tones that a method gives.
    work: Float32


@helper
def new_planes() -> Planes:
    shape = (3, SPAN)
    return Planes(
        np.empty(shape, f32), np.empty(shape, f32), np.empty(shape, f32), np.empty(shape, f32)
    )


@helper
def begin_span(rgb: Pixels, guard: Guard, planes: Planes) -> int:
    """Read a span. Returns how many pixels a method must map: none, if all are glass."""
    light, tones, count = planes.light, planes.before, len(rgb) // 3
    stained: bool | np.bool_ = False
    red, green, blue = row(guard.glass, 0)
    red, green, blue = ONE / (red + ONE), ONE / (green + ONE), ONE / (blue + ONE)
    for x in range(count):
        light[0, x] = muladd(f32(rgb[3 * x]), red, red)
        light[1, x] = muladd(f32(rgb[3 * x + 1]), green, green)
        light[2, x] = muladd(f32(rgb[3 * x + 2]), blue, blue)
    for x in range(count):
        colour = _to_tones((light[0, x], light[1, x], light[2, x]))
        tones[0, x], tones[1, x], tones[2, x] = colour
        stained |= _stained(colour) > ZERO
    return count if stained else 0


@helper
def finish_span(planes: Planes, count: int, guard: Guard, rgb: Pixels) -> None:
    """Hold a method's change back where the guard says so, and write the span to `rgb`."""
    _measure_outside(planes.light, planes.before, count, guard.walls, planes.work)
    _hold_back(planes.before, planes.after, count, planes.work, guard.limits)
    tones, (red, green, blue) = planes.after if count else planes.before, row(guard.glass, 1)
    for x in range(len(rgb) // 3):
        r, g, b = _to_light((tones[0, x], tones[1, x], tones[2, x]))
        r, g, b = to_level(r, red), to_level(g, green), to_level(b, blue)
        rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2] = to_byte(r), to_byte(g), to_byte(b)


@helper
def make_tones(planes: Float32, count: int) -> None:
    for x in range(count):
        tones = _to_tones((planes[0, x], planes[1, x], planes[2, x]))
        planes[0, x], planes[1, x], planes[2, x] = tones


@helper
def _stained(tones: Three) -> f32:
    """How stained a colour is: under 0 within `NOISE` of the glass, and 1 at `STAINED`."""
    stain = max(tones[0] - SHADOW, ZERO), tones[1], tones[2]
    return (dot(stain, stain) - NOISE * NOISE) * (ONE / (STAINED * STAINED - NOISE * NOISE))


@helper
def _measure_outside(
    light: Float32, tones: Float32, count: int, walls: Walls, found: Float32
) -> None:
    """Fill `found` with each colour's distance beyond the walls: in tones, and times `fades`."""
    blood, black, pen = row(walls.normals, 0), row(walls.normals, 1), row(walls.normals, 2)
    near, far = row(walls.places, 0), row(walls.places, 1)
    fades = walls.fades[0], walls.fades[1], walls.fades[2]
    of_red, of_green = walls.plane[0], walls.plane[1]
    for x in range(count):
        colour = tones[0, x], tones[1, x], tones[2, x]
        red, green, blue = light[0, x], light[1, x], light[2, x]
        power = muladd(of_red, log2(max(red, DIM)), of_green * log2(max(green, DIM)))
        off_plane = muladd(blue - exp2(power), YELLOW[2], -OFF_PLANE)
        redder, darker = dot(blood, colour), dot(black, colour)
        redder = min(max(off_plane, redder - far[0]), redder - near[0])
        darker = min(max(off_plane, darker - far[1]), darker - near[1])
        greener = dot(pen, colour) - far[2]
        found[0, x] = max(redder, darker, greener, ZERO)
        found[1, x] = max(redder * fades[0], darker * fades[1], greener * fades[2])


@helper
def _hold_back(
    before: Float32, after: Float32, count: int, outside: Float32, limits: Float32
) -> None:
    """Shorten each change near the glass, and by how far its colour is `outside` the tissue's."""
    dark_rate, hue_rate, longest, for_strength = limits[0], limits[1], limits[2], limits[3]
    for x in range(count):
        dark, a, b = before[0, x], before[1, x], before[2, x]
        stained = min(max(_stained((dark, a, b)), ZERO), ONE)
        fade = min((ONE - outside[1, x]) * f32(1 / OUTER), muladd(dark, ONE / STAINED, ONE), ONE)
        share = stained * (f32(2) - stained) * max(fade, ZERO)
        moved = min(
            max(after[0, x], min(PALE_TAIL * dark, dark)), BLACK - DARK_TAIL * (BLACK - dark)
        )
        darker, da, db = moved - dark, after[1, x] - a, after[2, x] - b
        slack = dark_rate * outside[0, x]
        darker = share * (darker - min(max(darker, -slack), slack))
        length = np.sqrt(muladd(da, da, muladd(db, db, f32(1e-6))))
        strength = np.sqrt(muladd(a, a, b * b)) + f32(0.6) * max(dark - DUSK, ZERO)
        allowed = min(length, longest, for_strength * strength)
        share *= max(allowed - hue_rate * outside[0, x], ZERO) / length
        dull = ONE - DULLING * max(darker, ZERO) * min(outside[0, x] * f32(0.1), ONE)
        after[0, x] = dark + darker
        after[1, x] = max(muladd(share, da, dull * a), min(a, KEPT_MAGENTA * a))
        after[2, x] = muladd(share, db, dull * b)


@helper
def _to_tones(light: Three) -> Three:
    passed = light[0] - ONE, light[1] - ONE, light[2] - ONE
    return dot(DARKNESS, passed), dot(MAGENTA, passed), dot(YELLOW, passed)


@helper
def _to_light(tones: Three) -> Three:
    return ONE + dot(RED, tones), ONE + dot(GREEN, tones), ONE + dot(BLUE, tones)
