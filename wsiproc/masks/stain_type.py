"""Telling a slide's type of stain from the hues of its tissue.

A hue here is the share of red, green and blue in a density; grey has a third of each. All of H&E
absorbs green most, and its eosin lets red through. H-DAB runs from blue to brown, through grey.
Where the hues leave doubt, the answer is H&E.
"""

from dataclasses import dataclass

import numpy as np

from wsiproc.core.arrays import Floats, Mask
from wsiproc.core.options import StainType
from wsiproc.stains.density import quantiles

#: A hue is readable if its summed density exceeds `FAINTEST` and no channel reaches `DARKEST`.
FAINTEST, DARKEST = 0.3, 2.6
#: A cell that is this dense in every channel shows only noise.
UNLIT = 2.0
#: In tissue, half of a cell's pixels differ from their local density by a share over `ROUGH`. Pen
#: varies only by `NOISE` of the full light, though that is a large density where it is dark.
ROUGH, NOISE = 0.02, 0.008
#: A hue is grey (dirt, shadow, black pen) if each channel's share lies within this of a third.
GREY = 0.055
#: A silver stain's least number of grey cells: in all, and per coloured cell. Pale H&E has fewer.
SILVER_CELLS, SILVER_RATIO = 200, 10
#: The least number of coloured pixels of tissue from which a stain type is judged.
FEWEST = 50
#: Coloured pixels that make up under this share of the readable ones are only fringes at edges.
EDGES = 0.03

#: How many pixels are read for their hues: per cell, at least in all, and at most in all.
PER_CELL, FIELD_PIXELS, MOST = 2, 2000, 8000

#: A hue with more green than `MAGENTA` is magenta. Even under pen, `MAGENTA_SHARE` of H&E is.
MAGENTA, MAGENTA_SHARE = 0.39, 0.45
#: The warm end, the middle and the cold end of the hues, as quantiles of the share of red.
WARM, MIDDLE, COLD = (0.02, 0.12), (0.25, 0.75), (0.88, 0.98)
#: A hue holds eosin if its red is under `EOSIN_RED` or under its blue plus `EOSIN_COLD` (unlike
#: PAS), and its green is over `EOSIN_GREEN` plus a third of its red (unlike any H-DAB).
EOSIN_RED, EOSIN_COLD, EOSIN_GREEN = 0.26, 0.06, 0.32
#: With this share of plainly pink colour there is eosin, even if the warm end is pigment or pen.
PINK_SHARE = 0.15
#: The most cells in a field that may hold nuclei alone, and their least blue, which PAS is under.
FIELD_CELLS, NUCLEAR_BLUE = 4096, 0.205
#: The most that a single dye's hue varies: from pale to dense, and from its warm to its cold end.
ONE_DYE = 0.008, 0.06
#: A single dye is hematoxylin if its share of red exceeds this. PAS has less.
LEAST_RED = 0.32
#: The least shares of red and blue in hematoxylin without eosin. Giemsa and violets have less blue.
COUNTERSTAIN = 0.355, 0.185
#: A hue with a higher share of green is a violet dye, not hematoxylin.
VIOLET = 0.48
#: The azure of a blood smear has a share of blue under this.
AZURE = 0.1
#: In Pap and trichrome, `SLATE_SHARE` is slate blue, and the middle hues' green is under `PURPLE`.
SLATE_SHARE, PURPLE = 0.1, 0.41
#: In DAB, blue exceeds red by `BROWN`. It does in red dyes too, but their green exceeds `RED_DYE`.
BROWN, RED_DYE = 0.14, 0.41
#: The least shares of all colour that show a red dye, DAB, and a dye that dominates the tissue.
TRACE, SOME, BULK = 0.002, 0.003, 0.25
#: Green and yellow dyes have a share of green under this.
GREEN_DYE = 0.285

#: In H&E with red and blue swapped, the share of blue varies `SWAPPED_SPREAD` times as much as that
#: of red, and the darkest tenth (the nuclei) is warmer than the rest by `SWAPPED_WARMTH`.
SWAPPED_SPREAD, SWAPPED_WARMTH = 1.5, 0.015
#: The least shares of red and green in swapped nuclei. Blood and pigment, also warm, have less.
SWAPPED_NUCLEI = 0.19, 0.41
#: In swapped eosin, the cold end of the hues, the share of blue exceeds red by at most this.
SWAPPED_EOSIN = 0.05


@dataclass(frozen=True)
class Hues:
    """Coloured pixels of tissue, sorted by their share of red: from pink or brown to blue."""

    colour: Floats  #: `(3, n)` densities.
    shares: Floats  #: `(3, n)`: each density over its sum, which is its hue.
    weight: Floats  #: `(n,)`: how far each pixel is from grey. The weights add up to 1.
    cumulative: Floats  #: The running sum of `weight`.
    cells: int  #: How many cells of the class grid they come from.

    def share(self, which: Mask) -> float:
        return float(self.weight @ which)

    def mean(self, which: Mask) -> Floats:
        total = self.colour @ which
        return total / np.maximum(total.sum(), 1e-9)

    def end(self, span: tuple[float, float]) -> Floats:
        first, last = np.searchsorted(self.cumulative, span)
        total = self.colour[:, first : last + 1].sum(axis=1)
        return total / total.sum()


def dyed_cells(density: Floats, colour: Floats, valid: Mask, has_glass: bool) -> tuple[Mask, bool]:
    """Mask the `valid` spots of `(3, cells, spots)` densities in dyed cells. Say if those are grey.

    A dyed cell is rough and coloured. Rough grey cells count if they fill most of what is not
    glass, as in a silver stain, and only with `has_glass`: unmeasured glass may itself be grey.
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
    least_grey = max(SILVER_CELLS, seen / 2, SILVER_RATIO * int(np.count_nonzero(coloured)))
    if has_glass and grey > least_grey:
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
    is_other_dye = is_red or is_green or is_yellow
    return hues.share(warm | (red > COUNTERSTAIN[0])) > BULK and not is_other_dye


def _is_coloured(density: Floats) -> Mask:
    third = density.sum(axis=0) / 3
    return np.maximum(density.max(axis=0) - third, third - density.min(axis=0)) > 3 * GREY * third
