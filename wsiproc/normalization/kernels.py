"""The passes from RGB to RGB. Each reads and fills flat, interleaved bytes.

Pixels go through in spans of float32 planes that stay in cache, and the loops over a span are
plain arithmetic, which the compiler turns into vector instructions. That is why logarithms and
powers are polynomials here: a table look-up or a call to the C library would be a scalar step.
Densities are to base 2 for the same reason.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite.ir import FunctionType
from numba import float32
from numba.extending import intrinsic

from wsiproc.jit import kernel
from wsiproc.normalization.guard import OUTER, Guard, Walls
from wsiproc.normalization.tones import FROM_TONES, TO_TONES
from wsiproc.stains.density import Float32, Pixels

f32 = np.float32
Two = tuple[f32, f32]
Three = tuple[f32, f32, f32]

#: Not a power of two, at which the planes would compete for the same lines of the cache.
SPAN = 1344
ZERO, ONE = f32(0), f32(1)
DARKNESS, MAGENTA, YELLOW = map(tuple, TO_TONES.astype(f32))
RED, GREEN, BLUE = map(tuple, FROM_TONES.astype(f32))

#: A colour takes all of the change from `STAINED` tones off the glass, and none within its `NOISE`,
#: which is so neither amplified nor coloured. Up to `SHADOW`, darkness alone is dim or dirty glass.
STAINED, NOISE, SHADOW = f32(5.5), f32(1.4), f32(8)
#: Toward glass and black, darkness keeps these slopes, so that no detail is burnt out or crushed.
BLACK, PALE_TAIL, DARK_TAIL = f32(100), f32(0.16), f32(0.3)
#: Tissue lies up to this far off its plane, in tones. Under `DIM` a channel no longer tells.
OFF_PLANE, DIM = f32(2), f32(0.1)
#: From this darkness a colour has little room to be strong, and counts as the stronger.
DUSK = f32(60)
#: A held colour keeps its hue only if it loses this share of its strength for each unit darker.
DULLING = f32(1 / 70)
#: A colour keeps at least this share of its magenta, and a green one grows no greener.
KEPT_MAGENTA = f32(0.25)


class Blend(NamedTuple):
    """A match of two palettes as the kernel takes it, in tones."""

    knots: Two  #: The darkness of stroma and of nuclei, where the curve bends.
    slopes: Three
    bow: f32  #: What is paler than stroma changes by up to this share more.
    gain: f32  #: Of all colour. The shifts are what it leaves to do.
    stroma_shift: Two
    nuclei_shift: Two
    toward_nuclei: Three  #: Times a colour, less the next: 0 for stroma and 1 for nuclei.
    nuclei_start: f32


class _Planes(NamedTuple):
    """One span of pixels. Each is `(3, SPAN)`."""

    light: Float32  #: The share of the light that each channel passes, as density counts it.
    before: Float32  #: Its tones.
    after: Float32  #: The tones that a method gives.
    work: Float32


@kernel
def map_palette(rgb: Pixels, out: Pixels, guard: Guard, blend: Blend) -> None:
    """Pass darkness through a curve, and shift colour as that of nuclei or stroma is shifted."""
    planes = _new_planes()
    for start in range(0, len(rgb), 3 * SPAN):
        count = _begin(rgb[start : start + 3 * SPAN], guard, planes)
        _blend(planes.before, count, blend, planes.after)
        _finish(planes, count, guard, out[start : start + 3 * SPAN])


@kernel
def map_stains(rgb: Pixels, out: Pixels, guard: Guard, matrix: Float32, toe: Two) -> None:
    """Multiply each pixel's density by the `(3, 3)` matrix.

    Under twice the share `toe[0]` of the light, a channel's density levels off, and what the
    channel passes is carried over times `toe[1]`. Its density there is mostly noise, which the
    matrix would carry into the bright channels.
    """
    light, _, after, density = planes = _new_planes()
    for start in range(0, len(rgb), 3 * SPAN):
        count = _begin(rgb[start : start + 3 * SPAN], guard, planes)
        for c in range(3):
            _soft_density(light[c, :count], toe, density[c], after[c])
        for c in range(3):
            _transmit(density, _row(matrix, c), after[c, :count])
        _make_tones(after, count)
        _finish(planes, count, guard, out[start : start + 3 * SPAN])


@kernel
def render(rgb: Pixels, out: Pixels, glass: Three, unmix: Three, stain: Three) -> None:
    """Show the concentration `unmix . density`, where it is positive, as `stain` on the glass."""
    planes = np.empty((3, SPAN), f32)
    for start in range(0, len(rgb), 3 * SPAN):
        span = rgb[start : start + 3 * SPAN]
        _split_density(span, glass, planes)
        for x in range(len(span) // 3):
            amount = max(_dot(unmix, (planes[0, x], planes[1, x], planes[2, x])), ZERO)
            planes[0, x] = _level(_exp2(-amount * stain[0]), glass[0])
            planes[1, x] = _level(_exp2(-amount * stain[1]), glass[1])
            planes[2, x] = _level(_exp2(-amount * stain[2]), glass[2])
        _join(planes, out[start : start + 3 * SPAN])


@kernel
def map_lab(rgb: Pixels, out: Pixels, guard: Guard, steps: Float32, fade: f32) -> None:
    """Move each pixel in CIELAB.

    `steps` is `(11, 3)`: the matrix from linear RGB to XYZ, a matrix and an offset that act on
    compressed XYZ, the matrix back to linear RGB, and the tones that all that gives to glass.
    Those are taken off again, by the share `fade` less for each unit of darkness.
    """
    light, before, after, work = planes = _new_planes()
    for start in range(0, len(rgb), 3 * SPAN):
        count = _begin(rgb[start : start + 3 * SPAN], guard, planes)
        for c in range(3):
            _decode_srgb(light[c, :count], work[c])
        _multiply(steps[0:3], work, count, after)
        for c in range(3):
            _compress(after[c, :count])
        _multiply(steps[3:6], after, count, work)
        for c in range(3):
            _expand(work[c, :count], steps[6, c])
        _multiply(steps[7:10], work, count, after)
        for c in range(3):
            _encode_srgb(after[c, :count])
        _make_tones(after, count)
        _anchor_glass(before, after, count, _row(steps, 10), fade)
        _finish(planes, count, guard, out[start : start + 3 * SPAN])


@kernel
def map_clusters(
    rgb: Pixels, out: Pixels, centres: Float32, scale: Float32, curves: Float32
) -> None:
    """Blend the `(k, 3, 256)` curves of each cluster by the pixel's nearness to its centre.

    `centres` is `(k, 3)`, and distances are taken after multiplying each channel by `scale`.
    """
    planes, mixed = np.empty((3, SPAN), f32), np.empty((3, SPAN), f32)
    weights = np.empty((len(centres), SPAN), f32)
    nearest, total = np.empty(SPAN, f32), np.empty(SPAN, f32)
    for start in range(0, len(rgb), 3 * SPAN):
        span = rgb[start : start + 3 * SPAN]
        count = len(span) // 3
        _split(span, planes)
        nearest[:], total[:], mixed[:] = np.inf, 0, 0
        for k in range(len(centres)):
            _distances(planes, _row(centres, k), scale, weights[k, :count], nearest)
        for k in range(len(centres)):
            _soften(weights[k, :count], nearest, total)
        for k in range(len(centres)):
            _add_curves(span, curves[k], weights[k, :count], mixed)
        for c in range(3):
            for x in range(count):
                mixed[c, x] /= total[x]
        _join(mixed, out[start : start + 3 * SPAN])


@kernel
def _split(rgb: Pixels, planes: Float32) -> None:
    for x in range(len(rgb) // 3):
        planes[0, x], planes[1, x], planes[2, x] = rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2]


@kernel
def _split_density(rgb: Pixels, glass: Three, density: Float32) -> None:
    _split(rgb, density)
    for c in range(3):
        plane, clear = density[c], _log2(glass[c] + ONE)
        for x in range(len(rgb) // 3):
            plane[x] = clear - _log2(plane[x] + ONE)


@kernel
def _join(planes: Float32, rgb: Pixels) -> None:
    for x in range(len(rgb) // 3):
        red, green, blue = _byte(planes[0, x]), _byte(planes[1, x]), _byte(planes[2, x])
        rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2] = red, green, blue


@kernel
def _multiply(matrix: Float32, planes: Float32, count: int, out: Float32) -> None:
    for c in range(3):
        row, plane = _row(matrix, c), out[c]
        for x in range(count):
            plane[x] = _dot(row, (planes[0, x], planes[1, x], planes[2, x]))


@kernel
def _new_planes() -> _Planes:
    shape = (3, SPAN)
    return _Planes(
        np.empty(shape, f32), np.empty(shape, f32), np.empty(shape, f32), np.empty(shape, f32)
    )


@kernel
def _begin(rgb: Pixels, guard: Guard, planes: _Planes) -> int:
    """Read a span. Returns how many pixels a method must map: none, if all are glass."""
    light, tones, count = planes.light, planes.before, len(rgb) // 3
    stained: Any = False
    red, green, blue = _row(guard.glass, 0)
    red, green, blue = ONE / (red + ONE), ONE / (green + ONE), ONE / (blue + ONE)
    for x in range(count):
        light[0, x] = _muladd(f32(rgb[3 * x]), red, red)
        light[1, x] = _muladd(f32(rgb[3 * x + 1]), green, green)
        light[2, x] = _muladd(f32(rgb[3 * x + 2]), blue, blue)
    for x in range(count):
        colour = _to_tones((light[0, x], light[1, x], light[2, x]))
        tones[0, x], tones[1, x], tones[2, x] = colour
        stained |= _stained(colour) > ZERO
    return count if stained else 0


@kernel
def _stained(tones: Three) -> f32:
    """Rises through 0 at the edge of the glass's noise, to 1 at `STAINED`."""
    stain = max(tones[0] - SHADOW, ZERO), tones[1], tones[2]
    return (_dot(stain, stain) - NOISE * NOISE) * (ONE / (STAINED * STAINED - NOISE * NOISE))


