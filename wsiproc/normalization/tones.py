"""Tones: a colour's darkness, magenta and yellow against the glass, which has none of them.

They are linear in the grey levels, and so quick; and they are close to CIELAB's 100 - L, a and b.
"""

import numpy as np

from wsiproc.core.arrays import Floats

#: The matrix from `light - 1` to tones, where `light` is the share that each channel passes. Red
#: weighs more in darkness than usual, because it is the brightest channel of stained tissue.
TO_TONES = np.array([[-28.0, -62.0, -10.0], [92.0, -141.0, 49.0], [33.0, 101.0, -134.0]])
FROM_TONES = np.linalg.inv(TO_TONES)


def to_tones(levels: Floats) -> Floats:
    """The tones of `(..., 3)` grey levels on white glass."""
    return (levels - 255) / 256 @ TO_TONES.T
