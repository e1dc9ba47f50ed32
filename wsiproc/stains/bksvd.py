"""Bayesian K-SVD: stain vectors as a dictionary learnt under a sparse prior.

Pérez-Bueno et al., "Bayesian K-SVD for H and E blind color deconvolution" (2022). The answer
depends on the batch size and the stopping rules, so these are the authors'.
"""

from dataclasses import dataclass

import numpy as np

from wsiproc.core.arrays import Floats
from wsiproc.core.jit import helper, kernel
from wsiproc.stains.vectors import in_order, unit

BATCH_PIXELS = 1000
MAX_BATCHES = 10
MIN_ROUNDS, MAX_ROUNDS = 3, 100
ROUND_TOLERANCE = 1e-4
BATCH_TOLERANCE = 5e-3

#: One run moves by about 2 degrees with its seed, so runs are averaged, `RUNS` at a time, until the
#: standard error of the first two vectors is under `STEADY` degrees or they reach `MAX_RUNS`.
RUNS, MAX_RUNS, STEADY = 16, 128, 0.12


@dataclass(frozen=True)
class Posterior:
    """The learnt stain vectors, the noise precision `beta` and the prior variance `gamma`."""

    matrix: Floats
    beta: float
    gamma: float


def bksvd(
    density: Floats, start: Floats, rng: np.random.Generator, max_runs: int = MAX_RUNS
) -> Posterior:
    """Fit `(n, 3)` densities from the two or three columns of `start`, keeping their order."""
    beta = max(float(density.var()), 1e-6) / 100
    runs: list[Posterior] = []
    while len(runs) < max_runs:
        runs += [_run(density, start, beta, rng) for _ in range(RUNS)]
        matrices = np.array([run.matrix for run in runs])
        variance = matrices[:, :, :2].var(axis=0).sum(axis=0).max()
        if np.degrees(np.sqrt(variance / len(runs))) < STEADY:
            break
    return Posterior(
        matrix=unit(matrices.mean(axis=0)),
        beta=float(np.median([run.beta for run in runs])),
        gamma=float(np.median([run.gamma for run in runs])),
    )


def _run(density: Floats, start: Floats, beta: float, rng: np.random.Generator) -> Posterior:
    stains = start.shape[1]
    matrix = np.zeros((3, 3))  # With two stains the third column stays 0 and takes no part.
    matrix[:, :stains] = start
    third_start = matrix[:, 2].copy()
    for _ in range(MAX_BATCHES):
        batch = density[rng.integers(len(density), size=BATCH_PIXELS)].T.astype(float, order="C")
        before = matrix.copy()
        amounts = np.maximum(np.linalg.pinv(matrix) @ batch, np.finfo(float).eps)
        gamma = np.ones_like(batch)
        learnt = _learn_batch(batch, matrix, third_start, stains, beta, amounts, gamma)
        if not np.isfinite(learnt):  # Flat colours can drive the stains together, to a singularity.
            matrix, gamma = before, np.ones_like(batch)
            break
        beta = learnt
        if np.linalg.norm(matrix - before) < BATCH_TOLERANCE:
            break
    ordered = in_order(matrix[:, :stains], start[:, :2])
    return Posterior(ordered, beta, float(np.median(gamma[:stains])))


@kernel
def _learn_batch(
    y: Floats, m: Floats, third_start: Floats, stains: int, beta: float, c: Floats, gamma: Floats
) -> float:
    """Update pixels and stains in turn, in `m`, `c` and `gamma`, until settled. Returns `beta`."""
    variance = np.zeros_like(y)
    for done in range(1, MAX_ROUNDS + 1):
        moments, change = _update_pixels(y, m, stains, beta, c, gamma, variance)
        _update_stains(y, m, third_start, stains, c, moments)
        beta = (3 * y.shape[1] + 2) / (_squared_residual_norm(y, m, c) + 1)
        if done >= MIN_ROUNDS and change < ROUND_TOLERANCE:
            break
    return beta


