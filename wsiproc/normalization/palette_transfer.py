"""The default for H&E: nuclei take the colour of the target's nuclei, and stroma of its stroma.

Darkness passes through a rising curve and depends on nothing else, so no hue can reverse an edge.
Colour is scaled, and then shifted by a blend of what nuclei and stroma each still lack. Every slope
is bounded against the others, so the map draws no detail that the slide does not have.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from wsiproc.core.arrays import Floats, Pixels
from wsiproc.fitting.profile import Profile, doubts
from wsiproc.normalization import typical
from wsiproc.normalization.colour_maps import Blend, map_palette
from wsiproc.normalization.gains import MAX_GAIN, bounded, gain_warnings
from wsiproc.normalization.guard import Guard, make_guard
from wsiproc.normalization.spans import BLACK
from wsiproc.normalization.stain_transfer import StainTransfer, walls_of
from wsiproc.normalization.tones import to_tones
from wsiproc.stains.density import triple
from wsiproc.stains.palette import Palette, estimate_palette

NUCLEI, STROMA = 0, 1

#: The curve's slope from stroma to nuclei lies within this factor of that from glass to stroma.
BEND = 1.5
#: The slope past the nuclei over the other two: its most for the lesser, its least for the greater.
STEEPEST, FLATTEST = 1.5, 1 / 3
#: The curve's last knot lies this share beyond the nuclei's mean darkness, past the darkest nuclei.
DARKEST_NUCLEI = 0.3
#: Colours paler than stroma change by at most this share more, or less, than stroma does.
MAX_BOW = 0.2
#: The gain of colour lies within these factors of the curve's usual slope.
COLOUR_GAINS = 0.6, 1.5
#: From stroma to nuclei, the shift changes at most this many times as fast as the usual slope.
SHIFT_RATE = 1.2
#: The weights of darkness, magenta and yellow in telling nuclei from stroma, which hue does best.
WEIGHTS = np.array([1.0, 2.0, 2.0])
#: Tones that lie closer than this to each other, or to the glass, say little about a slope.
CLOSE = 6.0
#: The distance from stroma to nuclei is matched only up to this factor either way, because in a
#: field without nuclei the two colours are nearly the same.
APART = 3.0
#: Nuclei bluer than the hue `PURPLE`, in degrees from magenta, are never made pinker than it. For
#: pinker nuclei, that limit moves `FREEDOM` times as far as they lie beyond it.
PURPLE, FREEDOM = -38.0, 4.0


class PaletteTransfer(StainTransfer, frozen=True, dict=True, tag="palette"):
    """Matches nuclei and stroma in H&E. Other stains are mapped as by `StainTransfer`."""

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.source.stain_type != "he":
            return super().warnings
        source, target = self._tones
        estimated = [
            "a fit of format 1 holds no palette, so it is estimated; fit again to match closer"
        ]
        held = gain_warnings(["darkness"], target[1:, 0] / source[1:, 0])
        return (*doubts(self.source, self.target), *([] if self._is_measured else estimated), *held)

    def fill(self, rgb: Pixels, out: Pixels) -> None:
        if self.source.stain_type == "he":
            map_palette(rgb, out, *self._arguments)
        else:
            super().fill(rgb, out)

    @property
    def _is_measured(self) -> bool:
        return self.source.palette.is_measured and self.target.palette.is_measured

    def _palette(self, end: Profile) -> Palette:
        """One end's palette. If either is estimated both are, so that their errors cancel."""
        if self._is_measured or end.palette == typical.PALETTE:
            return end.palette
        return estimate_palette(end.stains.matrix, end.maxima)

    @cached_property
    def _tones(self) -> tuple[Floats, Floats]:
        """The source's nuclei and stroma, and what they are to become."""
        source, target = (_tones_of(self._palette(end)) for end in (self.source, self.target))
        own, wanted = (tones[NUCLEI] - tones[STROMA] for tones in (source, target))
        ratio = (np.linalg.norm(wanted) + 1) / (np.linalg.norm(own) + 1)
        wanted = wanted * min(APART / ratio, 1) + own * (max(1 - APART * ratio, 0), 0, 0)
        target[NUCLEI] = target[STROMA] + wanted
        target[NUCLEI] = _kept_purple(source[NUCLEI], target[NUCLEI])
        return source, target

    @cached_property
    def _arguments(self) -> tuple[Guard, Blend]:
        source, target = self._tones
        curve = _curve(source[:, 0], target[:, 0])
        usual = math.sqrt(curve.slopes[0] * curve.slopes[1])
        bowed = 1 + curve.bow * (1 - np.minimum(source[:, :1] / source[STROMA, 0], 2))
        own, wanted = source[:, 1:], target[:, 1:] / bowed
        strengths = [np.hypot(*colours.T).sum() + 1e-3 for colours in (own, wanted)]
        gain = np.clip(strengths[1] / strengths[0], *np.multiply(COLOUR_GAINS, usual))
        shifts = wanted - gain * own
        apart = source[NUCLEI] - source[STROMA]
        toward = WEIGHTS * apart / (WEIGHTS * apart @ apart + CLOSE**2)
        rate = math.dist(*shifts) * math.hypot(*toward)
        toward *= min(1, SHIFT_RATE * usual / max(rate, 1e-6))
        blend = Blend(
            knots=tuple(map(f32, curve.knots)),
            slopes=tuple(map(f32, curve.slopes)),
            bow=f32(curve.bow),
            gain=f32(gain),
            stroma_shift=tuple(map(f32, shifts[STROMA])),
            nuclei_shift=tuple(map(f32, shifts[NUCLEI])),
            toward_nuclei=(f32(toward[0]), f32(toward[1]), f32(toward[2])),
            nuclei_start=f32(toward @ source.mean(axis=0) - 0.5),
        )
        ours, theirs = (
            triple(np.multiply(end.background, self._palette(end).gaps / 255))
            for end in (self.source, self.target)
        )
        return make_guard(ours, theirs, walls_of(self.source), usual, target - source), blend


