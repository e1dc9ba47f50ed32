"""Picking pixels out of screenings, so that the slides of a pool weigh the same."""

from collections.abc import Sequence

import numpy as np

from wsiproc.core.arrays import Floats, Mask, Positions
from wsiproc.fitting.screening import Screening
from wsiproc.stains.density import FIT_DENSITY, quantiles

Spots = Positions  #: Flat positions in a screening.

#: On a faded slide the cut at `FIT_DENSITY` comes down until it keeps this share of the tissue.
FADED_SHARE = 0.1
#: Each sample of a pool gives `SAMPLE_PIXELS`, or fewer when the pool would pass `POOL_PIXELS`.
SAMPLE_PIXELS, POOL_PIXELS = 30_000, 1_000_000

# Each step has its own random stream, so that leaving one out changes no other.
ANOMALY, STAINS, POOL = range(3)


def stained(found: Screening, among: Mask) -> Mask:
    """The pixels of a mask that are dense enough to show a stain's colour."""
    total = found.density.sum(axis=0)
    dense = among & (total > 3 * FIT_DENSITY)
    if np.count_nonzero(dense) >= FADED_SHARE * np.count_nonzero(among):
        return dense
    (cut,) = quantiles(total[among], 1 - FADED_SHARE)
    return among & (total >= cut)


def balanced(masks: Sequence[Mask], seed: int) -> list[Spots]:
    """The flat positions of one mask's pixels, or equally many from each of several."""
    spots = [np.flatnonzero(mask) for mask in masks]
    if len(spots) == 1:
        return spots
    rng = np.random.default_rng((seed, POOL))
    return [rng.choice(at, min(SAMPLE_PIXELS, POOL_PIXELS // len(spots))) for at in spots]


def thinned(spots: Sequence[Spots], most: int) -> list[Spots]:
    return [at[:: len(at) // most + 1] for at in spots]


def densities(screenings: Sequence[Screening], spots: Sequence[Spots]) -> Floats:
    """The `(n, 3)` densities at `spots`."""
    return _take([found.density for found in screenings], spots)


def colours(screenings: Sequence[Screening], spots: Sequence[Spots]) -> Floats:
    """The `(n, 3)` local colours at `spots`."""
    return _take([found.colour for found in screenings], spots)


def _take(planes: Sequence[Floats], spots: Sequence[Spots]) -> Floats:
    pairs = zip(planes, spots, strict=True)
    return np.hstack([values.reshape(3, -1).take(at, axis=1) for values, at in pairs]).T
