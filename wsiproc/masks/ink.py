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

#: Ink must exceed the limit on a ratio of channels by this density, which colour fringes do not.
HUE_MARGIN = 0.12
#: The highest ratio of red or blue to green density in H&E: the bluest nuclei, the brownest blood.
HE_RATIO = 1.2
#: However dark H&E is, its magenta, `green - (red + blue) / 2`, is about this share of its least
#: density or more.
GREY_SHARE = 0.5
#: Black's magenta is this much below `GREY_SHARE` of its density. Grey gets there at 0.7.
GREY_MARGIN = 0.35
#: Black pen over tissue keeps the tissue's magenta. It exceeds `DARK_DENSITY` in every channel, as
#: only nuclei do, but its blue over green density exceeds `DARK_RATIO`, which theirs never does.
DARK_DENSITY, DARK_RATIO = 1.3, 0.72

#: Blue pen over eosin has the hue of hematoxylin, but absorbs less blue. A colour is pen if its red
#: minus blue density exceeds `BLUENESS` and its blue over green density is under `PEN_RATIO`.
BLUENESS, PEN_RATIO = 1.0, 0.3
#: Once `PEN_SEEN` of a slide's ink and tissue is blue pen, `PALE_BLUENESS` replaces `BLUENESS`, and
#: `PEN_RATIO` rises to the tissue's own ratio of blue to green, minus `PEN_MARGIN`.
PEN_SEEN, PALE_BLUENESS, PEN_MARGIN = 0.002, 0.35, 0.05
#: Royal blue pen absorbs more red than green and, unlike nuclei, under this much blue per green.
ROYAL_RATIO = 0.4
#: The highest limit on the blue over green density of pen. A higher one was measured on blood.
MAX_PEN_RATIO = 0.55

#: Stains other than H&E may exceed the channel ratios of their starting vectors by this factor.
RATIO_SLACK = 1.75
#: Stains other than H&E can mix to grey, so with them black must exceed `BLACK_DENSITY` (a tenth of
#: the light), with its channels within a factor of `BLACK_RATIO`, which spares dense DAB.
BLACK_DENSITY, BLACK_RATIO = 2.3, 1.35
#: Grey above `DARK_DENSITY` is black too if its cell's grain is under this share of its density.
SMOOTH = 0.035
#: The quantiles of hue and of density that bound a slide's own dyes, and a safety factor on both.
OWN_HUES, OWN_DENSITY, OWN_MARGIN = 0.99, 0.999, 1.2
#: The highest red over green density of hematoxylin. It keeps pen from raising the limit in H-DAB.
MAX_COUNTERSTAIN = 2.2

Ratio = Annotated[float, Meta(ge=1, le=1000)]


@dataclass(frozen=True)
class InkRule:
    """The limits beyond which a colour is ink. They depend on the slide's stains."""

    red_ratio: Ratio  #: A higher ratio of red to green density is ink.
    blue_ratio: Ratio  #: A higher ratio of blue to green density is ink.
    magenta: bool  #: Whether all tissue is magenta, so that nothing grey is tissue.
    blueness: Annotated[float, Meta(ge=0, le=10)] = BLUENESS
    pen_ratio: Annotated[float, Meta(ge=0, le=1)] = PEN_RATIO
    black: Annotated[float, Meta(ge=0, le=10)] = BLACK_DENSITY  #: Unused if `magenta` is set.


def ink_rule(start: Stains, colour: Floats, dyed: Mask) -> InkRule:
    """The rule for a slide with stains near `start`, and the `dyed` among `(3, ...)` colours."""
    if start.type == "he" or (start.is_own and _resembles_he(start)):
        return InkRule(HE_RATIO, HE_RATIO, magenta=True)
    ratios = (start.matrix / np.maximum(start.matrix[1], 0.01)).max(axis=1)
    red, _, blue = np.maximum(RATIO_SLACK * ratios, HE_RATIO).tolist()
    return _with_own_dyes(InkRule(red, blue, magenta=False, pen_ratio=0.0), start, colour[:, dyed])


def _with_own_dyes(rule: InkRule, start: Stains, dyed: Floats) -> InkRule:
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
    """A `(cells, 1)` mask of the cells that are bluer than the rest, as under blue pen.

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
    """Mask all black in `(3, ...)` densities if some is pen, whose rough edge passes for dye."""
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
