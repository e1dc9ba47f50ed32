"""The part of a colour that two stains cannot mix, without which ink and blood look wrong."""

import numpy as np

from wsiproc.core.arrays import Floats
from wsiproc.fitting.model import Fit
from wsiproc.stains.vectors import with_residual


def residual(fit: Fit, mixed: Floats, score: Floats | None) -> Floats:
    """The `(n, 3)` density that blood or ink has, besides the stains' `mixed` density.

    It lies along the normal of the stains' plane, and the score is a quadratic in its length. Of
    the two roots, the one nearer the length that grey would have is taken, since blood and most
    inks lie on that side. Without a score, the length for grey is used.
    """
    normal = with_residual(fit.stain_matrix)[:, 2]
    length = mixed.mean(axis=-1).clip(0) * normal.sum()
    if score is not None:
        slope, start = fit.anomaly.projection @ normal, mixed @ fit.anomaly.projection.T
        middle = -(start @ slope) / (slope @ slope)
        reach = middle**2 + (score - np.square(start).sum(axis=-1)) / (slope @ slope)
        length = middle + np.copysign(np.sqrt(reach.clip(0)), length - middle)
    return np.outer(length, normal)
