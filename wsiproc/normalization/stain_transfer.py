"""Stain normalisation: the source's concentrations, rescaled, in the target's stains."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from wsiproc.model.profile import Profile
from wsiproc.normalization.gamut import gamut
from wsiproc.normalization.kernels import Float32, map_stains
from wsiproc.stains.density import Floats, Pixels
from wsiproc.stains.vectors import Stains

MAX_GAIN = 3.0


class StainTransfer(Struct, frozen=True, dict=True, tag="stains"):
    """A linear map of density between two profiles."""

    source: Profile
    target: Profile

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.source.warnings + self.target.warnings

    def fill(self, rgb: Pixels, out: Pixels) -> None:
        map_stains(rgb, out, *self.arguments)

    @cached_property
    def arguments(self) -> tuple[Float32, Float32, Float32]:
        """The glass, gamut and matrix that `map_stains` takes."""
        gains = np.clip(np.divide(self.target.maxima, self.source.maxima), 1 / MAX_GAIN, MAX_GAIN)
        matrix = exchange(self.source.stains, self.target.stains.matrix * gains)
        glass = np.array([self.source.background, self.target.background], np.float32)
        return glass, gamut(self.source.stains), matrix


def exchange(stains: Stains, replacements: Floats) -> Float32:
    """The map of density that turns each stain into its column of `replacements`.

    What the stains do not explain is carried over, so a slide normalised to itself is unchanged.
    """
    return (np.eye(3) + (replacements - stains.matrix) @ np.linalg.pinv(stains.matrix)).astype(
        np.float32
    )
