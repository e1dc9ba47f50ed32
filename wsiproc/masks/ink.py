"""Ink: the colours that the stains cannot make.

Hematoxylin, eosin and haemoglobin all absorb green most, and each lets red or blue through. Green
and blue pens absorb red most, yellow and brown inks blue, and black absorbs all three alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from msgspec import Meta

from wsiproc.core.arrays import Floats, Mask
from wsiproc.stains.density import RATIO_DENSITY, quantiles
from wsiproc.stains.vectors import ALIKE, HE, Stains, angles

#: How far a colour must pass a ratio's limit, in density: more than colour fringes do.
HUE_MARGIN = 0.12
#: In H&E the bluest nuclei, and the brownest red cells, pass their green density by this factor.
HE_RATIO = 1.2
#: However dark H&E is, its magenta, `green - (red + blue) / 2`, is about this share of its least
#: density or more.
GREY_SHARE = 0.5
#: Black falls short of that by this much. A neutral shadow does so from a density of 0.7.
GREY_MARGIN = 0.35
#: Black pen over tissue keeps the tissue's magenta. It is denser than this in every channel, as
#: only nuclei are, and its ratio of blue to green density is higher than theirs ever is.
DARK_DENSITY, DARK_RATIO = 1.3, 0.72

#: Blue pen over eosin has the hue of hematoxylin, but absorbs less blue for its green. Any colour
#: is pen if its red density passes its blue by this much, with blue under this share of green.
BLUENESS, PEN_RATIO = 1.0, 0.3
#: Once this share of a slide's marks and tissue is surely blue pen, paler blues count too, as far
#: as this margin under the ratio of the slide's own tissue.
PEN_SEEN, PALE_BLUENESS, PEN_MARGIN = 0.002, 0.35, 0.05
#: Royal blue pen absorbs red hardly more than green. No nuclei do that and pass so much blue.
ROYAL_RATIO = 0.4
#: A ratio that would be higher than this was measured on blood.
MAX_PEN_RATIO = 0.55

#: Other stains may stray this far from the ratios of their nominal vectors.
RATIO_SLACK = 1.75
#: Their mixtures may be grey, so black must be this dense: a tenth of the light. Dense DAB is
#: not black: in black no channel is denser than another by more than this factor.
BLACK_DENSITY, BLACK_RATIO = 2.3, 1.35
#: From `DARK_DENSITY` it is black all the same if its cell's grain is under this share of that.
SMOOTH = 0.035
#: A slide's own dyes reach as far as this quantile of its dyed cells, times this margin.
OWN_HUES, OWN_DENSITY, OWN_MARGIN = 0.99, 0.999, 1.2
#: No hematoxylin has a higher ratio of red to green, so pen over tissue cannot raise the limit.
MAX_COUNTERSTAIN = 2.2

Ratio = Annotated[float, Meta(ge=1, le=1000)]


@dataclass(frozen=True)
class InkRule:
    """Which colours are ink, given what the slide is stained with."""

    red_ratio: Ratio  #: Of red to green density; above it, ink.
    blue_ratio: Ratio  #: Of blue to green density; above it, ink.
    magenta: bool  #: Whether all tissue is magenta, so that nothing grey is tissue.
    blueness: Annotated[float, Meta(ge=0, le=10)] = BLUENESS
    pen_ratio: Annotated[float, Meta(ge=0, le=1)] = PEN_RATIO
    black: Annotated[float, Meta(ge=0, le=10)] = BLACK_DENSITY  #: Unless `magenta`.


def ink_rule(start: Stains) -> InkRule:
    """The rule for a slide whose stains are near `start`."""
    if start.type == "he" or (start.is_own and _resembles_he(start)):
        return InkRule(HE_RATIO, HE_RATIO, magenta=True)
    ratios = (start.matrix / np.maximum(start.matrix[1], 0.01)).max(axis=1)
    red, _, blue = np.maximum(RATIO_SLACK * ratios, HE_RATIO).tolist()
    return InkRule(red, blue, magenta=False, pen_ratio=0.0)


def with_own_dyes(rule: InkRule, start: Stains, dyed: Floats) -> InkRule:
    """The rule, widened to spare the `(3, n)` local colours of a slide's dyed cells."""
    red, green, blue = dyed = dyed[:, dyed.max(axis=0) > RATIO_DENSITY]
    if not dyed.size:
        return rule
    green = np.maximum(green, RATIO_DENSITY / 4)
    reds, blues = (OWN_MARGIN * quantiles(part / green, OWN_HUES)[0] for part in (red, blue))
    bluest = (blue / green)[red - blue > PALE_BLUENESS]
    least = quantiles(bluest, 1 - OWN_HUES)[0] / OWN_MARGIN if len(bluest) else PEN_RATIO
    return replace(
        rule,
        pen_ratio=min(max(least, 0), PEN_RATIO),
        red_ratio=max(
            rule.red_ratio, min(reds, MAX_COUNTERSTAIN) if start.type == "hdab" else reds
        ),
        blue_ratio=max(rule.blue_ratio, blues),
        black=max(rule.black, OWN_MARGIN * quantiles(dyed.min(axis=0), OWN_DENSITY)[0]),
    )


