"""Reinhard et al., "Color transfer between images" (2001), in CIELAB and on clean tissue."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from wsiproc.normalization.gamut import gamut
from wsiproc.normalization.kernels import Float32, map_lab
from wsiproc.normalization.stain_transfer import MAX_GAIN
from wsiproc.stains.density import Pixels
from wsiproc.stains.lab import LAB_OFFSET, TO_LAB, TO_XYZ, LabStatistics
from wsiproc.stains.vectors import HE

FROM_LAB, FROM_XYZ = np.linalg.inv(TO_LAB), np.linalg.inv(TO_XYZ)


class LabTransfer(Struct, frozen=True, dict=True, tag="lab"):
    """Gives the source's L, a and b the mean and deviation of the target's."""

    source: LabStatistics
    target: LabStatistics

    @property
    def warnings(self) -> tuple[str, ...]:
        return ()

    def fill(self, rgb: Pixels, out: Pixels) -> None:
        map_lab(rgb, out, *self._arguments)

    @cached_property
    def _arguments(self) -> tuple[Float32, Float32, Float32]:
        source, target = self.source, self.target
        gains = np.maximum(target.deviation, 0.1) / np.maximum(source.deviation, 0.1)
        gains = gains.clip(1 / MAX_GAIN, MAX_GAIN)
        shift = target.mean + LAB_OFFSET - gains * (source.mean + LAB_OFFSET)
        steps = np.vstack([TO_XYZ, FROM_LAB * gains @ TO_LAB, FROM_LAB @ shift, FROM_XYZ])
        glass = np.array([source.background, target.background], np.float32)
        return glass, gamut(HE), steps.astype(np.float32)
