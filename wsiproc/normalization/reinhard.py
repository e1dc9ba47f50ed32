"""Reinhard et al., "Color transfer between images" (2001), in CIELAB and on clean tissue."""

import math
from functools import cached_property

import numpy as np
from msgspec import Struct

from wsiproc.normalization.gains import bounded, gain_warnings
from wsiproc.normalization.gamut import gamut
from wsiproc.normalization.kernels import map_lab
from wsiproc.stains.density import Float32, Floats, Pixels
from wsiproc.stains.lab import LAB_OFFSET, TO_LAB, TO_XYZ, LabStatistics
from wsiproc.stains.vectors import HE

FROM_LAB, FROM_XYZ = np.linalg.inv(TO_LAB), np.linalg.inv(TO_XYZ)
CHANNELS = ("lightness", "green-red contrast", "blue-yellow contrast")
#: About what rounding to grey levels leaves in an image of one colour.
LEAST_DEVIATION = 0.2
#: The mean hue of H&E lies between violet and red: these angles in the a-b plane, in degrees.
HE_HUES = (-65, 25)


class LabTransfer(Struct, frozen=True, dict=True, tag="lab"):
    """Gives the source's L, a and b the mean and deviation of the target's."""

    source: LabStatistics
    target: LabStatistics
    is_he: bool = True  #: In other stains, red and green need not be blood and ink.

    @property
    def warnings(self) -> tuple[str, ...]:
        ends = {"source": self.source, "target": self.target} if self.is_he else {}
        unlike = (
            f"the colours of the {name} are not H&E, and what is red, brown or green is left as "
            "blood or ink; pass --stains, or normalise smears with --method linpict"
            for name, end in ends.items()
            if not HE_HUES[0] < math.degrees(math.atan2(end.mean[2], end.mean[1])) < HE_HUES[1]
        )
        return (*unlike, *gain_warnings(CHANNELS, self._ratios))

    def fill(self, rgb: Pixels, out: Pixels) -> None:
        map_lab(rgb, out, *self._arguments)

    @cached_property
    def _arguments(self) -> tuple[Float32, Float32, Float32]:
        source, target, gains = self.source, self.target, bounded(self._ratios)
        shift = target.mean + LAB_OFFSET - gains * (source.mean + LAB_OFFSET)
        steps = np.vstack([TO_XYZ, FROM_LAB * gains @ TO_LAB, FROM_LAB @ shift, FROM_XYZ])
        glass = np.array([source.background, target.background], np.float32)
        eosin = HE.vectors[1] if self.is_he else None  # None is estimated: take the pure dye.
        return glass, gamut(source.normal, eosin), steps.astype(np.float32)

    @property
    def _ratios(self) -> Floats:
        target, source = np.maximum([self.target.deviation, self.source.deviation], LEAST_DEVIATION)
        return target / source
