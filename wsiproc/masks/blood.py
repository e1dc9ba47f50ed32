"""Blood: what is redder than this slide's own stroma, or absorbs blue as haemoglobin does.

Redness is blue density less red density, so grey adds nothing to it. Two tests share the work.
Hematoxylin and eosin absorb blue and green in nearly one ratio, which the nuclei reveal however
much blood there is, and brick-red cells exceed that ratio. Bright pink cells do not, but they lie
beyond the redness of the tissue that holds no blood.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from wsiproc.core.arrays import Floats, Mask
from wsiproc.stains.density import RATIO_DENSITY, quantiles

#: Nothing less red is blood: pale stroma reaches this on a slide with hardly any eosin.
MIN_REDNESS = 0.15
#: Haemoglobin's ratio of blue to green density exceeds that of the nuclei by at least this.
RATIO_MARGIN = 0.1
#: The more blood a slide is seen to hold, the likelier that a doubtful colour is blood too. So the
#: margin narrows by this much for each share of the tissue that passes it, down to half.
NARROWING = 0.15
#: Thick eosin saturates the green channel and so raises the ratio too; this share of the redness
#: is put down to that.
EOSIN_SHARE = 0.2
#: No nuclei have a higher ratio. One that seems higher was measured on blood.
MAX_NUCLEAR_RATIO = 0.62

#: The limit lies this many times the distance from the median to the 90th percentile beyond that
#: percentile: 2.9 standard deviations, were the redness of clean tissue normal.
TAIL = 1.25
MAX_ROUNDS, TOLERANCE = 8, 0.005
#: When less than this share of the tissue lies in cells free of haemoglobin, those cells are
#: likely to be paler blood, not stroma.
MIN_REFERENCE = 0.1
#: The limit is then no higher than a typical one.
TYPICAL_REDNESS = 0.3
#: Only the reddest eosin passes this, so the search for the limit sets out from below it.
FIRST_REDNESS = 0.7
#: No density differs from another by this much, so this limit turns a test off.
NEVER = 100.0


@dataclass(frozen=True)
class BloodRule:
    """The two numbers that calibrate the blood class to a slide."""

    blue_ratio: Annotated[float, Meta(ge=0, le=NEVER)]  #: Of blue to green density.
    redness: Annotated[float, Meta(ge=0, le=NEVER)]  #: Any redder is blood.


NO_BLOOD = BloodRule(NEVER, NEVER)


def calibrate(
    colour: Floats,
    tissue: Mask,
    bloodless: Callable[[BloodRule], Mask],
) -> BloodRule:
    """Fit the rule to the `tissue` among the densities `colour`, `(3, ...)`.

    `bloodless` gives the tissue in the cells where a rule finds no blood. Whole cells are left
    out because the rims of red cells, which no test catches, would raise the limit.
    """
    redness = colour[2] - colour[0]
    total, limit = np.count_nonzero(tissue), NEVER
    ratio = _nuclear_ratio(colour, redness, tissue) + RATIO_MARGIN
    bloody = 1 - np.count_nonzero(bloodless(BloodRule(ratio, NEVER))) / total
    ratio -= min(NARROWING * float(bloody), RATIO_MARGIN / 2)
    reference = redness[bloodless(BloodRule(ratio, FIRST_REDNESS))]
    if len(reference) < MIN_REFERENCE * total:
        limit = TYPICAL_REDNESS
        reference = redness[bloodless(BloodRule(ratio, limit))]
    for _ in range(MAX_ROUNDS):
        if len(reference) == 0:
            break
        median, high = quantiles(reference, 0.5, 0.9)
        lower = max(high + TAIL * (high - median), MIN_REDNESS)
        if lower > limit - TOLERANCE:
            break
        limit = lower
        reference = redness[bloodless(BloodRule(ratio, limit))]
    return BloodRule(ratio, limit)


def pooled_blood(rules: Sequence[BloodRule]) -> BloodRule:
    """One rule for several slides, under which none of them has its stroma taken for blood."""
    return BloodRule(max(r.blue_ratio for r in rules), max(r.redness for r in rules))


def _nuclear_ratio(colour: Floats, redness: Floats, tissue: Mask) -> float:
    dense = tissue & (colour[1] > RATIO_DENSITY)
    if not dense.any():
        return MAX_NUCLEAR_RATIO
    # The bluest quarter, or as little as the bluest fiftieth where the rest might be blood.
    fiftieth, quarter = quantiles(redness[dense], 0.02, 0.25)
    nuclei = dense & (redness <= min(quarter, max(fiftieth, MIN_REDNESS)))
    (ratio,) = quantiles(colour[2][nuclei] / colour[1][nuclei], 0.5)
    return min(max(ratio, 0.0), MAX_NUCLEAR_RATIO)
