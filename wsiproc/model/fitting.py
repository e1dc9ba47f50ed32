"""From samples to a fit: find what is clean tissue, then estimate the stains on it alone."""

from collections.abc import Sequence

import numpy as np

from wsiproc.detection.anomaly import AnomalyModel, fit_anomaly
from wsiproc.detection.classes import GLASS_DENSITY
from wsiproc.errors import NoTissueError
from wsiproc.model.fit import Fit
from wsiproc.model.profile import Profile
from wsiproc.model.sample import Sample
from wsiproc.model.settings import FitSettings
from wsiproc.stains.density import FIT_DENSITY, Floats, Pixels, to_density, triple
from wsiproc.stains.estimators import ESTIMATORS
from wsiproc.stains.vectors import Stains


def fit_samples(samples: Sequence[Sample], settings: FitSettings) -> Fit:
    """Fit one sample, or several with equal weights, each against its own glass."""
    rng = np.random.default_rng(settings.seed)
    tissue = np.concatenate([_tissue(sample, 40_000 // len(samples), rng) for sample in samples])
    stained = tissue[tissue.mean(axis=1) > FIT_DENSITY]
    anomaly: AnomalyModel = fit_anomaly(
        stained, tissue, settings.stains.matrix, settings.percentile, rng
    )
    if settings.blood == "published":
        stained = stained[
            np.square(stained @ anomaly.projection.T).sum(axis=1) <= anomaly.threshold
        ]
    matrix = ESTIMATORS[settings.method](stained, settings.stains.matrix, rng)
    first, second = np.percentile(stained @ np.linalg.pinv(matrix).T, 99, axis=0).clip(0.01)
    profile = Profile(
        Stains.of(settings.stains.names, matrix),
        triple(np.mean([sample.background for sample in samples], axis=0)),
        (float(first), float(second)),
        (),
    )
    return Fit(settings.method, settings.blood, settings.seed, samples[0].mpp, profile, anomaly)


def fit_profile(samples: Sequence[Sample], settings: FitSettings) -> Profile:
    """The profile that `fit_samples` would give."""
    return fit_samples(samples, settings).profile


def clean_pixels(samples: Sequence[Sample], settings: FitSettings) -> list[Pixels]:
    """Equally many `(n, 3)` pixels of each sample that are not glass, blood or ink."""
    rng = np.random.default_rng(settings.seed)
    found = []
    for sample in samples:
        tissue = sample.rgb[fit_samples([sample], settings).apply(sample.rgb).tissue]
        found.append(tissue[rng.integers(len(tissue), size=20_000)])
    return found


def _tissue(sample: Sample, count: int, rng: np.random.Generator) -> Floats:
    density = to_density(sample.rgb, sample.background)
    tissue = density.mean(axis=-1) > GLASS_DENSITY
    if sample.valid is not None:
        tissue &= sample.valid
    if tissue.sum() < 100:
        raise NoTissueError("no tissue found")
    return density[tissue][rng.integers(tissue.sum(), size=count)]