@kernel
def _blend(before: Float32, count: int, blend: Blend, after: Float32) -> None:
    (stroma, nuclei), (first, second, third) = blend.knots, blend.slopes
    (stroma_a, stroma_b), (nuclei_a, nuclei_b) = blend.stroma_shift, blend.nuclei_shift
    ramp, gain, toward, start = ONE / stroma, blend.gain, blend.toward_nuclei, blend.nuclei_start
    for x in range(count):
        dark, a, b = colour = before[0, x], before[1, x], before[2, x]
        depth = min(max(dark * ramp, ZERO), f32(2))  # 1 at the stroma.
        solid, bow = min(depth, ONE), _muladd(blend.bow, ONE - depth, ONE)
        curve = _muladd(blend.bow, ONE - solid, ONE) * first * dark
        curve = _muladd(second - first, max(dark - stroma, ZERO), curve)
        after[0, x] = _muladd(third - second, max(dark - nuclei, ZERO), curve)
        nuclear = min(max(_dot(toward, colour) - start, ZERO), ONE)
        after[1, x] = bow * _muladd(
            gain, a, solid * _muladd(nuclear, nuclei_a - stroma_a, stroma_a)
        )
        after[2, x] = bow * _muladd(
            gain, b, solid * _muladd(nuclear, nuclei_b - stroma_b, stroma_b)
        )


