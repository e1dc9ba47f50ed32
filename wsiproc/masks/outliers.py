"""Tissue pixels that would mislead a stain fit, although they are neither blood nor ink."""

import numpy as np

from wsiproc.core.arrays import Floats, Mask
from wsiproc.stains.density import quantiles

#: Past this density a channel holds 20 grey levels, and compression noise sets the pixel's hue.
NOISY_DENSITY = 2.5
#: The share of pixels that is always kept as above the noise, however dark the slide is.
LEAST_KEPT = 0.8
#: An outlier lies over this many median distances (1.7 standard deviations) off the stains' plane.
PLANE_DISTANCES = 2.5
#: The distance in density that rounding to grey levels can cause. No outlier is nearer the plane.
ROUNDING = 0.02
#: How many times the plane is fitted, each time without the outliers of the last fit.
ROUNDS = 2


def is_above_noise(density: Floats) -> Mask:
    """Mask the `(3, n)` densities that pass enough light in every channel for a reliable hue."""
    most = density.max(axis=0)
    return most <= max(NOISY_DENSITY, *quantiles(most, LEAST_KEPT))


def follows_two_stains(density: Floats, colour: Floats) -> Mask:
    """Mask the `(3, n)` densities that lie in the plane of their local colours and are not noise.

    Refraction and the feathered edge of a pen stroke add grey. On a pale slide that varies as
    much as the stains do, and an estimator would take it for one of them.
    """
    light = is_above_noise(density)

    def near(red: float, green: float) -> Mask:
        distance = np.abs(density[2] - red * density[0] - green * density[1])
        (median,) = quantiles(distance[light], 0.5)
        return light & (distance <= max(PLANE_DISTANCES * median, ROUNDING))

    # In H&E blue is nearly a fixed share of green, and no outlier can tilt that first plane.
    kept = near(0, *quantiles(colour[2] / np.maximum(colour[1], ROUNDING), 0.5))
    for _ in range(ROUNDS):
        moments = ((colour * kept) @ colour.T).astype(float)
        kept = near(*np.linalg.lstsq(moments[:2, :2], moments[:2, 2])[0].tolist())
    return kept
