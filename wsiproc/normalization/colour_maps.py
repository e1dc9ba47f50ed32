"""The kernels that map RGB to RGB, one per method. They read and fill flat, interleaved bytes."""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from wsiproc.core.arrays import Float32, Pixels
from wsiproc.core.jit import helper, kernel
from wsiproc.normalization.arithmetic import (
    ONE,
    ZERO,
    Three,
    Two,
    dot,
    exp2,
    log2,
    muladd,
    row,
    to_byte,
    to_level,
)
from wsiproc.normalization.guard import Guard
from wsiproc.normalization.spans import SPAN, begin_span, finish_span, make_tones, new_planes


class Blend(NamedTuple):
    """The arguments with which `map_palette` matches two palettes. Colours are in tones."""

    knots: tuple[f32, ...]  #: The darkness of stroma and of nuclei, where the curve bends.
    slopes: tuple[f32, ...]  #: The curve's slope before, between and after the knots.
    bow: f32  #: Colours paler than stroma change by up to this share more.
    gain: f32  #: Multiplies magenta and yellow, before the shifts are added.
    stroma_shift: tuple[f32, ...]  #: The magenta and yellow that are added to stroma.
    nuclei_shift: tuple[f32, ...]  #: The magenta and yellow that are added to nuclei.
    toward_nuclei: Three  #: `toward_nuclei . colour - nuclei_start` is 0 for stroma, 1 for nuclei.
    nuclei_start: f32


@kernel
def map_palette(rgb: Pixels, out: Pixels, guard: Guard, blend: Blend) -> None:
    """Pass darkness through a curve, and shift colour as that of nuclei or stroma is shifted."""
    planes = new_planes()
    for start in range(0, len(rgb), 3 * SPAN):
        count = begin_span(rgb[start : start + 3 * SPAN], guard, planes)
        _blend(planes.before, count, blend, planes.after)
        finish_span(planes, count, guard, out[start : start + 3 * SPAN])


@kernel
def map_stains(rgb: Pixels, out: Pixels, guard: Guard, matrix: Float32, toe: Two) -> None:
    """Multiply each pixel's density by the `(3, 3)` matrix.

    A very dark channel's density is mostly noise, which the matrix would carry into the bright
    channels. So the density levels off where a channel passes under `2 * toe[0]` of the light,
    and the light that this adds is taken off again afterwards, times `toe[1]`.
    """
    light, _, after, density = planes = new_planes()
    for start in range(0, len(rgb), 3 * SPAN):
        count = begin_span(rgb[start : start + 3 * SPAN], guard, planes)
        for c in range(3):
            _soft_density(light[c, :count], toe, density[c], after[c])
        for c in range(3):
            _transmit(density, row(matrix, c), after[c, :count])
        make_tones(after, count)
        finish_span(planes, count, guard, out[start : start + 3 * SPAN])