@kernel
def _to_tones(light: Three) -> Three:
    passed = light[0] - ONE, light[1] - ONE, light[2] - ONE
    return _dot(DARKNESS, passed), _dot(MAGENTA, passed), _dot(YELLOW, passed)


@kernel
def _make_tones(planes: Float32, count: int) -> None:
    for x in range(count):
        tones = _to_tones((planes[0, x], planes[1, x], planes[2, x]))
        planes[0, x], planes[1, x], planes[2, x] = tones


@kernel
def _finish(planes: _Planes, count: int, guard: Guard, rgb: Pixels) -> None:
    """From the tones before and after a method, to bytes that it has invented nothing in."""
    _measure_outside(planes.light, planes.before, count, guard.walls, planes.work)
    _hold_back(planes.before, planes.after, count, planes.work, guard.limits)
    tones, (red, green, blue) = planes.after if count else planes.before, _row(guard.glass, 1)
    for x in range(len(rgb) // 3):
        r, g, b = _to_light((tones[0, x], tones[1, x], tones[2, x]))
        r, g, b = _level(r, red), _level(g, green), _level(b, blue)
        rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2] = _byte(r), _byte(g), _byte(b)


@kernel
def _measure_outside(
    light: Float32, tones: Float32, count: int, walls: Walls, found: Float32
) -> None:
    """Fill two rows: each colour's distance beyond the walls, and its share of their ways."""
    blood, black, pen = _row(walls.normals, 0), _row(walls.normals, 1), _row(walls.normals, 2)
    near, far = _row(walls.places, 0), _row(walls.places, 1)
    fades = walls.fades[0], walls.fades[1], walls.fades[2]
    of_red, of_green = walls.plane[0], walls.plane[1]
    for x in range(count):
        colour = tones[0, x], tones[1, x], tones[2, x]
        red, green, blue = light[0, x], light[1, x], light[2, x]
        power = _muladd(of_red, _log2(max(red, DIM)), of_green * _log2(max(green, DIM)))
        off_plane = _muladd(blue - _exp2(power), YELLOW[2], -OFF_PLANE)
        redder, darker = _dot(blood, colour), _dot(black, colour)
        redder = min(max(off_plane, redder - far[0]), redder - near[0])
        darker = min(max(off_plane, darker - far[1]), darker - near[1])
        greener = _dot(pen, colour) - far[2]
        found[0, x] = max(redder, darker, greener, ZERO)
        found[1, x] = max(redder * fades[0], darker * fades[1], greener * fades[2])


