"""Blood: what is redder than this slide's own stroma, or absorbs blue as haemoglobin does.

Redness is blue density minus red density, so grey adds nothing to it. There are two tests.
Brick-red cells have a higher ratio of blue to green density than hematoxylin and eosin, whose
common ratio is measured on nuclei, however much blood there is. Bright pink cells have the usual
ratio, but are redder than the tissue that holds no blood.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from wsiproc.core.arrays import Floats, Mask
from wsiproc.stains.density import RATIO_DENSITY, quantiles

#: The least redness of blood. Pale stroma reaches it on a slide with hardly any eosin.
MIN_REDNESS = 0.15
#: Haemoglobin's ratio of blue to green density exceeds that of the nuclei by at least this.
RATIO_MARGIN = 0.1
#: `RATIO_MARGIN` shrinks by this factor times the share of tissue that looks like blood, down to
#: half: on a bloody slide, a doubtful colour is more likely to be blood too.
NARROWING = 0.15
#: The share of the redness that is put down to thick eosin, which saturates the green channel and
#: so raises the ratio of blue to green as haemoglobin does.
EOSIN_SHARE = 0.2
#: The highest ratio of blue to green density in nuclei. A higher one was measured on blood.
MAX_NUCLEAR_RATIO = 0.62

#: The redness limit is `p90 + TAIL * (p90 - median)` of the tissue without blood: 2.9 standard
#: deviations above the mean, if that redness were normally distributed.
TAIL = 1.25
MAX_ROUNDS, TOLERANCE = 8, 0.005
#: If under this share of the tissue seems free of blood, that part is probably paler blood.
MIN_REFERENCE = 0.1
#: The highest redness limit for a slide with too little stroma to measure one (`MIN_REFERENCE`).
TYPICAL_REDNESS = 0.3
#: The redness at which the search for the limit starts. Only the reddest eosin exceeds it.
FIRST_REDNESS = 0.7
#: A limit that turns a test off, because no two densities differ by so much.
NEVER = 100.0


@dataclass(frozen=True)
class BloodRule:
    """The two numbers that calibrate the blood class to a slide."""

    blue_ratio: Annotated[float, Meta(ge=0, le=NEVER)]  #: Limit on blue over green density.
    redness: Annotated[float, Meta(ge=0, le=NEVER)]  #: Limit on blue minus red density.


NO_BLOOD = BloodRule(NEVER, NEVER)


def calibrate(colour: Floats, tissue: Mask, bloodless: Callable[[BloodRule], Mask]) -> BloodRule:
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