@kernel
def render(rgb: Pixels, out: Pixels, glass: Three, unmix: Three, stain: Three) -> None:
    """Show the concentration `unmix . density`, where it is positive, as `stain` on the glass."""
    planes = np.empty((3, SPAN), f32)
    for start in range(0, len(rgb), 3 * SPAN):
        span = rgb[start : start + 3 * SPAN]
        _split_density(span, glass, planes)
        for x in range(len(span) // 3):
            amount = max(dot(unmix, (planes[0, x], planes[1, x], planes[2, x])), ZERO)
            planes[0, x] = to_level(exp2(-amount * stain[0]), glass[0])
            planes[1, x] = to_level(exp2(-amount * stain[1]), glass[1])
            planes[2, x] = to_level(exp2(-amount * stain[2]), glass[2])
        _join(planes, out[start : start + 3 * SPAN])


@kernel
def map_lab(rgb: Pixels, out: Pixels, guard: Guard, steps: Float32, fade: f32) -> None:
    """Move each pixel in CIELAB.

    `steps` is `(11, 3)`: the matrix from linear RGB to XYZ, a matrix and an offset that act on
    compressed XYZ, the matrix back to linear RGB, and the tones that those steps give to glass.
    These tones are subtracted again: in full from glass, and `fade` less per unit of darkness.
    """
    light, before, after, work = planes = new_planes()
    for start in range(0, len(rgb), 3 * SPAN):
        count = begin_span(rgb[start : start + 3 * SPAN], guard, planes)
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
        make_tones(after, count)
        _anchor_glass(before, after, count, row(steps, 10), fade)
        finish_span(planes, count, guard, out[start : start + 3 * SPAN])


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
            _distances(planes, row(centres, k), scale, weights[k, :count], nearest)
        for k in range(len(centres)):
            _soften(weights[k, :count], nearest, total)
        for k in range(len(centres)):
            _add_curves(span, curves[k], weights[k, :count], mixed)
        for c in range(3):
            for x in range(count):
                mixed[c, x] /= total[x]
        _join(mixed, out[start : start + 3 * SPAN])


@helper
def _blend(before: Float32, count: int, blend: Blend, after: Float32) -> None:
    (stroma, nuclei), (first, second, third) = blend.knots, blend.slopes
    (stroma_a, stroma_b), (nuclei_a, nuclei_b) = blend.stroma_shift, blend.nuclei_shift
    ramp, gain, toward, start = ONE / stroma, blend.gain, blend.toward_nuclei, blend.nuclei_start
    for x in range(count):
        dark, a, b = colour = before[0, x], before[1, x], before[2, x]
        depth = min(max(dark * ramp, ZERO), f32(2))  # 1 at the stroma.
        solid, bow = min(depth, ONE), muladd(blend.bow, ONE - depth, ONE)
        curve = muladd(blend.bow, ONE - solid, ONE) * first * dark
        curve = muladd(second - first, max(dark - stroma, ZERO), curve)
        after[0, x] = muladd(third - second, max(dark - nuclei, ZERO), curve)
        nuclear = min(max(dot(toward, colour) - start, ZERO), ONE)
        after[1, x] = bow * muladd(gain, a, solid * muladd(nuclear, nuclei_a - stroma_a, stroma_a))
        after[2, x] = bow * muladd(gain, b, solid * muladd(nuclear, nuclei_b - stroma_b, stroma_b))


@helper
def _soft_density(light: Float32, toe: Two, density: Float32, rest: Float32) -> None:
    """Fill `density` from `light` raised by the toe, and `rest` with the light that undoes it."""
    start, curve, kept = f32(2) * toe[0], f32(0.25) / toe[0], toe[1]
    for x in range(len(light)):
        under = max(start - light[x], ZERO)
        raised = under * under * curve
        density[x], rest[x] = -log2(light[x] + raised), -kept * raised


@helper
def _transmit(density: Float32, weights: Three, light: Float32) -> None:
    for x in range(len(light)):
        light[x] += exp2(-dot(weights, (density[0, x], density[1, x], density[2, x])))


@helper
def _split(rgb: Pixels, planes: Float32) -> None:
    for x in range(len(rgb) // 3):
        planes[0, x], planes[1, x], planes[2, x] = rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2]


@helper
def _split_density(rgb: Pixels, glass: Three, density: Float32) -> None:
    _split(rgb, density)
    for c in range(3):
        plane, clear = density[c], log2(glass[c] + ONE)
        for x in range(len(rgb) // 3):
            plane[x] = clear - log2(plane[x] + ONE)


@helper
def _join(planes: Float32, rgb: Pixels) -> None:
    for x in range(len(rgb) // 3):
        red, green, blue = to_byte(planes[0, x]), to_byte(planes[1, x]), to_byte(planes[2, x])
        rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2] = red, green, blue


@helper
def _multiply(matrix: Float32, planes: Float32, count: int, out: Float32) -> None:
    for c in range(3):
        weights, plane = row(matrix, c), out[c]
        for x in range(count):
            plane[x] = dot(weights, (planes[0, x], planes[1, x], planes[2, x]))


@helper
def _anchor_glass(before: Float32, after: Float32, count: int, offset: Three, fade: f32) -> None:
    """Take the `offset` off the glass, and less of it off what is darker."""
    for x in range(count):
        share = min(max(ONE - fade * before[0, x], ZERO), ONE)
        for c in range(3):
            after[c, x] -= share * offset[c]


@helper
def _decode_srgb(light: Float32, linear: Float32) -> None:
    for x in range(len(light)):
        level = muladd(light[x], f32(256 / 255), f32(-1 / 255))
        curved = exp2(f32(2.4) * log2((level + f32(0.055)) * f32(1 / 1.055)))
        linear[x] = curved if level > f32(0.04045) else level * f32(1 / 12.92)


@helper
def _encode_srgb(linear: Float32) -> None:
    for x in range(len(linear)):
        light = linear[x]
        curved = f32(1.055) * exp2(f32(1 / 2.4) * log2(light)) - f32(0.055)
        level = curved if light > f32(0.0031308) else max(light, ZERO) * f32(12.92)
        linear[x] = muladd(level, f32(255 / 256), f32(1 / 256))


@helper
def _compress(xyz: Float32) -> None:
    for x in range(len(xyz)):
        value = xyz[x]
        root = exp2(f32(1 / 3) * log2(value))
        xyz[x] = root if value > f32(0.008856) else f32(7.787) * value + f32(16 / 116)


@helper
def _expand(compressed: Float32, offset: f32) -> None:
    for x in range(len(compressed)):
        value = compressed[x] + offset
        straight = (value - f32(16 / 116)) * f32(1 / 7.787)
        compressed[x] = value * value * value if value > f32(0.2068966) else straight


@helper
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
        distance = dot(apart, apart) + f32(1e-12)  # A pixel can lie on a centre.
        squared[x], nearest[x] = distance, min(nearest[x], distance)


@helper
def _soften(squared: Float32, nearest: Float32, total: Float32) -> None:
    """Replace squared distances `d` with the weights `exp(-d / nearest)`, and add those up."""
    for x in range(len(squared)):
        weight = exp2(f32(-1.442695) * squared[x] / nearest[x])
        squared[x], total[x] = weight, total[x] + weight


@helper
def _add_curves(rgb: Pixels, curves: Float32, weights: Float32, mixed: Float32) -> None:
    for x in range(len(weights)):
        weight = weights[x]
        for c in range(3):
            mixed[c, x] += weight * curves[c, rgb[3 * x + c]]