def with_blue_pen(rule: InkRule, colour: Floats, ink: Mask, tissue: Mask) -> InkRule:
    """The rule, widened if the `ink` and `tissue` among `(3, ...)` densities hold blue pen."""
    red, green, blue = colour
    royal = tissue & (red > green) & (red - blue > PALE_BLUENESS) & (blue < ROYAL_RATIO * green)
    ink, tissue = ink | royal, tissue & ~royal
    enough = PEN_SEEN * np.count_nonzero(ink | tissue)
    if not rule.magenta or np.count_nonzero(ink) <= enough:
        return rule
    plain = tissue & (green > RATIO_DENSITY) & (np.abs(red - blue) < PALE_BLUENESS)
    if not plain.any():
        return rule
    (median,) = quantiles(blue[plain] / green[plain], 0.5)
    ratio = min(max(median - PEN_MARGIN, PEN_RATIO), MAX_PEN_RATIO)
    pen = royal | (ink & (red - blue > PALE_BLUENESS) & (blue < ratio * green))
    seen = np.count_nonzero(pen) > enough
    return replace(rule, blueness=PALE_BLUENESS, pen_ratio=ratio) if seen else rule


def bluer_cells(colour: Floats, tissue: Mask) -> Mask:
    """Which cells, `(cells, 1)`, are bluer than the rest as they are under blue pen.

    Crowded nuclei are bluer too, but they do not absorb less blue for their green.
    """
    counts = tissue.sum(axis=1, keepdims=True)
    red, green, blue = (colour * tissue).sum(axis=2, keepdims=True) / np.maximum(counts, 1)
    if not (seen := counts > 0).any():
        return seen
    blueness, ratio = red - blue, blue / np.maximum(green, 1e-3)
    excess = blueness - np.median(blueness[seen])
    return excess > np.where(ratio < np.median(ratio[seen]), PALE_BLUENESS / 2, PALE_BLUENESS)


def edge_of_black_pen(density: Floats, ink: Mask) -> Mask:
    """Black among `(3, ...)` densities, if there is pen. Its edge is rough, and passes for dye."""
    least = density.min(axis=0)
    is_black = (least > DARK_DENSITY) & (density.max(axis=0) < BLACK_RATIO * least)
    return is_black & (np.mean(is_black & ink) > PEN_SEEN)


def pooled_ink(rules: Sequence[InkRule]) -> InkRule:
    """One rule for several slides, under which none of them has its own dyes taken for pen."""
    return replace(
        min(rules, key=lambda rule: (-rule.blueness, rule.pen_ratio)),
        red_ratio=max(rule.red_ratio for rule in rules),
        blue_ratio=max(rule.blue_ratio for rule in rules),
        black=max(rule.black for rule in rules),
    )


def _resembles_he(start: Stains) -> bool:
    orders = (start.matrix, start.matrix[:, ::-1])
    return any(angles(matrix, HE.matrix).max() < ALIKE for matrix in orders)
