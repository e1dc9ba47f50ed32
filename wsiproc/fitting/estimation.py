"""Estimating a slide's profile, its stain vectors and its palette, from its clean tissue."""

from collections.abc import Sequence

import numpy as np

from wsiproc.core.arrays import Floats, Mask, Triple
from wsiproc.core.layers import CELL
from wsiproc.fitting.profile import Profile
from wsiproc.fitting.screening import Screening
from wsiproc.fitting.settings import FitSettings
from wsiproc.fitting.spots import STAINS, Spots, balanced, colours, densities, stained, thinned
from wsiproc.masks.outliers import follows_two_stains, is_above_noise
from wsiproc.masks.stain_type import FIELD_CELLS
from wsiproc.stains.density import quantiles
from wsiproc.stains.doubts import are_too_close, checked, is_one_stain
from wsiproc.stains.estimators import ESTIMATORS
from wsiproc.stains.macenko import macenko
from wsiproc.stains.palette import Palette, measure_palette, pooled_palette
from wsiproc.stains.vectors import OTHER, Stains, unmixing

#: Stains are estimated only from more clean pixels than this: a square of about 32.
MIN_PIXELS = 1000
#: Clean tissue of fewer pixels is a single field of view, which unlike a slide may lack nuclei.
FIELD_PIXELS = FIELD_CELLS * CELL**2 / 2
#: The least maximum concentration of a stain, which keeps the gain on an absent stain bounded.
LEAST_MAXIMUM = 0.05
#: How many pixels are used to judge the spread of hues, and to find even rare nuclei for a palette.
HUE_PIXELS, PALETTE_PIXELS = 2000, 50_000


def estimate_profile(
    screenings: Sequence[Screening],
    clean: Sequence[Mask],
    settings: FitSettings,
    background: Triple,
    warnings: Sequence[str],
) -> Profile:
    """The profile of the screenings' `clean` tissue. It holds `warnings` and any new ones."""
    usable = [(found, mask) for found, mask in zip(screenings, clean, strict=True) if mask.any()]
    area = sum(int(np.count_nonzero(mask)) * found.pixels_per_spot for found, mask in usable)
    usable = usable or [(found, found.tissue) for found in screenings]
    spots = balanced([stained(found, mask) for found, mask in usable], settings.seed)
    seen, start, warnings = [found for found, _ in usable], screenings[0].start, list(warnings)
    density = densities(seen, spots)
    if area < MIN_PIXELS:
        matrix, assumed = start.matrix, None
        warnings.append(
            f"too little tissue: about {area:.0f} pixels are free of blood and ink; "
            "the starting stain vectors are assumed"
        )
    else:
        matrix, regular = _estimate(seen, spots, density, settings)
        colour = colours(seen, thinned(spots, HUE_PIXELS))
        matrix, assumed, has_trace = checked(matrix, regular, colour, start, area < FIELD_PIXELS)
        if settings.method == "ruifrok" and start != OTHER:
            matrix = start.matrix
        elif assumed is not None and not has_trace:
            warnings.append(
                f"one stain only: the tissue shows {start.names[1 - assumed]} alone; "
                f"the starting vector is assumed for {start.names[assumed]}"
            )
    stains = Stains.of(start.names, matrix, start.like)
    amounts = unmixing(stains.matrix).astype(np.float32) @ density.T
    first, second = (max(*quantiles(row, 0.99), LEAST_MAXIMUM) for row in amounts)
    palette = pooled_palette([_palette(found, mask) for found, mask in usable])
    return Profile(stains, background, (first, second), palette, tuple(warnings), assumed)


def _estimate(
    screenings: Sequence[Screening], spots: Sequence[Spots], density: Floats, settings: FitSettings
) -> tuple[Floats, Floats]:
    """The `(3, 2)` stain vectors of the `density` at `spots`, and the densities that were used."""
    start = screenings[0].start
    if settings.blood_for(start) == "calibrated":
        regular = density[np.concatenate(list(map(_regular, screenings, spots, strict=True)))]
        # Where two stains lie wholly apart, each can look like outliers to the other.
        if not is_one_stain(regular, start) or is_one_stain(density, start):
            density = regular
    elif start.type == "hdab" or start == OTHER:
        density = density[is_above_noise(density.T)]
    matrix = macenko(density, start.matrix) if start == OTHER else start.matrix
    if not are_too_close(matrix):
        rng = np.random.default_rng((settings.seed, STAINS))
        matrix = ESTIMATORS[settings.method](density, matrix, rng)
    return matrix, density


def _regular(found: Screening, at: Spots) -> Mask:
    return follows_two_stains(densities([found], [at]).T, colours([found], [at]).T)


def _palette(found: Screening, clean: Mask) -> Palette:
    tissue = clean | found.beside_blood
    gaps = found.glass & tissue.any(axis=1, keepdims=True)
    at = thinned([np.flatnonzero(tissue | gaps)], PALETTE_PIXELS)
    return measure_palette(densities([found], at).T, colours([found], at).T, found.has_glass)
