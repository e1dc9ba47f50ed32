"""Random changes of stain for training, and renderings of one stain alone."""

from collections.abc import Iterable, Sequence

import numpy as np

from wsiproc.core.arrays import AnyArray
from wsiproc.core.checks import share
from wsiproc.core.errors import UsageError
from wsiproc.fitting.model import Fit
from wsiproc.fitting.profile import Profile
from wsiproc.normalization.colour_maps import map_stains, render
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.normalization.recolor import recolor
from wsiproc.normalization.stain_transfer import StainTransfer, calmed, exchange
from wsiproc.stains.vectors import unit, unmixing

DEFAULT_STRENGTH = 0.25


def augment(
    rgb: AnyArray,
    fit: Fit | Normalizer,
    *,
    seed: int | Sequence[int],
    strength: float = DEFAULT_STRENGTH,
) -> AnyArray:
    """Vary the amount and hue of each stain at random. Glass, blood and ink keep their colours.

    Args:
        rgb: `(..., y, x, 3 or 4)` uint8 pixels, NumPy or dask. All get the same random draw.
        fit: The slide's fit; or a stain normaliser, which is applied before its target's stains
            are varied.
        seed: A whole number, or several such as `(epoch, index)`. Equal seeds give equal draws.
        strength: From 0 to 1. Each stain's amount is multiplied or divided by up to
            `exp(strength)`, and its density in each channel by up to the square root of that.

    Returns:
        A new array of the same shape and kind as `rgb`. Alpha is kept.
    """
    strength = share("strength", strength)
    profile = _profile_of(fit)
    factors = np.exp(_generator(seed).uniform(-strength, strength, (4, 2)))
    stains = profile.stains
    varied = exchange(stains, unit(stains.matrix * np.sqrt(factors[:3])), factors[3])
    # Above the default strength, scale the allowance down so that ink stays exactly as protected,
    # at the cost of a steeper edge.
    allowance = (DEFAULT_STRENGTH / max(strength, DEFAULT_STRENGTH)) ** 1.5
    arguments = calmed(varied, profile, profile.background, allowance)
    return recolor(fit(rgb) if isinstance(fit, Normalizer) else rgb, map_stains, *arguments)


def render_stain(rgb: AnyArray, fit: Fit, stain: str | int) -> AnyArray:
    """Show pixels as they would look with only one of their two stains.

    Args:
        rgb: `(..., y, x, 3 or 4)` uint8 pixels, NumPy or dask.
        fit: The fit of the slide that the pixels come from.
        stain: One of `fit.stain_names`, or its index, 0 or 1.

    Returns:
        A new array of the same shape and kind as `rgb`. Alpha is kept.
    """
    if not isinstance(fit, Fit):
        raise UsageError(f"rendering a stain needs a fit, not a {type(fit).__name__}")
    if stain not in (0, 1, *fit.stain_names):
        raise UsageError(f"stain cannot be {stain!r}; choose from {', '.join(fit.stain_names)}")
    index = int(stain in (1, fit.stain_names[1]))
    rows = fit.background, unmixing(fit.stain_matrix)[index], fit.stain_matrix[:, index]
    return recolor(rgb, render, *map(tuple, np.array(rows, np.float32)))


def _profile_of(fit: Fit | Normalizer) -> Profile:
    if isinstance(fit, Fit):
        return fit.profile
    if isinstance(fit, Normalizer) and isinstance(fit.transfer, StainTransfer):
        return fit.transfer.target
    given = f"{fit.method} normaliser" if isinstance(fit, Normalizer) else type(fit).__name__
    raise UsageError(f"augmenting stains needs a fit or a stain normaliser, not a {given}")


def _generator(seed: int | Sequence[int]) -> np.random.Generator:
    try:
        # Always a list, so that NumPy refuses None instead of choosing a seed of its own.
        return np.random.default_rng(list(seed) if isinstance(seed, Iterable) else [seed])
    except (TypeError, ValueError) as error:
        raise UsageError(f"seed must be whole numbers, 0 or more, not {seed!r}") from error
