"""The passes from RGB to RGB. Each reads and fills flat, interleaved bytes.

Pixels go through in spans of float32 planes that stay in cache, and the loops over a span are
plain arithmetic, which the compiler turns into vector instructions. That is why logarithms and
powers are polynomials here: a table look-up or a call to the C library would be a scalar step.
Densities are to base 2 for the same reason.
"""

from typing import Any

import numpy as np
from llvmlite.ir import FunctionType
from numba import float32
from numba.extending import intrinsic

from wsiproc.jit import kernel
from wsiproc.stains.density import Float32, Pixels

f32 = np.float32
Three = tuple[f32, f32, f32]

SPAN = 2048
ZERO, ONE = f32(0), f32(1)

#: A pixel with this much stain, as a summed density, takes half of the change. So the noise of the
#: glass is neither amplified nor coloured. It is a mean natural density of 0.05.
HALF_STAINED = f32(0.22)
#: Up to this summed density a neutral grey is dim or dirty glass: about an eighth of the light.
SHADOW = f32(0.6)
#: Added to the summed density before a colour is judged: faint pixels have no reliable hue.
HUE_FLOOR = f32(2.0)


@kernel
def map_stains(rgb: Pixels, out: Pixels, glass: Float32, gamut: Float32, matrix: Float32) -> None:
    """Multiply each pixel's density by the `(3, 3)` matrix, as far as the pixel is stained tissue.

    `glass` is `(2, 3)`, of source and target. `gamut` is `(5, 3)`: see `_tissue_share`.
    """
    before, after = np.empty((3, SPAN), f32), np.empty((3, SPAN), f32)
    share = np.empty(SPAN, f32)
    for start in range(0, len(rgb), 3 * SPAN):
        span = rgb[start : start + 3 * SPAN]
        count = len(span) // 3
        _split_density(span, _row(glass, 0), before)
        _tissue_share(before, count, gamut, share)
        for c in range(3):
            _transmit(before, c, _row(matrix, c), share[:count], glass[1, c], after[c])
        _join(after, out[start : start + 3 * SPAN])


@kernel
def render(rgb: Pixels, out: Pixels, glass: Three, unmix: Three, stain: Three) -> None:
    """Show the concentration `unmix . density`, where it is positive, as `stain` on the glass."""
    planes = np.empty((3, SPAN), f32)
    for start in range(0, len(rgb), 3 * SPAN):
        span = rgb[start : start + 3 * SPAN]
        _split_density(span, glass, planes)
        for x in range(len(span) // 3):
            amount = max(_dot(unmix, (planes[0, x], planes[1, x], planes[2, x])), ZERO)
            planes[0, x] = _light(amount * stain[0], glass[0])
            planes[1, x] = _light(amount * stain[1], glass[1])
            planes[2, x] = _light(amount * stain[2], glass[2])
        _join(planes, out[start : start + 3 * SPAN])


@kernel
def map_lab(rgb: Pixels, out: Pixels, glass: Float32, gamut: Float32, steps: Float32) -> None:
    """Move each pixel in CIELAB, as far as it is stained tissue.

    `steps` is `(10, 3)`: the matrix from linear RGB to XYZ, a matrix and an offset that act on
    compressed XYZ, and the matrix back to linear RGB.
    """
    before, after, work = (
        np.empty((3, SPAN), f32),
        np.empty((3, SPAN), f32),
        np.empty((3, SPAN), f32),
    )
    share = np.empty(SPAN, f32)
    for start in range(0, len(rgb), 3 * SPAN):
        span = rgb[start : start + 3 * SPAN]
        count = len(span) // 3
        _split_density(span, _row(glass, 0), work)
        _tissue_share(work, count, gamut, share)
        _split(span, before)
        for c in range(3):
            _decode_srgb(before[c, :count], ONE / glass[0, c], work[c])
        _multiply(steps[0:3], work, count, after)
        for c in range(3):
            _compress(after[c, :count])
        _multiply(steps[3:6], after, count, work)
        for c in range(3):
            _expand(work[c, :count], steps[6, c])
        _multiply(steps[7:10], work, count, after)
        for c in range(3):
            _encode_srgb(before[c], after[c], share[:count], glass[1, c])
        _join(after, out[start : start + 3 * SPAN])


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
def _tissue_share(density: Float32, count: int, gamut: Float32, share: Float32) -> None:
    """How much of the change each pixel takes: 1 for stained tissue, 0 for glass, blood and ink.

    The first four rows of `gamut` each measure one way in which a colour can leave those that
    the stains make. The share falls smoothly as the largest, per unit of density, goes from 1 to 2.
    The last row measures the stain in a faint pixel.
    """
    a, b, c, d = _row(gamut, 0), _row(gamut, 1), _row(gamut, 2), _row(gamut, 3)
    faint = _row(gamut, 4)
    for x in range(count):
        y = density[0, x], density[1, x], density[2, x]
        total = max(y[0] + y[1] + y[2], ZERO)
        outside = max(_dot(a, y), _dot(b, y), _dot(c, y), _dot(d, y))
        inside = min(max(f32(2) - outside / (total + HUE_FLOOR), ZERO), ONE)
        stain = min(max(_dot(faint, y), total - SHADOW, ZERO), total)
        stained = stain * stain / (stain * stain + HALF_STAINED * HALF_STAINED)
        share[x] = stained * inside * inside * (f32(3) - f32(2) * inside)


@kernel
def _transmit(
    density: Float32, c: int, row: Three, share: Float32, glass: f32, light: Float32
) -> None:
    """The light that channel `c` passes when its density moves its share of the way to `row`'s."""
    own = density[c]
    for x in range(len(share)):
        moved = _dot(row, (density[0, x], density[1, x], density[2, x]))
        light[x] = _light(_muladd(share[x], moved - own[x], own[x]), glass)


@kernel
def _decode_srgb(levels: Float32, scale: f32, linear: Float32) -> None:
    """Scale `levels` in place, so that the glass is 1, and fill `linear` from them."""
    for x in range(len(levels)):
        level = levels[x] = levels[x] * scale
        curved = _exp2(f32(2.4) * _log2((level + f32(0.055)) * f32(1 / 1.055)))
        linear[x] = curved if level > f32(0.04045) else level * f32(1 / 12.92)


@kernel
def _encode_srgb(before: Float32, after: Float32, share: Float32, glass: f32) -> None:
    """Replace the linear light `after` with its blend with the sRGB `before`, in grey levels."""
    for x in range(len(share)):
        light = after[x]
        curved = f32(1.055) * _exp2(f32(1 / 2.4) * _log2(light)) - f32(0.055)
        level = curved if light > f32(0.0031308) else max(light, ZERO) * f32(12.92)
        after[x] = glass * (before[x] + share[x] * (level - before[x]))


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
def _light(density: f32, glass: f32) -> f32:
    return _muladd(glass + ONE, _exp2(-density), -ONE)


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
