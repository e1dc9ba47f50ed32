"""Stain normalisation: the source's concentrations, rescaled, in the target's stains."""

import math
from functools import cached_property, lru_cache

import numpy as np
from msgspec import Struct

from wsiproc.model.profile import Profile
from wsiproc.normalization import typical
from wsiproc.normalization.gains import MAX_GAIN, bounded, gain_warnings
from wsiproc.normalization.gamut import gamut
from wsiproc.normalization.kernels import map_stains
from wsiproc.stains.density import Float32, Floats, Pixels, Triple, triple
from wsiproc.stains.vectors import HE, Stains, with_residual

#: No difference of hue grows by more than this. Telling apart two stains that are nearly one
#: colour would multiply the noise, whatever their gains.
MAX_STRETCH = 3 * MAX_GAIN


class StainTransfer(Struct, frozen=True, dict=True, tag="stains"):
    """A linear map of density that matches the 99th percentile of each stain."""

    source: Profile
    target: Profile

    @property
    def warnings(self) -> tuple[str, ...]:
        of_target = (f"target: {warning}" for warning in self.target.warnings)
        return (
            *self.source.warnings,
            *of_target,
            *gain_warnings(self.source.stains.names, self._ratios),
        )

    def fill(self, rgb: Pixels, out: Pixels) -> None:
        map_stains(rgb, out, *self.arguments)

    @cached_property
    def arguments(self) -> tuple[Float32, Float32, Float32]:
        """The glass, gamut and matrix that `map_stains` takes."""
        stains = self.source.stains
        matrix = exchange(stains, self.target.stains.matrix, bounded(self._ratios))
        matrix = _calmed(matrix, stains.matrix @ self.source.maxima)
        glass = np.array([self.source.background, self.target.background], np.float32)
        eosin = stains.vectors[1] if stains.is_he else None
        return glass, gamut(_tissue_normal(stains), eosin, matrix), matrix.astype(np.float32)

    @property
    def _ratios(self) -> Floats:
        return np.divide(self.target.maxima, self.source.maxima)


def exchange(stains: Stains, vectors: Floats, gains: Floats) -> Floats:
    """The map of density that turns each stain into its column of `vectors`, times its gain.

    What the stains do not explain is carried over at their mean gain, as in a thicker section.
    So a slide normalised to itself is unchanged.
    """
    inverse = _basis(stains)
    residual = np.sqrt(gains[0] * gains[1]) * inverse[2]
    return vectors * gains @ inverse[:2] + residual[:, None] * inverse[2]


def _calmed(matrix: Floats, usual: Floats) -> Floats:
    """Do the same to the `usual` density, but bound the stretch of departures from it."""
    along = (matrix @ usual)[:, None] * (usual / (usual @ usual))
    across = matrix - along
    return along + across * min(1, MAX_STRETCH / math.hypot(*across.flat))


def _tissue_normal(stains: Stains) -> Triple:
    """The plane of the tissue. Scanned tissue lies well off that of the pure dyes."""
    pure = max(map(math.dist, stains.vectors, HE.vectors)) < 1e-6
    return typical.NORMAL if pure else triple(_basis(stains)[2])


@lru_cache(maxsize=64)
def _basis(stains: Stains) -> Floats:
    """The rows that measure each stain in a density, and the unit normal of their plane."""
    return np.linalg.inv(with_residual(stains.matrix))
