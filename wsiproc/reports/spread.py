"""How the stains of a cohort's slides vary: the outliers, and the most typical slide."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wsiproc.core.arrays import Floats, Mask
from wsiproc.fitting.model import Fit
from wsiproc.stains.vectors import unit

#: An outlier lies more than this many times as far from the cohort's median as the median slide.
OUTLIER_FACTOR = 3.0
#: An outlier is also off by more than this many degrees of colour, or this factor of strength.
MIN_DEGREES, MIN_STRENGTH = 5.0, 2.0
#: The smallest cohort that can have an outlier: of two slides, neither is the odd one.
MIN_SLIDES = 3


@dataclass(frozen=True)
class Spread:
    """Each slide against the median of its cohort. Arrays are indexed by slide, then by stain."""

    offsets: Floats  #: `(n, 2, 2)` degrees: towards red from blue, and towards green from magenta.
    strengths: Floats  #: `(n, 2)`: the logarithm of each stain's maximum over the cohort's median.
    max_degrees: Floats  #: `(2,)`: a slide whose colour is further off is an outlier.
    max_strengths: Floats  #: `(2,)`: a slide whose strength is further off is an outlier.

    @classmethod
    def of(cls, fits: Sequence[Fit]) -> Spread:
        """The spread of fits that name the same stains."""
        vectors = np.array([fit.stain_matrix.T for fit in fits])
        offsets = np.stack([_offsets(vectors[:, stain]) for stain in (0, 1)], axis=1)
        strengths = np.log([fit.profile.maxima for fit in fits])
        strengths -= np.median(strengths, axis=0)
        degrees = np.linalg.norm(offsets, axis=-1)
        return cls(
            offsets,
            strengths,
            np.maximum(OUTLIER_FACTOR * np.median(degrees, axis=0), MIN_DEGREES),
            np.maximum(OUTLIER_FACTOR * np.median(np.abs(strengths), axis=0), np.log(MIN_STRENGTH)),
        )

    @property
    def degrees(self) -> Floats:
        return np.linalg.norm(self.offsets, axis=-1)

    @property
    def odd_colour(self) -> Mask:
        return (self.degrees > self.max_degrees) & (len(self.offsets) >= MIN_SLIDES)

    @property
    def odd_strength(self) -> Mask:
        return (np.abs(self.strengths) > self.max_strengths) & (len(self.offsets) >= MIN_SLIDES)

    def most_typical(self, doubtful: Sequence[bool]) -> int:
        """The index of the slide nearest the median. Outliers and doubtful slides come last."""
        scaled = np.hstack([self.degrees / self.max_degrees, self.strengths / self.max_strengths])
        odd = (self.odd_colour | self.odd_strength).any(axis=1)
        return int(np.lexsort(np.array([np.linalg.norm(scaled, axis=1), doubtful, odd]))[0])


def _offsets(vectors: Floats) -> Floats:
    """Project `(n, 3)` unit vectors to `(n, 2)` degrees about their median, true in distance."""
    centre = unit(np.median(vectors, axis=0))
    # More blue density and less red looks redder; less green density looks greener.
    frame, signs = np.linalg.qr(np.column_stack([centre, (-1, 0, 1), (1, -2, 1)]))
    along, *across = (vectors @ (frame * np.sign(np.diag(signs)))).T
    heading = np.arctan2(across[1], across[0])
    degrees = np.degrees(np.arctan2(np.hypot(*across), along))
    return np.column_stack([degrees * np.cos(heading), degrees * np.sin(heading)])
