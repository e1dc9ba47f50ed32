"""The colours that two stains can make. Blood and ink lie outside them, and keep their own."""

import numpy as np

from wsiproc.normalization.kernels import Float32
from wsiproc.stains.vectors import Stains, with_residual

EVERY_COLOUR: Float32 = np.zeros((4, 3), np.float32)


def gamut(stains: Stains) -> Float32:
    """The `(4, 3)` limits that the kernels take."""
    residual = with_residual(stains.matrix)[:, 2]
    return np.array([residual / 0.06, -residual / 0.1, [0, 0, 0], [0, 0, 0]], np.float32)
