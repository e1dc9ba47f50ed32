"""What a slide is stained with, from the hues of its tissue.

A hue here is the share of red, green and blue in a density; grey has a third of each. All of H&E
absorbs green most, and its eosin lets red through. H-DAB runs from blue to brown, through grey.
Where the hues leave doubt, the answer is H&E.
"""

from dataclasses import dataclass

import numpy as np

from wsiproc.core.arrays import Floats, Mask
from wsiproc.core.options import StainType
from wsiproc.stains.density import quantiles

#: Hues are read between this summed density and this density in one channel.
FAINTEST, DARKEST = 0.3, 2.6
#: A cell that is this dense in every channel shows only noise.
UNLIT = 2.0
#: In tissue, half of a cell's pixels differ from their local colour by this share. Pen is smooth,
#: but for noise of this share of the light, which is a large density where little light passes.
ROUGH, NOISE = 0.02, 0.008
#: Dirt, shadows and black pen: no channel's share of the density is this far from a third.
GREY = 0.055
#: A silver stain has this many grey cells, and this many for each coloured one. Pale H&E has fewer.
SILVER_CELLS, SILVER_RATIO = 200, 10
#: Fewer coloured pixels of tissue than this tell nothing.
FEWEST = 50
#: Nor do they tell anything when they are under this share of what is not glass: they are edges.
EDGES = 0.03

#: This many are read from each cell, within these bounds on their number.
PER_CELL, FIELD_PIXELS, MOST = 2, 2000, 8000

#: A hue with this share of green is magenta. H&E is so for this share of its colour, pen or no pen.
MAGENTA, MAGENTA_SHARE = 0.39, 0.45
#: The warm end, the middle and the cold end of the hues, as quantiles of the share of red.
WARM, MIDDLE, COLD = (0.02, 0.12), (0.25, 0.75), (0.88, 0.98)
#: A hue holds eosin if it has at most this much red, or this much more than blue; PAS exceeds both.
#: And more green than any mixture of hematoxylin and DAB: this much, and a third of its red.
EOSIN_RED, EOSIN_COLD, EOSIN_GREEN = 0.26, 0.06, 0.32
#: With this share of plainly pink colour there is eosin, even if the warm end is pigment or pen.
PINK_SHARE = 0.15
#: A field of up to this many cells may hold nuclei alone. They absorb this much blue; PAS less.
FIELD_CELLS, NUCLEAR_BLUE = 4096, 0.205
#: A single dye has one hue, within these bounds: when dense and when pale, and at its noisy ends.
ONE_DYE = 0.008, 0.06
#: It is hematoxylin if it absorbs this much red. PAS absorbs less.
LEAST_RED = 0.32
#: Hematoxylin without eosin absorbs this much red and blue. Giemsa and violets absorb less blue.
COUNTERSTAIN = 0.355, 0.185
#: Nor does it absorb this much green.
VIOLET = 0.48
#: The azure of a smear absorbs less blue than this.
AZURE = 0.1
#: Pap and trichrome stains have this share of slate, and are grey, not purple, between their ends.
SLATE_SHARE, PURPLE = 0.1, 0.41
#: DAB has this much more blue than red. So have red dyes, but with more green than `RED_DYE`.
BROWN, RED_DYE = 0.14, 0.41
#: Red counts from the first of these shares of the colour, brown from the second, and the rest from
#: the third.
TRACE, SOME, BULK = 0.002, 0.003, 0.25
#: Green and yellow dyes absorb less green than this.
GREEN_DYE = 0.285

#: Within H&E it is the share of red that varies. With red and blue swapped, that of blue varies
#: this many times as much, and the darkest tenth, the nuclei, is warmer than the rest by this much.
SWAPPED_SPREAD, SWAPPED_WARMTH = 1.5, 0.015
#: Blood and pigment are dark and warm too, but have less red or green than swapped nuclei.
SWAPPED_NUCLEI = 0.19, 0.41
#: Swapped eosin is the cold end, and absorbs at most this much more blue than red.
SWAPPED_EOSIN = 0.05


