"""Stain vectors by sparse non-negative matrix factorisation.

Vahadane et al., "Structure-preserving color normalization and sparse stain separation for
histological images" (2016). With two stains each pixel's lasso has a closed form, so the descent
needs no solver and no random start.
"""

import numpy as np

from wsiproc.core.arrays import Floats
from wsiproc.core.jit import kernel
from wsiproc.stains.vectors import in_order

#: The weight of the L1 penalty on the concentrations, as in the paper.
SPARSITY = 0.1
MAX_ROUNDS = 500
TOLERANCE = 1e-5


def vahadane(density: Floats, start: Floats) -> Floats:
    """Minimise `|y - M c|^2 / 2 + SPARSITY |c|` over `M, c >= 0`, from `start`."""
    y = density.T.astype(float, order="C")
    matrix = start.astype(float, order="C")
    for _ in range(MAX_ROUNDS):
        before = matrix.copy()
        _descend(y, matrix)
        if np.abs(matrix - before).max() < TOLERANCE:
            break
    return in_order(matrix, start)


@kernel
def _descend(y: Floats, m: Floats) -> None:
    """Find the best concentrations for `m`, then move each column of `m` to its best."""
    overlap = m[0, 0] * m[0, 1] + m[1, 0] * m[1, 1] + m[2, 0] * m[2, 1]
    scale = 1 / max(1 - overlap * overlap, 1e-12)
    r0 = g0 = b0 = r1 = g1 = b1 = shared = 0.0
    for q in range(y.shape[1]):
        red, green, blue = y[0, q], y[1, q], y[2, q]
        pull0 = m[0, 0] * red + m[1, 0] * green + m[2, 0] * blue - SPARSITY
        pull1 = m[0, 1] * red + m[1, 1] * green + m[2, 1] * blue - SPARSITY
        # Each stain is in use only if the other, alone, leaves it something to explain.
        c1 = max(min(scale * (pull1 - overlap * pull0), pull1), 0.0)
        c0 = max(pull0 - overlap * c1, 0.0)
        r0, g0, b0 = r0 + red * c0, g0 + green * c0, b0 + blue * c0
        r1, g1, b1 = r1 + red * c1, g1 + green * c1, b1 + blue * c1
        shared += c0 * c1
    for s, (red, green, blue) in enumerate(((r0, g0, b0), (r1, g1, b1))):
        red = max(red - shared * m[0, 1 - s], 0.0)
        green = max(green - shared * m[1, 1 - s], 0.0)
        blue = max(blue - shared * m[2, 1 - s], 0.0)
        length = np.sqrt(red * red + green * green + blue * blue)
        if length > 0:
            m[0, s], m[1, s], m[2, s] = red / length, green / length, blue / length
