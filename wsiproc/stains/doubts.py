"""Checks on estimated stains. An estimator always gives two vectors, also when one stain is absent.

The estimator then splits the other stain in two. That shows in each colour's balance, the second
starting stain's share of its two concentrations: 0 for the first alone, 1 for the second alone.
"""

from typing import Literal, NamedTuple

import numpy as np

from wsiproc.core.arrays import Floats
from wsiproc.stains.density import quantiles
from wsiproc.stains.vectors import OTHER, Stains, angles, unmixing

#: A stain is missing when hardly any pixel holds this share of it.
LEAST_SHARE = 0.2
#: Tissue whose balances span less than this, from the 2nd to the 98th percentile, has one stain.
LEAST_RANGE = 0.1
#: Between vectors closer than this, in degrees, noise swamps the concentrations.
LEAST_ANGLE = 4

#: An estimated vector of hematoxylin or DAB is accepted if it holds at least `PURE` of that stain
#: and lies within `FARTHEST` degrees of the standard vector.
PURE, FARTHEST = 0.7, 20
#: In H-DAB, a stain can be measured if `RAREST` of the pixels hold `PURE` of it. It is present,
#: though too rare or faint to measure, if half as many hold `TRACE` of it.
RAREST, TRACE = 0.01, 0.55
#: The least red over green density of hematoxylin. The noise of dense DAB has less.
LEAST_RED = 0.8

#: In a field without nuclei, the pixels above the `DENSEST` quantile are pink: their share of blue
#: density exceeds that of red by `PINK`, and they are under `BLUER` bluer than the median pixel.
DENSEST, PINK, BLUER = 0.97, 0.05, 0.04


class Checked(NamedTuple):
    matrix: Floats
    assumed: Literal[0, 1] | None = None  #: The stain that keeps its starting vector.
    has_trace: bool = False  #: Whether a little of the assumed stain is present.


def checked(
    matrix: Floats, density: Floats, colour: Floats, start: Stains, is_field: bool
) -> Checked:
    """Keep the estimated `matrix`, or assume one of its vectors if the tissue shows one stain."""
    if start.type == "hdab":
        return _check_hdab(matrix, colour, start)
    if are_too_close(matrix) or (start != OTHER and is_one_stain(colour, start)):
        return _with_one_stain(density, start)
    if start.type == "he" and is_field and _lacks_nuclei(colour):
        return _with_one_stain(density, start, found=1)
    return Checked(matrix)


def is_one_stain(colour: Floats, start: Stains) -> bool:
    """Whether `(n, 3)` densities vary too little in hue to show two stains."""
    low, high = quantiles(_balance(colour, start), 0.02, 0.98)
    return high - low < LEAST_RANGE or high < LEAST_SHARE or low > 1 - LEAST_SHARE


def are_too_close(matrix: Floats) -> bool:
    """Whether the two columns of an estimate cannot be told apart."""
    return not angles(matrix[:, 0], matrix[:, 1]) > LEAST_ANGLE


def _lacks_nuclei(colour: Floats) -> bool:
    """Whether the `(n, 3)` densities of an H&E field show eosin alone."""
    total = np.maximum(colour.sum(axis=1), 1e-6)
    blueness = (colour[:, 0] - colour[:, 2]) / total
    (densest,) = quantiles(blueness[total >= quantiles(total, DENSEST)[0]], 0.5)
    return densest < -PINK and densest < quantiles(blueness, 0.5)[0] + BLUER


def _with_one_stain(density: Floats, start: Stains, found: int | None = None) -> Checked:
    """The starting vectors, with stain `found` (or else the nearer) set to the mean density."""
    matrix, mean = start.matrix, density.mean(axis=0, dtype=float)
    if found is None:
        found = int(angles(matrix, mean[:, None]).argmin())
    matrix[:, found] = mean
    return Checked(matrix, 0 if found else 1)


def _check_hdab(matrix: Floats, colour: Floats, start: Stains) -> Checked:
    """Replace a vector unlike its stain with the mean of its purest colours, or with its start."""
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
    if len(assumed) != 1:
        return _with_one_stain(colour, start) if assumed else Checked(matrix)
    ((stain, has_trace),) = assumed
    if has_trace:
        return Checked(matrix, 1 if stain else 0, True)
    return _with_one_stain(colour, start, 1 - stain)


def _balance(colour: Floats, start: Stains) -> Floats:
    first, second = unmixing(start.matrix).astype(colour.dtype) @ colour.T
    return second / np.maximum(first + second, 1e-6)
