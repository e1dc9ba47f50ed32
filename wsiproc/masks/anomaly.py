"""The published anomaly score and its Laplace threshold.

Equations 8 to 10 of Pérez-Bueno, Engan and Molina, "Robust blind color deconvolution and blood
detection on histological images using Bayesian K-SVD".
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from wsiproc.core.arrays import Floats, Triple
from wsiproc.stains.bksvd import RUNS, bksvd
from wsiproc.stains.density import triple
from wsiproc.stains.vectors import check_unit, with_residual

#: The least variance or threshold, and the `rtol` of unmixing. They keep the score finite on images
#: of a few flat colours, whose variance goes to 0 and whose stains merge.
SMALLEST, SINGULAR = 1e-9, 1e-4
Positive = Annotated[float, Meta(ge=SMALLEST, le=1 / SMALLEST)]


@dataclass(frozen=True)
class AnomalyModel:
    """The three-stain fit behind the score, and the threshold on it."""

    vectors: tuple[Triple, Triple, Triple]
    beta: Positive
    gamma: Positive
    percentile: Annotated[float, Meta(ge=0.5, lt=1)]
    threshold: Annotated[float, Meta(ge=SMALLEST, le=1e24)]

    def __post_init__(self) -> None:
        check_unit(np.array(self.vectors).T)

    @property
    def projection(self) -> Floats:
        """The `(3, 3)` matrix `P` for which the score of a density `y` is `|P y|^2`."""
        return _projection(np.array(self.vectors).T, self.beta, self.gamma)

    def score(self, density: Floats) -> Floats:
        """The score of `(3, ...)` densities."""
        return _score(self.projection, density)


def fit_anomaly(
    stained: Floats, tissue: Floats, start: Floats, percentile: float, rng: np.random.Generator
) -> AnomalyModel:
    """Fit three stains to the `stained` densities, and the threshold to all that is `tissue`."""
    found = bksvd(stained, with_residual(start), rng, max_runs=RUNS)
    gamma = max(found.gamma, SMALLEST)
    scores = _score(_projection(found.matrix, found.beta, gamma), tissue.T)
    first, second, third = map(triple, found.matrix.T)
    threshold = max(laplace_threshold(scores, percentile), SMALLEST)
    return AnomalyModel((first, second, third), found.beta, gamma, percentile, threshold)


def laplace_threshold(values: Floats, percentile: float) -> float:
    """The `percentile` (0.5 to 1) of the maximum-likelihood Laplace distribution of `values`."""
    location = np.median(values)
    scale = np.abs(values - location).mean()
    return float(location - scale * np.log(2 - 2 * percentile))


def _score(projection: Floats, density: Floats) -> Floats:
    return np.square(np.tensordot(projection, density, 1)).sum(axis=0)


def _projection(matrix: Floats, beta: float, gamma: float) -> Floats:
    unmix = np.linalg.pinv(matrix, rtol=SINGULAR)
    error = np.sqrt(beta / 2) * (np.eye(3) - matrix[:, :2] @ unmix[:2])
    prior = unmix / np.sqrt(2 * gamma)
    return np.linalg.qr(np.vstack([error, prior])).R
