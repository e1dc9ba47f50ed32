"""Optical density: `-ln((I + 1) / (I0 + 1))` for a pixel `I` on glass `I0`."""

from functools import lru_cache

import numpy as np

from wsiproc.core.arrays import Float32, Floats, Pixels, Triple

WHITE: Triple = (255.0, 255.0, 255.0)

#: Pixels fainter than this mean density say little about the stains, and are not fitted.
FIT_DENSITY = 0.2
#: Ratios of channels are measured above this green density, where the glass's tint matters little.
RATIO_DENSITY = 0.4


def triple(values: Floats) -> Triple:
    """Three numbers as the plain tuple that a frozen value holds."""
    red, green, blue = map(float, values)
    return red, green, blue


@lru_cache(maxsize=64)
def density_table(background: Triple) -> Float32:
    """The density of each grey level in each channel, `(3, 256)`, read-only."""
    table = np.log((np.array(background)[:, None] + 1) / np.arange(1, 257)).astype(np.float32)
    table.flags.writeable = False
    return table


def to_density(rgb: Pixels, background: Triple) -> Float32:
    """The density of `(..., 3)` pixels."""
    table = density_table(background)
    return np.stack([table[channel].take(rgb[..., channel]) for channel in range(3)], axis=-1)


def from_levels(levels: Floats) -> Floats:
    """The density of grey levels, whole or fractional, on white glass."""
    return -np.log((levels + 1) / 256)


def to_levels(density: Floats, background: Triple) -> Floats:
    """The `(..., 3)` grey levels of a density, neither rounded nor limited."""
    return (np.array(background, np.float32) + 1) * np.exp(-density) - 1


def to_rgb(density: Floats, background: Triple) -> Pixels:
    """The `(..., 3)` pixels of a density, saturating at 0 and 255."""
    return np.rint(to_levels(density, background).clip(0, 255)).astype(np.uint8)


def magenta(density: Floats) -> Floats:
    """Green minus the mean of red and blue in `(3, ...)` densities: 0 for grey, positive in H&E."""
    return density[1] - (density[0] + density[2]) / 2


def quantiles(values: Floats, *shares: float) -> list[float]:
    """The nearest-rank quantiles of a flat array, in a fraction of `np.quantile`'s time."""
    ordered = np.sort(values)
    return [float(ordered[round(share * (len(ordered) - 1))]) for share in shares]
