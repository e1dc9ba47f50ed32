"""Cubic curves through a few knots. Importing SciPy's would add 0.3 s to a command of 1 s."""

import numpy as np

from wsiproc.core.arrays import Floats

LEVELS = np.arange(256.0)


def monotone_curve(x: Floats, y: Floats) -> Floats:
    """Each grey level on the PCHIP through rising knots (Fritsch and Butland, 1984).

    The first and last interval must lie outside 0 to 255: their outer slopes are left at 1.
    """
    width = np.diff(x)
    rise = np.diff(y) / width
    left, right = 2 * width[1:] + width[:-1], width[1:] + 2 * width[:-1]
    with np.errstate(divide="ignore"):  # A level interval rightly gives a slope of 0.
        slopes = (left + right) / (left / rise[:-1] + right / rise[1:])
    slopes = np.r_[1, slopes, 1]
    i = np.searchsorted(x, LEVELS, side="right") - 1
    t = (LEVELS - x[i]) / width[i]
    bend = width[i] * t * (1 - t) * ((1 - t) * slopes[i] - t * slopes[i + 1])
    return y[i] + (y[i + 1] - y[i]) * t * t * (3 - 2 * t) + bend


def spline_curve(x: Floats, y: Floats) -> Floats:
    """Each grey level on the interpolating cubic B-spline with not-a-knot ends."""

    def basis(at: Floats) -> Floats:
        # Truncated powers span the same splines. Dividing keeps the system well conditioned.
        cubic = np.vander(at / 256, 4)
        return np.hstack([cubic, np.maximum((at[:, None] - x[2:-2]) / 256, 0) ** 3])

    return basis(LEVELS) @ np.linalg.solve(basis(x), y)
