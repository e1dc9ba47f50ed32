"""From samples to a fit: find what is clean tissue, then estimate the stains on it alone."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wsiproc.detection.anomaly import AnomalyModel, fit_anomaly
from wsiproc.detection.blood import pooled_blood
from wsiproc.detection.classes import INK, TISSUE
from wsiproc.detection.ink import ink_rule, pooled_ink
from wsiproc.detection.outliers import follows_two_stains
from wsiproc.model.fit import Fit
from wsiproc.model.profile import Profile
from wsiproc.model.sample import Sample
from wsiproc.model.screening import Screening, screen
from wsiproc.model.settings import FitSettings
from wsiproc.stains.density import FIT_DENSITY, Floats, Mask, Pixels, quantiles, to_rgb, triple
from wsiproc.stains.doubts import are_too_close, is_one_stain, is_unlike_he, with_one_stain
from wsiproc.stains.estimators import ESTIMATORS
from wsiproc.stains.lab import lab_statistics
from wsiproc.stains.vectors import Stains, unmixing

Spots = NDArray[np.intp]  #: Flat positions in a screening.

#: Stains are estimated only from more clean pixels than this: a square of about 32.
MIN_PIXELS = 1000
#: On a faded slide the cut at `FIT_DENSITY` comes down until it keeps this share of the tissue.
FADED_SHARE = 0.1
#: A stain that is absent counts as this strong, so that no gain on it is unbounded.
LEAST_MAXIMUM = 0.05
#: This many pixels are enough to judge the spread of hues.
HUE_PIXELS = 2000
#: Each sample of a pool gives this many pixels, or fewer when the pool would pass `POOL_PIXELS`.
SAMPLE_PIXELS, POOL_PIXELS = 30_000, 1_000_000

# Each step has its own random stream, so that leaving one out changes no other.
ANOMALY, STAINS, POOL = range(3)


def fit_samples(samples: Sequence[Sample], settings: FitSettings) -> Fit:
    """Fit one sample, or several with equal weights, each against its own glass."""
    screenings = _screenings(samples, settings)
    anomaly = _anomaly(screenings, settings)
    clean = _clean(screenings, settings, anomaly)
    calibrated = settings.blood == "calibrated"
    return Fit(
        method=settings.method,
        blood=settings.blood,
        seed=settings.seed,
        mpp=samples[0].mpp,
        profile=_profile(samples, screenings, clean, settings),
        anomaly=anomaly,
        blood_rule=pooled_blood([found.blood for found in screenings]) if calibrated else None,
        ink_rule=pooled_ink([found.ink for found in screenings]),
        lab=lab_statistics(
            _pixels(samples, screenings, clean, settings), [sample.background for sample in samples]
        ),
    )


def fit_profile(samples: Sequence[Sample], settings: FitSettings) -> Profile:
    """The profile that `fit_samples` would give, without the cost of the rest."""
    screenings = _screenings(samples, settings)
    return _profile(samples, screenings, _clean(screenings, settings), settings)


def clean_pixels(samples: Sequence[Sample], settings: FitSettings) -> list[Pixels]:
    """Equally many `(n, 3)` pixels of each sample that are not glass, blood or ink."""
    screenings = _screenings(samples, settings)
    return _pixels(samples, screenings, _clean(screenings, settings), settings)


def _screenings(samples: Sequence[Sample], settings: FitSettings) -> list[Screening]:
    ink = ink_rule(settings.stains)
    return [screen(sample, ink, settings.blood == "calibrated") for sample in samples]


def _anomaly(screenings: Sequence[Screening], settings: FitSettings) -> AnomalyModel:
    """The paper's model. It sees the blood, which its third stain is there to explain."""
    tissue = [found.tissue for found in screenings]
    stained = [_stained(found, found.tissue) for found in screenings]
    return fit_anomaly(
        _densities(screenings, _balanced(stained, settings)),
        _densities(screenings, _balanced(tissue, settings)),
        settings.stains.matrix,
        settings.percentile,
        np.random.default_rng((settings.seed, ANOMALY)),
    )


def _clean(
    screenings: Sequence[Screening], settings: FitSettings, anomaly: AnomalyModel | None = None
) -> list[Mask]:
    """The tissue of each screening that is not blood, as `settings` defines blood."""
    if settings.blood != "published":
        return [found.clean for found in screenings]
    model = anomaly or _anomaly(screenings, settings)
    return [found.clean & (model.score(found.density) <= model.threshold) for found in screenings]