class _Curve(NamedTuple):
    knots: tuple[float, float]
    slopes: tuple[float, float, float]
    bow: float


def _tones_of(palette: Palette) -> Floats:
    tones = to_tones(palette.levels * 255 / palette.gaps)
    tones[:, 0] = tones[:, 0].clip(CLOSE / 2, BLACK - CLOSE)
    return tones


def _kept_purple(source: Floats, target: Floats) -> Floats:
    """The tones of the target's nuclei, turned bluer where they pass the limit set by `PURPLE`."""
    own, wanted = (math.degrees(math.atan2(b, a)) for _, a, b in (source, target))
    pinkest = PURPLE + FREEDOM * max(own - PURPLE, 0)
    if wanted <= pinkest:
        return target
    colour, hue = math.hypot(*target[1:]), math.radians(pinkest)
    return np.array([target[0], colour * math.cos(hue), colour * math.sin(hue)])


def _curve(source: Floats, target: Floats) -> _Curve:
    """The curve of bounded slopes that best maps the darkness of nuclei and stroma to `target`."""
    (nuclei, stroma), first = source, float(bounded(target[STROMA] / source[STROMA]))
    # More dye darkens pale tissue most. So the curve bows as it would for a thicker section.
    passed = np.log1p(-np.minimum([stroma * first, stroma], BLACK - CLOSE) / BLACK)
    bow = float(np.clip(passed[0] / passed[1] / first - 1, -MAX_BOW, MAX_BOW))
    span = max(nuclei - stroma, 0)
    rise = span * (target[NUCLEI] - target[STROMA]) + CLOSE**2 * first * (1 - bow)
    least = max(1 / BEND, 0.9 * first / MAX_GAIN)  # The steeper the start, the less it flattens.
    bend = np.clip(rise / (span**2 + CLOSE**2) / first, least, BEND)
    shape = np.array([min(nuclei, stroma) + bend * span, stroma])
    weighed = shape * (span**2 / (span**2 + CLOSE**2), 1)
    first = float(bounded(weighed @ target / (weighed @ shape)))
    second = bend * first
    knot = max(nuclei, stroma)
    knot += DARKEST_NUCLEI * min(knot, BLACK - knot)
    to_black = (BLACK - first * stroma - second * (knot - stroma)) / (BLACK - knot)
    third = np.clip(to_black, FLATTEST * max(first, second), STEEPEST * min(first, second))
    return _Curve((stroma, knot), (first, second, third), bow)
