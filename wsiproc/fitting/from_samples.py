"""From samples to a fit: find what is clean tissue, then describe it alone."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import median

import numpy as np

from wsiproc.core.errors import StainError
from wsiproc.fitting.estimation import estimate_profile
from wsiproc.fitting.model import OTHER_RESOLUTION, Fit
from wsiproc.fitting.profile import LabProfile, Profile
from wsiproc.fitting.sample import Sample
from wsiproc.fitting.screening import screen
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
    screened = _Screened(samples, settings)
    blood = settings.blood_for(screened.start)
    rules, known = [found.blood for found in screened.screenings], _resolutions(samples)
    return Fit(
        method=settings.method,
        blood=blood,
        seed=settings.seed,
        mpp=median(known) if len(known) == len(samples) and not _differ(known) else None,
        anomaly=screened.anomaly,
        profile=screened.profile(),
        blood_rule=pooled_blood(rules) if blood == "calibrated" else None,
        ink_rule=pooled_ink([found.ink for found in screened.screenings]),
        lab=screened.lab(),
    )


def fit_profile(samples: Sequence[Sample], settings: FitSettings) -> Profile:
    """The profile that `fit_samples` would give, without the cost of the rest."""
    return _Screened(samples, settings).profile()


def fit_lab(samples: Sequence[Sample], settings: FitSettings) -> LabProfile:
    """The CIELAB statistics for Reinhard's method, without the cost of fitting stains."""
    screened = _Screened(samples, settings)
    return LabProfile(screened.lab(), screened.start.type, tuple(screened.warnings()))


class _Screened:
    """Samples of one type of stain with their pixels classified, and the parts of their fit."""

    def __init__(self, samples: Sequence[Sample], settings: FitSettings) -> None:
        self.samples, self.settings = samples, settings
        self.screenings = [screen(sample, settings) for sample in samples]
        self.start = self.screenings[0].start
        pairs = zip(self.screenings, samples, strict=True)
        names = {found.start.type: sample.name for found, sample in pairs}
        if len(names) > 1:
            unlike = (f"{name} is {kind} ({TITLES[kind]})" for kind, name in names.items())
            raise StainError(
                f"cannot pool unlike stains: {' and '.join(unlike)}; "
                "leave some out, or pass --stains"
            )
        #: The tissue of each screening that is not blood, as `settings` defines blood.
        self.clean = [
            found.clean & (self.anomaly.score(found.density) <= self.anomaly.threshold)
            if settings.blood == "published"
            else found.clean
            for found in self.screenings
        ]

    @cached_property
    def anomaly(self) -> AnomalyModel:
        """The published anomaly model of all tissue, with the blood that its third stain fits."""
        tissue = [found.tissue for found in self.screenings]
        dense = [stained(found, found.tissue) for found in self.screenings]
        return fit_anomaly(
            densities(self.screenings, balanced(dense, self.settings.seed)),
            densities(self.screenings, balanced(tissue, self.settings.seed)),
            self.start.matrix,
            self.settings.percentile,
            np.random.default_rng((self.settings.seed, ANOMALY)),
        )

    def profile(self) -> Profile:
        background = triple(np.mean([sample.background for sample in self.samples], axis=0))
        warnings = list(self.warnings())
        return estimate_profile(self.screenings, self.clean, self.settings, background, warnings)

    def lab(self) -> LabStatistics:
        pairs = zip(self.screenings, self.clean, strict=True)
        masks = [clean if clean.any() else found.tissue for found, clean in pairs]
        sets = zip(self.samples, self.screenings, balanced(masks, self.settings.seed), strict=True)
        pixels = [to_rgb(densities([found], [at]), sample.background) for sample, found, at in sets]
        return lab_statistics(pixels, [sample.background for sample in self.samples])

    def warnings(self) -> Iterator[str]:
        if all(found.is_swapped for found in self.screenings):
            yield (
                "the colours are not H&E, but would be with red and blue swapped: is the image BGR?"
            )
        elif self.settings.stains is None and self.start.type == "other":
            yield (
                "the colours are not H&E or H-DAB, so the two stains are unnamed; if they are one "
                "of those, pass --stains he or hdab"
            )
        elif self.start.type == "he" and all(found.shows != "he" for found in self.screenings):
            yield (
                "the colours are not H&E, but are fitted as that: brown and blue may be ink or "
                "blood"
            )
        if _differ(known := _resolutions(self.samples)):
            yield f"the slides were read at {min(known):.3g} to {max(known):.3g} µm/px; pass --mpp"


def _resolutions(samples: Sequence[Sample]) -> list[float]:
    return [sample.mpp for sample in samples if sample.mpp]


def _differ(resolutions: Sequence[float]) -> bool:
    return bool(resolutions) and max(resolutions) > OTHER_RESOLUTION * min(resolutions)