@dataclass(frozen=True)
class Hues:
    """Coloured pixels of tissue, by their share of red: from pink or brown to blue."""

    colour: Floats  #: `(3, n)` densities.
    shares: Floats  #: `(3, n)`: each over its sum.
    weight: Floats  #: How much colour each has. They add up to 1.
    cumulative: Floats  #: Their running sum.
    cells: int  #: How many cells of the class grid they come from.

    def share(self, which: Mask) -> float:
        return float(self.weight @ which)

    def mean(self, which: Mask) -> Floats:
        total = self.colour @ which
        return total / max(total.sum(), 1e-9)

    def end(self, span: tuple[float, float]) -> Floats:
        first, last = np.searchsorted(self.cumulative, span)
        total = self.colour[:, first : last + 1].sum(axis=1)
        return total / total.sum()


def dyed_cells(density: Floats, colour: Floats, valid: Mask, has_glass: bool) -> tuple[Mask, bool]:
    """Which `valid` spots of `(3, cells, spots)` densities lie in dyed cells; and if they are grey.

    Those are rough and coloured, unless rough grey fills most of what is not glass, as silver does.
    Without glass to hold it against, grey may be anything.
    """
    own, local = density.sum(axis=0), colour.sum(axis=0)
    noise = NOISE * np.exp(colour.max(axis=0))
    rough = np.abs(own - local) > np.maximum(ROUGH * np.maximum(local, FAINTEST), noise)
    even = np.full((rough.shape[1], 1), 1 / rough.shape[1], np.float32)  # Quicker than `mean`.
    mean = colour @ even
    # A sharp edge of pen is rough too, but has no shades between its own and the glass.
    shades = (own > FAINTEST) & (own < (1 - 2 * ROUGH) * own.max(axis=1, keepdims=True))
    is_rough = (rough @ even > 0.5) & shades.any(axis=1, keepdims=True) & (mean.min(axis=0) < UNLIT)
    coloured, filled = is_rough & _is_coloured(mean), (valid & (own > FAINTEST)) @ even > 0.5
    grey = int(np.count_nonzero(is_rough & filled & ~coloured))
    seen = int(np.count_nonzero((mean.sum(axis=0) > FAINTEST) & valid[:, :1]))
    if has_glass and grey > max(
        SILVER_CELLS, seen / 2, SILVER_RATIO * int(np.count_nonzero(coloured))
    ):
        return is_rough & valid, True
    return coloured & valid, False


