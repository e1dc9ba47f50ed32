"""From samples to a fit: find what is clean tissue, then describe it alone."""

from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np

from wsiproc.core.arrays import Mask
from wsiproc.core.errors import StainError
from wsiproc.fitting.estimation import estimate_profile
from wsiproc.fitting.model import OTHER_RESOLUTION, Fit
from wsiproc.fitting.profile import LabProfile, Profile
from wsiproc.fitting.sample import Sample
from wsiproc.fitting.screening import Screening, screen
from wsiproc.fitting.settings import FitSettings
from wsiproc.fitting.spots import ANOMALY, balanced, densities, stained
from wsiproc.masks.anomaly import AnomalyModel, fit_anomaly
from wsiproc.masks.blood import pooled_blood
from wsiproc.masks.ink import pooled_ink
from wsiproc.stains.density import to_rgb, triple
from wsiproc.stains.lab import LabStatistics, lab_statistics
from wsiproc.stains.vectors import TITLES


def fit_samples(samples: Sequence[Sample], settings: FitSettings) -> Fit:
    """Fit one sample, or several with equal weights, each against its own glass."""
    screenings = _screenings(samples, settings)
    anomaly = _anomaly(screenings, settings)
    clean = _clean(screenings, settings, anomaly)
    blood = settings.blood_for(screenings[0].start)
    rules, known = [found.blood for found in screenings], _resolutions(samples)
    return Fit(
        method=settings.method,
        blood=blood,
        seed=settings.seed,
        mpp=median(known) if len(known) == len(samples) and not _differ(known) else None,
        profile=_profile(samples, screenings, clean, settings),
        anomaly=anomaly,
        blood_rule=pooled_blood(rules) if blood == "calibrated" else None,
        ink_rule=pooled_ink([found.ink for found in screenings]),
        lab=_lab(samples, screenings, clean, settings),
    )


def fit_profile(samples: Sequence[Sample], settings: FitSettings) -> Profile:
    """The profile that `fit_samples` would give, without the cost of the rest."""
    screenings = _screenings(samples, settings)
    return _profile(samples, screenings, _clean(screenings, settings), settings)


def fit_lab(samples: Sequence[Sample], settings: FitSettings) -> LabProfile:
    """The CIELAB statistics for Reinhard's method, without the cost of fitting stains."""
    screenings = _screenings(samples, settings)
    statistics = _lab(samples, screenings, _clean(screenings, settings), settings)
    warnings = tuple(_warnings(samples, screenings, settings))
    return LabProfile(statistics, screenings[0].start.type, warnings)


def _screenings(samples: Sequence[Sample], settings: FitSettings) -> list[Screening]:
    screenings = [screen(sample, settings) for sample in samples]
    pairs = zip(screenings, samples, strict=True)
    names = {found.start.type: sample.name for found, sample in pairs}
    if len(names) > 1:
        unlike = " and ".join(f"{name} is {kind} ({TITLES[kind]})" for kind, name in names.items())
        raise StainError(f"cannot pool unlike stains: {unlike}; leave some out, or pass --stains")
    return screenings


def _resolutions(samples: Sequence[Sample]) -> list[float]:
    return [sample.mpp for sample in samples if sample.mpp]


def _differ(resolutions: Sequence[float]) -> bool:
    return bool(resolutions) and max(resolutions) > OTHER_RESOLUTION * min(resolutions)


def _anomaly(screenings: Sequence[Screening], settings: FitSettings) -> AnomalyModel:
    """Fit the published anomaly model to all tissue, with the blood that its third stain fits."""
    tissue = [found.tissue for found in screenings]
    dense = [stained(found, found.tissue) for found in screenings]
    return fit_anomaly(
        densities(screenings, balanced(dense, settings.seed)),
        densities(screenings, balanced(tissue, settings.seed)),
        screenings[0].start.matrix,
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
    background = triple(np.mean([sample.background for sample in samples], axis=0))
    warnings = list(_warnings(samples, screenings, settings))
    return estimate_profile(screenings, clean, settings, background, warnings)


def _lab(
    samples: Sequence[Sample],
    screenings: Sequence[Screening],
    clean: Sequence[Mask],
    settings: FitSettings,
) -> LabStatistics:
    masks = [m if m.any() else found.tissue for found, m in zip(screenings, clean, strict=True)]
    sets = zip(samples, screenings, balanced(masks, settings.seed), strict=True)
    pixels = [to_rgb(densities([found], [at]), sample.background) for sample, found, at in sets]
    return lab_statistics(pixels, [sample.background for sample in samples])


def _warnings(
    samples: Sequence[Sample], screenings: Sequence[Screening], settings: FitSettings
) -> Iterator[str]:
    start = screenings[0].start
    if all(found.is_swapped for found in screenings):
        yield "the colours are not H&E, but would be with red and blue swapped: is the image BGR?"
    elif settings.stains is None and start.type == "other":
        yield (
            "the colours are not H&E or H-DAB, so the two stains are unnamed; if they are one of "
            "those, pass --stains he or hdab"
        )
    elif start.type == "he" and all(found.shows != "he" for found in screenings):
        yield "the colours are not H&E, but are fitted as that: brown and blue may be ink or blood"
    if _differ(known := _resolutions(samples)):
        yield f"the slides were read at {min(known):.3g} to {max(known):.3g} µm/px; pass --mpp"
