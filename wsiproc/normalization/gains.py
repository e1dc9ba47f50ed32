"""The bound on how far a normaliser may strengthen or weaken anything."""

from collections.abc import Sequence

import numpy as np

from wsiproc.core.arrays import Floats

#: Laboratories differ by up to about this much. A larger ratio means that one side lacks a stain,
#: and matching it would turn noise into stain.
MAX_GAIN = 4.0


def bounded(ratios: Floats) -> Floats:
    """The gains for ratios of target over source."""
    return np.minimum(np.maximum(ratios, 1 / MAX_GAIN), MAX_GAIN)


def gain_warnings(names: Sequence[str], ratios: Floats) -> tuple[str, ...]:
    """A warning for each named ratio that `bounded` holds back."""
    return tuple(
        f"{name} would need a gain of {ratio:.2g} to match the target; it is held to {gain:g}"
        for name, ratio, gain in zip(names, ratios, bounded(ratios), strict=True)
        if gain != ratio
    )