def read_hues(colour: Floats, valid: Mask, dyed: Mask) -> Hues | None:
    """The hues in the `dyed_cells` of `(3, cells, spots)` local colours; None if too few."""
    readable = valid & (colour.sum(axis=0) > FAINTEST) & (colour.max(axis=0) < DARKEST)
    spots = np.flatnonzero(readable & dyed & _is_coloured(colour))
    if len(spots) < max(FEWEST, EDGES * np.count_nonzero(readable)):
        return None
    cells = int(np.count_nonzero(np.diff(spots // valid.shape[1]))) + 1
    most = min(max(PER_CELL * cells, FIELD_PIXELS), MOST)
    found = colour.reshape(3, -1).take(spots[:: len(spots) // most + 1], axis=1)
    found = found.take(np.argsort(found[0] / found.sum(axis=0)), axis=1)
    weight = np.minimum(np.ptp(found, axis=0), 0.5)
    weight /= weight.sum()
    return Hues(found, found / found.sum(axis=0), weight, np.cumsum(weight), cells)


def stain_type_of(hues: Hues | None) -> StainType:
    if hues is None:
        return "he"
    red, green, blue = hues.shares
    if hues.share(green > MAGENTA) < MAGENTA_SHARE:
        return "hdab" if _is_blue_or_brown(hues) else "other"
    warm = hues.end(WARM)
    if _has_eosin(warm) or hues.share(_has_eosin(hues.shares) & (blue > red)) > PINK_SHARE:
        return "other" if _has_a_third_dye(hues) else "he"
    is_field = hues.cells <= FIELD_CELLS
    if _is_pure_hematoxylin(hues) and not _has_dab(hues):
        return "he" if is_field else "hdab" if hues.end(MIDDLE)[0] > COUNTERSTAIN[0] else "other"
    if _is_counterstained(hues):
        return "hdab"
    are_nuclei = is_field and warm[2] > NUCLEAR_BLUE
    return "he" if are_nuclei and not _has_a_third_dye(hues) else "other"


def is_swapped(hues: Hues | None) -> bool:
    """Whether these are the hues of H&E with red and blue swapped."""
    if hues is None or hues.share(magenta := hues.shares[1] > MAGENTA) < MAGENTA_SHARE:
        return False
    total = hues.colour.sum(axis=0)
    dark = total >= quantiles(total, 0.9)[0]
    nuclei, rest, cold = hues.mean(dark), hues.mean(~dark), hues.end(COLD)
    weight = np.square(total * magenta)
    shares = hues.shares - (hues.shares @ weight / weight.sum())[:, None]
    red, _, blue = np.sqrt(np.square(shares) @ weight)
    return bool(
        blue > SWAPPED_SPREAD * red
        and nuclei[2] - nuclei[0] > rest[2] - rest[0] + SWAPPED_WARMTH
        and (nuclei[:2] > SWAPPED_NUCLEI).all()
        and hues.end(MIDDLE)[0] < COUNTERSTAIN[0]
        and 0 < cold[2] < cold[0] + SWAPPED_EOSIN
    )


def _has_eosin(hue: Floats) -> Mask:
    is_warm = (hue[0] - hue[2] < EOSIN_COLD) | (hue[0] < EOSIN_RED)
    return is_warm & (hue[1] > EOSIN_GREEN + hue[0] / 3)


def _has_a_third_dye(hues: Hues) -> bool:
    (red, green, _), cold = hues.shares, hues.end(COLD)
    slate = hues.share((red > COUNTERSTAIN[0]) & (green < MAGENTA) & (green > GREEN_DYE))
    is_azure = cold[2] < AZURE and cold[1] > MAGENTA and cold[0] > EOSIN_RED
    between = (red > EOSIN_RED) & (red < COUNTERSTAIN[0])
    is_grey_between = hues.share(between) > SLATE_SHARE / 2 and hues.mean(between)[1] < PURPLE
    return is_azure or (slate > SLATE_SHARE and is_grey_between)


def _is_pure_hematoxylin(hues: Hues) -> bool:
    total = hues.colour.sum(axis=0)
    pale, dense = quantiles(total, 1 / 3, 2 / 3)
    spreads = hues.mean(total >= dense) - hues.mean(total <= pale), hues.end(WARM) - hues.end(COLD)
    is_one_dye = (np.abs(spreads).max(axis=1) < ONE_DYE).all()
    return bool(is_one_dye and hues.end(MIDDLE)[0] > LEAST_RED)


def _has_dab(hues: Hues) -> bool:
    return hues.share(hues.shares[2] - hues.shares[0] > BROWN) > SOME


def _is_counterstained(hues: Hues) -> bool:
    """Whether tissue with no eosin, though as purple as H&E, is H-DAB."""
    if hues.share(hues.shares[1] > VIOLET) > SLATE_SHARE:
        return False
    return _has_dab(hues) or bool((hues.end(MIDDLE)[::2] > COUNTERSTAIN).all())


def _is_blue_or_brown(hues: Hues) -> bool:
    red, green, blue = hues.shares
    warm = blue - red > BROWN
    is_red = hues.share(warm) > TRACE and hues.mean(warm)[1] > RED_DYE
    is_green = hues.share((green < GREEN_DYE) & (red > blue)) > BULK
    is_yellow = hues.end(WARM)[1] < GREEN_DYE
    return hues.share(warm | (red > COUNTERSTAIN[0])) > BULK and not (
        is_red or is_green or is_yellow
    )


def _is_coloured(density: Floats) -> Mask:
    third = density.sum(axis=0) / 3
    return np.maximum(density.max(axis=0) - third, third - density.min(axis=0)) > 3 * GREY * third