@helper
def _update_pixels(
    y: Floats, m: Floats, stains: int, beta: float, c: Floats, gamma: Floats, variance: Floats
) -> tuple[Floats, float]:
    """Each pixel's posterior. Returns the summed second moments and the change in H and E."""
    gram = np.zeros((3, 3))
    for s in range(3):
        for t in range(3):
            gram[s, t] = beta * (m[0, s] * m[0, t] + m[1, s] * m[1, t] + m[2, s] * m[2, t])
    p01, p02, p12 = gram[0, 1], gram[0, 2], gram[1, 2]
    r00 = r01 = r02 = r11 = r12 = r22 = moved = size = 0.0
    for q in range(y.shape[1]):
        rate = (2 * stains - 2) / (gamma[0, q] + gamma[1, q] + (stains - 2) * gamma[2, q])
        for s in range(stains):
            moment = c[s, q] ** 2 + variance[s, q]
            gamma[s, q] = 2 * moment / (1 + np.sqrt(1 + 4 * rate * moment))
        p00 = gram[0, 0] + 1 / gamma[0, q]
        p11 = gram[1, 1] + 1 / gamma[1, q]
        p22 = gram[2, 2] + 1 / gamma[2, q]
        # The covariance is the inverse of the symmetric precision p, by cofactors.
        s00, s01, s02 = p11 * p22 - p12 * p12, p02 * p12 - p01 * p22, p01 * p12 - p02 * p11
        s11, s12, s22 = p00 * p22 - p02 * p02, p01 * p02 - p00 * p12, p00 * p11 - p01 * p01
        scale = 1 / (p00 * s00 + p01 * s01 + p02 * s02)
        b0 = beta * (m[0, 0] * y[0, q] + m[1, 0] * y[1, q] + m[2, 0] * y[2, q])
        b1 = beta * (m[0, 1] * y[0, q] + m[1, 1] * y[1, q] + m[2, 1] * y[2, q])
        b2 = beta * (m[0, 2] * y[0, q] + m[1, 2] * y[1, q] + m[2, 2] * y[2, q])
        c0 = scale * (s00 * b0 + s01 * b1 + s02 * b2)
        c1 = scale * (s01 * b0 + s11 * b1 + s12 * b2)
        c2 = scale * (s02 * b0 + s12 * b1 + s22 * b2)
        moved += (c0 - c[0, q]) ** 2 + (c1 - c[1, q]) ** 2
        size += c[0, q] ** 2 + c[1, q] ** 2
        c[0, q], c[1, q], c[2, q] = c0, c1, c2
        variance[0, q], variance[1, q], variance[2, q] = scale * s00, scale * s11, scale * s22
        r00 += c0 * c0 + scale * s00
        r01 += c0 * c1 + scale * s01
        r02 += c0 * c2 + scale * s02
        r11 += c1 * c1 + scale * s11
        r12 += c1 * c2 + scale * s12
        r22 += c2 * c2 + scale * s22
    return np.array(((r00, r01, r02), (r01, r11, r12), (r02, r12, r22))), moved / size


@helper
def _update_stains(
    y: Floats, m: Floats, third_start: Floats, stains: int, c: Floats, moments: Floats
) -> None:
    old = m.copy()
    for s in range(stains):
        red = green = blue = 0.0
        for q in range(y.shape[1]):
            red += y[0, q] * c[s, q]
            green += y[1, q] * c[s, q]
            blue += y[2, q] * c[s, q]
        for t in range(stains):
            if t != s:
                red -= old[0, t] * moments[t, s]
                green -= old[1, t] * moments[t, s]
                blue -= old[2, t] * moments[t, s]
        length = np.sqrt(red * red + green * green + blue * blue)
        if length > 0:
            m[0, s], m[1, s], m[2, s] = red / length, green / length, blue / length
    for s in range(2):
        apart = (m[0, 2] - m[0, s]) ** 2 + (m[1, 2] - m[1, s]) ** 2 + (m[2, 2] - m[2, s]) ** 2
        if apart < 0.1**2:
            m[0, 2], m[1, 2], m[2, 2] = third_start[0], third_start[1], third_start[2]


@helper
def _squared_residual_norm(y: Floats, m: Floats, c: Floats) -> float:
    """The squared spectral norm of `E = y - m c`: the largest eigenvalue of `E E'`."""
    a00 = a01 = a02 = a11 = a12 = a22 = 0.0
    for q in range(y.shape[1]):
        e0 = y[0, q] - m[0, 0] * c[0, q] - m[0, 1] * c[1, q] - m[0, 2] * c[2, q]
        e1 = y[1, q] - m[1, 0] * c[0, q] - m[1, 1] * c[1, q] - m[1, 2] * c[2, q]
        e2 = y[2, q] - m[2, 0] * c[0, q] - m[2, 1] * c[1, q] - m[2, 2] * c[2, q]
        a00, a01, a02 = a00 + e0 * e0, a01 + e0 * e1, a02 + e0 * e2
        a11, a12, a22 = a11 + e1 * e1, a12 + e1 * e2, a22 + e2 * e2
    # The trigonometric root of the cubic: numba's eigvalsh needs SciPy, 0.1 s at every start.
    mean = (a00 + a11 + a22) / 3
    a00, a11, a22 = a00 - mean, a11 - mean, a22 - mean
    spread = np.sqrt((a00**2 + a11**2 + a22**2 + 2 * (a01**2 + a02**2 + a12**2)) / 6)
    if spread < 1e-30:
        return mean
    det = a00 * (a11 * a22 - a12**2) - a01 * (a01 * a22 - a12 * a02) + a02 * (a01 * a12 - a11 * a02)
    return mean + 2 * spread * np.cos(np.arccos(min(max(det / (2 * spread**3), -1.0), 1.0)) / 3)
