"""Estimation that stays bounded, and says so, when the pixels cannot determine two stains."""

import numpy as np

from wsiproc.stains.density import Floats, quantiles
from wsiproc.stains.vectors import Stains, angles, unmixing

#: A pixel's balance runs from 0, the first starting stain alone, to 1, the second alone. A stain
#: is missing when hardly any pixel holds this share of it.
LEAST_SHARE = 0.2
#: There is also one stain only when nearly all balances lie this close together.
LEAST_RANGE = 0.1
#: Between vectors closer than this, in degrees, noise swamps the concentrations.
LEAST_ANGLE = 4

#: In H&E, magenta is a third to three quarters of the green density.
LEAST_MAGENTA = 0.28
#: Hematoxylin and eosin absorb more blue than this, relative to green. Azure does not.
LEAST_BLUE = 0.08
#: A first stain that absorbs more blue than red, and more than this for its green, is haemoglobin.
MOST_BLUE = 0.7


def is_one_stain(colour: Floats, start: Stains) -> bool:
    """Whether `(n, 3)` densities vary too little in hue to show two stains."""
    first, second = unmixing(start.matrix).astype(colour.dtype) @ colour.T
    low, high = quantiles(second / np.maximum(first + second, 1e-6), 0.02, 0.98)
    return high - low < LEAST_RANGE or high < LEAST_SHARE or low > 1 - LEAST_SHARE


def are_too_close(matrix: Floats) -> bool:
    """Whether the two columns of an estimate cannot be told apart."""
    return not angles(matrix[:, 0], matrix[:, 1]) > LEAST_ANGLE


def with_one_stain(density: Floats, start: Stains) -> tuple[Floats, str]:
    """The starting vectors with the nearer one moved to the mean of `(n, 3)` densities, and why."""
    matrix, mean = start.matrix, density.mean(axis=0, dtype=float)
    found = int(angles(matrix, mean[:, None]).argmin())
    matrix[:, found] = mean
    return matrix, (
        f"one stain only: the tissue has a single hue, taken as {start.names[found]}; "
        f"the starting vector is assumed for {start.names[1 - found]}"
    )


def is_unlike_he(density: Floats, matrix: Floats) -> bool:
    """Whether `(n, 3)` densities, or the stains estimated from them, cannot be H&E."""
    red, green, blue = density.T.sum(axis=1)
    return bool(
        green - (red + blue) / 2 < LEAST_MAGENTA * green
        or (matrix[2] < LEAST_BLUE * matrix[1]).any()
        or matrix[2, 0] > max(matrix[0, 0], MOST_BLUE * matrix[1, 0])
    )
