"""Random changes of stain for training, and renderings of one stain alone."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from wsiproc.core.errors import UsageError
from wsiproc.core.options import share
from wsiproc.fitting.model import Fit
from wsiproc.fitting.profile import Profile
from wsiproc.normalization.colour_maps import map_stains, render
from wsiproc.normalization.normalizer import Normalizer
from wsiproc.normalization.recolor import recolor
from wsiproc.normalization.stain_transfer import StainTransfer, calmed, exchange
from wsiproc.stains.vectors import unit, unmixing

DEFAULT_STRENGTH = 0.25


def augment(
    rgb: Any,
    fit: Fit | Normalizer,
    *,
    seed: int | Sequence[int],
    strength: float = DEFAULT_STRENGTH,
) -> Any:
    """Restain `(..., y, x, 3 or 4)` uint8 pixels, NumPy or dask, with one random draw.

    Each stain's amount is multiplied by up to `exp(strength)` either way, and its density in each
    channel by up to the square root of that, which turns its hue. Glass, blood and ink keep their
    colours. Given a normaliser, this normalises them first and varies the target's stains.
    The same `seed`, a whole number or several such as `(epoch, index)`, gives the same draw.
    """
    strength = share("strength", strength)
    profile = _profile_of(fit)
    factors = np.exp(_generator(seed).uniform(-strength, strength, (4, 2)))
    stains = profile.stains
    varied = exchange(stains, unit(stains.matrix * np.sqrt(factors[:3])), factors[3])
    # A strong draw keeps ink exactly as a usual one does, though that steepens the edge of it.
    allowance = (DEFAULT_STRENGTH / max(strength, DEFAULT_STRENGTH)) ** 1.5
    guard, matrix, toe = calmed(varied, profile, profile.background, allowance)
    fill = partial(map_stains, guard=guard, matrix=matrix, toe=toe)
    return recolor(fit(rgb) if isinstance(fit, Normalizer) else rgb, fill)


def render_stain(rgb: Any, fit: Fit, stain: str | int) -> Any:
    """The pixels as they would look with one stain alone, given by its name or as 0 or 1."""
    if not isinstance(fit, Fit):
        raise UsageError(f"rendering a stain needs a fit, not a {type(fit).__name__}")
    if stain not in (0, 1, *fit.stain_names):
        raise UsageError(f"stain cannot be {stain!r}; choose from {', '.join(fit.stain_names)}")
    index = int(stain in (1, fit.stain_names[1]))
    rows = fit.background, unmixing(fit.stain_matrix)[index], fit.stain_matrix[:, index]
    glass, unmix, colour = map(tuple, np.array(rows, np.float32))
    return recolor(rgb, partial(render, glass=glass, unmix=unmix, stain=colour))


def _profile_of(fit: Fit | Normalizer) -> Profile:
    if isinstance(fit, Fit):
        return fit.profile
    if isinstance(fit, Normalizer) and isinstance(fit.transfer, StainTransfer):
        return fit.transfer.target
    given = f"{fit.method} normaliser" if isinstance(fit, Normalizer) else type(fit).__name__
    raise UsageError(f"augmenting stains needs a fit or a stain normaliser, not a {given}")


def _generator(seed: int | Sequence[int]) -> np.random.Generator:
    try:
        # Always a list: in one, None is refused and cannot mean "any".
        return np.random.default_rng(list(seed) if isinstance(seed, Iterable) else [seed])
    except (TypeError, ValueError) as error:
        raise UsageError(f"seed must be whole numbers, 0 or more, not {seed!r}") from error
