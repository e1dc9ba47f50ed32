"""Stain vectors as the extreme directions in the plane of the densities.

Macenko et al., "A method for normalizing histology slides for quantitative analysis" (2009).
"""

import numpy as np

from wsiproc.core.arrays import Floats
from wsiproc.stains.vectors import in_order

#: The share of pixels that may lie beyond each stain's direction.
EXTREME = 0.01


def macenko(density: Floats, start: Floats) -> Floats:
    """The `(3, 2)` stain vectors of `(n, 3)` densities. `start` only decides their order."""
    # The plane passes through the glass, so the moments are taken about zero.
    _, axes = np.linalg.eigh((density.T @ density).astype(float))
    along, across = axes[:, 2] * np.sign(axes[:, 2].sum()), axes[:, 1]
    x, y = np.array([along, across], density.dtype) @ density.T
    skipped = int(EXTREME * len(density))
    turn = np.sort(np.arctan2(y, x))[[skipped, -1 - skipped]].astype(float)
    return in_order(np.outer(along, np.cos(turn)) + np.outer(across, np.sin(turn)), start)