@kernel
def _hold_back(
    before: Float32, after: Float32, count: int, outside: Float32, limits: Float32
) -> None:
    """Shorten each change near the glass, and by how far its colour is `outside` the tissue's."""
    dark_rate, hue_rate, longest, for_strength = limits[0], limits[1], limits[2], limits[3]
    for x in range(count):
        dark, a, b = before[0, x], before[1, x], before[2, x]
        stained = min(max(_stained((dark, a, b)), ZERO), ONE)
        fade = min((ONE - outside[1, x]) * f32(1 / OUTER), _muladd(dark, ONE / STAINED, ONE), ONE)
        share = stained * (f32(2) - stained) * max(fade, ZERO)
        moved = min(
            max(after[0, x], min(PALE_TAIL * dark, dark)), BLACK - DARK_TAIL * (BLACK - dark)
        )
        darker, da, db = moved - dark, after[1, x] - a, after[2, x] - b
        slack = dark_rate * outside[0, x]
        darker = share * (darker - min(max(darker, -slack), slack))
        length = np.sqrt(_muladd(da, da, _muladd(db, db, f32(1e-6))))
        strength = np.sqrt(_muladd(a, a, b * b)) + f32(0.6) * max(dark - DUSK, ZERO)
        allowed = min(length, longest, for_strength * strength)
        share *= max(allowed - hue_rate * outside[0, x], ZERO) / length
        dull = ONE - DULLING * max(darker, ZERO) * min(outside[0, x] * f32(0.1), ONE)
        after[0, x] = dark + darker
        after[1, x] = max(_muladd(share, da, dull * a), min(a, KEPT_MAGENTA * a))
        after[2, x] = _muladd(share, db, dull * b)


@kernel
def _anchor_glass(before: Float32, after: Float32, count: int, offset: Three, fade: f32) -> None:
    """Take the `offset` off the glass, and less of it off what is darker."""
    for x in range(count):
        share = min(max(ONE - fade * before[0, x], ZERO), ONE)
        for c in range(3):
            after[c, x] -= share * offset[c]


@kernel
def _to_light(tones: Three) -> Three:
    return ONE + _dot(RED, tones), ONE + _dot(GREEN, tones), ONE + _dot(BLUE, tones)


@kernel
def _soft_density(light: Float32, toe: Two, density: Float32, rest: Float32) -> None:
    """The density of each `light`, raised by the toe; and the `rest`, which undoes the toe."""
    start, curve, kept = f32(2) * toe[0], f32(0.25) / toe[0], toe[1]
    for x in range(len(light)):
        under = max(start - light[x], ZERO)
        raised = under * under * curve
        density[x], rest[x] = -_log2(light[x] + raised), -kept * raised


@kernel
def _transmit(density: Float32, row: Three, light: Float32) -> None:
    for x in range(len(light)):
        light[x] += _exp2(-_dot(row, (density[0, x], density[1, x], density[2, x])))


@kernel
def _decode_srgb(light: Float32, linear: Float32) -> None:
    for x in range(len(light)):
        level = _muladd(light[x], f32(256 / 255), f32(-1 / 255))
        curved = _exp2(f32(2.4) * _log2((level + f32(0.055)) * f32(1 / 1.055)))
        linear[x] = curved if level > f32(0.04045) else level * f32(1 / 12.92)