def _profile(
    samples: Sequence[Sample],
    screenings: Sequence[Screening],
    clean: Sequence[Mask],
    settings: FitSettings,
) -> Profile:
    usable = [(found, mask) for found, mask in zip(screenings, clean, strict=True) if mask.any()]
    area = sum(np.count_nonzero(mask) * found.pixels_per_spot for found, mask in usable)
    usable = usable or [(found, found.tissue) for found in screenings]
    spots = _balanced([_stained(found, mask) for found, mask in usable], settings)
    seen = [found for found, _ in usable]
    density = _densities(seen, spots)
    if area < MIN_PIXELS:
        matrix = settings.stains.matrix
        warnings = [
            f"too little tissue: about {area:.0f} pixels are free of blood and ink; "
            "the starting stain vectors are assumed"
        ]
    else:
        matrix, warnings = _estimate(seen, spots, density, settings)
    stains = Stains.of(settings.stains.names, matrix)
    amounts = unmixing(stains.matrix).astype(np.float32) @ density.T
    first, second = (max(*quantiles(row, 0.99), LEAST_MAXIMUM) for row in amounts)
    background = triple(np.mean([sample.background for sample in samples], axis=0))
    return Profile(stains, background, (first, second), tuple(warnings))


def _estimate(
    screenings: Sequence[Screening], spots: Sequence[Spots], density: Floats, settings: FitSettings
) -> tuple[Floats, list[str]]:
    """The stains of the `density` at `spots`, and the reasons to doubt them."""
    start, warnings = settings.stains, []
    if settings.blood == "calibrated":
        regular = density[np.concatenate(list(map(_regular, screenings, spots)))]
        # Where two stains lie wholly apart, each can look like outliers to the other.
        if not is_one_stain(regular, start) or is_one_stain(density, start):
            density = regular
    rng = np.random.default_rng((settings.seed, STAINS))
    matrix = ESTIMATORS[settings.method](density, start.matrix, rng)
    if start.is_he and (is_unlike_he(density, matrix) or all(map(_is_mostly_ink, screenings))):
        warnings.append(
            "the colours are not H&E: the stains are still named hematoxylin and eosin, and what "
            "is brown, grey or green is taken for ink or glass; for DAB pass --stains hdab, for "
            "other stains their vectors, and normalise smears with --method linpict"
        )
    few = [at[:: len(at) // HUE_PIXELS + 1] for at in spots]
    hues = _take([found.colour for found in screenings], few)
    if settings.method != "ruifrok" and (are_too_close(matrix) or is_one_stain(hues, start)):
        matrix, warning = with_one_stain(density, start)
        warnings.append(warning)
    return matrix, warnings


def _regular(found: Screening, at: Spots) -> Mask:
    return follows_two_stains(_take([found.density], [at]).T, _take([found.colour], [at]).T)


def _is_mostly_ink(found: Screening) -> bool:
    ink, tissue = (np.count_nonzero(found.classes == value) for value in (INK, TISSUE))
    return bool(ink > tissue)


def _stained(found: Screening, among: Mask) -> Mask:
    """The pixels of a mask that are dense enough to show a stain's colour."""
    total = found.density.sum(axis=0)
    stained = among & (total > 3 * FIT_DENSITY)
    if np.count_nonzero(stained) >= FADED_SHARE * np.count_nonzero(among):
        return stained
    (cut,) = quantiles(total[among], 1 - FADED_SHARE)
    return among & (total >= cut)


def _pixels(
    samples: Sequence[Sample],
    screenings: Sequence[Screening],
    clean: Sequence[Mask],
    settings: FitSettings,
) -> list[Pixels]:
    masks = [m if m.any() else found.tissue for found, m in zip(screenings, clean, strict=True)]
    return [
        to_rgb(_take([found.density], [at]), sample.background)
        for sample, found, at in zip(samples, screenings, _balanced(masks, settings), strict=True)
    ]


def _balanced(masks: Sequence[Mask], settings: FitSettings) -> list[Spots]:
    """The flat positions of one mask's pixels, or equally many from each of several."""
    spots = [np.flatnonzero(mask) for mask in masks]
    if len(spots) == 1:
        return spots
    rng = np.random.default_rng((settings.seed, POOL))
    return [rng.choice(at, min(SAMPLE_PIXELS, POOL_PIXELS // len(spots))) for at in spots]


def _densities(screenings: Sequence[Screening], spots: Sequence[Spots]) -> Floats:
    return _take([found.density for found in screenings], spots)


def _take(planes: Sequence[Floats], spots: Sequence[Spots]) -> Floats:
    """The `(n, 3)` values at the flat positions `spots` of `(3, ...)` planes."""
    pairs = zip(planes, spots, strict=True)
    return np.hstack([values.reshape(3, -1).take(at, axis=1) for values, at in pairs]).T
