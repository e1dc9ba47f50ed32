"""Checks on estimated stains. An estimator always gives two vectors, also when one stain is absent.

It then splits the other stain in two. A colour's balance shows that: it runs from 0, the first
starting stain alone, to 1, the second alone.
"""

from typing import Any, NamedTuple

import numpy as np

from wsiproc.core.arrays import Floats
from wsiproc.stains.density import quantiles
from wsiproc.stains.vectors import Stains, angles, unmixing

#: A stain is missing when hardly any pixel holds this share of it.
LEAST_SHARE = 0.2
#: There is also one stain only when nearly all balances lie this close together.
LEAST_RANGE = 0.1
#: Between vectors closer than this, in degrees, noise swamps the concentrations.
LEAST_ANGLE = 4

#: Hematoxylin and DAB differ so much that each one's vector holds this share of it, or more, and
#: lies within this many degrees of the standard one.
PURE, FARTHEST = 0.7, 20
#: Either is measured only if this share of the pixels is that pure. It is there, though too rare or
#: faint to measure, if half as many hold `TRACE` of it.
RAREST, TRACE = 0.01, 0.55
#: Hematoxylin absorbs at least this much red for its green. The noise of dense DAB absorbs less.
LEAST_RED = 0.8

#: In a field without nuclei, the densest pixels are pink: their share of blue passes that of red
#: by `PINK`. And they are no bluer than the rest by `BLUER`.
DENSEST, PINK, BLUER = 0.97, 0.05, 0.04


class Checked(NamedTuple):
    matrix: Floats
    assumed: Any = None  #: The stain, 0 or 1, that keeps its starting vector.
    has_trace: bool = False  #: Whether there is some of it all the same.


def is_one_stain(colour: Floats, start: Stains) -> bool:
    """Whether `(n, 3)` densities vary too little in hue to show two stains."""
    low, high = quantiles(_balance(colour, start), 0.02, 0.98)
    return high - low < LEAST_RANGE or high < LEAST_SHARE or low > 1 - LEAST_SHARE


def are_too_close(matrix: Floats) -> bool:
    """Whether the two columns of an estimate cannot be told apart."""
    return not angles(matrix[:, 0], matrix[:, 1]) > LEAST_ANGLE


def lacks_nuclei(colour: Floats) -> bool:
    """Whether the `(n, 3)` densities of an H&E field show eosin alone."""
    total = np.maximum(colour.sum(axis=1), 1e-6)
    blueness = (colour[:, 0] - colour[:, 2]) / total
    (densest,) = quantiles(blueness[total >= quantiles(total, DENSEST)[0]], 0.5)
    return densest < -PINK and densest < quantiles(blueness, 0.5)[0] + BLUER


def with_one_stain(density: Floats, start: Stains, found: int | None = None) -> Checked:
    """The starting vectors, with the one `found`, or the nearer, at the mean of the densities."""
    matrix, mean = start.matrix, density.mean(axis=0, dtype=float)
    if found is None:
        found = int(angles(matrix, mean[:, None]).argmin())
    matrix[:, found] = mean
    return Checked(matrix, 1 - found)


def check_hdab(matrix: Floats, colour: Floats, start: Stains) -> Checked:
    """Replace each vector that is not its stain: by the purest `(n, 3)` colours, or the start."""
    own, balance = _balance(matrix.T, start), _balance(colour, start)
    is_like = angles(matrix, start.matrix) < FARTHEST
    is_like[0] &= matrix[0, 0] > LEAST_RED * matrix[1, 0]
    matrix, assumed = matrix.copy(), []
    for stain, (share, shares) in enumerate([(1 - own[0], 1 - balance), (own[1], balance)]):
        if share >= PURE and is_like[stain]:
            continue
        if np.mean(shares >= PURE) >= RAREST:
            matrix[:, stain] = colour[shares >= PURE].mean(axis=0)
        else:
            matrix[:, stain] = start.matrix[:, stain]
            assumed.append((stain, bool(np.mean(shares >= TRACE) >= RAREST / 2)))
    if len(assumed) == 1:
        ((stain, has_trace),) = assumed
        return (
            Checked(matrix, stain, True) if has_trace else with_one_stain(colour, start, 1 - stain)
        )
    return with_one_stain(colour, start) if assumed else Checked(matrix)


def _balance(colour: Floats, start: Stains) -> Floats:
    first, second = unmixing(start.matrix).astype(colour.dtype) @ colour.T
    return second / np.maximum(first + second, 1e-6)