@kernel
def _encode_srgb(linear: Float32) -> None:
    for x in range(len(linear)):
        light = linear[x]
        curved = f32(1.055) * _exp2(f32(1 / 2.4) * _log2(light)) - f32(0.055)
        level = curved if light > f32(0.0031308) else max(light, ZERO) * f32(12.92)
        linear[x] = _muladd(level, f32(255 / 256), f32(1 / 256))


@kernel
def _compress(xyz: Float32) -> None:
    for x in range(len(xyz)):
        value = xyz[x]
        root = _exp2(f32(1 / 3) * _log2(value))
        xyz[x] = root if value > f32(0.008856) else f32(7.787) * value + f32(16 / 116)


@kernel
def _expand(compressed: Float32, offset: f32) -> None:
    for x in range(len(compressed)):
        value = compressed[x] + offset
        straight = (value - f32(16 / 116)) * f32(1 / 7.787)
        compressed[x] = value * value * value if value > f32(0.2068966) else straight


@kernel
def _distances(
    planes: Float32, centre: Three, scale: Float32, squared: Float32, nearest: Float32
) -> None:
    r, g, b = scale[0], scale[1], scale[2]
    for x in range(len(squared)):
        apart = (
            r * (planes[0, x] - centre[0]),
            g * (planes[1, x] - centre[1]),
            b * (planes[2, x] - centre[2]),
        )
        distance = _dot(apart, apart) + f32(1e-12)  # A pixel can lie on a centre.
        squared[x], nearest[x] = distance, min(nearest[x], distance)


@kernel
def _soften(squared: Float32, nearest: Float32, total: Float32) -> None:
    """Replace squared distances `d` with the weights `exp(-d / nearest)`, and add those up."""
    for x in range(len(squared)):
        weight = _exp2(f32(-1.442695) * squared[x] / nearest[x])
        squared[x], total[x] = weight, total[x] + weight


@kernel
def _add_curves(rgb: Pixels, curves: Float32, weights: Float32, mixed: Float32) -> None:
    for x in range(len(weights)):
        weight = weights[x]
        for c in range(3):
            mixed[c, x] += weight * curves[c, rgb[3 * x + c]]


@kernel
def _row(matrix: Float32, index: int) -> Three:
    return matrix[index, 0], matrix[index, 1], matrix[index, 2]


@kernel
def _dot(first: Three, second: Three) -> f32:
    return _muladd(first[0], second[0], _muladd(first[1], second[1], first[2] * second[2]))


@kernel
def _level(light: f32, glass: f32) -> f32:
    return _muladd(glass + ONE, light, -ONE)


@kernel
def _byte(level: f32) -> np.uint8:
    # Adding 2**23 rounds to a whole number, and leaves it in the float's lowest bits.
    return np.uint8(f32(min(max(level, ZERO), f32(255)) + f32(2**23)).view(np.int32))


@kernel
def _log2(value: f32) -> f32:
    """Within 1.2e-4 for a positive value: the float's exponent, and a quartic in its mantissa."""
    bits = f32(value).view(np.int32)
    m = f32(np.int32(bits & 0x7FFFFF)) * f32(2.0**-23)
    curve = _cubic(m, 1.43872573, -0.67778392, 0.32118883, -0.08213064)
    return _muladd(m, curve, f32(np.int32((bits >> 23) - 127)))


@kernel
def _exp2(power: f32) -> f32:
    """Within 1.1e-4 of itself, for powers held within 60 of 0: a cubic, times a whole power."""
    power = min(max(power, f32(-60)), f32(60))
    whole = np.floor(power)
    curve = _cubic(power - whole, 1.0, 0.69542435, 0.22630769, 0.07826796)
    return np.int32(f32(curve).view(np.int32) + (np.int32(whole) << 23)).view(f32)


@kernel
def _cubic(x: f32, c0: float, c1: float, c2: float, c3: float) -> f32:
    return _muladd(x, _muladd(x, _muladd(x, f32(c3), f32(c2)), f32(c1)), f32(c0))


def _emit_muladd(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` in one instruction where the processor has it, which saves a fifth of the time.

    Unlike `fastmath`, this rounds alike in a loop's vector body and in its scalar tail.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[0].type
        function = builder.module.declare_intrinsic(
            "llvm.fmuladd", [kind], FunctionType(kind, [kind] * 3)
        )
        return builder.call(function, values)

    return float32(float32, float32, float32), generate


_muladd: Any = intrinsic(_emit_muladd)
