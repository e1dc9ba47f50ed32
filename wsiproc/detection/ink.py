"""Ink: the colours that the stains cannot make.

Hematoxylin, eosin and haemoglobin all absorb green more than red and blue together, so tissue is
magenta however dark it is. Green and blue pens absorb red most, and black absorbs all alike.
"""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from wsiproc.stains.vectors import HE, Stains, angles

#: How far a colour must pass either limit, in density: more than noise and colour fringes do.
INK_MARGIN = 0.08
#: Tissue's magenta, `green - (red + blue) / 2`, is at least this share of its least density.
MAGENTA_SHARE = 0.3
#: Where a stain may itself be grey or brown, black must be this dense: a tenth of the light.
BLACK_DENSITY = 2.3

#: In H&E the bluest nuclei absorb red at most this much more than green.
HE_RED_RATIO = 1.2
#: Without eosin to redden it, a counterstain can be this much bluer than its nominal vector.
RED_RATIO_SLACK = 1.75
#: Starting vectors within this many degrees of the standard ones are a laboratory's own H&E.
LIKE_HE = 30


@dataclass(frozen=True)
class InkRule:
    """Which colours are ink, given what the slide is stained with."""

    red_ratio: Annotated[float, Meta(ge=1, le=1000)]  #: Of red to green density; above it, ink.
    magenta: bool  #: Whether all tissue is magenta, so that grey and brown are ink too.


def ink_rule(start: Stains) -> InkRule:
    """The rule for a slide whose stains are near `start`."""
    if start.is_he or _resembles_he(start):
        return InkRule(HE_RED_RATIO, magenta=True)
    bluest = max(red / max(green, 0.01) for red, green, _ in start.vectors)
    return InkRule(max(RED_RATIO_SLACK * bluest, HE_RED_RATIO), magenta=False)


def _resembles_he(start: Stains) -> bool:
    orders = (start.matrix, start.matrix[:, ::-1])
    return any(angles(matrix, HE.matrix).max() < LIKE_HE for matrix in orders)
