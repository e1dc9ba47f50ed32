"""Reinhard et al., "Color transfer between images" (2001), in CIELAB and on clean tissue."""

import math
from functools import cached_property

import numpy as np
from msgspec import Struct

from wsiproc.core.arrays import Float32, Floats, Pixels
from wsiproc.fitting.profile import LabProfile, doubts
from wsiproc.normalization.colour_maps import map_lab
from wsiproc.normalization.gains import MAX_GAIN, bounded, gain_warnings
from wsiproc.normalization.guard import Guard, Walls, make_guard, walls_around
from wsiproc.normalization.tones import to_tones
from wsiproc.stains.density import WHITE, from_levels, to_levels
from wsiproc.stains.lab import FROM_LAB, FROM_XYZ, LAB_OFFSET, TO_LAB, TO_XYZ, from_lab

CHANNELS = ("lightness", "green-red contrast", "blue-yellow contrast")
#: The least deviation of L, a or b: about what rounding leaves in an image of one colour.
LEAST_DEVIATION = 0.2
#: The gains of a and b lie within these factors of that of L, or hue's noise would outgrow detail.
COLOUR_GAINS = 0.25, 1.6
#: The correction that keeps the glass in place adds a slope of at most this times the gain of L.
GLASS_RATE = 1.0
#: The shortest range of darkness, in tones, over which the correction for the glass fades out.
LEAST_WAY = 6.0
#: How many standard deviations from the mean the usual tissue reaches, and the densest.
USUAL, DENSE = 1.8, 3.0
_STEPS = np.argwhere(np.ones((3, 3, 3))) - 1
SPHERE = _STEPS / np.linalg.norm(_STEPS, axis=1, keepdims=True).clip(1)
#: The steps from the mean toward nuclei and toward stroma, in deviations.
ENDS = np.array([(-1.0, 0, -1), (0.5, 0, 0.5)])


class LabTransfer(Struct, frozen=True, dict=True, tag="lab"):
    """Gives the source's L, a and b the mean and deviation of the target's."""

    source: LabProfile
    target: LabProfile

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*doubts(self.source, self.target), *gain_warnings(CHANNELS, self._ratios))

    def fill(self, rgb: Pixels, out: Pixels) -> None:
        map_lab(rgb, out, *self._arguments)

    @cached_property
    def _arguments(self) -> tuple[Guard, Float32, np.float32]:
        source, target, (gains, glass) = self.source.lab, self.target.lab, self._gains()
        shift = target.mean + LAB_OFFSET - gains * (source.mean + LAB_OFFSET)
        steps = np.vstack([TO_XYZ, FROM_LAB * gains @ TO_LAB, FROM_LAB @ shift, FROM_XYZ, glass])
        shifted = np.subtract(target.mean, source.mean)
        moves = shifted + DENSE * ENDS * (gains - 1) * source.deviation
        walls = _walls(self.source)
        guard = make_guard(source.background, target.background, walls, gains[0], moves)
        way = min(math.hypot(*glass) / (GLASS_RATE * gains[0]), 100 - source.mean[0])
        return guard, steps.astype(np.float32), np.float32(1 / max(way, LEAST_WAY))

    def _gains(self) -> tuple[Floats, Floats]:
        """The gains of L, a and b, and the tones that they would give to the glass.

        The darkness of those tones is at least 0, since no method makes tissue brighter than glass.
        """
        source, target, gains = self.source.lab, self.target.lab, bounded(self._ratios)
        gains[1:] = gains[1:].clip(*np.multiply(COLOUR_GAINS, gains[0]))
        to_glass = np.subtract((100, 0, 0), source.mean)
        # Raise gains that map the glass so far from white that its correction would be too steep.
        while True:
            glass = gains * to_glass + target.mean
            left = math.dist(glass, (100, 0, 0)) / (GLASS_RATE * gains[0])
            if left <= to_glass[0] or glass[0] >= 100 or gains[0] >= MAX_GAIN:
                tones = to_tones(from_lab(glass))
                return gains, np.r_[max(tones[0], 0), tones[1:]]
            gains *= 1.1

    @property
    def _ratios(self) -> Floats:
        deviations = [self.target.lab.deviation, self.source.lab.deviation]
        target, source = np.maximum(deviations, LEAST_DEVIATION)
        return target / source


def _walls(profile: LabProfile) -> Walls:
    """The walls around the spread of L, a and b, projected onto the plane of the stains."""
    lab, steps = profile.lab, np.vstack([ENDS, USUAL * SPHERE, DENSE * SPHERE])
    density = from_levels(from_lab(lab.mean + steps * lab.deviation).clip(8, 255))
    density -= np.outer(density @ lab.normal, lab.normal)
    tissue = to_tones(to_levels(density, WHITE))
    normal = lab.normal if profile.stain_type == "he" else None
    return walls_around(tissue[: -len(SPHERE)], tissue, normal)
