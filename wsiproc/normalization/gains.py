"""The bound on how far a normaliser may strengthen or weaken anything."""

from collections.abc import Sequence

import numpy as np

from wsiproc.core.arrays import Floats

#: The largest factor by which a stain is strengthened or weakened; laboratories differ by about
#: this. A larger ratio means that one side lacks the stain, and would turn noise into stain.
MAX_GAIN = 4.0


def bounded(ratios: Floats) -> Floats:
    """Clip ratios of target over source to within a factor of `MAX_GAIN` of 1."""
    return np.minimum(np.maximum(ratios, 1 / MAX_GAIN), MAX_GAIN)


def gain_warnings(names: Sequence[str], ratios: Floats) -> tuple[str, ...]:
    """A warning for each named ratio that `bounded` holds back."""
    return tuple(
        f"{name} would need a gain of {ratio:.2g} to match the target; it is held to {gain:g}"
        for name, ratio, gain in zip(names, ratios, bounded(ratios), strict=True)
        if gain != ratio
    )
