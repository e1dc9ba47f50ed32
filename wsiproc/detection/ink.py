"""Ink: the colours that the stains cannot make.

Hematoxylin, eosin and haemoglobin all absorb green most, and each lets red or blue through. Green
and blue pens absorb red most, yellow and brown inks blue, and black absorbs all three alike.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from wsiproc.stains.vectors import HE, Stains, angles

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

#: Other stains may stray this far from the ratios of their nominal vectors.
RATIO_SLACK = 1.75
#: Their mixtures may be grey, so black must be this dense: a tenth of the light.
BLACK_DENSITY = 2.3
#: Starting vectors within this many degrees of the standard ones are a laboratory's own H&E.
LIKE_HE = 30

Ratio = Annotated[float, Meta(ge=1, le=1000)]


@dataclass(frozen=True)
class InkRule:
    """Which colours are ink, given what the slide is stained with."""

    red_ratio: Ratio  #: Of red to green density; above it, ink.
    blue_ratio: Ratio  #: Of blue to green density; above it, ink.
    magenta: bool  #: Whether all tissue is magenta, so that nothing grey is tissue.


def ink_rule(start: Stains) -> InkRule:
    """The rule for a slide whose stains are near `start`."""
    if start.is_he or _resembles_he(start):
        return InkRule(HE_RATIO, HE_RATIO, magenta=True)
    ratios = (start.matrix / np.maximum(start.matrix[1], 0.01)).max(axis=1)
    red, _, blue = np.maximum(RATIO_SLACK * ratios, HE_RATIO).tolist()
    return InkRule(red, blue, magenta=False)


def _resembles_he(start: Stains) -> bool:
    orders = (start.matrix, start.matrix[:, ::-1])
    return any(angles(matrix, HE.matrix).max() < LIKE_HE for matrix in orders)
